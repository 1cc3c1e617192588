"""What the shelves and the experiments have earned, for the commands and the console."""

import time
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np

from ...models.arrays import Floats
from ..records.catalogue import epoch
from ..records.experiments import EXTERNAL
from ..records.shelves import DEFAULT_SHELF, no_such_shelf
from ..results import outliers
from ..results.earnings import OTHER_ITEMS, Figures, ItemRow, Results, Row, Statement, figures
from ..results.experiments import ExperimentReport, reports
from ..selection.shop import Shop
from ..state.books import Books
from ..state.earnings import CLICKS, KEPT_DAYS, sum_by
from .interface import ShopAdmin
from .review import nearest

DEFAULT_DAYS = 7
MAX_DAYS = 2 * KEPT_DAYS  # in one question


def results_of(
    admin: ShopAdmin,
    shelf: str | None = None,
    campaign: str | None = None,
    since: date | None = None,
    until: date | None = None,
) -> Results:
    return Question(*admin.books(), shelf, campaign, since, until).results()


def experiments_of(admin: ShopAdmin) -> list[ExperimentReport]:
    return Question(*admin.books()).experiments()


def experiment_table(report: ExperimentReport) -> dict[str, list[Any]]:
    """Columns, with a row for each arm and outcome."""
    rows = [
        {"experiment": report.name, "arm": arm.name, "users": arm.users, "measure": outcome}
        | {name: getattr(figure, name) for name in ("total", "per_user", "adjusted")}
        | {
            name: getattr(figure.against_control, name, None)
            for name in ("lift", "low", "high", "standard_error")
        }
        for arm in report.arms
        for outcome, figure in arm.figures.items()
    ]
    return {name: [row[name] for row in rows] for name in rows[0]}


@dataclass(frozen=True)
class Question:
    """By default it is about the last week or, for a campaign, about all of its days."""

    shop: Shop
    books: Books
    shelf: str | None = None
    campaign: str | None = None
    since: date | None = None
    until: date | None = None

    def experiments(self) -> list[ExperimentReport]:
        shop = self.shop
        return reports(self.books.arms(), shop.merchandising.rules, shop.settings, shop.now)

    def experiment(self, name: str) -> ExperimentReport:
        found = {each.name: each for each in self.experiments()}
        if name not in found:
            known = f"there are {', '.join(found)}" if found else "the rules have none"
            raise ValueError(f"there is no experiment {name!r:.80}: {known}")
        return found[name]

    def results(self) -> Results:
        statement, days = self.statement, self._days
        if self.campaign is not None and len(statement.days):  # it need not be in the rules any longer
            days = range(
                days[0] if self.since else statement.days.min(),
                1 + (days[-1] if self.until else statement.days.max()),
            )
        placements, _ = statement.placements
        by_day = statement.sums(statement.days - days[0], len(days))
        positions = self._positions(DEFAULT_SHELF)
        return Results(
            since=date.fromordinal(days[0]),
            until=date.fromordinal(days[-1]),
            time_zone=str(self.shop.merchandising.rules.zone),
            shelf=self.shelf,
            campaign=self.campaign,
            total=Figures(**figures(by_day.sum(axis=0))),
            shelves=statement.rows([[each.shelf] for each in placements]),
            campaigns=statement.rows([each.campaigns for each in placements]),
            days=[
                Row(name=date.fromordinal(day).isoformat(), **figures(sums))
                for day, sums in zip(days, by_day, strict=True)
            ],
            items=self._items(name_duds=bool(positions)),
            knows_positions=bool(positions),
        )

    @cached_property
    def statement(self) -> Statement:
        rules, placements = self.shop.merchandising.rules, self.books.placements().values()
        shelves = dict.fromkeys([*rules.names, *(each.shelf for each in placements)])
        if self.shelf not in (None, EXTERNAL, *shelves):
            raise ValueError(no_such_shelf(str(self.shelf), shelves))
        campaigns = {each.name for each in rules.campaigns}.union(*(each.campaigns for each in placements))
        if self.campaign is not None and self.campaign not in campaigns:
            raise ValueError(f"there is no campaign {self.campaign!r:.80}{nearest(self.campaign, campaigns)}")
        return Statement.of(self.books, self.shop.catalogue, self._days, self.shelf, self.campaign)

    @cached_property
    def _days(self) -> range:
        today = datetime.fromtimestamp(
            self.shop.now or time.time(), self.shop.merchandising.rules.zone
        ).date()
        last = (self.until or max(today, self.since or today)).toordinal()
        usual = DEFAULT_DAYS if self.campaign is None else KEPT_DAYS
        first = self.since.toordinal() if self.since else max(last - usual + 1, 1)
        if first > last:
            raise ValueError(f"the first day, {self.since}, is after the last, {self.until}")
        if last - first >= MAX_DAYS:
            oldest = today - timedelta(KEPT_DAYS)
            raise ValueError(f"ask for at most {MAX_DAYS} days at once: results are kept from {oldest} on")
        return range(first, last + 1)

    def _positions(self, shelf: str) -> list[float]:
        """A shelf that has gone goes by the weights of `default`, as all are learnt together."""
        live = self.shop.live.get(shelf) or self.shop.live.get(DEFAULT_SHELF)
        return live.kset.position_weights if live else []

    def _expected_clicks(self) -> Floats:
        """For each row: its showings as far as they are seen, at the click rate of its day and shelf."""
        statement = self.statement
        (placements, placed), values = statement.placements, statement.values
        weights = np.array([outliers.band_weights(self._positions(each.shelf)) for each in placements])
        seen = (values[:, :CLICKS] * weights.reshape(-1, CLICKS)[placed]).sum(axis=1)
        _, peers = np.unique(statement.earnings.windows, return_inverse=True)
        clicks = np.bincount(peers, values[:, CLICKS] * (seen > 0))
        expected: Floats = seen * (clicks / np.maximum(np.bincount(peers, seen), 1e-9))[peers]
        return expected

    def _items(self, *, name_duds: bool) -> list[ItemRow]:
        shop, (items, places) = self.shop, self.statement.items
        sums = self.statement.sums(places, len(items))
        expected = sum_by(places, self._expected_clicks()[:, None], len(items))[:, 0]
        duds = outliers.duds(sums[:, CLICKS], expected) & name_duds
        entries = [shop.catalogue.get(item) for item in items]
        left = days = chances = np.full(len(items), np.nan)
        if shop.stock:
            # Stock that lasts until its deal ends has run out too late to matter.
            ends = np.array([epoch(entry.end) if entry and entry.end else np.inf for entry in entries], float)
            horizons = np.clip(ends - shop.now, 0, outliers.SELL_OUT_SECONDS)
            left, (days, chances) = (
                shop.stock.left_of(items),
                outliers.sell_out_chances(shop.stock, items, shop.now, horizons),
            )
        rows = [
            ItemRow(
                item=item,
                name=entry.name if entry else None,
                expected_clicks=round(float(expected[at]), 1),
                dud=bool(duds[at]) and item != OTHER_ITEMS,
                stock=None if np.isnan(left[at]) else float(left[at]),
                days_of_stock=None if np.isnan(days[at]) else round(float(days[at]), 2),
                selling_out=bool(chances[at] >= outliers.SELL_OUT_CHANCE),
                **figures(sums[at]),
            )
            for at, (item, entry) in enumerate(zip(items, entries, strict=True))
        ]
        return sorted(rows, key=lambda row: (-row.revenue, -row.clicks, -row.showings, row.item))
