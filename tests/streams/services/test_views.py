from types import SimpleNamespace

import pytest

from combk.streams.admin.edits import Load
from combk.streams.kafka.reader import RecordBatch
from combk.streams.records.catalogue_changes import CatalogueChanges
from combk.streams.records.control import Control
from combk.streams.records.rules import ShelfRules
from combk.streams.selection.shop import Shop
from combk.streams.services.views import CatalogueView
from combk.streams.state.revisions import RevisionLog

LIVE = {
    "default": SimpleNamespace(rules=ShelfRules(banned=("sku2",))),
    "mail": SimpleNamespace(rules=ShelfRules(k=5)),
}


def view_of(*records):
    view = CatalogueView()
    for topic, key, value in records:
        view.take(RecordBatch(topic, 0, [SimpleNamespace(offset=0, timestamp=5000, key=key, value=value)]))
    return view


def test_an_unreadable_record_lifts_no_ban_after_compaction():
    view = view_of(
        ("rules", b"rules", b"{oops"), ("catalogue", b"sku1", b'{"item": "sku1", "stock": "0 left"}')
    )
    default, mail = Shop(view.merchandising(LIVE), 0).shelves()
    assert default.eligibility.reasons(["sku1", "sku2", "sku3"]) == {"sku1": "unavailable", "sku2": "banned"}
    assert mail.settings.shelf.k == 5


def test_readable_rules_stand_and_integers_are_ids():
    view = view_of(("rules", b"rules", b'{"banned": [7]}'), ("rules", b"rules", b"{oops"))
    assert view.merchandising(LIVE).rules.banned == ("7",)


def test_an_approval_cannot_start_in_the_past():
    with pytest.raises(ValueError, match=r"1970-08-23.* has passed"):
        Control("approval").check_approval(start=20270301, now=1.8e9, replace=False)


def test_a_record_of_release_0_1_keeps_its_approval_and_dates_its_stock():
    control = b'{"mode": "approval", "items": ["a"], "approved": ["b"], "start": 10}'
    view = view_of(("control", b"control", control), ("catalogue", b"a", b'{"item": "a", "stock": 3}'))
    assert [view.merchandising().control("default").override(now) for now in (9, 10)] == [["a"], ["b"]]
    assert view.catalogue["a"].stock_time.timestamp() == 5


def test_an_item_that_only_a_replayed_log_describes_is_outside_the_range_until_a_file_lists_it():
    replayed = ("catalogue", b"a", b'{"item": "a", "name": "Mug", "listed": false}')
    shop = Shop(view_of(replayed).merchandising(), 0)
    assert shop.shelf().eligibility.reasons("a") == {}
    for item, reasons in (("b", {"a": "not in the catalogue"}), ("a", {})):
        load = Load(action="load", author="Buying", catalogue=CatalogueChanges({item: {}}))
        shop = Shop(load(shop, RevisionLog({})).merchandising, 0)
        assert shop.shelf().eligibility.reasons("a") == reasons
