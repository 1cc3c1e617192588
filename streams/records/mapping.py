"""Reads a shop's own records as events, by the paths that `--column` and `--format` give.

Workers and files share this. It works a column at a time: a pass in Python for each record and field would
cost more than the whole fold.
"""

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from .cells import STRICT, Parsers, check
from .decoding import (
    ADJUSTMENTS,
    ANY_OTHER,
    UNREADABLE,
    Decoded,
    RejectError,
    code_of,
    completed,
    decode,
    explain,
    size_error,
    type_codes,
    unframe,
    unknown_type,
    with_lines,
)
from .events import (
    BEHAVIOUR,
    FIELDS,
    IDENTIFY,
    IGNORE,
    IMPRESSION,
    MAX_BEHAVIOURS,
    MAX_ITEMS,
    SALES,
    Events,
    Objects,
    Reject,
    reason_for,
)
from .layouts import BEHAVIOUR_PREFIX, DERIVED_FIELDS, TrackerLayout
from .lists import LineNumbers
from .paths import Batch, Mask, Path, Rows, Shape, Step, Table, alternatives, each_distinct, parse, spell

MAX_MAPPED_BYTES = 2**19  # trackers spell out every field of every item: GA4's 200 items fill 130 kB
NO_USER = "no user"

_UNKNOWN = IGNORE - 1  # in place of a type
_KINDS = {field.name: field.kind for field in FIELDS} | {"anonymous": "text", "unit_price": "number"}
_OF_SALES = ("quantity", "unit_price", "amount")
_OUR_KEYS = {*_KINDS, "items"}.difference(DERIVED_FIELDS)
_IN_ITEMS = ("item", "category", "behaviour", "amount", "position", "quantity")  # as in `lists.Line`

Paths = Mapping[str, Sequence[Path]]  # for each field, where it may be, best first
# Records as objects or as a table, the errors by record, and the records that a schema registry framed.
_Parsed = tuple[Table | Sequence[Any], dict[int, Exception], list[int]]


@dataclass(frozen=True)
class Mapped:
    decoded: Decoded
    names: Objects  # of each record's type as the shop wrote it, or NO_USER
    used: set[Path]  # the paths that gave a value


def is_event_field(name: str) -> bool:
    return name in _KINDS or name == "items" or name.startswith(BEHAVIOUR_PREFIX)


def paths_of(column: Mapping[str, str], layout: TrackerLayout | None) -> dict[str, list[Path]]:
    """Parse `--column` over a layout. Without a layout, a field that is not mapped has our name."""
    mapped = (layout.column if layout else {}) | {
        name: theirs for name, theirs in column.items() if theirs or name not in ("user", "item", "time")
    }
    paths = {name: list(map(parse, alternatives(theirs))) for name, theirs in mapped.items()}
    if layout is None:
        claimed = {path for each in paths.values() for path in each}
        lists = [] if "item" in paths and "items" not in paths else paths.get("items", [parse("items")])
        for name in (each.name for each in FIELDS if each.name not in paths):
            own = [parse(name)] if parse(name) not in claimed or name in ("user", "item", "time") else []
            inner = [(*path, Step(name)) for path in lists if name in _IN_ITEMS]
            paths[name] = own + inner + lists if name == "item" else inner + own
    return {name: each for name, each in paths.items() if is_event_field(name) and name != "items"}


class EventMapping:
    """Turns records into events. Each record's events lie together, behind the `identify` that it implies."""

    def __init__(
        self,
        paths: Paths,
        event_names: Mapping[str, str],
        layout: TrackerLayout | None = None,
        parsers: Parsers = STRICT,
    ) -> None:
        self.paths, self.layout, self.parsers = paths, layout, parsers
        self.codes = self._plain_codes = type_codes(event_names)
        if layout:  # our names are not its names: GA4's `click` is one on a link to another site
            named = {ANY_OTHER: "ignore", **layout.event_name, **event_names}
            names = {name.strip().lower() for name in named}
            self.codes = {name: code for name, code in type_codes(named).items() if name in names}
        self._shape = Shape([parse("user"), *(path for each in paths.values() for path in each)])
        self._header = layout.header.split() if layout else []
        if sum(name.startswith(BEHAVIOUR_PREFIX) for name in paths) > MAX_BEHAVIOURS:
            raise ValueError(f"more behaviours are mapped than the limit of {MAX_BEHAVIOURS}")

    def decode(self, records: Sequence[bytes | None]) -> Decoded:
        """As `decoding.decode`. An anonymous id is linked to its user once, until it has another."""
        return self.read(records, every_link=False).decoded

    def read(self, records: Sequence[bytes | None], *, every_link: bool = True) -> Mapped:
        """Read the shop's records, and any of our own among them, such as a `forget`."""
        parsed, errors, framed = self._split(records) if self._header else self._parse(records)
        ours = self._ours(records, parsed, errors)
        plain = decode([records[at] for at in ours], self._plain_codes) if len(ours) else None
        theirs = np.ones(len(records), bool)
        theirs[list(errors)] = theirs[ours] = False
        if plain and not self.layout:  # it may have our keys, and other things in them
            theirs[ours[[each.position for each in plain.rejects]]] = True
            plain = replace(plain, rejects=[])
        mapped = _Reading(self, self._batch(parsed, len(records)), theirs).mapped(every_link=every_link)
        mapped.decoded.adjusted["framed"] = [at for at in framed if theirs[at]]
        parts = [mapped.decoded, *([_moved(plain, ours)] if plain else [])]
        rejects = [Reject(at, *explain(errors[at])) for at in errors.keys() - set(ours.tolist())]
        return replace(mapped, decoded=_merged(parts, rejects))

    def read_columns(self, columns: Table, size: int) -> Mapped:
        """Read a table's rows, whose cells may hold JSON."""
        return _Reading(self, self._batch(columns, size), np.ones(size, bool)).mapped(every_link=True)

    def _batch(self, parsed: Table | Sequence[Any], size: int) -> Batch:
        return Batch(self._shape, parsed, size, self.paths["item"])

    def _parse(self, records: Sequence[bytes | None]) -> _Parsed:
        values: list[Any] = []
        errors: dict[int, Exception] = {}
        framed, read = [], self._decode
        for record in records:
            try:
                if not record or len(record) > MAX_MAPPED_BYTES:
                    raise size_error(record, MAX_MAPPED_BYTES)
                values.append(read(record if record[0] else unframe(record)))
                if not record[0]:
                    framed.append(len(values) - 1)
            except UNREADABLE as error:
                errors[len(values)] = error
                values.append(None)
        return values, errors, framed

    def _split(self, records: Sequence[bytes | None]) -> _Parsed:
        """As `_parse`, for lines of tab-separated cells."""
        keys = [name for name in self._header if name in self._shape.children]
        # A pattern is quicker than `split`, which makes an object of every cell.
        pattern = re.compile("\t".join(r"([^\t]*+)" if name in keys else r"[^\t]*+" for name in self._header))
        cells: list[str | None] = []
        errors: dict[int, Exception] = {}
        for at, record in enumerate(records):
            try:
                if not record or len(record) > MAX_MAPPED_BYTES:
                    raise size_error(record, MAX_MAPPED_BYTES)
                if not (found := pattern.fullmatch(record.decode().rstrip("\r\n"))):
                    raise RejectError("malformed", f"it is not {len(self._header)} tab-separated cells")
                cells += found.groups()
            except UNREADABLE as error:
                errors[at] = error
                cells += [None] * len(keys)
        return {key: cells[place :: len(keys)] for place, key in enumerate(keys)}, errors, []

    @cached_property
    def _decode(self) -> Any:
        return msgspec.json.Decoder(self._shape.struct).decode

    def _ours(
        self, records: Sequence[bytes | None], parsed: Table | Sequence[Any], errors: Mapping[int, Exception]
    ) -> Rows:
        """Find the records in our own format: they have a `user`, and no key that only the shop's have."""
        if isinstance(parsed, Mapping):
            return np.array([at for at in errors if (records[at] or b"").startswith((b"{", b"\0"))], np.int64)
        users = self._shape.column(parsed, "user")
        if users.count(None) == len(users):
            return np.zeros(0, np.int64)
        ours = np.array([user is not None for user in users])
        for key in self._shape.children.keys() - _OUR_KEYS:
            ours &= np.array([value is None for value in self._shape.column(parsed, key)])
        return np.flatnonzero(ours)


class _Reading:
    """One batch on its way to events. A record with a bad value gives none."""

    def __init__(self, mapping: EventMapping, batch: Batch, wanted: Mask) -> None:
        self._mapping, self._batch, self._wanted = mapping, batch, wanted
        self._rejects: dict[int, Reject] = {}
        self._adjusted: dict[str, list[int]] = {why: [] for why in ADJUSTMENTS}
        self._links = bool(mapping.paths.get("anonymous"))

    def mapped(self, *, every_link: bool) -> Mapped:
        batch, everything = self._batch, np.arange(len(self._wanted))
        self._names, named = batch.cells(self._mapping.paths.get("type", ()), (), everything)
        self._kinds = self._codes(self._names)
        batch.skipped = ~self._wanted | (named & (self._kinds == IGNORE))
        parts = [self._events(holder, rows) for holder, rows in batch.rows(~batch.skipped).items()]
        broken = {at: Reject(at, *explain(error)) for at, error in batch.errors.items() if self._wanted[at]}
        refused = self._rejects | broken
        eventless = self._wanted.copy()
        eventless[[*refused, *self._adjusted["empty"]]] = False
        decoded = []
        for events, positions in parts:
            if (bad := np.isin(positions, list(refused))).any():
                events, positions = events[~bad], positions[~bad]
            eventless[positions] = False
            decoded.append(completed(Decoded(events, positions, [], {why: [] for why in ADJUSTMENTS})))
        self._adjusted["ignored"] = everything[eventless].tolist()
        links = self._implied(decoded, list(refused), every_link) if self._links else _in_order([])
        merged = _merged([Decoded(*links, [], self._adjusted), *decoded], list(refused.values()))
        return Mapped(merged, self._names, batch.used)

    def _codes(self, names: Objects) -> np.ndarray[Any, np.dtype[np.uint8]]:
        codes, absent = (
            self._mapping.codes,
            _UNKNOWN if self._mapping.layout else self._mapping.codes["click"],
        )

        def code(name: object) -> int:
            found = absent if name is None else code_of(name, codes)
            return _UNKNOWN if found is None else found

        return np.array(each_distinct(code, names.tolist()), np.uint8)

    def _events(self, holder: Path, rows: Rows) -> tuple[Events, Rows]:
        """Read the rows at one path. Return their events, and the record of each."""
        names, kinds, rows = self._typed(holder, rows)
        records, layout = self._batch.records(holder, rows), self._mapping.layout
        sales = np.isin(kinds, SALES)
        read = {
            name: self._field(name, holder, rows, sales if name in _OF_SALES else None)
            for name in self._mapping.paths
            if name != "type"
        }
        own = {name: mask for name, (_, mask) in read.items()}
        columns = {name: values for name, (values, _) in read.items() if values is not None}
        absent = np.empty(len(rows), object)
        anonymous = columns.pop("anonymous", absent)
        columns["user"] = users = _or(columns.get("user", absent), anonymous)
        columns["item"] = _or(columns.get("item", absent), "")
        columns.setdefault("time", np.full(len(rows), np.nan))
        if self._links and (kinds == IDENTIFY).any():  # with one id, it is ignored as `previous == user`
            columns["previous"] = _or(columns.get("previous", absent), _or(anonymous, users))
        if layout and len(acts := np.flatnonzero(kinds == BEHAVIOUR)):
            recorded = np.array([layout.behaviour.get(str(name).lower(), "") for name in names[acts]])
            for name in set(recorded.tolist()) - {""}:
                columns.setdefault(BEHAVIOUR_PREFIX + name, np.full(len(rows), np.nan))[
                    acts[recorded == name]
                ] = 1
        _fold_behaviours(columns, len(rows))
        prices = columns.pop("unit_price", None)
        events = Events.of(**columns, type=kinds)

        kept = users.astype(bool)
        if layout and self._links:  # trackers send events without an id where a shopper has refused one
            self._names[records[~kept]] = NO_USER
        else:
            self._refuse_missing("user", records[~kept])
        self._refuse_missing("time", records[kept & np.isnan(events.time)])
        empty = kept & (kinds == IMPRESSION) & self._batch.emptied[records]
        empty[empty] = events.item[empty] == ""
        self._adjusted["empty"] += records[empty].tolist()
        kept &= ~empty
        self._refuse_mixed(records, users, own.get("user"))
        return self._settled(events, records, self._batch.listed(holder, rows), own, prices, kept)

    def _typed(self, holder: Path, rows: Rows) -> tuple[Objects, np.ndarray[Any, np.dtype[np.uint8]], Rows]:
        """Return the rows that are of a type to keep, with each type's name and code."""
        paths = self._mapping.paths.get("type", ())
        records = self._batch.records(holder, rows)
        names, kinds = self._names[records], self._kinds[records]
        if holder and any(path[0] == holder[0] for path in paths):  # each element may have its own
            kinds = self._codes(names := self._batch.cells(paths, holder, rows)[0])
        if (unknown := kinds == _UNKNOWN).any():
            self._refuse_missing("type", records[unknown & ~self._batch.cells(paths, holder, rows)[1]])
            if list(paths) != [parse("type")]:  # among a shop's own types, one without an item is not for us
                unknown &= self._batch.cells(self._mapping.paths["item"], holder, rows)[1]
            for at, name in zip(records[unknown].tolist(), names[unknown].tolist(), strict=True):
                self._names[at] = name
                self._rejects.setdefault(at, Reject(at, *unknown_type(name).args))
        kept = kinds < _UNKNOWN
        return names[kept], kinds[kept], rows[kept]

    def _field(
        self, name: str, holder: Path, rows: Rows, only: Mask | None = None, *, refuse: bool = True
    ) -> tuple[Any, Mask]:
        """Return a field's valid values, or None if no row has one, and whether each is an element's own."""
        values, own = None, np.zeros(len(rows), bool)
        asked = np.arange(len(rows)) if only is None else np.flatnonzero(only)
        for found in self._batch.find(self._mapping.paths.get(name, ()), holder, rows[asked]):
            checked = check(name, _KINDS.get(name, "number"), found.values, self._mapping.parsers)
            targets, valid = asked[found.rows], checked.valid[found.places]
            own[targets] = found.own
            if len(targets) == len(rows) and valid.all():
                return checked.values[found.places], own
            if values is None:
                values = (
                    np.empty(len(rows), object)
                    if checked.values.dtype == object
                    else np.full(len(rows), np.nan)
                )
            values[targets[valid]] = checked.values[found.places[valid]]
            bad = self._batch.records(holder, rows[targets[~valid]]).tolist() if refuse else []
            for at, place in zip(bad, found.places[~valid], strict=False):
                detail = f"`{name}` {_shown(found.values[place])} {checked.problem}"
                self._rejects.setdefault(
                    at, Reject(at, reason_for("user" if name == "anonymous" else name), detail)
                )
        return values, own

    def _refuse_missing(self, name: str, records: Rows) -> None:
        places = " or ".join(map(spell, self._mapping.paths.get(name, ())))
        for at in records.tolist():
            self._rejects.setdefault(at, Reject(at, name, f"`{name}` is missing: there is no {places}"))

    def _refuse_mixed(self, records: Rows, users: Objects, own: Mask | None) -> None:
        """A record belongs to one partition, and so to one user."""
        if own is not None and own.any():
            for at in records[1:][(records[1:] == records[:-1]) & (users[1:] != users[:-1])].tolist():
                self._rejects.setdefault(at, Reject(at, "user", "its elements have several users"))
        for at in np.flatnonzero(np.bincount(records) > MAX_ITEMS).tolist():
            self._rejects.setdefault(at, Reject(at, "item", f"it has more than {MAX_ITEMS} items"))

    def _settled(
        self,
        events: Events,
        records: Rows,
        listed: Mask,
        own: Mapping[str, Mask],
        prices: Any,
        kept: Mask,
    ) -> tuple[Events, Rows]:
        """Complete the lines of lists from their records, as for our own `items`."""
        numbers = {}
        for name in ("position", "amount", "quantity"):
            values, mine = getattr(events, name), own.get(name, False)
            numbers[name] = np.where(mine, values, np.nan)
            values[mine & listed] = np.nan
        if prices is not None:
            units = np.nan_to_num(np.where(listed, numbers["quantity"], events.quantity), nan=1)
            worth = np.where(np.isin(events.type, SALES), prices * units, np.nan)
            numbers["amount"] = np.where(np.isnan(numbers["amount"]), worth, numbers["amount"])
            unpriced = ~listed & np.isnan(events.amount)
            events.amount[unpriced] = worth[unpriced]
        if not kept.all():
            events, records, listed = events[kept], records[kept], listed[kept]
            numbers = {name: values[kept] for name, values in numbers.items()}
        if not len(places := np.flatnonzero(listed)):
            return events, records
        # Elements that have their own time, type or id are lists of their own.
        opens = np.ones(len(events), bool)
        keys: list[Any] = [records, events.time, events.type]
        keys += [events.id] if "id" in own and own["id"].any() else []
        opens[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
        lines = LineNumbers(**{name: values[places] for name, values in numbers.items()})
        events, lists, from_zero = with_lines(events, np.cumsum(opens) - 1, places, lines)
        records = records[opens][lists]
        self._adjusted["position"] += np.unique(records[from_zero]).tolist()
        return events, records

    def _implied(self, parts: list[Decoded], refused: list[int], every_link: bool) -> tuple[Events, Rows]:
        """An `identify` for each record that has both a user and an anonymous id, even an ignored one."""
        wanted = self._wanted.copy()
        wanted[refused] = False
        for part in parts:
            wanted[[each.position for each in part.rejects]] = False
            wanted[part.positions[part.events.type == IDENTIFY]] = False
        rows = np.flatnonzero(wanted)
        rows = rows[self._batch.cells(self._mapping.paths["user"], (), rows)[1]]
        users, previous = (self._field(name, (), rows, refuse=False)[0] for name in ("user", "anonymous"))
        if users is None or previous is None:
            return _in_order([])
        places = np.flatnonzero(users.astype(bool) & previous.astype(bool) & (users != previous))
        if not every_link:
            places = places[_changes(previous[places].tolist(), users[places].tolist())]
        if (times := self._field("time", (), rows[places], refuse=False)[0]) is None:
            return _in_order([])
        places, times = places[~np.isnan(times)], times[~np.isnan(times)]
        kinds, items = np.full(len(places), IDENTIFY), np.full(len(places), "", object)
        links = Events.of(user=users[places], item=items, time=times, type=kinds, previous=previous[places])
        return links, rows[places]


def _or(texts: Objects, fallback: Objects | str) -> Objects:
    given = texts.astype(bool)
    return texts if given.all() and len(texts) else np.where(given, texts, fallback)


def _changes(anonymous: list[str], users: list[str]) -> list[int]:
    """Find the places at which an anonymous id has another user than before."""
    last: dict[str, str] = {}
    places = []
    for place, (previous, user) in enumerate(zip(anonymous, users, strict=True)):
        if last.get(previous) != user:
            last[previous] = user
            places.append(place)
    return places


def _fold_behaviours(columns: dict[str, Any], size: int) -> None:
    """Move each column `behaviour.NAME` into `behaviour`."""
    for column in [name for name in columns if name.startswith(BEHAVIOUR_PREFIX)]:
        values, name = columns.pop(column), column.removeprefix(BEHAVIOUR_PREFIX)
        behaviours = columns.setdefault("behaviour", np.full(size, None, object))
        for place in np.flatnonzero(~np.isnan(values)).tolist():
            behaviours[place] = {**(behaviours[place] or {}), name: float(values[place])}


def _shown(value: object) -> str:
    return "{...}" if isinstance(value, msgspec.Struct) else reprlib.repr(value)


def _in_order(parts: Sequence[tuple[Events, Rows]]) -> tuple[Events, Rows]:
    """Join events in the order of their records. Those of an earlier part come first."""
    parts = [part for part in parts if len(part[1])]
    if len(parts) < 2:
        return parts[0] if parts else (Events.of(user=[], item=[], time=[]), np.zeros(0, np.int64))
    positions = np.concatenate([positions for _, positions in parts])
    order = np.argsort(positions, kind="stable")
    return Events.concat([events for events, _ in parts])[order], positions[order]


def _moved(decoded: Decoded, positions: Rows) -> Decoded:
    """Renumber what was decoded from the records at `positions`."""
    rejects = [replace(each, position=int(positions[each.position])) for each in decoded.rejects]
    adjusted = {why: positions[at].tolist() for why, at in decoded.adjusted.items()}
    return Decoded(decoded.events, positions[decoded.positions], rejects, adjusted)


def _merged(parts: Sequence[Decoded], rejects: list[Reject]) -> Decoded:
    rejects = sorted(
        [*rejects, *(each for part in parts for each in part.rejects)], key=attrgetter("position")
    )
    refused = {each.position for each in rejects}
    adjusted = {
        why: sorted({at for part in parts for at in part.adjusted[why]} - refused) for why in ADJUSTMENTS
    }
    return Decoded(*_in_order([(part.events, part.positions) for part in parts]), rejects, adjusted)
