"""What is left of each item: its latest stock figure, less the orders since, plus the refunds."""

from collections.abc import Collection, Iterable

import numpy as np

from ...models.arrays import Floats
from ...models.hashing import keys_of
from ..records.catalogue import Catalogue, epoch
from ..records.stock import Figures, StockFigure
from .aggregates import Aggregates

_DECIMALS = 3  # units are logged in single precision, whose error must not keep an item on sale


class StockLevels:
    """It costs nothing to build: each call reads only the items that it is asked about."""

    def __init__(self, catalogue: Catalogue, figures: Figures, *aggregates: Aggregates) -> None:
        """`figures` are those of the `stock` topic. The `aggregates` add up to the shop's."""
        self._catalogue, self._figures = catalogue, figures
        self._logs = [part.sales for part in aggregates if len(part.sales.items)]

    def figure(self, item: str) -> StockFigure | None:
        """The newer of the topic's figure and the catalogue's. One with no time precedes every sale."""
        figure, entry = self._figures.get(item), self._catalogue.get(item)
        if entry is None or entry.stock is None:
            return figure
        time = epoch(entry.stock_time) if entry.stock_time else 0.0
        return figure if figure and figure.time >= time else StockFigure(entry.stock, time)

    def left(self, item: str) -> float | None:
        """The units left, from 0 up, or None if the item has no limit."""
        return self._levels([item]).get(item)

    def left_of(self, items: Collection[str]) -> Floats:
        """The units left of each item, or NaN."""
        levels = self._levels(items)
        return np.array([levels.get(item, np.nan) for item in items], float)

    def sold_out(self, items: Iterable[str]) -> set[str]:
        return {item for item, left in self._levels(items).items() if not left}

    def sold(self, items: Collection[str], since: Floats | float) -> Floats:
        """Each item's units ordered after `since`, less those refunded after it."""
        keys, sold = keys_of(items), np.zeros(len(items))
        order = np.argsort(keys)  # searches in order stay within the processor's cache
        keys, times = keys[order], np.full(len(items), since, np.float64)[order]
        sold[order] = sum(log.sold(keys, times) for log in self._logs)
        return sold

    def outdated(self, items: Iterable[str]) -> list[str]:
        """Those whose figure is from before the oldest sales in the log, so that too much may seem left."""
        horizon = max((log.horizon for log in self._logs), default=0.0)
        figures = ((item, self.figure(item)) for item in items if horizon)
        return [
            item for item, figure in figures if figure and figure.stock is not None and figure.time < horizon
        ]

    def _levels(self, items: Iterable[str]) -> dict[str, float]:
        names, stocks, times = [], [], []
        for item in items:
            if (figure := self.figure(item)) and figure.stock is not None:
                names.append(item)
                stocks.append(figure.stock)
                times.append(figure.time)
        if not names:
            return {}
        left = np.maximum(np.array(stocks) - self.sold(names, np.array(times)), 0).round(_DECIMALS)
        return dict(zip(names, left.tolist(), strict=True))
