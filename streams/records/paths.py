"""Dotted paths into nested records, read a column at a time.

`properties.products.sku` goes through objects, lists and JSON text alike. `params[key=list].value` keeps
the objects whose `key` is `list`, and a `*` at the end of that text stands for any ending.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, repeat
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from .decoding import UNREADABLE
from .events import NO_VALUE, Objects

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]
Table = Mapping[str, Sequence[Any]]  # columns by name
_Result = TypeVar("_Result")

_FILTER = r"\[[^][=]+=[^]]*\]"
_ALTERNATIVE = re.compile(rf"(?:{_FILTER}|[^|])+")
_STEP = re.compile(r"(.+?)(?:\[([^][=]+)=([^]]*)\])?(?:\.(?=.)|$)", re.DOTALL)
_BLANKS = NO_VALUE | {None}
_SCALAR = str | int | float | bool | None


class Step(NamedTuple):
    key: str
    where: str = ""  # a key of the objects here, which must hold the text `equals`
    equals: str = ""

    def __str__(self) -> str:
        return f"{self.key}[{self.where}={self.equals}]" if self.where else self.key

    def accepts(self, value: object) -> bool:
        text = str(value) if isinstance(value, str | int | float) else ""
        return text.startswith(self.equals[:-1]) if self.equals.endswith("*") else text == self.equals


Path = tuple[Step, ...]


def alternatives(spelling: str) -> list[str]:
    return [each.strip() for each in _ALTERNATIVE.findall(spelling) if each.strip()]


def parse(spelling: str) -> Path:
    return tuple(Step(*parts) for parts in _STEP.findall(spelling))


def spell(path: Path) -> str:
    return ".".join(map(str, path))


def each_distinct(function: Callable[[Any], _Result], values: Sequence[Any]) -> list[_Result]:
    """Map a function over values, calling it once for equal ones."""
    try:
        results = {value: function(value) for value in set(values)}
    except TypeError:  # a list or an object among them
        return list(map(function, values))
    return list(map(results.__getitem__, values))


class Shape:
    """The keys that some paths read in a JSON value. The decoder skips all others."""

    def __init__(self, paths: Iterable[Path]) -> None:
        below: dict[str, list[Path]] = {}
        for step, *rest in filter(None, paths):
            below.setdefault(step.key, []).extend([tuple(rest), (Step(step.where),) if step.where else ()])
        self.children = {key: Shape(each) for key, each in below.items()}
        self.attributes = {key: f"field{place}" for place, key in enumerate(below)}

    def column(self, values: Sequence[Any], key: str) -> Sequence[Any]:
        """Read a key of decoded values. Those that are no objects give None."""
        try:
            return list(map(attrgetter(self.attributes[key]), values))
        except AttributeError:
            return list(map(getattr, values, repeat(self.attributes[key]), repeat(None)))

    @cached_property
    def struct(self) -> Any:
        fields = [(self.attributes[key], child.type, None) for key, child in self.children.items()]
        keys = {attribute: key for key, attribute in self.attributes.items()}
        return msgspec.defstruct("object", fields, rename=keys, gc=False)

    @cached_property
    def type(self) -> Any:
        if not self.children:
            return Any
        return self.struct | list[self.struct | _SCALAR] | _SCALAR  # type: ignore[name-defined]

    @cached_property
    def decode(self) -> Callable[[str | bytes], Any]:
        return msgspec.json.Decoder(self.type).decode


@dataclass(frozen=True)
class _Level:
    """The values at one path, with those of lists end to end."""

    shape: Shape
    values: Sequence[Any]
    parents: Rows | None  # each value's place in the level above; None where there is one for each
    records: Rows
    listed: Mask  # whether each lies in a list


class Found(NamedTuple):
    """What one path holds for some rows. A value that many rows share is here once."""

    values: Sequence[Any]  # several values for one row are a list
    rows: Rows  # among those that were asked for
    places: Rows  # of each row's value
    own: Mask  # whether that is its element's, and not its record's


class Batch:
    """Some records, of which only the values that are asked for are touched."""

    def __init__(self, shape: Shape, records: Table | Sequence[Any], size: int, lists: Sequence[Path]):
        """`records` are decoded by the `shape`, or are a table. A list on one of `lists` gives rows."""
        self._table, self._lists = records if isinstance(records, Mapping) else None, lists
        values = () if isinstance(records, Mapping) else records
        self._levels = {Path(): _Level(shape, values, None, np.arange(size), np.zeros(size, bool))}
        self.skipped = np.zeros(size, bool)  # records whose JSON text is no longer worth decoding
        self.emptied = np.zeros(size, bool)  # records in which one of `lists` is empty
        self.errors: dict[int, Exception] = {}  # of records whose JSON text is broken
        self.used: set[Path] = set()  # the paths that have given a value

    def rows(self, wanted: Mask) -> dict[Path, Rows]:
        """Give each wanted record a row for each element of the first of `lists` that it has, or one row.

        A row is a place among the values at a path, by which the rows are grouped.
        """
        holders: dict[Path, Mask] = {}
        left = wanted.copy()
        for path in self._lists:
            if left[self._level(path[:-1]).records].any():
                level, has, holder = self._level(path), np.zeros(len(left), bool), self._last_list(path)
                has[level.records[_present(level.values)]] = True
                holders[holder] = holders.get(holder, False) | (left & has)
                left &= ~has
        holders[()] = holders.get((), False) | left
        return {
            path: np.flatnonzero(held[self._level(path).records])
            for path, held in holders.items()
            if held.any()
        }

    def records(self, holder: Path, rows: Rows) -> Rows:
        return self._level(holder).records[rows]

    def listed(self, holder: Path, rows: Rows) -> Mask:
        return self._level(holder).listed[rows]

    def find(self, paths: Sequence[Path], holder: Path, rows: Rows) -> Iterator[Found]:
        """Yield each row's value at the first path that has one."""
        left = np.arange(len(rows))
        for path in paths:
            if not len(left):
                return
            depth = _shared(path, holder)
            above = self._ancestors(holder, depth, rows[left])
            opens = np.append(True, above[1:] != above[:-1])
            values = self._under(path, depth, above[opens])
            if (present := _present(values)).any():
                self.used.add(path)
                places = np.cumsum(opens) - 1
                has, own = present[places], self._level(path[:depth]).listed[above]
                values = values if present.all() else list(compress(values, present.tolist()))
                yield Found(values, left[has], np.cumsum(present)[places[has]] - 1, own[has])
                left = left[~has]

    def cells(self, paths: Sequence[Path], holder: Path, rows: Rows) -> tuple[Objects, Mask]:
        """As `find`, in one column, with whether each row has a value."""
        cells, present = np.empty(len(rows), object), np.zeros(len(rows), bool)
        for found in self.find(paths, holder, rows):
            cells[found.rows] = np.fromiter(found.values, object, len(found.values))[found.places]
            present[found.rows] = True
        return cells, present

    def _last_list(self, path: Path) -> Path:
        while path and self._level(path).parents is None:
            path = path[:-1]
        return path

    def _ancestors(self, path: Path, depth: int, rows: Rows) -> Rows:
        for end in range(len(path), depth, -1):
            if (parents := self._level(path[:end]).parents) is not None:
                rows = parents[rows]
        return rows

    def _under(self, path: Path, depth: int, places: Rows) -> Sequence[Any]:
        """Return the value at a path under each of some of the values at its first `depth` steps."""
        source = path if path in self._levels or path[-1].where else path[:-1]
        level, owners, chosen = self._level(source), None, places
        if len(self._last_list(source)) > depth:
            chosen = np.arange(len(level.records))
            owners = self._ancestors(source, depth, chosen)
            kept = np.isin(owners, places)
            if (deepest := max(_shared(source, each) for each in self._lists)) > depth:
                # The elements of a list that gives rows describe those rows alone.
                kept &= ~self._level(path[:deepest]).listed[self._ancestors(source, deepest, chosen)]
            chosen, owners = chosen[kept], places.searchsorted(owners[kept])
        values = _pick(level.values, chosen) if source == path else self._column(path, chosen)
        return values if owners is None else _gather(values, owners, len(places))

    def _column(self, path: Path, places: Rows) -> Sequence[Any]:
        """Read a path's last key in some of the values above it."""
        above, key = self._level(path[:-1]), path[-1].key
        if self._table is None or path[:-1]:
            return above.shape.column(_pick(above.values, places), key)
        return _pick(self._table[key], places) if key in self._table else [None] * len(places)

    def _level(self, path: Path) -> _Level:
        if path not in self._levels:
            self._levels[path] = self._filtered(path) if path[-1].where else self._stepped(path)
        return self._levels[path]

    def _stepped(self, path: Path) -> _Level:
        above, key = self._level(path[:-1]), path[-1].key
        shape = above.shape.children[key]
        values = self._column(path, np.arange(len(above.records)))
        types = set(map(type, values)) if shape.children or path in self._lists else set()
        if shape.children and str in types:
            values = self._decoded(values, shape, above.records)
            types = set(map(type, values))
        if list not in types:
            return _Level(shape, values, None, above.records, above.listed)
        is_list = np.ones(len(values), bool)
        if len(types) > 1:
            is_list = np.array([type(each) is list for each in values])
            values = [each if type(each) is list else () if each is None else (each,) for each in values]
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        if any(each[: len(path)] == path for each in self._lists):
            self.emptied[above.records[is_list & (lengths == 0)]] = True
        parents = np.arange(len(values)).repeat(lengths)
        listed = (above.listed | is_list)[parents]
        return _Level(shape, list(chain.from_iterable(values)), parents, above.records[parents], listed)

    def _filtered(self, path: Path) -> _Level:
        step = path[-1]
        unfiltered = (*path[:-1], Step(step.key))
        level, tags = self._level(unfiltered), self._level((*unfiltered, Step(step.where))).values
        kept = np.flatnonzero(np.array(each_distinct(step.accepts, tags), bool))
        values = _pick(level.values, kept)
        parents = kept if level.parents is None else level.parents[kept]
        return _Level(level.shape, values, parents, level.records[kept], level.listed[kept])

    def _decoded(self, values: Sequence[Any], shape: Shape, records: Rows) -> list[Any]:
        decoded, decode = list(values), shape.decode
        for place in np.flatnonzero(~self.skipped[records]).tolist():
            if type(text := decoded[place]) is str and text.startswith(("{", "[")):
                try:
                    decoded[place] = decode(text)
                except UNREADABLE as error:
                    decoded[place], self.errors[int(records[place])] = None, error
        return decoded


def _shared(path: Path, other: Path) -> int:
    """Count the first steps that two paths have in common."""
    pairs = zip(path, other, strict=False)
    return next((place for place, (a, b) in enumerate(pairs) if a != b), min(len(path), len(other)))


def _pick(values: Sequence[Any], places: Rows) -> Sequence[Any]:
    """The places are in order, and distinct."""
    return values if len(places) == len(values) else list(map(values.__getitem__, places.tolist()))


def _present(values: Sequence[Any]) -> Mask:
    try:
        if _BLANKS.isdisjoint(values):
            return np.ones(len(values), bool)
        if _BLANKS.issuperset(values):
            return np.zeros(len(values), bool)
        return ~np.frombuffer(bytes(map(_BLANKS.__contains__, values)), bool)
    except TypeError:  # a list or an object among them
        return np.array(
            [each not in _BLANKS if type(each) is str else each is not None for each in values], bool
        )


def _gather(values: Sequence[Any], owners: Rows, size: int) -> list[Any]:
    """Give each owner its value, or a list if it has several. The owners are in order."""
    present = _present(values)
    found, owners = np.fromiter(values, object, len(values))[present], owners[present]
    cells, counts = np.empty(size, object), np.bincount(owners, minlength=size)
    cells[owners], ends = found, np.cumsum(counts)
    for owner in np.flatnonzero(counts > 1).tolist():
        cells[owner] = found[ends[owner] - counts[owner] : ends[owner]].tolist()
    return list(cells)
