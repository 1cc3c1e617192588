"""What shelves, campaigns, days and items have earned over some dates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from ...models.arrays import Floats, Indices
from ..records.catalogue import Catalogue, Item
from ..state.books import Books
from ..state.earnings import (
    CLICKS,
    ORDERS,
    OTHER_SHELVES,
    REVENUE,
    UNITS,
    UNPRICED,
    Earnings,
    Placement,
    codes_of,
    days_of,
    sum_by,
)

OTHER_ITEMS = "(other items)"  # those that a day had no room for
_UNKNOWN = Placement(OTHER_SHELVES)


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    showings: int = 0
    clicks: int = 0
    orders: int = 0  # order lines, less those refunded in full
    units: float = 0.0  # less refunds
    revenue: float = 0.0  # likewise


class Row(Figures, frozen=True, kw_only=True):
    name: str  # of a shelf or a campaign, or a day as 2027-01-09


class ItemRow(Figures, frozen=True, kw_only=True):
    item: str
    name: str | None
    expected_clicks: float  # of its shelves' average item, had that been shown in the same places
    dud: bool
    stock: float | None  # left now
    days_of_stock: float | None  # at its recent rate of sales
    selling_out: bool


class Results(msgspec.Struct, frozen=True, kw_only=True):
    since: date
    until: date  # included
    time_zone: str
    shelf: str | None
    campaign: str | None
    total: Figures
    shelves: list[Row]
    campaigns: list[Row]  # each with all that its shelves earned while it ran, so they may overlap
    days: list[Row]  # every day, in order
    items: list[ItemRow]  # by revenue, then clicks
    knows_positions: bool  # whether position weights have been learnt. Until then no item is called a dud


@dataclass(frozen=True)
class Statement:
    """The books' rows for some days: one for each day, placement and item."""

    earnings: Earnings
    table: dict[int, Placement]
    catalogue: Catalogue

    @classmethod
    def of(
        cls, books: Books, catalogue: Catalogue, days: range, shelf: str | None, campaign: str | None
    ) -> "Statement":
        table = books.placements()
        codes = [
            code
            for code, each in table.items()
            if shelf in (None, each.shelf) and campaign in (None, *each.campaigns)
        ]
        earnings = books.earnings(days)
        if shelf is not None or campaign is not None:
            earnings = earnings.where(np.isin(codes_of(earnings.windows), codes))
        return cls(earnings, table, catalogue)

    @cached_property
    def days(self) -> Indices:
        return days_of(self.earnings.windows)

    @cached_property
    def placements(self) -> tuple[list[Placement], Indices]:
        """The distinct ones, and each row's among them."""
        codes, places = np.unique(codes_of(self.earnings.windows), return_inverse=True)
        return [self.table.get(code, _UNKNOWN) for code in codes.tolist()], places

    @cached_property
    def items(self) -> tuple[list[str], Indices]:
        keys, places = np.unique(self.earnings.items, return_inverse=True)
        return [self.earnings.ids.get(key, OTHER_ITEMS) for key in keys.tolist()], places

    @cached_property
    def values(self) -> Floats:
        """With the orders that had no amount valued at the catalogue's price."""
        (items, places), values = self.items, self.earnings.values.copy()
        prices = np.array([self.catalogue.get(item, Item(item)).price or 0.0 for item in items])
        values[:, REVENUE] += values[:, UNPRICED] * prices[places]
        return values

    def sums(self, groups: Indices, count: int) -> Floats:
        return sum_by(groups, self.values, count)

    def rows(self, names: Sequence[Iterable[str]]) -> list[Row]:
        """Add up by the names that each placement goes under."""
        totals: dict[str, Floats] = {}
        for own, sums in zip(names, self.sums(self.placements[1], len(names)), strict=True):
            for name in own:
                totals[name] = totals.get(name, 0) + sums
        return [Row(name=name, **figures(totals[name])) for name in sorted(totals)]

    def columns(self) -> dict[str, list[Any]]:
        """Every row, for a file."""
        (placements, placed), (items, named) = self.placements, self.items
        labels = [
            ("day", [date.fromordinal(day).isoformat() for day in self.days.tolist()]),
            ("shelf", [placements[at].shelf for at in placed.tolist()]),
            ("campaigns", ["; ".join(placements[at].campaigns) for at in placed.tolist()]),
            ("item", [items[at] for at in named.tolist()]),
        ]
        order = sorted(
            range(len(placed)), key=list(zip(*(column for _, column in labels), strict=True)).__getitem__
        )
        columns: dict[str, list[Any]] = {name: [column[at] for at in order] for name, column in labels}
        columns["name"] = [
            entry.name if (entry := self.catalogue.get(item)) else None for item in columns["item"]
        ]
        return columns | figures(self.values[order])


def figures(values: Floats) -> dict[str, Any]:
    """The fields of `Figures`, for one row of sums or for many. Amounts were added in single precision."""
    counts = {
        "showings": values[..., :CLICKS].sum(axis=-1),
        "clicks": values[..., CLICKS],
        "orders": values[..., ORDERS],
    }
    amounts = {"units": values[..., UNITS].round(3), "revenue": values[..., REVENUE].round(2)}
    whole = {name: np.rint(each).astype(np.int64).tolist() for name, each in counts.items()}
    return whole | {name: (each + 0.0).tolist() for name, each in amounts.items()}
