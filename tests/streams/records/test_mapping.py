"""A shop's own records, read by paths: on Kafka and from files alike."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from combk.ops.files.log.reader import read_log_unchecked
from combk.ops.files.reading import ReadOptions
from combk.streams.records.events import REASONS
from combk.streams.records.layouts import TRACKERS
from combk.streams.state.stored_settings import StoredSettings
from tests.support import trackers
from tests.support.trackers import encoded

NOON = 1_772_366_400
WHO = {"uid": "u1", "at": NOON}
COLUMN = {"user": "uid", "time": "at", "type": "kind"}
ACTIONS = trackers.visits(150, users=12, items=40)


def decoded(records, **stored):
    return StoredSettings(stored).decode(records)


def dicts(events):
    return [json.loads(line) for line in events.encode()]


def brief(events):
    """Each event without the user and the time that most tests share."""
    shared = {"user": "u1", "time": NOON}.items()
    return [{name: value for name, value in each.items() if (name, value) not in shared} for each in events]


def from_file(path, **options):
    with read_log_unchecked([path], ReadOptions(**options), 3600) as log:
        return [each for events, _ in log.batches() for each in dicts(events)], log


def unordered(events):
    return sorted(json.dumps(each, sort_keys=True) for each in events)


def comparable(events):
    """Less what the formats cannot share: a message's id, and what a whole order's refund was said to be."""
    return [
        each
        | ({} if each.get("type") in ("order", "refund") else {"id": None})
        | ({} if "item" in each else {"amount": None})
        for each in events
    ]


@pytest.mark.parametrize("name", ["segment", "ga4", "snowplow"])
def test_a_trackers_records_give_the_plain_logs_events(name, tmp_path):
    plain = dicts(decoded(trackers.written("plain", ACTIONS)).events)
    assert {each.get("type", "click") for each in plain} == {action.kind for action in ACTIONS}
    assert {"item" in each for each in plain if each.get("type") == "refund"} == {True, False}
    records = trackers.written(name, ACTIONS)
    on_kafka = decoded(records, format=name)
    assert not on_kafka.rejects
    found = comparable(dicts(on_kafka.events))
    assert set(unordered(found)) >= set(unordered(comparable(plain)))
    assert [each for each in found if "previous" not in each] == comparable(
        each for each in plain if "previous" not in each
    )
    links = [
        {(each["user"], each["previous"]) for each in log if "previous" in each} for log in (found, plain)
    ]
    assert links[0] == links[1]

    events, log = from_file(trackers.save(tmp_path / "log", records[::-1]))  # recognised without --format
    assert (log.account.format, log.rejects, log.account.warnings, log.account.repeats) == (name, {}, [], 0)
    assert unordered(comparable(events)) == unordered(comparable(plain))


def test_snowplows_cells_are_where_its_sdk_has_them():
    cells = TRACKERS["snowplow"].header.split()
    places = {"event_id": 6, "user_id": 12, "contexts": 52, "unstruct_event": 58, "derived_tstamp": 124}
    assert (len(cells), {name: cells.index(name) for name in places}) == (131, places)


def test_a_broken_line_of_cells_costs_only_itself():
    [good] = trackers.written("snowplow", [ACTIONS[1]])
    lines = [
        None,
        good + b"\t",
        good[:200],
        good.replace(b"Deals", b"\xe9"),
        good.replace(b"sku", "é".encode()),
    ]
    found = decoded([*lines, good + b"\r\n"], format="snowplow")
    assert [each.reason for each in found.rejects] == ["null", "malformed", "malformed", "malformed"]
    assert [item[0] for item in found.events.item] == ["é", "s"]
    assert not len(decoded([], format="snowplow").events)


ORDER = WHO | {"kind": "order"}
CASES = {
    "a path": ({"item": "p.sku"}, WHO | {"p": {"sku": 7}}, [{"item": "7"}]),
    "a whole number with a point": ({"item": "p.sku"}, WHO | {"p": {"sku": 7.0}}, [{"item": "7"}]),
    "JSON text": ({"item": "p.sku"}, WHO | {"p": '{"sku": "a"}'}, [{"item": "a"}]),
    "a list of ids": ({"item": "skus"}, WHO | {"skus": ["a", 2]}, [{"item": "a"}, {"item": "2"}]),
    "lists in a list": (
        {"item": "rows.cells.sku", "category": "rows.name"},
        WHO | {"rows": [{"name": "x", "cells": [{"sku": "a"}]}, {"name": "y", "cells": [{"sku": "b"}]}]},
        [{"item": "a", "category": "x"}, {"item": "b", "category": "y"}],
    ),
    "fallbacks, for each element": (
        {"item": "p.id|p.sku"},
        WHO | {"p": [{"id": "(not set)", "sku": "a"}, {"id": "b", "sku": "c"}]},
        [{"item": "a"}, {"item": "b"}],
    ),
    "an element by its key": (
        {"item": "p.sku", "shelf": "params[key=list].value", "behaviour.dwell": "params[key=ms*].value"},
        WHO
        | {"p": {"sku": "a"}, "params": [{"key": "msec", "value": "12"}, {"key": "list", "value": "deals"}]},
        [{"item": "a", "shelf": "deals", "behaviour": {"dwell": 12}}],
    ),
    "times and types of elements": (
        {"item": "acts.sku", "time": "acts.at", "type": "acts.kind|kind"},
        WHO | {"acts": [{"sku": "a", "at": NOON + 1}, {"sku": "a", "at": NOON * 1e6, "kind": "order"}]},
        [{"item": "a", "time": NOON + 1}, {"item": "a", "type": "order"}],
    ),
    "unit prices, with one item on two lines": (
        {"item": "p.sku", "quantity": "p.n", "unit_price": "p.price"},
        ORDER | {"p": [{"sku": "a", "n": "2", "price": 3}, {"sku": "a", "price": 1}]},
        [{"item": "a", "type": "order", "quantity": 3, "amount": 7}],
    ),
    "a total, shared by units": (
        {"item": "p.sku", "quantity": "p.n", "amount": "p.sum|total"},
        ORDER | {"total": 10, "p": [{"sku": "a", "n": 3}, {"sku": "b"}, {"sku": "c", "sum": 2}]},
        [
            {"item": "a", "type": "order", "quantity": 3, "amount": 6},
            {"item": "b", "type": "order", "amount": 2},
            {"item": "c", "type": "order", "amount": 2},
        ],
    ),
    "a return": (
        {"item": "p.sku", "quantity": "p.n", "unit_price": "p.price"},
        ORDER | {"p": {"sku": "a", "n": -2, "price": 3}},
        [{"item": "a", "type": "refund", "quantity": 2, "amount": 6}],
    ),
    "a whole order's refund": (
        {"item": "p.lines.sku", "id": "p.order", "amount": "p.lines.sum|p.total"},
        WHO | {"kind": "refund", "p": {"order": 5, "total": 9, "lines": []}},
        [{"type": "refund", "id": "5", "amount": 9}],
    ),
    "positions from 0": (
        {"item": "p.sku", "position": "p.index"},
        WHO | {"kind": "impression", "p": [{"sku": "a", "index": "0"}, {"sku": "b", "index": "1"}]},
        [
            {"item": "a", "type": "impression", "position": 1},
            {"item": "b", "type": "impression", "position": 2},
        ],
    ),
    "our own list": (
        {"user": "who.id"},
        {"who": {"id": "u1"}, "at": NOON, "category": "x", "items": ["a", {"item": "b", "category": "y"}]},
        [{"item": "a", "category": "x"}, {"item": "b", "category": "y"}],
    ),
    "both ids": (
        {"item": "sku", "anonymous": "cookie"},
        WHO | {"sku": "a", "cookie": "c1"},
        [{"type": "identify", "previous": "c1"}, {"item": "a"}],
    ),
    "the anonymous id alone": (
        {"item": "sku", "anonymous": "cookie"},
        WHO | {"uid": "", "sku": "a", "cookie": "c1"},
        [{"user": "c1", "item": "a"}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_paths(case, tmp_path):
    column, record, expected = CASES[case]
    column = COLUMN | column
    # PHP writes an empty object as a list. One such record must not change how the others are read.
    records = encoded([record, WHO | {"kind": "scroll", "p": []}])
    on_kafka = decoded(records, column=column)
    assert (brief(dicts(on_kafka.events)), on_kafka.adjusted["ignored"]) == (expected, [1])
    events, log = from_file(trackers.save(tmp_path / "log", records), column=column)
    assert (unordered(events), log.skipped) == (unordered(dicts(on_kafka.events)), {"scroll": 1})


def test_a_bad_value_costs_its_record_and_is_named():
    good = ORDER | {"p": [{"sku": "a"}]}
    bad = [
        (good | {"p": [{"sku": None}, {"sku": "(not set)"}]}, "item", "`item` is missing"),
        (good | {"p": [{"sku": "a", "n": "two"}]}, "field", "`quantity` 'two' is not a number"),
        (good | {"p": [{"sku": 1e17}]}, "item", "`item` 1e+17 is not one text"),
        (good | {"p": [{"sku": "a" * 513}]}, "item", "at most 512 characters"),
        (good | {"p": [{"sku": "a"}] * 10_001}, "item", "more than 10000 items"),
        (good | {"p": [{"sku": "a", "uid": 1}, {"sku": "b", "uid": 2}]}, "user", "several users"),
        (good | {"p": '[{"sku": '}, "malformed", "truncated"),
        (good | {"tags": [{"id": 1}, {"id": 2}]}, "field", "`request` [1, 2] is not one text"),
        (good | {"uid": "undefined"}, "user", "there is no p.uid or uid"),
        (good | {"at": "soon"}, "time", "`time` 'soon' is not ISO 8601"),
        (good | {"kind": "wave"}, "type", "unknown `type` 'wave'"),
        (good | {"note": "x" * 2**19}, "oversized", "the limit is 524288"),
    ]
    column = COLUMN | {"user": "p.uid|uid", "item": "p.sku", "quantity": "p.n", "request": "tags.id"}
    found = decoded(encoded([*(record for record, _, _ in bad), good]), column=column)
    assert found.positions.tolist() == [len(bad)]
    for reject, (_, reason, detail) in zip(found.rejects, bad, strict=True):
        assert (reject.reason, detail in reject.detail) == (reason, True), reject


@pytest.mark.parametrize(
    "stored", [{"format": name} for name in TRACKERS] + [{"column": {"user": "id", "item": "items.id"}}]
)
def test_our_own_records_may_share_the_topic(stored):
    records = [
        *trackers.written("plain", ACTIONS),
        *encoded([{"user": "u1", "time": NOON, "type": "forget"}]),
    ]
    assert dicts(decoded(records, **stored).events) == dicts(decoded(records).events)


def test_a_bad_record_of_ours_is_not_taken_for_the_shops():
    record = {"user": "u1", "item": "a", "time": NOON, "type": "ordr"}
    assert [each.reason for each in decoded(encoded([record]), column={"type": "kind"}).rejects] == ["type"]


@pytest.mark.parametrize("key", ["kind", "at", "tag", "sku"])
def test_a_value_nested_to_any_depth_costs_only_its_record(key):
    column = COLUMN | {"item": "sku", "time": "at", "user": "p[tag=x].uid"}
    good = {"at": NOON, "sku": "a", "kind": "click", "p": {"tag": "x", "uid": "u1"}}
    text = json.dumps(good | {key: "@", "p": good["p"] | {key: "@"}})
    depths = range(sys.getrecursionlimit() - 200, sys.getrecursionlimit() + 5)
    records = [text.replace('"@"', "[" * depth + "]" * depth) for depth in depths]
    found = decoded(encoded([*records, good]), column=column)
    assert (len(found.rejects), found.positions.tolist()) == (len(records), [len(records)])


def test_a_trackers_other_events_are_ignored_even_under_our_names():
    click = trackers.ga4(next(action for action in ACTIONS if action.kind == "click"))
    records = [click | {"event_name": name} for name in ("click", "forget", "add_to_cart", "promo")]
    records += [click | {"user_pseudo_id": None}, click | {"event_name": "view_item_list", "items": []}]
    found = decoded(encoded([*records, {"hello": 1}]), format="ga4", event_name={"PROMO": "click"})
    assert [(each.get("type"), each.get("behaviour")) for each in dicts(found.events)] == [
        ("behaviour", {"cart": 1}),
        (None, None),
    ]
    assert (found.adjusted["ignored"], found.adjusted["empty"]) == ([0, 1, 4], [5])
    assert [(each.position, each.reason) for each in found.rejects] == [(6, "type")]


def test_a_device_is_linked_again_only_when_its_user_changes(tmp_path):
    page = {"type": "page", "messageId": "m", "anonymousId": "tablet"}
    users = [None, "ann", "ann", "bo", "ann"]
    records = encoded(page | {"userId": user, "timestamp": NOON + at} for at, user in enumerate(users))
    events = dicts(decoded(records, format="segment").events)
    assert [(each["user"], each["time"] - NOON) for each in events] == [("ann", 1), ("bo", 3), ("ann", 4)]
    assert from_file(trackers.save(tmp_path / "log", records[::-1]))[0] == events


KEYS = [
    "userId",
    "anonymousId",
    "timestamp",
    "event",
    "properties",
    "products",
    "product_id",
    "price",
    "user",
]
LEAVES = st.sampled_from(
    [None, True, 0, -1.5, 10**400, NOON, "", "a", "{", "[1]", "Order Completed", "alias"]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)
SEGMENT = [trackers.segment(action) for action in {action.kind: action for action in ACTIONS}.values()]
CHANGED = st.builds(
    dict.__or__, st.sampled_from(SEGMENT), st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2)
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(CHANGED.map(json.dumps).map(str.encode) | st.binary(max_size=8) | st.none(), max_size=6))
def test_any_record_is_accounted_for_and_read_alike_in_any_company(records):
    def outcome(found, position):
        events = [each for each in dicts(found.events[found.positions == position]) if "previous" not in each]
        return events, [each.reason for each in found.rejects if each.position == position]

    together = decoded(records, format="segment")
    refused = {each.position for each in together.rejects}
    kept = {*together.positions, *together.adjusted["ignored"], *together.adjusted["empty"]}
    assert sorted([*kept, *refused]) == list(range(len(records)))
    assert {each.reason for each in together.rejects} <= set(REASONS)
    for position, record in enumerate(records):
        assert outcome(together, position) == outcome(decoded([record], format="segment"), 0)


def test_a_line_with_no_id_does_not_take_its_list_with_it():
    lines = [{"sku": "(not set)"}, {"sku": "a"}]
    records = [WHO | {"kind": "impression", "p": lines}, WHO | {"kind": "order", "p": lines, "total": 10}]
    result = decoded(
        [json.dumps(each).encode() for each in records], column=COLUMN | {"item": "p.sku", "amount": "total"}
    )
    assert brief(dicts(result.events)) == [
        {"item": "a", "type": "impression", "position": 2},
        {"item": "a", "type": "order", "amount": 5},
    ]
    assert (result.rejects, result.adjusted["unnamed"]) == ([], [0, 1])
