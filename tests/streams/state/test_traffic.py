"""The traffic clock: which stretches it skips, and that sums on it still add up."""

import numpy as np
import pytest

from combk.models.data.counters import group_item_sums, item_sums
from combk.models.hashing import keys_of
from combk.streams.records.events import Events
from combk.streams.settings import DAY, Settings
from combk.streams.state.traffic import MAX_SKIPS, Traffic
from tests.support.shops import HOUR, START, broadcast_with, events, fetches, folded, random_encoder, state


def spread(start, length, count, seed=0):
    return START + start + np.sort(np.random.default_rng(seed).uniform(0, length, count))


def metered(*stretches, period=HOUR, users=None):
    times = np.concatenate(stretches)
    users = np.arange(1, len(times) + 1) if users is None else users
    return Traffic().advance(times, users.astype(np.uint64), np.ones(len(times), bool), period)


def elapsed(traffic, since=0):
    return traffic.clock.now - traffic.clock.moment(START + since)


BUSY = spread(0, 6 * HOUR, 3000)


@pytest.mark.parametrize("count", [1, 12, 100])
def test_a_thin_tail_ages_next_to_nothing(count):
    assert elapsed(metered(BUSY, spread(DAY, count * DAY, count))) < 6.25 * HOUR


def test_a_silence_is_skipped_when_the_traffic_resumes():
    traffic = metered(BUSY, spread(30 * HOUR, HOUR, 500))
    assert traffic.clock.now > START + 30.9 * HOUR
    assert elapsed(traffic) == pytest.approx(7 * HOUR, abs=300)


def test_windows_from_a_silence_that_come_late_do_not_age_the_first_visits_after_it():
    resumed, windows = spread(30 * HOUR, HOUR, 500), spread(6 * HOUR, DAY, 2000)
    waiting = metered(BUSY, resumed[:5])
    users = np.arange(2000, dtype=np.uint64)
    traffic = waiting.advance(windows, users, np.zeros(2000, bool), HOUR)
    traffic = traffic.advance(resumed[5:], users[5:500], np.ones(495, bool), HOUR)
    assert len(traffic.clock.skips) == 1
    assert traffic.clock.moment(resumed[0]) == traffic.clock.moment(waiting.clock.now)  # where it was counted


def test_one_account_cannot_keep_the_clock_running():
    users = np.minimum(np.arange(13_000), 3000)
    assert elapsed(metered(BUSY, spread(6 * HOUR, DAY, 10_000), users=users)) < 6.3 * HOUR


def test_a_row_from_the_future_leaves_the_clock_to_the_rest():
    later = spread(6 * HOUR, HOUR, 500)
    clock = metered(BUSY, [START + 30 * HOUR], later).clock
    assert (clock.now, len(clock.skips)) == (later[-1], 0)


@pytest.mark.parametrize(
    ("stretches", "period"),
    [
        ([spread(0, 30 * DAY, 200)], HOUR),
        ([spread(day * DAY, 9 * HOUR, 300, day) for day in range(20)], DAY),
        ([spread(day * DAY, 9 * HOUR, 300, day) for day in range(60) if day % 7 < 5], 14 * DAY),
        ([np.full(100, START + day * DAY) for day in range(60)], DAY),
    ],
    ids=["small shop", "opening hours", "weekends", "dates without times"],
)
def test_ordinary_traffic_keeps_to_event_time(stretches, period):
    assert elapsed(metered(*stretches, period=period)) == pytest.approx(stretches[-1][-1] - START, rel=0.02)


def test_hourly_uploads_count_for_their_hours():
    traffic = metered(*(spread(hour * HOUR, 5, 500, hour) for hour in range(24)))
    assert elapsed(traffic, since=13 * HOUR + 5) == pytest.approx(10 * HOUR, rel=0.02)


def test_a_shop_that_stays_smaller_moves_on():
    traffic = metered(BUSY, spread(6 * HOUR, 10 * DAY, 1200))
    assert elapsed(traffic, since=6 * HOUR + 5 * DAY) == pytest.approx(5 * DAY, rel=0.02)


def test_the_skips_are_bounded():
    assert len(metered(*(spread(day * DAY, HOUR, 200, day) for day in range(600))).clock.skips) == MAX_SKIPS


def clicks(times, seed=0):
    rng = np.random.default_rng(seed)
    users, items = rng.integers(400, size=len(times)), rng.integers(50, size=len(times))
    return Events.of(user=[f"u{n}" for n in users], item=[f"i{n}" for n in items], time=times)


def assert_close(ours, theirs, **tolerance):
    np.testing.assert_allclose(ours.get(theirs.keys), theirs.values, **tolerance)


def test_sums_across_a_silence_match_a_recount_for_any_fetch_size(tmp_path):
    late = spread(5 * HOUR, 20 * HOUR, 20)
    log = clicks(np.concatenate((BUSY, spread(30 * HOUR, HOUR, 500), late)))
    broadcast = broadcast_with(random_encoder())
    whole = state(folded(tmp_path / "whole", Settings(), [log], broadcast)).aggregates
    now = state(folded(tmp_path / "parts", Settings(), [log[:2990], *fetches(log[2990:], 7)], broadcast))
    clock, histories = now.aggregates.clock, now.aggregates.clock.histories(now.rows.histories)
    by_group = group_item_sums(histories.entries, now.rows.groups[histories.owners], clock.now, HOUR)
    assert_close(now.aggregates.item_counts, item_sums(histories.entries, clock.now, HOUR), atol=1e-3)
    assert_close(now.aggregates.group_item_counts, by_group, atol=1e-3)
    assert_close(now.aggregates.pooled, whole.pooled, atol=1e-3)
    assert now.aggregates.group_item_counts.values.min() > -1e-3


@pytest.mark.parametrize("resumed", [1, 500], ids=["one click", "traffic"])
def test_one_partition_that_wakes_first_ages_no_other(tmp_path, resumed):
    log, broadcast = clicks(BUSY), broadcast_with(random_encoder())
    homes = keys_of(log.user) % 3
    partitions = [folded(tmp_path / str(n), Settings(), [log[homes == n]], broadcast) for n in range(3)]
    before = state(*partitions).aggregates
    times = spread(30 * HOUR, 600, resumed) - START
    partitions[0].fold(events(*((f"v{n}", "new", time) for n, time in enumerate(times))), broadcast)
    partitions[0].flush()
    after = state(*partitions).aggregates
    assert after.time > START + 30 * HOUR
    kept = after.item_counts.get(before.item_counts.keys)[:, 2] / before.item_counts.values[:, 2]
    assert kept.min() > (0.999 if resumed == 1 else 0.85)
    assert after.pooled.values[:, -1].sum() > 0.99 * before.pooled.values[:, -1].sum()
