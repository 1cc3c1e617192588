"""The one function that decides what is published."""

from datetime import UTC, datetime

import pytest

from combk.streams.embedded import Engine
from combk.streams.records.catalogue import Item
from combk.streams.records.control import Approval, Control
from combk.streams.records.rules import ShelfRules
from combk.streams.selection import kset_history as history_module
from combk.streams.selection.eligibility import Eligibility
from combk.streams.selection.kset_history import KSetHistory, proposal_id
from combk.streams.selection.publication import Publication, decide
from combk.streams.selection.selector import Choice
from combk.streams.selection.shop import Shelf
from combk.streams.settings import Settings
from combk.streams.state.setup import Setup
from tests.support.shops import events

SETTINGS = Settings.of(k=3, w=2)
NOW = 1000.0
ENDED = {"d": Item("d", end=datetime.fromtimestamp(NOW, UTC))}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Items a to f, with ever fewer clicks."""
    with Engine(tmp_path_factory.mktemp("state")) as engine:
        engine.configure(Setup(SETTINGS))
        engine.fold(
            events(*((f"u{n}", item, 0) for rank, item in enumerate("abcdef") for n in range(6 - rank)))
        )
        problem = engine.problem()

    def published(live, choice, control=None, banned="", catalogue=(), **options):
        eligibility = Eligibility(dict(catalogue), ShelfRules(banned=tuple(banned)), NOW)
        before = live and decide(Shelf(settings=SETTINGS), Choice(list(live), 0), problem).snapshot
        shelf = Shelf(eligibility, SETTINGS, control or Control(), before, version=2 if live else 1)
        return decide(shelf, choice and Choice(list(choice), 0), problem, **options)

    return published


@pytest.mark.parametrize(
    ("live", "choice", "given", "items", "proposal"),
    [
        (None, "abc", {}, "abc", "abc"),
        ("def", "abc", {}, "abc", "abc"),
        ("def", "abc", {"banned": "b"}, "acd", "acd"),  # the ban came during the solve
        ("def", None, {}, None, None),
        (None, None, {"banned": "a"}, None, None),
        ("def", None, {"banned": "e"}, "adf", None),
        ("def", None, {"catalogue": ENDED}, "aef", None),
        ("def", None, {"banned": "e", "refill": False}, "df", None),
        ("def", None, {"banned": "abcdef"}, "", None),
        ("def", "abc", {"control": Control("frozen", list("def"))}, "def", "abc"),
        ("def", None, {"control": Control("frozen", list("def")), "banned": "e"}, "df", None),
        ("df", "abc", {"control": Control("frozen", list("def"))}, "def", "abc"),  # the ban was lifted
        (
            "def",
            "abc",
            {"control": Control("approval", list("def"), [Approval(NOW + 1, list("bcd"))])},
            "def",
            "abc",
        ),
        (
            "def",
            "abc",
            {"control": Control("approval", list("def"), [Approval(NOW, list("bcd"))])},
            "bcd",
            "abc",
        ),
        (None, "abc", {"control": Control("approval")}, None, "abc"),
        ("def", "abc", {"control": Control("approval")}, "def", "abc"),  # nothing was live at the switch
        ("def", "abc", {"control": Control("frozen", ["a", "unscored"])}, "def", "abc"),
    ],
)
def test_what_goes_live_and_what_is_proposed(published, live, choice, given, items, proposal):
    result = published(live, choice, **given)
    kset = result.snapshot and result.snapshot.kset
    assert [each and "".join(sorted(each.items)) for each in (kset, result.proposal)] == [items, proposal]
    if kset:
        assert (kset.version, kset.short) == (2 if live else 1, len(items) < 3)
        assert result.snapshot.trending == sorted(items)


def test_the_history_keeps_the_latest_sets_and_only_changes_of_the_live_one(published, monkeypatch):
    monkeypatch.setattr(history_module, "KEPT", 2)
    history, live = KSetHistory(), published(None, "def").snapshot.kset
    for choice in ("abc", "bcd", "abc", "def"):
        history.apply(history.changes(published("def", choice), live))
    assert list(history.proposed) == [proposal_id(list(items)) for items in ("abc", "def")]
    assert history.past == {2: list("abc")}
    assert history.changes(Publication(), live) == {}
