"""Stock levels, against a plain count of the sales after each figure."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from combk.models.hashing import keys_of
from combk.streams.records.catalogue import Item
from combk.streams.records.events import ORDER
from combk.streams.records.stock import StockFigure, read_figure
from combk.streams.serving.broadcast import Broadcast
from combk.streams.settings import DAY, Settings
from combk.streams.state import aggregate_log, sales_log
from combk.streams.state.aggregates import Aggregates
from combk.streams.state.sales_log import NO_SALES, SalesLog
from combk.streams.state.stock_levels import StockLevels
from tests.support.shops import HOUR, START, fetches, folded, state, traffic


def counted(stock, at):
    return Item("a", stock=stock, stock_time=datetime.fromtimestamp(at, UTC))


def sales(*rows):
    times, units = np.array(rows).T
    return Aggregates(sales=SalesLog.of(keys_of(["a"] * len(rows)), times, units.astype(np.float32)))


@pytest.mark.parametrize(
    ("entry", "figure", "left"),
    [
        (None, None, None),
        (Item("a"), None, None),
        (counted(10, 5), None, 6),
        (counted(10, 10), None, 8),  # a figure covers the orders of its own instant
        (Item("a", stock=10), None, 6),
        (None, StockFigure(10, 15), 8),
        (counted(10, 5), StockFigure(3, 15), 1),
        (counted(0, 25), StockFigure(50, 15), 1),  # the refund brings it back
        (counted(10, 5), StockFigure(None, 15), None),
        (counted(2, 5), None, 0),
    ],
)
def test_what_is_left_follows_the_newer_figure(entry, figure, left):
    parts = sales((10, 2), (30, -1)), sales((20, 3))
    levels = StockLevels({"a": entry} if entry else {}, {"a": figure} if figure else {}, *parts)
    assert levels.left("a") == left
    assert levels.sold_out(["a", "b"]) == ({"a"} if left == 0 else set())
    np.testing.assert_equal(levels.left_of(["b", "a"]), [np.nan, np.nan if left is None else left])


def test_goods_sold_by_weight_sell_out():
    orders = sales(*((time, 0.7) for time in range(1, 1001)))
    assert StockLevels({}, {"a": StockFigure(700, 0)}, orders).sold_out(["a"]) == {"a"}


def test_partitions_and_snapshots_add_up_to_the_plain_count(tmp_path, monkeypatch):
    monkeypatch.setattr(aggregate_log, "SLOTS", 3)
    log = traffic(1500, types=("click", "order"))
    log = replace(log, quantity=np.where(log.type == ORDER, np.arange(len(log)) % 3 + 1, np.nan))
    homes, items = keys_of(log.user) % 3, sorted(set(log.item))
    partitions = [
        folded(tmp_path / str(n), Settings(), fetches(log[homes == n], 70), Broadcast()) for n in range(3)
    ]
    since = START + np.linspace(-1, 3 * HOUR, len(items))
    plain = [
        np.nansum(log.quantity[(log.item == item) & (log.time > time)])
        for item, time in zip(items, since, strict=True)
    ]
    assert StockLevels({}, {}, state(*partitions).aggregates).sold(items, since).tolist() == plain


def year_of_sales(items):
    """Return the whole log, and the log as it is kept."""
    rng, whole, kept = np.random.default_rng(0), [], NO_SALES
    for day in range(365):
        keys, units = rng.zipf(1.2, 100) % items, rng.choice(np.float32([1, 1, 1, 2, -1]), 100)
        whole.append(SalesLog.of(keys.astype(np.uint64), (day + rng.random(100)) * DAY, units))
        kept = SalesLog.merge([kept, whole[-1]]).bounded((day + 1) * DAY)
        assert len(kept.items) <= sales_log.MAX_ROWS
    return SalesLog.merge(whole), kept


def test_a_full_log_is_exact_for_recent_figures_and_never_leaves_too_much(monkeypatch):
    monkeypatch.setattr(sales_log, "MAX_ROWS", 4000)
    (whole, kept), items = year_of_sales(30), np.arange(30, dtype=np.uint64)
    assert kept.horizon == 0
    for days in (0.1, 1, 9, 30.3, 100.7, 200.1, 400):
        true, logged = (log.sold(items, np.full(30, (365 - days) * DAY)) for log in (whole, kept))
        assert (logged >= true).all()
        assert logged.sum() <= true.sum() * (1.2 if 10 < days < 365 else 1)


def test_a_log_of_too_many_items_drops_its_oldest_rows_and_says_so(monkeypatch):
    monkeypatch.setattr(sales_log, "MAX_ROWS", 4000)
    whole, kept = year_of_sales(10**6)
    figures = {"old": StockFigure(1, 0), "new": StockFigure(1, 320 * DAY)}
    assert StockLevels({}, figures, Aggregates(sales=kept)).outdated(figures) == ["old"]
    items = np.unique(whole.items)
    since = np.full(len(items), 356.0 * DAY)
    assert (kept.sold(items, since) == whole.sold(items, since)).all()


@pytest.mark.parametrize(
    ("value", "stock", "time"),
    [
        (b'{"stock": 12}', 12, START + 60),
        (b'{"stock": "12", "time": "2026-03-01T01:00:00+01:00", "warehouse": 3}', 12, START),
        (b'{"stock": null, "time": 1772323200000}', None, START),
        (b'{"stock": -2, "time": "2026-03-01T09:00:00"}', -2, START + 60),  # not after it was written
    ],
)
def test_a_stock_record(value, stock, time):
    assert read_figure(value, START + 60) == StockFigure(stock, time)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (b'{"quantity": 12}', "stock"),
        (b'{"stock": "many"}', "stock"),
        (b'{"stock": "nan"}', "stock"),
        (b'{"stock": 1, "time": "Monday"}', "time"),
        (b'{"stock": 1, "time": 0}', "time"),
    ],
)
def test_a_bad_stock_record_names_its_field(value, named):
    with pytest.raises(ValueError, match=named):
        read_figure(value, START)
