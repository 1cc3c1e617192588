"""A partition's topics advance together through a backlog, and none is waited for in vain."""

import json
import math
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest

from combk.streams.kafka.fetching import Cursor, Fetch
from combk.streams.kafka.partitioner import partitions_of
from combk.streams.services.worker.backlog import LIVE_SECONDS, PATIENCE_SECONDS, Backlog
from combk.streams.settings import HOUR
from combk.streams.state.aggregate_log import AggregateLog
from combk.streams.state.aggregates import Aggregates
from combk.streams.state.store import AGGREGATES
from tests.support.wire import NOON as NOW
from tests.support.wire import click, read, send


class Topic:
    """Records with these times, or None for those without an event. Every other offset is a marker's."""

    def __init__(self, name, times, step):
        self.name, self.step, self.fetched = name, step, 0
        self.records = [SimpleNamespace(offset=2 * n, value=b"{}", time=time) for n, time in enumerate(times)]

    def fetch(self, now=NOW):
        start, self.fetched = self.fetched, min(self.fetched + self.step, len(self.records))
        offsets = 2 * start, 2 * self.fetched, 2 * len(self.records)
        return Fetch(self.name, 0, self.records[start : self.fetched], *offsets, now, False, Cursor(0, 0))


def times(_, records):
    return np.array([record.time for record in records if record.time is not None])


def checkpoint(backlog, topics, now=NOW, silent=()):
    for topic in topics:
        if topic.name not in backlog.ahead:
            backlog.add(topic.fetch(now), tracker=False)
    return backlog.take([*(topic.name for topic in topics), *silent], times, now)


def drain(*topics):
    """Return each checkpoint's records, having checked that all come once and in order."""
    backlog, ends, batches = Backlog(), {topic.name: 0 for topic in topics}, []
    while any(ends[topic.name] < 2 * len(topic.records) for topic in topics):
        batches.append([])
        for fetch in checkpoint(backlog, topics):
            assert fetch.start == ends[fetch.topic]
            assert [record.offset for record in fetch.records] == [*range(fetch.start, fetch.end, 2)]
            ends[fetch.topic] = fetch.end
            batches[-1] += fetch.records
        assert all(topic.fetched - ends[topic.name] // 2 <= topic.step + 4 for topic in topics)
        assert len(batches) <= sum(math.ceil(len(topic.records) / topic.step) for topic in topics)
    return batches


def day(count, seed):
    return np.sort(np.random.default_rng(seed).uniform(NOW - 25 * HOUR, NOW - HOUR, count)).tolist()


@pytest.mark.parametrize("steps", [(100, 100, 100), (5000, 40, 7), (13, 5000, 300)])
def test_no_record_comes_a_checkpoint_after_a_later_one(steps):
    topics = [Topic(str(n), day(size, n), steps[n]) for n, size in enumerate((900, 3000, 50))]
    batches = [[record.time for record in batch] for batch in drain(*topics, Topic("idle", [], 1)) if batch]
    assert len(batches) > 10
    assert [time for batch in batches for time in sorted(batch)] == sorted(chain(*batches))


def test_misdated_and_unreadable_records_upset_nothing():
    odd = {n: (0, NOW + HOUR, None)[n // 11 % 3] for n in range(0, 2000, 11)}
    events = Topic("events", [odd.get(n, time) for n, time in enumerate(day(2000, 0))], 100)
    for record in events.records[500:540]:
        record.time = None
    reached = -math.inf
    for batch in drain(events, Topic("served", day(2000, 1), 900), Topic("junk", [None] * 500, 200)):
        sound = [record.time for record in batch if record.time and record.time < NOW]
        assert min(sound, default=math.inf) > reached - HOUR
        reached = max([reached, *sound])


def test_live_records_never_wait():
    topics = [Topic("events", [NOW - 3, NOW + 60, NOW - HOUR], 9), Topic("served", [NOW - 1] * 20, 10)]
    taken = checkpoint(Backlog(), [*topics, Topic("idle", [], 1)])
    assert [len(fetch.records) for fetch in taken] == [3, 10]


def test_a_topic_that_does_not_answer_is_waited_for_only_so_long():
    backlog, events, served = Backlog(), Topic("events", day(30, 0), 30), Topic("served", day(30, 1), 10)
    assert not checkpoint(backlog, [events], NOW, ["served"])
    assert not checkpoint(backlog, [events], NOW + PATIENCE_SECONDS, ["served"])
    assert backlog.ahead == {"events"}
    [fetch] = checkpoint(backlog, [events], NOW + PATIENCE_SECONDS + 1, ["served"])
    assert (len(fetch.records), backlog.ahead) == (30, set())
    [fetch] = checkpoint(backlog, [events, served], NOW + 60)  # once it answers, it counts again
    assert len(fetch.records) < 10


def test_a_worker_that_was_frozen_does_not_trust_what_it_knew_before():
    backlog, served = Backlog(), Topic("served", [], 1)
    checkpoint(backlog, [Topic("events", [], 1), served], NOW - 2 * HOUR)
    checkpoint(backlog, [], NOW - 2 * HOUR + LIVE_SECONDS + 1, ["events", "served"])
    events = Topic("events", [NOW - 3 * HOUR, NOW - HOUR, NOW - 60], 9)
    assert [len(fetch.records) for fetch in checkpoint(backlog, [events], NOW, ["served"])] == [1]
    assert [len(fetch.records) for fetch in checkpoint(backlog, [events, served], NOW + 2)] == [2]


def test_a_real_worker_folds_a_backlog_of_windows_at_their_full_weight(shop, start):
    """The clicks take several fetches, and the windows one."""
    users = [f"u{n}" for n in range(60)]
    users = [user for user, number in zip(users, partitions_of(users, 3), strict=True) if number == 0]
    clicks = (
        click(users[n % len(users)], "a", time, note="x" * 20_000) for n, time in enumerate(day(600, 0))
    )
    window, shown = {"user": users[0], "type": "impression", "items": ["a"], "source": "served"}, day(300, 1)
    windows = (json.dumps(window | {"time": time, "request": str(time)}).encode() for time in shown)
    for topic, values in (("events", clicks), ("served", windows)):
        send(shop, topic, [{"value": value, "partition": 0} for value in values])
    worker = start("worker", "--checkpoint", "20ms")
    worker.wait(lambda: worker.metric("combk_events_total") == 600 and not worker.metric("combk_lag_events"))
    assert worker.metric("combk_served_impressions_total", outcome="folded") == 300
    rows = [(row.key, row.value) for row in read(shop, "changelog") if row.key.startswith(AGGREGATES)]
    aggregates = Aggregates.merge(AggregateLog(rows).parts())
    expected = np.exp((np.array(shown) - aggregates.clock.now) / HOUR).sum()
    assert aggregates.exposure("default", [])[0] == pytest.approx(expected)
