"""Items' catalogue fields, as rules and requests name and match them."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgspec
import numpy as np

from ...models.arrays import Indices, Mask
from .catalogue import Item

NUMBER_FIELDS = ("price", "cost", "value", "stock")
OWN_FIELDS = ("item", "name", "category", *NUMBER_FIELDS, "currency", "link", "image")

_REMEMBERED = 64  # columns: a request may name any field
_TRUE = frozenset(("true", "yes", "y", "1", "x"))

Values = tuple[str, ...]  # what one item has in one field: only `category` can hold several


class Bounds(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    min: float = -math.inf
    max: float = math.inf


Scalar = bool | int | float | str
Condition = Scalar | tuple[Scalar, ...] | Bounds


@lru_cache(4096)
def field_key(name: str) -> str:
    """Spell a field's name so that `Product type` and `product_type` are the same."""
    return "".join(filter(str.isalnum, name.casefold())) or name


def values_of(item: Item, field: str) -> Values:
    if (key := field_key(field)) == "category":
        return (item.category, *item.categories) if item.category else item.categories
    if key in OWN_FIELDS:
        value = getattr(item, key)
        return () if value is None else (value if isinstance(value, str) else f"{value:.15g}",)
    if field in item.features:
        return (item.features[field],)
    return next(((value,) for name, value in item.features.items() if field_key(name) == key), ())


def matches(values: Values, condition: Condition) -> bool:
    """Text matches in any letter case, and so does a part of a list, or a step of a category's path."""
    if isinstance(condition, tuple):
        return any(matches(values, each) for each in condition)
    if isinstance(condition, bool):
        return condition != _TRUE.isdisjoint(map(_folded, values))
    if isinstance(condition, str):
        return any(_folded(condition) in _spellings(value) for value in values)
    bounds = condition if isinstance(condition, Bounds) else Bounds(condition, condition)
    numbers = (_number(part) for value in values for part in value.split(", "))
    return any(bounds.min <= number <= bounds.max for number in numbers)


class Fields:
    """The fields of some items. A condition is tested once for each distinct value."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self._columns: dict[str, tuple[list[Values], Indices]] = {}
        self._groups: dict[str, tuple[list[str], Indices]] = {}

    def matching(self, conditions: Mapping[str, Condition]) -> Mask:
        """Mark the items that meet every condition."""
        marked = np.ones(len(self.items), bool)
        for field, condition in conditions.items():
            distinct, codes = self._column(field)
            marked &= np.array([matches(values, condition) for values in distinct], bool)[codes]
        return marked

    def groups(self, field: str) -> tuple[list[str], Indices]:
        """Return the field's values, and (items, any) indices into them, padded with -1."""
        if (key := field_key(field)) not in self._groups:
            distinct, codes = self._column(field)
            folded = [sorted(set(map(_folded, values)) - {""}) for values in distinct]
            numbers = {value: number for number, value in enumerate(sorted(set().union(*folded)))}
            padded = np.full((len(folded), max(map(len, folded), default=0)), -1)
            for row, values in zip(padded, folded, strict=True):
                row[: len(values)] = [numbers[value] for value in values]
            self._groups[key] = list(numbers), padded[codes]
        return self._groups[key]

    def spellings(self, field: str) -> set[str]:
        """All the text that some item's field would match."""
        return {each for values in self._column(field)[0] for value in values for each in _spellings(value)}

    @property
    def names(self) -> set[str]:
        """The fields that some item has."""
        own = (name for name in OWN_FIELDS if any(values_of(item, name) for item in self.items))
        return {*own, *(name for item in self.items for name in item.features)}

    def _column(self, field: str) -> tuple[list[Values], Indices]:
        if (key := field_key(field)) not in self._columns:
            if len(self._columns) >= _REMEMBERED:
                self._columns.clear()
            known: dict[Values, int] = {}
            codes = [known.setdefault(values_of(item, field), len(known)) for item in self.items]
            self._columns[key] = list(known), np.array(codes, np.int64)
        return self._columns[key]


def _folded(text: str) -> str:
    return " ".join(text.replace(">", " > ").casefold().split())


@lru_cache(65_536)
def _spellings(value: str) -> frozenset[str]:
    steps = _folded(value).split(" > ")
    paths = (" > ".join(steps[:length]) for length in range(1, len(steps) + 1))
    return frozenset((*steps, *paths, *map(_folded, value.split(","))))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
