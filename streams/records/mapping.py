"""Reads a shop's own records as events, by the paths that `--column` and `--format` give.

Workers and files share this. It works a column at a time: a pass in Python for each record and field would
cost more than the whole fold.
"""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter, itemgetter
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
from .paths import Batch, Mask, Path, Rows, Shape, Step, alternatives, each_distinct, parse, spell

MAX_MAPPED_BYTES = 2**19  # trackers spell out every field of every item: GA4's 200 items fill 130 kB
NO_USER = "no user"

_UNKNOWN = IGNORE - 1  # in place of a type
_KINDS = {field.name: field.kind for field in FIELDS} | {"anonymous": "text", "unit_price": "number"}
_OUR_KEYS = {*_KINDS, "items"}.difference(DERIVED_FIELDS)
_IN_ITEMS = ("item", "category", "behaviour", "amount", "position", "quantity")  # as in `lists.Line`

Paths = Mapping[str, Sequence[Path]]  # for each field, where it may be, best first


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
        columns, errors, framed = self._split(records) if self._header else self._parse(records)
        ours = self._ours(records, columns, errors)
        plain = decode([records[at] for at in ours], self._plain_codes) if len(ours) else None
        theirs = np.ones(len(records), bool)
        theirs[list(errors)] = theirs[ours] = False
        if plain and not self.layout:  # it may have our keys, and other things in them
            theirs[ours[[each.position for each in plain.rejects]]] = True
            plain = replace(plain, rejects=[])
        mapped = _Reading(self, self._batch(columns, len(records)), theirs).mapped(every_link=every_link)
        mapped.decoded.adjusted["framed"] = [at for at in framed if theirs[at]]
        parts = [mapped.decoded, *([_moved(plain, ours)] if plain else [])]
        rejects = [Reject(at, *explain(errors[at])) for at in errors.keys() - set(ours.tolist())]
        return replace(mapped, decoded=_merged(parts, rejects))

    def read_columns(self, columns: Mapping[str, Sequence[Any]], size: int) -> Mapped:
        """Read a table's rows, whose cells may hold JSON."""
        return _Reading(self, self._batch(columns, size), np.ones(size, bool)).mapped(every_link=True)

    def _batch(self, columns: Mapping[str, Sequence[Any]], size: int) -> Batch:
        return Batch(self._shape, columns, size, self.paths["item"])

    def _parse(
        self, records: Sequence[bytes | None]
    ) -> tuple[dict[str, Sequence[Any]], dict[int, Exception], list[int]]:
        """Return the column of each top-level key, the errors by record, and the framed records."""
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
        return {key: self._shape.column(values, key) for key in self._shape.children}, errors, framed

    def _split(
        self, records: Sequence[bytes | None]
    ) -> tuple[dict[str, Sequence[Any]], dict[int, Exception], list[int]]:
        """As `_parse`, for lines of tab-separated cells."""
        keys, width = [key for key in self._shape.children if key in self._header], len(self._header)
        pick = itemgetter(*map(self._header.index, keys))
        rows: list[Sequence[str | None]] = []
        errors: dict[int, Exception] = {}
        for record in records:
            try:
                if not record or len(record) > MAX_MAPPED_BYTES:
                    raise size_error(record, MAX_MAPPED_BYTES)
                if len(cells := record.decode().rstrip("\r\n").split("\t")) != width:
                    raise RejectError("malformed", f"{len(cells)} tab-separated cells, and not {width}")
                rows.append(pick(cells))
            except UNREADABLE as error:
                errors[len(rows)] = error
                rows.append([None] * len(keys))
        return {key: list(map(itemgetter(place), rows)) for place, key in enumerate(keys)}, errors, []

    @cached_property
    def _decode(self) -> Any:
        return msgspec.json.Decoder(self._shape.struct).decode

    def _ours(
        self,
        records: Sequence[bytes | None],
        columns: Mapping[str, Sequence[Any]],
        errors: Mapping[int, Exception],
    ) -> Rows:
        """Find the records in our own format: they have a `user`, and no key that only the shop's have."""
        if self._header:
            return np.array([at for at in errors if (records[at] or b"").startswith((b"{", b"\0"))], np.int64)
        users = columns["user"]
        if users.count(None) == len(users):
            return np.zeros(0, np.int64)
        foreign = [columns[key] for key in columns.keys() - _OUR_KEYS]
        ours = np.array([user is not None for user in users])
        for column in foreign:
            ours &= np.array([value is None for value in column])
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
        self._names, named, _ = batch.cells(self._mapping.paths.get("type", ()), (), everything)
        batch.skipped = ~self._wanted | (named & (self._codes(self._names) == IGNORE))
        parts = [self._events(holder, rows) for holder, rows in batch.rows(~batch.skipped).items()]
        broken = {at: Reject(at, *explain(error)) for at, error in batch.errors.items() if self._wanted[at]}
        refused = self._rejects | broken
        events, positions = _in_order(parts)
        if refused:
            kept = ~np.isin(positions, list(refused))
            events, positions = events[kept], positions[kept]
        eventless = self._wanted.copy()
        eventless[positions] = eventless[[*refused, *self._adjusted["empty"]]] = False
        decoded = completed(Decoded(events, positions, list(refused.values()), self._adjusted))
        decoded.adjusted["ignored"] = sorted([*decoded.adjusted["ignored"], *everything[eventless].tolist()])
        if self._links:
            events, positions = _in_order(
                [self._implied(decoded, every_link), (decoded.events, decoded.positions)]
            )
            decoded = replace(decoded, events=events, positions=positions)
        return Mapped(decoded, self._names, batch.used)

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
        read = {name: self._field(name, holder, rows) for name in self._mapping.paths if name != "type"}
        own = {name: mask for name, (_, mask) in read.items()}
        columns = {name: values for name, (values, _) in read.items() if values is not None}
        absent = np.full(len(rows), None, object)
        users, anonymous = columns.get("user", absent), columns.pop("anonymous", absent)
        columns["user"] = users = np.where(users.astype(bool), users, anonymous)
        columns["item"] = np.where((items := columns.get("item", absent)).astype(bool), items, "")
        columns.setdefault("time", np.full(len(rows), np.nan))
        if self._links and (kinds == IDENTIFY).any():  # with one id, it is ignored as `previous == user`
            previous = columns.get("previous", absent)
            columns["previous"] = np.where(
                previous.astype(bool), previous, np.where(anonymous.astype(bool), anonymous, users)
            )
        if layout and layout.behaviour:
            recorded = each_distinct(lambda name: layout.behaviour.get(str(name).lower()), names.tolist())
            for name in set(filter(None, recorded)):
                columns.setdefault(BEHAVIOUR_PREFIX + name, np.where(np.array(recorded) == name, 1.0, np.nan))
        _fold_behaviours(columns, len(rows))
        prices = columns.pop("unit_price", None)
        events = Events.of(**columns, type=kinds)

        kept = users.astype(bool)
        if layout and self._links:  # trackers send events without an id where a shopper has refused one
            self._names[records[~kept]] = NO_USER
        else:
            self._refuse_missing("user", records[~kept])
        self._refuse_missing("time", records[kept & np.isnan(events.time)])
        empty = kept & (kinds == IMPRESSION) & (events.item == "") & self._batch.emptied[records]
        self._adjusted["empty"] += records[empty].tolist()
        kept &= ~empty
        self._refuse_mixed(records, users, own.get("user"))
        return self._settled(events, records, self._batch.listed(holder, rows), own, prices, kept)

    def _typed(self, holder: Path, rows: Rows) -> tuple[Objects, np.ndarray[Any, np.dtype[np.uint8]], Rows]:
        """Return the rows that are of a type to keep, with each type's name and code."""
        paths = self._mapping.paths.get("type", ())
        names, named, _ = self._batch.cells(paths, holder, rows)
        kinds, records = self._codes(names), self._batch.records(holder, rows)
        if (unknown := kinds == _UNKNOWN).any():
            self._refuse_missing("type", records[unknown & ~named])
            if list(paths) != [parse("type")]:  # among a shop's own types, one without an item is not for us
                unknown &= self._batch.cells(self._mapping.paths["item"], holder, rows)[1]
            for at, name in zip(records[unknown].tolist(), names[unknown].tolist(), strict=True):
                self._names[at] = name
                self._rejects.setdefault(at, Reject(at, *unknown_type(name).args))
        kept = kinds < _UNKNOWN
        return names[kept], kinds[kept], rows[kept]

    def _field(self, name: str, holder: Path, rows: Rows, *, refuse: bool = True) -> tuple[Any, Mask]:
        """Return a field's valid values, or None if no row has one, and whether each is an element's own."""
        cells, present, own = self._batch.cells(self._mapping.paths.get(name, ()), holder, rows)
        if not present.any():
            return None, own
        places = np.flatnonzero(present)
        checked = check(name, _KINDS.get(name, "number"), cells[places].tolist(), self._mapping.parsers)
        if checked.valid.all() and len(places) == len(rows):
            return checked.values, own
        for place in places[~checked.valid].tolist() if refuse else ():
            at, problem = int(self._batch.records(holder, rows[place])), checked.problem
            reason = reason_for("user" if name == "anonymous" else name)
            self._rejects.setdefault(at, Reject(at, reason, f"`{name}` {_shown(cells[place])} {problem}"))
        values = np.full(len(rows), None if checked.values.dtype == object else np.nan)
        values[places[checked.valid]] = checked.values[checked.valid]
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

    def _implied(self, decoded: Decoded, every_link: bool) -> tuple[Events, Rows]:
        """An `identify` for each record that has both a user and an anonymous id, even an ignored one."""
        wanted = self._wanted.copy()
        wanted[[each.position for each in decoded.rejects]] = False
        wanted[decoded.positions[decoded.events.type == IDENTIFY]] = False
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
