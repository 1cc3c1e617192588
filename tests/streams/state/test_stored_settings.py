import pytest

from combk.streams.state.stored_settings import StoredSettings, to_store

SHOP = "--topic-prefix b-"


def test_the_first_to_give_or_fix_a_setting_decides_it():
    stored = StoredSettings().merged({"groups": 4}, {}, SHOP).merged({}, {"groups": 100, "idle": None}, SHOP)
    assert stored.values == {"groups": 4, "idle": None}
    assert stored.merged({"groups": 4, "idle": 90 * 86400.0}, {}, SHOP) == stored
    with pytest.raises(
        ValueError,
        match=r"under --idle 90d, not --idle 90m.*deletes.*: combk settings --topic-prefix b- --idle 90m$",
    ):
        stored.merged({"groups": 4, "idle": 5400.0}, {}, SHOP)


def test_names_for_events_add_up_but_do_not_change():
    stored = StoredSettings().merged({"event_name": {"pv": "click"}}, {}, SHOP)
    stored = stored.merged({"event_name": {"buy": "order"}}, {}, SHOP).merged({}, {}, SHOP)
    assert stored.values["event_name"] == {"pv": "click", "buy": "order"}
    with pytest.raises(ValueError, match=r"combk settings (?=.*pv=impression)(?=.*buy=order)"):
        stored.merged({"event_name": {"pv": "impression"}}, {}, SHOP)


def test_a_topics_mapping_is_stored_and_what_only_files_have_is_not():
    given = {"format": "kuairand", "column": {"item": "cart.sku|sku", "stock": "Units"}, "k": 5}
    stored = StoredSettings().merged(to_store(given), {}, SHOP)
    assert stored.values == {"column": {"item": "cart.sku|sku"}}
    with pytest.raises(ValueError, match=r"under --column 'item=cart.sku\|sku', not --column item=id\."):
        stored.merged({"column": {"item": "id"}}, {}, SHOP)
