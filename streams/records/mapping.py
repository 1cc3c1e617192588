"""Reads a shop's own records as events, from Kafka or a file, by the paths of `--column` and `--format`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from .cells import STRICT, Parsers
from .decoding import (
    ANY_OTHER,
    UNREADABLE,
    Decoded,
    RejectError,
    decode,
    explain,
    size_error,
    type_codes,
    unframe,
)
from .events import (
    FIELDS,
    MAX_BEHAVIOURS,
    Reject,
)
from .layouts import BEHAVIOUR_PREFIX, DERIVED_FIELDS, TrackerLayout
from .mapped_events import KINDS, BatchReader, FieldMap, Mapped, merge
from .paths import Batch, Mask, Path, Rows, Shape, Step, Table, alternatives, parse, spell

MAX_MAPPED_BYTES = 2**19  # trackers spell out every field of every item: GA4's 200 items fill 130 kB

_OUR_KEYS = {*KINDS, "items"}.difference(DERIVED_FIELDS)
_IN_ITEMS = ("item", "category", "behaviour", "amount", "position", "quantity")  # as in `lists.Line`

# Records as objects or as a table, the errors by record, and the records that a schema registry framed.
_Parsed = tuple[Table | Sequence[Any], dict[int, Exception], list[int]]


def is_event_field(name: str) -> bool:
    return name in KINDS or name == "items" or name.startswith(BEHAVIOUR_PREFIX)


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
        paths: Mapping[str, Sequence[Path]],
        event_names: Mapping[str, str],
        layout: TrackerLayout | None = None,
        parsers: Parsers = STRICT,
    ) -> None:
        self.paths = paths
        codes = self._plain_codes = type_codes(event_names)
        if layout:  # our names are not its names: GA4's `click` is one on a link to another site
            named = {ANY_OTHER: "ignore", **layout.event_name, **event_names}
            names = {name.strip().lower() for name in named}
            codes = {name: code for name, code in type_codes(named).items() if name in names}
        self._fields = FieldMap(paths, codes, layout, parsers)
        # With `item=items.id`, the shop's records may look like ours until they fail as ours.
        self._reuses_keys = not layout and any(
            path[0].key in _OUR_KEYS and spell(path) not in (name, "items", f"items.{name}")
            for name in paths
            for path in paths[name]
        )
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
        if plain and self._reuses_keys:
            theirs[ours[[each.position for each in plain.rejects]]] = True
            plain = replace(plain, rejects=[])
        mapped = self._reader(parsed, theirs).read(every_link=every_link)
        mapped.decoded.adjusted["framed"] = [at for at in framed if theirs[at]]
        parts = [mapped.decoded, *([_moved(plain, ours)] if plain else [])]
        rejects = [Reject(at, *explain(errors[at])) for at in errors.keys() - set(ours.tolist())]
        return replace(mapped, decoded=merge(parts, rejects))

    def read_columns(self, columns: Table, size: int) -> Mapped:
        """Read a table's rows, whose cells may hold JSON."""
        return self._reader(columns, np.ones(size, bool)).read(every_link=True)

    def _reader(self, parsed: Table | Sequence[Any], wanted: Mask) -> BatchReader:
        return BatchReader(self._fields, Batch(self._shape, parsed, len(wanted), self.paths["item"]), wanted)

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


def _moved(decoded: Decoded, positions: Rows) -> Decoded:
    """Renumber what was decoded from the records at `positions`."""
    rejects = [replace(each, position=int(positions[each.position])) for each in decoded.rejects]
    adjusted = {why: positions[at].tolist() for why, at in decoded.adjusted.items()}
    return Decoded(decoded.events, positions[decoded.positions], rejects, adjusted)
