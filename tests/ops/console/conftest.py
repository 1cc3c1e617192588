"""Consoles on a small shop and on the simulated one, and tabs in which any script error fails the test."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from combk.ops.console.access import Access
from combk.ops.console.accounts import Accounts
from combk.ops.console.app import build_app
from combk.ops.console.demo import running
from combk.streams.embedded import Engine
from combk.streams.folder_admin import FolderShopAdmin
from combk.streams.settings import Settings
from combk.streams.state.setup import Setup
from tests.support.console import LAPTOP, PASSWORD, chromium, serving
from tests.support.deals import CATALOGUE
from tests.support.shops import tastes

PATIENCE = 60_000  # milliseconds

expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    """Playwright holds this thread's event loop, which other tests need, so it ends with each module."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """`tab(address)` opens a browser of its own. With a `user`, it signs in."""
    errors = []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):  # a refusal
            errors.append(message.text)

    with ExitStack() as stack:

        def tab(address, user=None, **options):
            context = stack.enter_context(
                browser.new_context(**{"base_url": address, "viewport": LAPTOP} | options)
            )
            context.set_default_timeout(PATIENCE)
            context.on("console", note)
            context.on("weberror", lambda failure: errors.append(str(failure.error)))
            context.on("response", lambda reply: reply.status == 500 and errors.append(reply.url))
            (page := context.new_page()).goto("/")
            if user:
                page.get_by_label("Name").fill(user)
                page.get_by_label("Password").fill(PASSWORD)
                page.get_by_role("button", name="Sign in").click()
                page.wait_for_url("/")
            return page

        yield tab
    assert errors == []


@pytest.fixture(scope="session")
def small_state(tmp_path_factory):
    """Twelve of sixty items, chosen by what is trending. It is 06:00 on 1 March 2026."""
    path = tmp_path_factory.mktemp("console") / "state"
    with Engine(path) as engine:
        engine.configure(Setup(Settings.of(k=12, w=3), CATALOGUE))
        engine.fold(tastes(3000))
        engine.select()
    return path


@pytest.fixture
def admin(small_state, tmp_path):
    with FolderShopAdmin(shutil.copytree(small_state, tmp_path / "state")) as admin:
        yield admin


@pytest.fixture
def console(tmp_path):
    """`console(admin)` serves one until the test ends, and gives its address."""
    with ExitStack() as stack:

        def console(admin, accounts=None, **options):
            app = build_app(admin, tmp_path / "console", Access("127.0.0.1", accounts), **options)
            return stack.enter_context(serving(app))

        yield console


@pytest.fixture
def page(admin, console, tab):
    return tab(console(admin))


@pytest.fixture(scope="session")
def accounts(tmp_path_factory):
    path = tmp_path_factory.mktemp("accounts") / "accounts.toml"
    for name, role in (("buyer", "editor"), ("marketer", "editor"), ("auditor", "viewer")):
        Accounts(path).set(name, role, PASSWORD)
    return path


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """It has a model, results and an experiment. Tests publish nothing to it."""
    with running(tmp_path_factory.mktemp("simulated") / "shop", live=False, days=4) as shop:
        yield shop


@pytest.fixture
def demo(simulated, console, tab):
    return tab(console(simulated.admin, routes=simulated.routes))
