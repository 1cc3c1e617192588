"""Real-time features: decayed counts for each item, and for each group and item.

Ingest adds to them batch by batch. Training rebuilds them as of an earlier time, with the same functions.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TypeVar

import msgspec
import numpy as np

from ..arrays import Floats, Indices, Keys, Mask, Records, find
from .decayed import DecayedSums
from .history import CLICKED, FIRST, IMPRESSION, ON_SHELF, PAIRED, SHELF, SHOWN, UNSURE, counted

# Each column counts the entries that carry a flag and are not EXCESS, at a half-life in periods.
ITEM_COLUMNS = (
    *((CLICKED, half_life) for half_life in (1 / 16, 1 / 4, 1, 4, 16)),
    *((FIRST, half_life) for half_life in (1 / 4, 1, 4)),
    *((SHOWN, half_life) for half_life in (1 / 4, 1, 4)),
)
GROUP_ITEM_COLUMNS = ((CLICKED, 1), (CLICKED, 4), (SHOWN, 4))


class Showing(Enum):
    """Impressions, and the clicks that have one or come from the shelf."""

    ON_SHELF = auto()
    ELSEWHERE = auto()
    SURE_CLICK = auto()  # on a shelf impression
    UNSURE_CLICK = auto()  # after one, with nothing but the time to join them
    CLICK_ELSEWHERE = auto()
    UNSHOWN_CLICK = auto()  # says that it is the shelf's, and has no impression


RESPONSES = (Showing.SURE_CLICK, Showing.UNSURE_CLICK, Showing.CLICK_ELSEWHERE)
SHOWING_COLUMNS = (
    *((kind, 4) for kind in (Showing.ON_SHELF, Showing.ELSEWHERE, Showing.UNSHOWN_CLICK)),
    *((kind, half_life) for kind in RESPONSES for half_life in (1, 4, 16)),
)

TREND = ITEM_COLUMNS.index((CLICKED, 1))  # ranks the trending K
SHOWINGS = ITEM_COLUMNS.index((SHOWN, 4))  # tells which items need exploring

# A composite key is the top 48 bits of an item's key, with a group or period number in the low 16.
SUFFIX_MASK = np.uint64(0xFFFF)

_Kind = TypeVar("_Kind")


def composite_keys(items: Keys, numbers: Indices) -> Keys:
    """Return a composite key for each item and number."""
    return (items & ~SUFFIX_MASK) | (numbers.astype(np.uint64) & SUFFIX_MASK)


def item_sums(entries: Records, now: float, period: float, signs: Floats | float = 1.0) -> DecayedSums:
    """Count entries by item. A sign of -1 retracts an entry."""
    return _count(entries["item"].copy(), entries, ITEM_COLUMNS, _flagged(entries), now, period, signs)


def group_item_sums(
    entries: Records, groups: Indices, now: float, period: float, signs: Floats | float = 1.0
) -> DecayedSums:
    """Count entries by item and by their user's present group."""
    keys = composite_keys(entries["item"], groups)
    return _count(keys, entries, GROUP_ITEM_COLUMNS, _flagged(entries), now, period, signs)


def showing_sums(entries: Records, now: float, period: float, signs: Floats | float = 1.0) -> DecayedSums:
    """Count impressions and their clicks by item. A log of site-wide clicks adds nothing."""
    concerned = (
        (entries["kind"] == IMPRESSION) | (entries["flags"] & PAIRED > 0) | (entries["origin"] & SHELF > 0)
    )
    concerned &= counted(entries)
    entries, signs = entries.compress(concerned), np.broadcast_to(signs, concerned.shape)[concerned]
    shown, flags = entries["kind"] == IMPRESSION, entries["flags"] & (CLICKED | PAIRED | ON_SHELF | UNSURE)
    marks = {
        Showing.ON_SHELF: shown & (flags & ON_SHELF > 0),
        Showing.ELSEWHERE: shown & (flags & ON_SHELF == 0),
        Showing.SURE_CLICK: flags == CLICKED | PAIRED | ON_SHELF,
        Showing.UNSURE_CLICK: flags == CLICKED | PAIRED | ON_SHELF | UNSURE,
        Showing.CLICK_ELSEWHERE: flags == CLICKED | PAIRED,
        Showing.UNSHOWN_CLICK: flags == CLICKED,
    }
    return _count(entries["item"].copy(), entries, SHOWING_COLUMNS, marks.__getitem__, now, period, signs)


def _flagged(entries: Records) -> Callable[[int], Mask]:
    flags = entries["flags"] * counted(entries)
    return lambda flag: flags & flag > 0


def _count(
    keys: Keys,
    entries: Records,
    columns: Sequence[tuple[_Kind, float]],
    marked: Callable[[_Kind], Mask],
    now: float,
    period: float,
    signs: Floats | float,
) -> DecayedSums:
    ages = np.maximum(now - entries["time"], 0).astype(np.float32) / np.float32(period)
    # The floor keeps clear of subnormal floats, which are slow.
    weights = {life: np.exp2(np.maximum(-ages / life, -80)) * signs for life in {life for _, life in columns}}
    values = np.stack([weights[life] * marked(kind) for kind, life in columns], 1, dtype=np.float32)
    rates = np.log(2) / period / np.array([life for _, life in columns])
    return DecayedSums.of(keys, values, rates, now)


class RealtimeFeatures(msgspec.Struct, frozen=True):
    """The counts and group means that the forecast reads, for N items, P groups and dimension D."""

    now: float
    period: float
    items: Keys  # (N,) in any order
    # (N, ITEM_COLUMNS) each item's decayed counts
    item_counts: Floats = msgspec.field(name="signals")
    totals: Floats  # (ITEM_COLUMNS,) over every item in the shop
    sizes: Floats  # (P,) active users
    means: Floats  # (P, D) the moving average of members' embeddings
    # (P, N, GROUP_ITEM_COLUMNS) each group's decayed counts on each item
    group_item_counts: Floats = msgspec.field(name="cells")
    # (P, GROUP_ITEM_COLUMNS) over every item in the shop
    group_totals: Floats = msgspec.field(name="cell_totals")

    @classmethod
    def of(
        cls,
        items: Keys,
        by_item: DecayedSums,
        by_group_item: DecayedSums,
        sizes: Floats,
        means: Floats,
        period: float,
    ) -> "RealtimeFeatures":
        """Gather the counts of `items`, as they stand at `by_item.time`."""
        by_group_item = by_group_item.where((by_group_item.keys & SUFFIX_MASK) < len(sizes)).at(by_item.time)
        groups, values = (
            (by_group_item.keys & SUFFIX_MASK).astype(np.int64),
            np.maximum(by_group_item.values, 0),
        )
        order = np.argsort(items)
        positions = find(items[order] & ~SUFFIX_MASK, by_group_item.keys & ~SUFFIX_MASK)
        found = positions >= 0
        group_item_counts = np.zeros((len(sizes), len(items), len(GROUP_ITEM_COLUMNS)), np.float32)
        group_item_counts[groups[found], order[positions[found]]] = values[found]
        group_totals = np.stack(
            [np.bincount(groups, column, len(sizes)) for column in values.T], 1, dtype=float
        )
        item_counts, totals = np.maximum(by_item.get(items), 0), by_item.values.sum(axis=0, dtype=np.float64)
        return cls(
            by_item.time, period, items, item_counts, totals, sizes, means, group_item_counts, group_totals
        )

    def take(self, columns: Indices) -> "RealtimeFeatures":
        """Keep the items at these positions. The totals stay those of all items."""
        return msgspec.structs.replace(
            self,
            items=self.items[columns],
            item_counts=self.item_counts[columns],
            group_item_counts=self.group_item_counts[:, columns],
        )
