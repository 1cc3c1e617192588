from datetime import UTC, datetime

from combk.streams.records.catalogue import Item
from combk.streams.records.catalogue_changes import CatalogueChanges, describe_difference

NOW, EMBARGO = datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 4, 1, tzinfo=UTC)
MUG = Item("mug", "Mug", price=9.5, stock=3, start=EMBARGO, features={"brand": "Acme", "deal": "true"})
SHOP = {"mug": MUG, "kite": Item("kite")}


def applied(items, replace=False):
    return CatalogueChanges(items).applied_to(SHOP, replace=replace, now=NOW.timestamp())


def test_only_the_given_fields_change():
    changed = applied({"mug": {"stock": 7.0, "price": None, "features": {"deal": None, "size": "L"}}})
    features = {"brand": "Acme", "size": "L"}
    assert changed["mug"] == Item("mug", "Mug", stock=7, stock_time=NOW, start=EMBARGO, features=features)
    assert changed["kite"] == Item("kite")
    assert SHOP["mug"].features == {"brand": "Acme", "deal": "true"}


def test_replace_removes_other_items_and_keeps_other_fields():
    assert applied({"mug": {}, "new": {}}, replace=True) == {"mug": MUG, "new": Item("new")}


def test_stock_keeps_a_time_of_its_own_and_none_once_it_is_cleared():
    changed = applied({"mug": {"stock": None}, "kite": {"stock": 1.0, "stock_time": EMBARGO}})
    assert (changed["mug"].stock_time, changed["kite"].stock_time) == (None, EMBARGO)


def test_the_difference_in_words():
    changed = applied({"mug": {"price": 12.0, "features": {"deal": None}}, "new": {}}, replace=True)
    assert describe_difference(SHOP, changed) == [
        "1 item added: 'new'",
        "1 item removed: 'kite'",
        "`price` changed for 1 item: 'mug' from 9.5 to 12",
        "`deal` changed for 1 item: 'mug' from 'true' to nothing",
    ]
    assert describe_difference(SHOP, applied({"mug": {"stock": 3.0}})) == []
