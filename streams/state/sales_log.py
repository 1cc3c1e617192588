"""The units that each item has sold, and when. Logs add up, across batches and partitions."""

from collections.abc import Sequence

import msgspec
import numpy as np

from ...models.arrays import Floats, Keys, kernel

MAX_ROWS = (
    262_144  # in one partition. Past it, `bounded` frees a quarter, and leaves the latest quarter exact
)
# Rows merge within spans of at most these shares of their age. The first that frees enough is taken.
_COARSENESS = 2.0 ** np.arange(-12, 1, 2)


class SalesLog(msgspec.Struct, frozen=True):
    """A row for each order and each refund, until there are too many."""

    items: Keys  # sorted
    times: Floats  # event time
    units: Floats  # negative for a refund
    horizon: float = 0.0  # rows up to this time have been dropped

    @classmethod
    def of(cls, items: Keys, times: Floats, units: Floats, horizon: float = 0.0) -> "SalesLog":
        order = np.argsort(items, kind="stable")  # it merges sorted runs
        order = order[units[order] != 0]
        return cls(items[order], times[order], units[order], horizon)

    @classmethod
    def merge(cls, parts: Sequence["SalesLog"]) -> "SalesLog":
        parts = [part for part in parts if len(part.items)]
        if len(parts) < 2:
            return parts[0] if parts else NO_SALES
        columns = zip(*((part.items, part.times, part.units) for part in parts), strict=True)
        items, times, units = map(np.concatenate, columns)
        return cls.of(items, times, units, max(part.horizon for part in parts))

    def sold(self, items: Keys, since: Floats) -> Floats:
        """Each item's units ordered after its time in `since`, less those refunded after it."""
        return _sold(self.items, self.times, self.units, items, since)

    def bounded(self, now: float) -> "SalesLog":
        """Keep within MAX_ROWS: merge each item's older rows and, if that is not enough, drop the oldest.

        Merged orders take the time of their last, and refunds that of their first. So a stock figure that
        falls among them is left too low, and never too high.
        """
        if len(self.items) <= MAX_ROWS:
            return self
        exact, room = MAX_ROWS // 4, MAX_ROWS * 3 // 4
        order = np.lexsort((self.times, self.units < 0, self.items))
        items, times, units = self.items[order], self.times[order], self.units[order]
        apart = (items[1:] != items[:-1]) | (np.diff(np.sign(units)) != 0)
        apart |= (times[1:] > np.partition(times, -exact - 1)[-exact - 1]) & (np.diff(times) != 0)
        # Spans are powers of two, and aligned, so that a row which is merged again stays within its span.
        octaves = np.exp2(np.floor(np.log2(np.maximum(now - times, 1))))
        for coarseness in _COARSENESS:
            spans = np.floor(times / (octaves * coarseness))
            starts = np.flatnonzero(np.append(True, apart | (np.diff(spans) != 0) | (np.diff(octaves) != 0)))
            if len(starts) <= room:
                break
        ends = np.append(starts[1:], len(items)) - 1
        times = np.where(units[starts] > 0, times[ends], times[starts])
        units = np.add.reduceat(units, starts, dtype=np.float64).astype(np.float32)
        horizon, kept = self.horizon, np.ones(len(starts), bool)
        if len(starts) > room:
            dropped = np.argpartition(times, -room)[:-room]
            horizon, kept[dropped] = max(horizon, float(times[dropped].max())), False
        return SalesLog(items[starts][kept], times[kept], units[kept], horizon)


NO_SALES = SalesLog(np.zeros(0, np.uint64), np.zeros(0), np.zeros(0, np.float32))


@kernel
def _sold(logged: Keys, times: Floats, units: Floats, items: Keys, since: Floats) -> Floats:
    sold = np.zeros(len(items))
    for index in range(len(items)):
        start = np.searchsorted(logged, items[index])
        if start < len(logged) and logged[start] == items[index]:
            end = np.searchsorted(logged, items[index], side="right")
            own_times, own_units, total = times[start:end], units[start:end], 0.0
            for row in range(end - start):
                total += own_units[row] * (own_times[row] > since[index])
            sold[index] = total
    return sold
