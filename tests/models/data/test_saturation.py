"""Which of one user's entries count, and that the aggregates take back what stops counting."""

import numpy as np
import pytest

from combk.models.data.counters import TREND, item_sums
from combk.models.data.history import counted
from combk.models.data.saturation import CRAWL_CLICKS, FLOOD_CLICKS
from combk.streams.serving.broadcast import Broadcast
from combk.streams.settings import Settings
from tests.support.shops import HOUR, events, fetches, folded, state


@pytest.mark.parametrize("size", [5, 2000])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("a", n) for n in range(FLOOD_CLICKS - 1)], 1),
        ([("a", n * 0.6 * HOUR) for n in range(20)], 20),
        ([("a", n * HOUR / 8) for n in range(40)], 10),
        ([("b", 0), *(("a", n) for n in range(FLOOD_CLICKS))], 1),
        ([("a", n, "order") for n in range(100)], 0),
        ([("a", n, "impression") for n in range(100)], FLOOD_CLICKS),
        ([(f"i{n}", n) for n in range(CRAWL_CLICKS - 1)], CRAWL_CLICKS - 1),
        ([(f"i{n}", n) for n in range(CRAWL_CLICKS + 20)], 0),
    ],
    ids=["repeats", "returns", "drip", "flood", "flood of orders", "impressions", "large basket", "crawl"],
)
def test_one_users_weight_saturates(tmp_path, rows, expected, size):
    log = events(*(("u", *row) for row in rows))
    now = state(folded(tmp_path, Settings(), fetches(log, size), Broadcast()))
    entries, aggregates = now.rows.histories.entries, now.aggregates
    assert (len(entries), np.count_nonzero(counted(entries))) == (len(rows), expected)
    recount = item_sums(entries, aggregates.clock.now, HOUR)
    np.testing.assert_allclose(aggregates.item_counts.get(recount.keys), recount.values, atol=1e-4)


def test_a_flood_still_counts_in_tc_and_hr(tmp_path):
    log = events(*(("u", "a", n) for n in range(100)))
    aggregates = state(folded(tmp_path, Settings(), fetches(log, 7), Broadcast())).aggregates
    assert aggregates.period_clicks(HOUR)[1].tolist() == [100]
    assert aggregates.item_counts.values[0, TREND] == pytest.approx(0, abs=1e-5)


def test_in_a_long_period_a_return_on_another_day_counts(tmp_path):
    log = events(*(("u", "a", hours * HOUR) for hours in (0, 1, 24, 48)))
    rows = state(folded(tmp_path, Settings.of(period=14 * 24 * HOUR), [log], Broadcast())).rows
    assert counted(rows.histories.entries).tolist() == [True, False, True, True]
