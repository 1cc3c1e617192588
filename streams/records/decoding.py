"""Decodes records of the `events` topic into columns, and names the reason for each one rejected."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from .events import (
    FIELDS,
    FORGET,
    IMPRESSION,
    MAX_RECORD_BYTES,
    POSITION_HELP,
    TYPES,
    Events,
    Reject,
    reason_for,
)
from .lists import NO_ITEMS, EventOrList, Lines, ListError, is_served
from .times import MAX_TIME, seconds


@dataclass(frozen=True)
class Decoded:
    events: Events
    positions: NDArray[np.int64]  # of each event's record in the input; the events of a list share one
    rejects: list[Reject]
    # The positions of the records that were kept though they were `framed` by a schema registry, had a
    # `position` of 0, or were an `empty` list.
    adjusted: dict[str, list[int]]


class _RejectError(Exception):
    """Carries a reason and a detail."""


_decode = msgspec.json.Decoder(EventOrList).decode
_FIELD_IN_ERROR = re.compile(r"(?:`\$\.|missing required field `)(\w+)")
_MAX_LENGTHS = {field.name: field.max_length for field in FIELDS if field.max_length}
_SHORT_RECORD = min(_MAX_LENGTHS.values())  # bytes: no field of such a record can be too long


def type_codes(event_names: Mapping[str, str]) -> dict[str, int]:
    """Map the lower-case name of each type, and a shop's own names for them, to its position in TYPES."""
    codes = {name: code for code, name in enumerate(TYPES)}
    for own, ours in event_names.items():
        if ours not in TYPES:
            raise ValueError(f"event name {own!r} maps to {ours!r}: map it to one of {', '.join(TYPES)}")
        codes[own.strip().lower()] = TYPES.index(ours)
    return codes


def decode(records: Sequence[bytes | None], codes: Mapping[str, int]) -> Decoded:
    """Turn any bytes into events or named rejects. `codes` comes from `type_codes`."""
    events: list[EventOrList] = []
    times: list[float] = []
    kinds: list[int] = []
    rejects: list[Reject] = []
    lines, lengths = Lines(), dict[int, int]()  # of the lists, by their place in `events`
    adjusted: dict[str, list[int]] = {"framed": [], "position": [], "empty": []}
    for position, record in enumerate(records):
        try:
            if not record or len(record) > MAX_RECORD_BYTES:
                raise _size_error(record)
            event = _decode(record) if record[0] else _unframe(record)
            kind = codes.get(event.type)  # type: ignore[arg-type]
            if kind is None:
                kind = _normalised_type(event.type, codes)
            if len(record) > _SHORT_RECORD:
                _check_integer_ids(event)
            time = event.time
            if not (isinstance(time, float) and 0 <= time <= MAX_TIME):  # epoch seconds save the call
                time = _time_of(event)
            if event.item is None:
                kind = IMPRESSION if is_served(event.type, event.source) else kind
                if kind != FORGET:
                    lengths[len(events)] = _add_list(event, kind, lines, position, adjusted)
        except (_RejectError, ListError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            rejects.append(Reject(position, *_explain(error)))
            continue
        events.append(event)
        times.append(time)
        kinds.append(kind)
        if not record[0]:
            adjusted["framed"].append(position)
    positions = np.delete(np.arange(len(records)), [reject.position for reject in rejects])
    columns = _columns(events, times, kinds)
    zeros = columns.position == 0
    columns.position[zeros] = np.nan
    adjusted["position"] = sorted({*adjusted["position"], *positions[zeros].tolist()})
    if lengths:
        columns, sources = _expand(columns, lengths, lines)
        positions = positions[sources]
    return Decoded(columns, positions, rejects, adjusted)


def count_reasons(rejects: Sequence[Reject]) -> Counter[str]:
    return Counter(f"rejected/{reject.reason}" for reject in rejects)


def _add_list(
    event: EventOrList, kind: int, lines: Lines, position: int, adjusted: dict[str, list[int]]
) -> int:
    if event.items == NO_ITEMS:
        raise _RejectError("item", "`item` is missing")
    length, from_zero = lines.add(event.items, kind, event.position, event.amount)
    if from_zero:
        adjusted["position"].append(position)
    if not length:
        adjusted["empty"].append(position)
    return length


def _expand(records: Events, lengths: dict[int, int], lines: Lines) -> tuple[Events, NDArray[np.int64]]:
    """Put each list's events in its record's place. Return all events, and the record of each."""
    repeats, listed = np.ones(len(records), np.int64), np.zeros(len(records), bool)
    repeats[list(lengths)], listed[list(lengths)] = list(lengths.values()), True
    sources = np.arange(len(records)).repeat(repeats)
    events, places = records[sources], np.flatnonzero(listed[sources])
    events.item[places], events.amount[places], events.position[places] = (
        lines.item,
        lines.amount,
        lines.position,
    )
    for column, values in ((events.category, lines.category), (events.behaviour, lines.behaviour)):
        own = np.fromiter(values, object, len(values))
        given = np.flatnonzero(own)
        column[places[given]] = own[given]
    return events, sources


def _size_error(record: bytes | None) -> _RejectError:
    if not record:
        return _RejectError("null", "the record has no value")
    return _RejectError("oversized", f"{len(record)} bytes, and the limit is {MAX_RECORD_BYTES}")


def _unframe(record: bytes) -> EventOrList:
    """Read past a schema registry's framing: a zero byte and a four-byte schema id."""
    if record[5:6] != b"{":
        raise _RejectError("framed", "schema-registry framing around something other than JSON")
    return _decode(record[5:])


def _normalised_type(name: str | int, codes: Mapping[str, int]) -> int:
    kind = codes.get(str(name).strip().lower())
    if kind is None:
        raise _RejectError("type", f"unknown `type` {name!r:.80}: map it with --event-name NAME=click")
    return kind


def _check_integer_ids(event: EventOrList) -> None:
    """msgspec limits the length of a string, but not the digits of an integer."""
    for name, limit in _MAX_LENGTHS.items():
        if type(value := getattr(event, name)) is int and len(str(value)) > limit:
            raise _RejectError(reason_for(name), f"`{name}` has more than {limit} digits")


def _time_of(event: EventOrList) -> float:
    try:
        time = seconds(event.time)
    except (ValueError, OverflowError):
        time = -1
    if not 0 <= time <= MAX_TIME:
        raise _RejectError("time", f"`time` {event.time!r:.80} is not ISO 8601 or an epoch time from 1970 on")
    return time


def _explain(error: Exception) -> tuple[str, str]:
    if isinstance(error, _RejectError | ListError):
        return error.args[0], error.args[1]
    if isinstance(error, RecursionError):
        return "nested", "the record is nested too deeply"
    if not isinstance(error, msgspec.ValidationError):
        return "malformed", str(error)
    named = _FIELD_IN_ERROR.search(str(error))
    if named and named[1] == "position":
        return "field", f"`position` {POSITION_HELP}"
    return reason_for(named[1]) if named else "malformed", str(error)


def _columns(events: list[EventOrList], times: list[float], kinds: list[int]) -> Events:
    columns: dict[str, Any] = {"time": times, "type": kinds}
    for field in FIELDS:
        if field.name in columns:
            continue
        values = list(map(attrgetter(field.name), events))
        if field.name not in ("user", "item") and values.count(None) == len(values):
            continue
        types = set(map(type, values))
        if int in types:  # a JSON integer is the same id as its digits
            values = [str(value) if type(value) is int else value for value in values]
        if field.name == "item" and type(None) in types:
            values = [value or "" for value in values]
        columns[field.name] = (
            np.array(values, float) if field.kind == "number" else np.fromiter(values, object, len(values))
        )
    return Events.of(**columns)
