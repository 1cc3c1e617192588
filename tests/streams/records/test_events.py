"""Any bytes give an event or a named rejection."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from combk.streams.records.decoding import decode, type_codes
from combk.streams.records.events import (
    ITEMLESS,
    MAX_BEHAVIOURS,
    MAX_ID_LENGTH,
    MAX_RECORD_BYTES,
    REASONS,
    REFUND,
    TYPES,
)
from combk.streams.records.lists import EventOrList, Line
from combk.streams.records.times import MAX_TIME

CODES = type_codes({"PV": "click", "4": "order"})
NOON = 1_772_366_400
GOOD = {"user": "u1", "item": "sku9", "time": NOON}

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from([*TYPES, "", "nan", "1e999", "0001-01-01T00:00+23:00", "9999-12-31", 10**400, "\ud800"])
    | st.text("0123456789-:.+TZW ", max_size=16).map("2026-".__add__),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
CHANGED = st.dictionaries(st.sampled_from(EventOrList.__struct_fields__), VALUES, max_size=2).map(
    lambda changes: json.dumps(GOOD | changes).encode()
)
LINES = VALUES | st.dictionaries(st.sampled_from(Line.__struct_fields__), VALUES).map({"item": 1}.__or__)
CHANGED |= st.builds(
    lambda kind, items: json.dumps(GOOD | {"item": None, "type": kind, "items": items}).encode(),
    st.sampled_from(TYPES),
    st.lists(LINES, max_size=3),
)
SPLICED = st.builds(
    lambda record, place, noise: record[:place] + noise + record[place + len(noise) :],
    CHANGED,
    st.integers(0, 60),
    st.binary(max_size=3),
)
RECORDS = st.lists(st.none() | st.binary(max_size=20) | CHANGED | SPLICED | CHANGED.map((b"\0" * 5).__add__))


def record(**changes):
    return json.dumps(GOOD | changes).encode()


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(RECORDS)
def test_any_bytes_give_an_event_or_a_named_rejection(records):
    decoded = decode(records, CODES)
    events, refused = decoded.events, [reject.position for reject in decoded.rejects]
    eventless = [*decoded.adjusted["empty"], *decoded.adjusted["ignored"], *refused]
    assert sorted([*set(decoded.positions), *eventless]) == list(range(len(records)))
    assert len(events) == len(decoded.positions)
    assert all(reject.reason in REASONS and reject.detail.encode() for reject in decoded.rejects)
    assert ((events.time >= 0) & (events.time <= MAX_TIME)).all()
    for name in (*events.user, *events.item[~np.isin(events.type, (*ITEMLESS, REFUND))]):
        assert 0 < len(name) <= MAX_ID_LENGTH
    encoded = list(events.encode())
    assert list(decode(encoded, CODES).events.encode()) == encoded


@pytest.mark.parametrize(
    "time",
    [NOON, NOON * 1000, str(NOON), "2026-03-01T12:00:00Z", "2026-03-01 12:00", "2026-03-01T13:00:00+01:00"],
)
def test_spellings_of_a_time(time):
    assert decode([record(time=time)], CODES).events.time.tolist() == [NOON]


def test_ids_are_text_and_shops_keep_their_own_event_names():
    records = [
        record(user=7, type=" pv"),
        record(user="007", type=4),
        record(user=2**64 - 1, item=None, type="forget"),
    ]
    events = decode(records, CODES).events
    assert events.user.tolist() == ["7", "007", str(2**64 - 1)]
    assert [TYPES[kind] for kind in events.type] == ["click", "order", "forget"]


REFUSED = {
    "no value": (None, "null"),
    "too large": (record(note="x" * MAX_RECORD_BYTES), "oversized"),
    "avro": (b"\0\0\0\0\1\x04u1", "framed"),
    "cut short": (record()[:-5], "malformed"),
    "not utf-8": (record().replace(b"u1", b"\xff"), "malformed"),
    "deep": (record()[:-1] + b', "x": ' + b"[" * 30_000 + b"]" * 30_000 + b"}", "nested"),
    "empty user": (record(user=""), "user"),
    "long user": (record(user="u" * (MAX_ID_LENGTH + 1)), "user"),
    "long number": (record(user=10**MAX_ID_LENGTH), "user"),
    "no item": (record(item=None), "item"),
    "before 1970": (record(time=-1), "time"),
    "unknown type": (record(type="wave"), "type"),
    "many behaviours": (record(behaviour=dict.fromkeys(range(MAX_BEHAVIOURS + 1), 1)), "field"),
    "huge amount": (record(amount=1e39), "field"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_record_is_named_and_costs_no_other(case):
    bad, reason = REFUSED[case]
    decoded = decode([record(), bad, record()], CODES)
    assert [(reject.position, reject.reason) for reject in decoded.rejects] == [(1, reason)]
    assert decoded.positions.tolist() == [0, 2]
