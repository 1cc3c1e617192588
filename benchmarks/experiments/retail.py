"""The pre-period adjustment on Online Retail (Daqing Chen, UCI data set 352, CC BY 4.0).

The log is folded under experiments whose arms do nothing. SciPy then works out the same figures from a table
with a row for each customer.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
from scipy import linalg, stats

from benchmarks.loop.retail import FOLDER
from combk.models.data.join import MAX_CLICKS
from combk.models.hashing import keys_of
from combk.streams.admin.results import experiments_of
from combk.streams.embedded import Engine
from combk.streams.records.events import ENROL, ORDER, Events
from combk.streams.records.experiments import Experiment
from combk.streams.records.rules import ShelfRules, ShopRules
from combk.streams.results.experiments import ExperimentReport
from combk.streams.serving.arms import drawn_arms
from combk.streams.settings import DAY, Settings
from combk.streams.state.ledgers import PRE_PERIOD_DAYS
from combk.streams.state.setup import Setup

STARTS = [datetime(2011, month, 1, tzinfo=UTC) for month in (3, 6, 9)]
WEEKS = (4, 13)
# Customers enter with their first order under the experiment, or all who are known do at its start.
ENTRIES = ("first order", "mailing")


def measure() -> list[dict]:
    orders = _orders()
    cases = [(start, weeks, entry) for entry in ENTRIES for weeks in WEEKS for start in STARTS]
    experiments = [
        Experiment(
            name=f"test{number}",
            shelf=f"shelf{number}",
            arms={"combk": 0.5, "trending": 0.5},
            start=start,
            end=start + timedelta(weeks=weeks),
        )
        for number, (start, weeks, _) in enumerate(cases)
    ]
    enrolments = [_enrolments(orders, each, case[2]) for each, case in zip(experiments, cases, strict=True)]
    rules = ShopRules(
        shelves={each.shelf: ShelfRules() for each in experiments}, experiments=tuple(experiments)
    )
    events = Events.concat([*enrolments, orders])
    events = events[np.argsort(events.time, kind="stable")]
    with TemporaryDirectory() as folder, Engine(Path(folder)) as engine:
        engine.configure(Setup(Settings.of(period=DAY), rules=rules))
        for part in np.array_split(np.arange(len(events)), 50):
            engine.fold(events[part])
        reports = {each.name: each for each in experiments_of(engine)}
    return [
        {"entry": entry, "start": str(start.date()), "weeks": weeks}
        | _row(reports[each.name], each, entered, orders)
        for (start, weeks, entry), each, entered in zip(cases, experiments, enrolments, strict=True)
    ]


def faults(rows: list[dict]) -> list[str]:
    found = ["the figures differ from SciPy's"] * (max(row["off SciPy by"] for row in rows) > 1e-4)
    return found + ["the adjustment does not halve the users"] * (
        np.median([row["users needed"] for row in rows]) > 0.5
    )


def _orders() -> Events:
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false")
        lines = database.execute(
            "SELECT CustomerID AS user, StockCode AS item, epoch(InvoiceDate) AS time, "
            "Quantity * UnitPrice AS amount "
            "FROM read_csv(?, types = {CustomerID: VARCHAR, StockCode: VARCHAR, InvoiceNo: VARCHAR}) "
            "WHERE CustomerID IS NOT NULL AND Quantity > 0 ORDER BY time",
            [str(FOLDER / "*.csv.gz")],
        ).fetchnumpy()
    return Events.of(**lines, type=np.full(len(lines["time"]), ORDER))


def _enrolments(orders: Events, experiment: Experiment, entry: str) -> Events:
    start, end = experiment.span
    chosen = orders[
        orders.time < start if entry == "mailing" else (orders.time >= start) & (orders.time < end)
    ]
    users, firsts = np.unique(chosen.user, return_index=True)
    arms = np.array(list(experiment.shares), object)[drawn_arms(experiment, keys_of(users))]
    same = {"type": ENROL, "item": "", "experiment": experiment.name}
    times = np.maximum(chosen.time[firsts], start)
    return Events.of(
        user=users, time=times, arm=arms, **{name: [value] * len(users) for name, value in same.items()}
    )


def _row(report: ExperimentReport, experiment: Experiment, entered: Events, orders: Events) -> dict:
    (start, end), users, treated = experiment.span, entered.user, entered.arm == "combk"
    orders = orders[np.isin(keys_of(orders.user), keys_of(users))]
    owners = np.searchsorted(users.astype(str), orders.user.astype(str))

    def totals(chosen: np.ndarray) -> list[np.ndarray]:
        return [np.bincount(owners, chosen * weights, len(users)) for weights in (1, orders.amount)]

    # A history holds only so many orders, and so do the covariates.
    earlier = np.flatnonzero(orders.time < entered.time[owners])
    held, order = np.zeros(len(orders), bool), earlier[np.argsort(owners[earlier], kind="stable")]
    held[order] = (
        np.searchsorted(owners[order], owners[order], side="right") - np.arange(len(order)) <= MAX_CLICKS
    )
    before = [
        totals(held & (orders.time >= start - days * DAY) & (orders.time < start)) for days in PRE_PERIOD_DAYS
    ]
    covariates = np.column_stack([np.ones(len(users)), *(column for pair in before for column in pair)])
    row, errors = {"customers": len(users)}, []
    for name, outcome in zip(
        ("orders", "revenue"), totals((orders.time >= start) & (orders.time < end)), strict=True
    ):
        found = report.arms[0].figures[name].against_control
        residuals = outcome - covariates @ linalg.lstsq(covariates, outcome)[0]
        plain, adjusted = (
            stats.ttest_ind(each[treated], each[~treated], equal_var=False) for each in (outcome, residuals)
        )
        difference = report.arms[0].figures[name].per_user - report.arms[1].figures[name].per_user
        errors += [
            abs(difference / found.plain_standard_error - plain.statistic),
            abs(found.difference / found.standard_error - adjusted.statistic),
        ]
        row["users needed" if name == "orders" else "for revenue"] = 1 - found.variance_removed
    return row | {"off SciPy by": float(max(errors))}
