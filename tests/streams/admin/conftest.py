"""A trained shop of four tastes, whose catalogue has brands, colours and prices."""

import shutil

import pytest

from combk.streams.embedded import Engine
from combk.streams.records.events import Events
from combk.streams.settings import Settings
from combk.streams.state.setup import Setup
from tests.support.cli import combk
from tests.support.deals import BOUGHT, CATALOGUE
from tests.support.shops import HOUR, events, tastes


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("admin") / "state"
    with Engine(path) as engine:
        engine.configure(Setup(Settings.of(k=12, w=3, groups=4, dimension=16), CATALOGUE))
        orders = events(*((user, item, 6 * HOUR, "order") for user, item in BOUGHT.items()))
        engine.fold(Events.concat([tastes(), orders]))
        engine.train()
        engine.select()
    return path


@pytest.fixture
def shop(trained, tmp_path):
    """Runs commands on a copy of that shop's state."""
    state = shutil.copytree(trained, tmp_path / "state")

    def shop(*arguments, **options):
        return combk(*arguments, "--state", state, **options)

    def file(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    def live(shelf="default"):
        with Engine(state, read_only=True) as engine:
            return engine.broadcast.snapshots[shelf].kset

    shop.state, shop.file, shop.live = state, file, live
    shop.rules = lambda text, *more, **options: shop(
        "load", "--rules", file("rules.toml", text), *more, **options
    )
    shop.sheet = lambda text, *more, **options: shop(
        "load", "--catalogue", file("deals.csv", text), *more, **options
    )
    return shop
