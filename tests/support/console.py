"""Serves the console in a thread, and drives it in Chromium. For the tests and the screenshot."""

import asyncio
import re
import shutil
import threading
from contextlib import contextmanager

from aiohttp import web
from playwright.sync_api import expect, sync_playwright

# Nothing but loopback resolves, and the browser starts no traffic of its own.
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
PASSWORD = "correct horse battery"
LAPTOP, PHONE = {"width": 1366, "height": 820}, {"width": 375, "height": 740}


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "the console's tests need chromium on PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def serving(app, port=0):
    """Yield the application's address."""
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, shutdown_timeout=1)
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    try:
        run(runner.setup())
        run(web.TCPSite(runner, "127.0.0.1", port).start())
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        run(runner.cleanup())
        run(loop.shutdown_default_executor())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def settled(page):
    """Wait until nothing on the page is still loading."""
    page.wait_for_load_state()
    page.locator("[aria-busy]:visible").first.wait_for(state="hidden")
    return page


def press(page, name, says=None):
    """Press the button, agree if it asks, and wait for the page to say so."""
    page.get_by_role("button", name=name, exact=True).click()
    top = page if hasattr(page, "goto") else page.page
    if top.locator("dialog[open]").count():
        top.get_by_role("button", name="Go ahead").click()
    if says:
        expect(top.get_by_role("status").or_(top.get_by_role("alert")).filter(has_text=says)).to_be_visible()
    else:
        settled(top)


def fill(place, fields):
    for label, value in fields.items():
        field = place.get_by_label(re.compile(rf"^\s*{re.escape(label)}\s*(\n|$)")).filter(visible=True).first
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(label=value)
        else:
            field.fill(value)


def add_rule(page, section, fields, button="Add to draft", says="Saved in your draft"):
    """On the page of a shelf's rules, or of a campaign."""
    region = page.get_by_role("region", name=section, exact=True)
    if not region.locator("details[open]").count():
        region.locator("summary").click()
    page.evaluate("document.getElementById('toast').replaceChildren()")
    form = region.locator("form").filter(has=page.get_by_role("button", name=button, exact=True))
    fill(form, fields)
    press(form, button, says)
    return region


def publish(page, says="Published"):
    page.goto("/draft")
    press(page, "Publish now", says)


def upload(page, name, content):
    page.goto("/upload")
    data = content.encode() if isinstance(content, str) else content
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": data})


def names(page):
    return settled(page).locator(".card h3").all_inner_texts()
