"""Dotted paths into nested records, read a column at a time.

`properties.products.sku` goes through objects, lists and JSON text alike. `params[key=list].value` keeps
the objects whose `key` is `list`, and a `*` at the end of that text stands for any ending.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from .decoding import UNREADABLE
from .events import NO_VALUE, Objects

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]
_Result = TypeVar("_Result")

_FILTER = r"\[[^][=]+=[^]]*\]"
_ALTERNATIVE = re.compile(rf"(?:{_FILTER}|[^|])+")
_STEP = re.compile(r"(.+?)(?:\[([^][=]+)=([^]]*)\])?(?:\.(?=.)|$)", re.DOTALL)
_SCALAR = str | int | float | bool | None


class Step(NamedTuple):
    key: str
    where: str = ""  # a key of the objects here, which must hold the text `equals`
    equals: str = ""

    def __str__(self) -> str:
        return f"{self.key}[{self.where}={self.equals}]" if self.where else self.key

    def accepts(self, value: object) -> bool:
        text = "" if value is None else str(value)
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


class Batch:
    """Some records, given as the column of each of their top-level keys."""

    def __init__(self, shape: Shape, columns: Mapping[str, Sequence[Any]], size: int, lists: Sequence[Path]):
        """`lists` are the paths whose lists give a row for each element."""
        self._columns, self._lists = columns, lists
        self._levels = {Path(): _Level(shape, (), None, np.arange(size), np.zeros(size, bool))}
        self._cells: dict[Path, tuple[Objects, Mask] | None] = {}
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
            if left.any() and (found := self._values(path)):
                has, holder = np.zeros(len(left), bool), self._last_list(path)
                has[self._level(path).records[found[1]]] = True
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

    def cells(self, paths: Sequence[Path], holder: Path, rows: Rows) -> tuple[Objects, Mask, Mask]:
        """Return each row's value at the first path that has one, whether any has, and whether that is
        the element's own and not its record's. Several values for one row come as a list."""
        cells, missing, own = np.empty(len(rows), object), np.ones(len(rows), bool), np.zeros(len(rows), bool)
        for path in paths:
            depth = _shared(path, holder)
            if found := self._gathered(path, depth):
                above = self._ancestors(holder, depth, rows)
                taken = np.flatnonzero(missing & found[1][above])
                cells[taken], missing[taken] = found[0][above[taken]], False
                own[taken] = self._level(path[:depth]).listed[above[taken]]
                self.used.update([path] if len(taken) else [])
                if not missing.any():
                    break
        return cells, ~missing, own

    def _last_list(self, path: Path) -> Path:
        while path and self._level(path).parents is None:
            path = path[:-1]
        return path

    def _ancestors(self, path: Path, depth: int, rows: Rows) -> Rows:
        for end in range(len(path), depth, -1):
            if (parents := self._level(path[:end]).parents) is not None:
                rows = parents[rows]
        return rows

    def _values(self, path: Path) -> tuple[Objects, Mask] | None:
        """Return the values at a path and whether each is one, or None if none is."""
        if path not in self._cells:
            self._cells[path], values = None, self._level(path).values
            if values.count(None) < len(values):
                cells = np.fromiter(_without_blanks(values), object, len(values))
                self._cells[path] = cells, np.not_equal(cells, None)  # type: ignore[call-overload]
        return self._cells[path]

    def _gathered(self, path: Path, depth: int) -> tuple[Objects, Mask] | None:
        """As `_values`, with one for each value at the path's first `depth` steps."""
        if (found := self._values(path)) is None or len(self._last_list(path)) <= depth:
            return found
        places = np.flatnonzero(found[1])
        if (deepest := max(_shared(path, each) for each in self._lists)) > depth:
            # The elements of a list that gives rows describe those rows alone.
            places = places[~self._level(path[:deepest]).listed[self._ancestors(path, deepest, places)]]
        owners, size = self._ancestors(path, depth, places), len(self._level(path[:depth]).records)
        return _gather(found[0][places], owners, size)

    def _level(self, path: Path) -> _Level:
        if path not in self._levels:
            self._levels[path] = self._filtered(path) if path[-1].where else self._stepped(path)
        return self._levels[path]

    def _stepped(self, path: Path) -> _Level:
        above, key = self._level(path[:-1]), path[-1].key
        shape = above.shape.children[key]
        if path[:-1]:
            values = above.shape.column(above.values, key)
        else:
            values = self._columns.get(key) or [None] * len(above.records)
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
        values = list(map(level.values.__getitem__, kept.tolist()))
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


def _without_blanks(values: Sequence[Any]) -> Sequence[Any]:
    try:
        if NO_VALUE.isdisjoint(values):
            return values
    except TypeError:  # a list or an object among them
        pass
    return [None if type(each) is str and each in NO_VALUE else each for each in values]


def _gather(values: Objects, owners: Rows, size: int) -> tuple[Objects, Mask]:
    """Give each owner its value, or a list if it has several. The owners are in order."""
    cells, counts = np.empty(size, object), np.bincount(owners, minlength=size)
    cells[owners] = values
    ends = np.cumsum(counts)
    for owner in np.flatnonzero(counts > 1).tolist():
        cells[owner] = values[ends[owner] - counts[owner] : ends[owner]].tolist()
    return cells, counts > 0
