"""Tells which columns of a table of preferences hold scores, and which hold labels."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .columns import plain

_ID = r"_?(id|idx|index|number|no|code|key|name)"
_USUAL_NAMES = {
    "user": rf"(user|group|customer|visitor|shopper|segment|cluster)({_ID})?"
    rf"|(account|client|member|session){_ID}|uid|row_labels",
    "item": rf"(item|product|sku)({_ID})?|(article|movie|stock|variant){_ID}|iid",
    "score": r"score|preference",
    "size": r"size",
}
FIELDS = tuple(_USUAL_NAMES)
_INDEX = r"|id|index|level_0|unnamed:_0|index_level_0"  # as data frames save their row numbers
_SCORE_LIKE = r"(\w+_)?(score|preference|rating|prediction|probability|relevance|rank)"
TOTALS = ("all", "total", "grand_total")  # a pivot table's last row and column
_ID_RATIO = 10  # whole numbers this many times as large as every score are likelier to be ids


@dataclass(frozen=True)
class Header:
    """The places of a table's columns. With an `item` column, the table has a row for each score."""

    names: Sequence[str]
    scores: list[int]
    user: int | None = None
    item: int | None = None
    size: int | None = None

    @classmethod
    def of(cls, names: Sequence[str], given: Mapping[str, str], index: Sequence[int] = ()) -> "Header":
        """`given` holds the user's names for `FIELDS`, and `index` the columns known to label the rows."""
        held = [plain(name) for name in names]
        named = {field: _find(field, given[field], names) for field in FIELDS if field in given}
        free = [at for at in range(len(held)) if not any(at in places for places in named.values())]
        users, items, scores, sizes = (
            named.get(field, [at for at in free if re.fullmatch(pattern, held[at])])
            for field, pattern in _USUAL_NAMES.items()
        )
        if len(sizes) > 1:
            raise ValueError("two columns are named 'size': rename or remove one")
        size = next(iter(sizes), None)
        has_score = scores or any(re.fullmatch(_SCORE_LIKE, name) for name in held)
        if items or (has_score and given.get("item") != ""):
            for field, places in (("user", users), ("item", items), ("score", scores)):
                if len(places) != 1:
                    raise ValueError(
                        "a table with a row for each score needs one `group` or `user` column, one `item` "
                        f"and one `score`, but it has {_listed(names)}. Name yours with --column {field}=NAME"
                        ". If it has a column for each item, give --column item= with no name"
                    )
            return cls(names, scores, users[0], items[0], size)
        labels = [*users, *index, *(at for at in free if re.fullmatch(_INDEX, held[at]))]
        columns = [at for at in range(len(held)) if at not in labels and at != size]
        for name, count in Counter(names[at].strip() for at in columns).most_common(1):
            if count > 1:
                raise ValueError(f"two columns are named {name!r}: rename or remove one")
        return cls(names, columns, next(iter(labels), None), None, size)

    @property
    def numbers(self) -> list[int]:
        """The columns of scores, and then that of sizes."""
        return self.scores if self.size is None else [*self.scores, self.size]

    @property
    def labels(self) -> list[int]:
        return [at for at in (self.user, self.item) if at is not None]


def holds(names: Sequence[str], wanted: str) -> bool:
    return any(plain(name) in map(plain, wanted.split("|")) for name in names)


def id_column(scores: NDArray[Any]) -> int | None:
    """The first column of a (rows, columns) matrix whose numbers look more like ids than scores."""
    if min(scores.shape) < 2:
        return None
    known = np.where(np.isfinite(scores), scores, 0)
    whole, highest = (known == np.rint(known)).all(axis=0), known.max(axis=0)
    possible, first = whole & (scores >= 0).all(axis=0) & (highest > 1), scores[:, 0]
    distinct = len(np.unique(first)) == len(first)
    if whole.all():  # among counts, only the first column can be told from a popular item
        counts_up = len(first) > 3 and (np.diff(first) == 1).all()
        towers = distinct and first.min() > _ID_RATIO * max(highest[1:].max(), 1)
        pairs = len(highest) == 3 and not distinct and highest[1] > _ID_RATIO * max(highest[2], 1)
        return 0 if possible[0] and (counts_up or towers or pairs) else None
    top = highest[~whole].max()
    suspect = highest > _ID_RATIO * top
    suspect[0] = highest[0] > (top if distinct else 2 * top)  # where ids usually stand, less will do
    return next(iter(np.flatnonzero(possible & suspect).tolist()), None)


def _find(field: str, wanted: str, names: Sequence[str]) -> list[int]:
    """The columns of that name. No name means that the table has no such column."""
    places = [at for at, name in enumerate(names) if wanted and holds([name], wanted)]
    if wanted and not places:
        nearest = get_close_matches(wanted, names, 1)
        hint = f"the nearest is {nearest[0]!r}" if nearest else f"it has {_listed(names)}"
        raise ValueError(f"--column {field}={wanted} names none of its columns: {hint}")
    return places


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:10])
