import pytest

from combk.streams.records.catalogue import Item
from combk.streams.records.fields import Bounds, Fields
from combk.streams.records.rules import rules_of

FIELDS = Fields(
    [
        Item("a", category="Home > Kitchen", price=10, features={"Ships to": "DE, AT", "deal": "true"}),
        Item(
            "b", category="Toys", categories=("Sale",), price=25.5, features={"Ships to": "DEU", "deal": "no"}
        ),
        Item("7", features={"brand": "Acme, Inc.", "size": "42"}),
    ]
)


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ({"category": "home"}, "a"),
        ({"Category": ("KITCHEN", "sale")}, "ab"),
        ({"category": "Home>Kitchen"}, "a"),
        ({"ships_to": "de"}, "a"),
        ({"brand": "acme, inc."}, "7"),
        ({"deal": True}, "a"),
        ({"deal": False}, "b7"),
        ({"price": Bounds(max=20)}, "a"),
        ({"price": 25.5}, "b"),
        ({"size": 42, "item": 7}, "7"),
        ({"colour": "red"}, ""),
    ],
)
def test_conditions(where, items):
    assert (
        "".join(item.item for item, fits in zip(FIELDS.items, FIELDS.matching(where), strict=True) if fits)
        == items
    )


def test_a_campaign_is_laid_over_its_shelves_for_its_time():
    sale = {
        "name": "Sale",
        "shelves": ["mail"],
        "start": "1970-01-01T00:00:10Z",
        "end": "1970-01-01T00:00:20Z",
    }
    sale |= {"banned": [3], "maximum": {"TOYS": 1}, "window": {"slots": {"2": "a"}}}
    mail = {"banned": [2], "maximum": {"toys": 5, "books": 2}, "window": {"slots": {"1": "a", "3": 9}}}
    rules = rules_of({"banned": [1], "pinned": ["top"], "shelves": {"mail": mail}, "campaigns": [sale]})
    during = rules.of("mail", 10)
    assert (during.banned, during.pinned, during.maximum) == (("1", "2", "3"), (), {"books": 2, "TOYS": 1})
    assert during.window.slots == {2: "a", 3: "9"}
    assert rules.of("mail", 9) == rules.of("mail", 20) != during
    assert rules.of("default", 10).banned == ("1",)
