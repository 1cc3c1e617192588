"""All that the fold keeps apart from user states. Aggregates add up, across batches and partitions."""

from collections import Counter
from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from ...models.arrays import Floats, Keys, Mask, find
from ...models.data.clock import TrafficClock
from ...models.data.counters import SUFFIX_MASK, group_item_sums, item_sums
from ...models.data.decayed import DecayedSums
from ...models.data.history import ENTRY
from ...models.gnn.pooling import TICKS
from ...models.hashing import keys_of, mix
from .sales_log import NO_SALES, SalesLog
from .traffic import Traffic

# What one partition keeps. The rest is added up under item key 0, so that totals stay right.
MAX_ITEMS = 65_536
MAX_GROUP_ITEMS = 262_144
# Of pairs of a shelf and an item, and of shelves. The least shown are dropped.
MAX_SHELF_ITEMS = 65_536

# `item_activity` falls by this power of e over the idle limit: then an item with a single event is dropped.
IDLE_DECAY = 10.0

EMPTY_SUMS = DecayedSums(np.zeros(0, np.uint64), np.zeros((0, 0), np.float32), np.zeros(0), 0.0)


class Aggregates(msgspec.Struct, frozen=True, kw_only=True):
    time: float = 0.0  # the watermark
    traffic: Traffic = Traffic()
    counters: dict[str, int] = {}  # such as "events/click" and "rejected/time"
    sizes: DecayedSums = EMPTY_SUMS  # users, by group
    item_counts: DecayedSums = EMPTY_SUMS  # decayed counts, by item
    showing_counts: DecayedSums = EMPTY_SUMS  # decayed counts of impressions and their clicks, by item
    group_item_counts: DecayedSums = EMPTY_SUMS  # decayed counts, by item and group
    clicks_by_period: DecayedSums = EMPTY_SUMS  # whole clicks, by item and period number, for TC and HR
    item_activity: DecayedSums = EMPTY_SUMS  # events, by item, fading over the idle limit
    item_ids: dict[int, str] = {}  # the id behind each item key
    categories: dict[int, str] = {}  # as events gave them
    sales: SalesLog = NO_SALES
    shelf_windows: DecayedSums = EMPTY_SUMS  # windows shown, by shelf, with a mean life of one period
    shelf_showings: DecayedSums = EMPTY_SUMS  # likewise their items, by `shelf_item_keys`
    encoder_version: int = 0
    pooled: DecayedSums = EMPTY_SUMS  # Eq. 15, in that encoder's embedding space
    value_version: int = 0
    label_sums: DecayedSums = EMPTY_SUMS  # that value model's post-click labels, by item

    @classmethod
    def blank(cls, time: float, period: float) -> "Aggregates":
        """Those of no events, with the columns that selection reads."""
        entries, groups = np.zeros(0, ENTRY), np.zeros(0, np.int64)
        by_item, by_group = item_sums(entries, time, period), group_item_sums(entries, groups, time, period)
        return cls(time=time, item_counts=by_item, group_item_counts=by_group)

    @classmethod
    def merge(cls, parts: Sequence["Aggregates"]) -> "Aggregates":
        """Add aggregates. Sums that belong to an older encoder or value model are left out."""
        encoder_version = max((part.encoder_version for part in parts), default=0)
        value_version = max((part.value_version for part in parts), default=0)
        traffic = Traffic.merge([part.traffic for part in parts])
        clock, tick = traffic.clock, traffic.period / TICKS
        counters: Counter[str] = Counter()
        names: dict[int, str] = {}
        categories: dict[int, str] = {}
        for part in parts:
            counters.update(part.counters)
            names |= part.item_ids
            categories |= part.categories
        return cls(
            time=max((part.time for part in parts), default=0.0),
            traffic=traffic,
            counters=dict(counters),
            sizes=add([part.sizes for part in parts]),
            item_counts=add([part.item_counts for part in parts], clock),
            showing_counts=add([part.showing_counts for part in parts], clock),
            group_item_counts=add([part.group_item_counts for part in parts], clock),
            clicks_by_period=add([part.clicks_by_period for part in parts]),
            item_activity=add([part.item_activity for part in parts]),
            item_ids=names,
            categories=categories,
            sales=SalesLog.merge([part.sales for part in parts]),
            shelf_windows=add([part.shelf_windows for part in parts], clock),
            shelf_showings=add([part.shelf_showings for part in parts], clock),
            encoder_version=encoder_version,
            pooled=add(
                [part.pooled for part in parts if part.encoder_version == encoder_version], clock, tick
            ),
            value_version=value_version,
            label_sums=add([part.label_sums for part in parts if part.value_version == value_version], clock),
        )

    def bounded(self, period: float) -> "Aggregates":
        """Drop long-silent items, the least active counts beyond the limits, and past periods."""
        if not self.has_items:
            return self
        seen = self.item_activity.at(self.time)
        activity = seen.values[:, 0] * 1e-6 + self.item_counts.get(seen.keys).sum(axis=1)
        alive = seen.where(_largest(activity, MAX_ITEMS) & (seen.values[:, 0] >= np.exp(-IDLE_DECAY)))
        group_totals = self.group_item_counts.values.sum(axis=1)
        keys = alive.keys.tolist()
        return msgspec.structs.replace(
            self,
            item_counts=_with_remainder(self.item_counts, find(alive.keys, self.item_counts.keys) >= 0),
            showing_counts=_with_remainder(
                self.showing_counts, find(alive.keys, self.showing_counts.keys) >= 0
            ),
            group_item_counts=_with_remainder(
                self.group_item_counts,
                _largest(group_totals, MAX_GROUP_ITEMS) & (group_totals > 1e-3),
                SUFFIX_MASK,
            ),
            clicks_by_period=self.clicks_by_period.where(
                (self.clicks_by_period.keys & SUFFIX_MASK == int(self.time // period) & int(SUFFIX_MASK))
                & (find(alive.keys & ~SUFFIX_MASK, self.clicks_by_period.keys & ~SUFFIX_MASK) >= 0)
            ),
            item_activity=alive,
            item_ids={key: self.item_ids[key] for key in keys},
            categories={key: self.categories[key] for key in keys if key in self.categories},
            sales=self.sales.bounded(self.time),
            shelf_windows=_most_shown(self.shelf_windows),
            shelf_showings=_most_shown(self.shelf_showings),
            label_sums=self.label_sums.where(find(alive.keys, self.label_sums.keys) >= 0),
        )

    @property
    def clock(self) -> TrafficClock:
        """The clock on which the counts decay. Until traffic has been metered, it stands at the watermark."""
        return self.traffic.clock if self.traffic.clock.now else TrafficClock(self.time)

    @property
    def has_items(self) -> bool:
        return len(self.item_activity.keys) > 0

    @property
    def events(self) -> int:
        return sum(count for name, count in self.counters.items() if name.startswith("events/"))

    @property
    def arrivals(self) -> int:
        """The shop's events and the API's served impressions: it rises with all there is to learn from."""
        return self.events + self.counters.get("served/folded", 0)

    def group_sizes(self, groups: int) -> Floats:
        """Users in each group. A user whose group is gone counts in the last, until reassigned."""
        places = np.minimum(self.sizes.keys.astype(np.int64), groups - 1)
        return np.bincount(places, self.sizes.values.ravel(), groups).astype(np.float64)

    def period_clicks(self, period: float) -> tuple[Keys, Floats]:
        """The items clicked in the open period, by the top 48 bits of their keys, and their clicks."""
        current = self.clicks_by_period.where(
            self.clicks_by_period.keys & SUFFIX_MASK == int(self.time // period) & int(SUFFIX_MASK)
        )
        return current.keys & ~SUFFIX_MASK, current.values.ravel()

    def exposure(self, shelf: str, items: Collection[str]) -> tuple[float, Floats]:
        """A shelf's recent windows, and how many of them held each item."""
        key = keys_of([shelf])
        showings = self.shelf_showings.get(shelf_item_keys(key, keys_of(items)))
        return float(self.shelf_windows.get(key).sum()), showings.sum(axis=1)


def shelf_item_keys(shelves: Keys, items: Keys) -> Keys:
    return mix(shelves) ^ items


def add(
    parts: Sequence[DecayedSums], clock: TrafficClock | None = None, step: float | None = None
) -> DecayedSums:
    """Merge sums, any of which may be EMPTY_SUMS. They decay in event time, unless a `clock` is given."""
    real = [part for part in parts if len(part.rates)]
    if not real:
        return EMPTY_SUMS
    return clock.add(real, step) if clock else DecayedSums.merge(real)


def counts(keys: Keys, amounts: Floats, time: float, rate: float = 0.0) -> DecayedSums:
    """Sums with a single column, in double precision so that whole numbers stay exact."""
    return DecayedSums.of(keys, amounts.astype(np.float64).reshape(-1, 1), np.array([rate]), time)


def _largest(values: Floats, limit: int) -> Mask:
    keep = np.ones(len(values), bool)
    if len(values) > limit:
        keep[np.argpartition(values, -limit)[:-limit]] = False
    return keep


def _most_shown(sums: DecayedSums) -> DecayedSums:
    totals = sums.values.sum(axis=1)
    return sums.where(_largest(totals, MAX_SHELF_ITEMS) & (totals > 1e-3))


def _with_remainder(sums: DecayedSums, keep: Mask, bits: np.uint64 | int = 0) -> DecayedSums:
    """Add up the rows not kept under item 0, apart for each value of the key's `bits`."""
    if keep.all():
        return sums
    rest = sums.where(~keep)
    numbers = (rest.keys & bits).astype(np.int64)
    present = np.flatnonzero(np.bincount(numbers))
    values = np.stack([np.bincount(numbers, column)[present] for column in rest.values.T], 1)
    remainder = DecayedSums(
        present.astype(np.uint64), values.astype(sums.values.dtype), sums.rates, sums.time
    )
    return DecayedSums.merge([remainder, sums.where(keep)])
