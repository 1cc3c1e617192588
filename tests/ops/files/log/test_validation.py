"""A record gets the same verdict from a file as from Kafka."""

import json

import pytest

from combk.ops.files.log.reader import read_log_unchecked
from combk.ops.files.reading import ReadOptions
from combk.streams.records.decoding import decode, type_codes
from combk.streams.records.events import (
    FIELDS,
    MAX_BEHAVIOURS,
    MAX_ID_LENGTH,
    MAX_NUMBER,
    MAX_POSITION,
    Event,
    Events,
)

NOON = 1_772_366_400
GOOD = {"user": "u1", "item": "sku9", "time": NOON}
EVENT_NAMES = {"pv": "click", "4": "order", "scroll": "ignore"}
LONGEST = "é" * MAX_ID_LENGTH
MOST = {f"b{n:02}": 1 for n in range(MAX_BEHAVIOURS)}
# For each kind of field, good values and bad ones.
VALUES = {
    "text": (["007", "东京", LONGEST], [LONGEST + "x", 10**MAX_ID_LENGTH]),
    "number": ([0, -19.99, MAX_NUMBER, None], [2 * MAX_NUMBER, -2 * MAX_NUMBER, "cheap", [1]]),
    "time": (
        [NOON + 0.25, NOON * 1000, str(NOON), "2026-03-01 12:00", "2026-03-01T13:00:00+01:00"],
        [None, "", -1, "soon", "2026-02-30", "1969-12-31", "9999-12-31", [NOON]],
    ),
    "type": (["impression", " Order", "behaviour", "forget", "PV", 4], ["wave", 5, ["click"]]),
    "position": ([1, 2.0, "3", 0, MAX_POSITION, None], [-1, 1.5, MAX_POSITION + 1, "top", True, [1]]),
    "behaviour": (
        [{"dwell": 1.5}, MOST, {LONGEST: 1}, None],
        [{"dwell": "long"}, {"dwell": 2 * MAX_NUMBER}, MOST | {"more": 1}, {LONGEST + "x": 1}, [1], 3],
    ),
}


def from_file(path, records):
    path.write_bytes(b"\n".join([json.dumps(GOOD).encode(), *records]))
    with read_log_unchecked([path], ReadOptions(event_name=EVENT_NAMES), 3600) as log:
        events = sorted(line for batch, _ in log.batches() for line in batch.encode())
        return events, {reason: (each.count, each.row - 2) for reason, each in log.rejects.items()}


def from_kafka(records):
    decoded, rejects = decode([json.dumps(GOOD).encode(), *records], type_codes(EVENT_NAMES)), {}
    for reject in decoded.rejects:
        count, first = rejects.get(reject.reason, (0, reject.position - 1))
        rejects[reject.reason] = count + 1, first
    return sorted(decoded.events.encode()), rejects


def encoded(records):
    return [json.dumps(record).encode() for record in records]


def test_the_record_and_the_columns_have_the_same_fields():
    assert set(Event.__struct_fields__) == set(Events.__annotations__) == {field.name for field in FIELDS}


@pytest.mark.parametrize("field", FIELDS, ids=lambda field: field.name)
def test_each_value_gets_the_same_verdict_and_reason(tmp_path, field):
    good, bad = VALUES.get(field.name) or VALUES[field.kind]
    if field.name in ("user", "item"):
        good, bad = [*good, 7, 2**64], [*bad, None, "", True, ["a"], {"id": 1}]
    records = encoded(GOOD | {field.name: value} for value in (*good, *bad))
    events, rejects = from_kafka(records)
    assert list(rejects.values()) == [(len(bad), len(good))]
    assert from_file(tmp_path / "log", records) == (events, rejects)


def test_missing_fields_and_broken_records_get_the_same_reasons(tmp_path):
    records = encoded({key: GOOD[key] for key in GOOD if key != name} for name in GOOD)
    records += encoded([{"user": "u1", "time": NOON, "type": "forget"}, [1], GOOD | {"note": "x" * 70_000}])
    events, rejects = from_kafka(records)
    assert set(rejects) == {"user", "item", "time", "malformed", "oversized"}
    assert from_file(tmp_path / "log", records) == (events, rejects)


def test_the_rules_of_each_type_are_the_same(tmp_path):
    anonymous = {"user": "u1", "time": NOON}
    order, refund = anonymous | {"type": "order", "id": "o1"}, anonymous | {"type": "refund", "id": "o1"}
    good = [
        (anonymous | {"type": "identify", "previous": 7}, {"type": "identify", "previous": "7"}),
        (GOOD | {"previous": "/home", "quantity": 0}, {"item": "sku9"}),
        (order | {"item": "a", "quantity": 2}, {"type": "order", "item": "a", "quantity": 2}),
        (
            order | {"items": ["b", {"item": "b", "quantity": 2}], "amount": 6},
            {"type": "order", "item": "b", "quantity": 3, "amount": 6},
        ),
        (
            order | {"item": "c", "quantity": -2, "amount": -5},
            {"type": "refund", "item": "c", "quantity": 2, "amount": 5},
        ),
        (refund | {"amount": -9, "quantity": 4}, {"type": "refund", "amount": 9}),
        (refund | {"items": []}, {"type": "refund"}),
    ]
    bad = [anonymous | {"type": "identify"}, refund | {"id": None}, order | {"item": "a", "quantity": 0}]
    ignored = [anonymous | {"type": "identify", "previous": "u1"}, {"type": "scroll"}]
    records = encoded([*bad, *ignored, *(record for record, _ in good)])
    events, rejects = from_kafka(records)
    assert rejects == {"user": (1, 0), "item": (1, 1), "field": (1, 2)}
    assert from_file(tmp_path / "log", records) == (events, rejects)
    decoded = decode(records, type_codes(EVENT_NAMES))
    assert decoded.adjusted["ignored"] == [3, 4]
    for line, (_, expected) in zip(decoded.events.encode(), good, strict=True):
        assert json.loads(line) | {"id": None} == anonymous | expected | {"id": None}


def test_files_accept_more_since_their_cells_are_text(tmp_path):
    changes = [{"time": "1 Mar 2026"}, {"amount": "1,234.50"}, {"type": None}, {"source": 5}, {"user": 1.5}]
    records = encoded(GOOD | change for change in changes)
    assert len(from_kafka(records)[0]) == 1
    assert from_file(tmp_path / "log", records)[1] == {}
