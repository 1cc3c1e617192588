"""What a worker does with lists and with served windows, without a broker."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from combk.models.codec import pack, unpack
from combk.streams.ingest.partition import Partition
from combk.streams.kafka.partitioner import partitions_of
from combk.streams.services.worker.partition_task import Position
from combk.streams.services.worker.router import Router, Source, head_start
from combk.streams.services.worker.served_filter import FORGET_SECONDS, ServedFilter
from combk.streams.serving.broadcast import Broadcast
from combk.streams.settings import DAY, HOUR, IngestSettings
from combk.streams.state.store import Store
from combk.streams.state.stored_settings import StoredSettings
from tests.support.shops import state
from tests.support.wire import NOON as NOW

_USERS = [f"u{n}" for n in range(60)]
HERE, AWAY = ([u for u, at in zip(_USERS, partitions_of(_USERS, 2), strict=True) if at == n] for n in (0, 1))


def window(user, time, **fields):
    shown = {"type": "impression", "items": ["a", "b"], "source": "served", "request": str(time)}
    return {"user": user, "time": time, **shown, **fields}


def clicks(time, count=10):
    return [{"user": HERE[n % 10], "item": "a", "time": time + n} for n in range(count)]


class Worker:
    def __init__(self, path):
        self.partition, self.filter = Partition(Store(path), IngestSettings()), ServedFilter()

    def fold(self, now=NOW, **topics):
        sources = [
            Source(
                f"shop-{topic}",
                0,
                [
                    SimpleNamespace(key=None, value=json.dumps(value).encode(), headers=(), offset=offset)
                    for offset, value in enumerate(values)
                ],
            )
            for topic, values in topics.items()
        ]
        stored = StoredSettings({"event_name": {"impression": "click", "seen": "impression"}})
        router = Router(0, 2, stored.decode, "shop-".__add__)
        routed = router.fold(sources, self.partition, Broadcast(), self.filter, now)
        self.partition.store.write(self.partition.flush().rows)
        self.filter = unpack(pack(Position({}, {}, None, routed.served_filter)), Position).served_filter
        return routed

    def counted(self, *names):
        return [self.partition.counters.get(name, 0) for name in names]


@pytest.fixture
def worker(tmp_path):
    return Worker(tmp_path)


def letters(routed):
    headers = ({name: value.decode() for name, value in each[2]} for each in routed.dead_letters)
    return [(each["combk.topic"], int(each["combk.offset"]), each["combk.reason"]) for each in headers]


def test_a_list_is_moved_whole_and_dead_lettered_once(worker):
    seen = {"user": HERE[0], "time": NOW, "type": "seen", "id": "e1", "items": ["a", "b", "c"]}
    changes = [
        {},
        {"user": AWAY[0], "position": 0},
        {"time": NOW + DAY},
        {"items": ["b", "c", "d"]},
        {"items": []},
        {"items": ["e"], "position": 0},
    ]
    routed = worker.fold(rekeyed=[seen | {"time": 1e12 * 99}], events=[seen | each for each in changes])
    assert {target: len(records) for target, records in routed.moved.items()} == {("rekeyed", 1): 1}
    assert letters(routed) == [
        ("shop-rekeyed", 0, "future"),
        ("shop-events", 2, "future"),
        ("shop-events", 3, "repeated"),
    ]
    assert dict(routed.dead_letters[-1][2])["combk.detail"].startswith(b"2 of its 3 items")
    assert worker.counted("events/impression", "rejected/repeated", "rejected/future") == [5, 2, 6]
    assert worker.counted("adjusted/rekeyed", "adjusted/position", "adjusted/empty") == [1, 1, 1]


def test_served_holds_only_the_apis_windows_and_a_stray_one_stays_on_it(worker):
    served = [window(HERE[0], NOW), window(AWAY[0], NOW), *clicks(NOW, 1)]
    routed = worker.fold(events=clicks(NOW - 20), served=served)
    assert (list(routed.moved), letters(routed)) == ([("served", 1)], [("shop-served", 2, "type")])
    assert worker.counted("served/folded", "events/click", "events/impression") == [2, 10, 0]


@pytest.mark.parametrize("age", [3 * HOUR, 2 * DAY, 400 * DAY])
def test_windows_do_not_drag_the_watermark_past_a_backfill(worker, age):
    windows = [window(user, NOW) for user in HERE[:10]]
    worker.fold(served=windows)  # before any event
    worker.fold(served=windows, events=clicks(NOW - age))
    worker.fold(served=windows)
    worker.fold(events=clicks(NOW - age + 10))
    assert worker.partition.watermark.time == NOW - age + 19
    assert worker.counted("served/ahead", "served/folded", "events/click") == [60, 0, 20]

    worker.fold(served=[window(HERE[0], NOW - 30)], events=clicks(NOW - 20))  # the shop goes live
    assert worker.counted("served/folded") == [2]


def test_a_live_shops_windows_count_after_a_night_without_clicks(worker):
    worker.fold(events=clicks(NOW - 20))
    worker.fold(NOW + 9 * HOUR, served=[window(HERE[0], NOW + 9 * HOUR)])
    assert worker.counted("served/folded", "served/ahead") == [2, 0]


def test_a_window_that_was_under_way_does_not_bring_a_forgotten_user_back(worker):
    user = HERE[0]
    worker.fold(events=clicks(NOW - 20))
    worker.fold(served=[window(user, NOW - 2)], events=[{"user": user, "time": NOW, "type": "forget"}])
    worker.fold(NOW + 5, served=[window(user, NOW - 1)])
    assert (user in state(worker.partition).users, worker.counted("served/forgotten")) == (False, [2])
    worker.fold(NOW + 5, served=[window(user, NOW + 4)])
    assert user in state(worker.partition).users
    assert worker.filter.read_until(NOW + 5).forgotten
    assert not worker.filter.read_until(NOW + FORGET_SECONDS).forgotten


def test_a_gap_in_one_topics_backlog_is_no_silence(worker):
    worker.fold(events=clicks(NOW - 9 * HOUR, 100))
    steady = [click | {"time": NOW - 9 * HOUR + 100 + 5 * n} for n, click in enumerate(clicks(0, 5000))]
    worker.fold(rekeyed=clicks(NOW - 3 * HOUR, 500), events=steady)
    assert worker.partition.traffic.clock.skips.tolist() == []


def test_windows_after_a_long_outage_weigh_as_if_they_had_been_folded_live(worker):
    began, period = NOW - 9 * HOUR, worker.partition.settings.period
    worker.fold(began + 100, events=clicks(began, 100))
    steady = [click | {"time": began + 100 + 30 * n} for n, click in enumerate(clicks(0, 1000))]
    times = np.array([click["time"] - 10 for click in steady[::5]])
    worker.fold(served=[window(HERE[0], time) for time in times.tolist()], events=steady)
    aggregates = state(worker.partition).aggregates
    expected = np.exp((times - steady[-1]["time"]) / period).sum()
    assert aggregates.exposure("default", [])[0] == pytest.approx(expected)


def test_a_window_is_folded_among_the_clicks_and_before_one_whose_clock_is_a_little_slow(worker):
    worker.fold(events=clicks(NOW - 2000))
    user, early = HERE[20], head_start(worker.partition.settings.period) - 1
    served = [window(user, time, items=["a"]) for time in (NOW - 900, NOW - 600, NOW - 300)]
    events = [{"user": user, "item": "a", "time": NOW - age} for age in (890, 600 + early, 400)]
    worker.fold(served=served, events=events)
    found = state(worker.partition)
    history = found.rows.histories.take(np.array([found.users.index(user)])).entries
    assert (NOW - history["time"]).tolist() == [900, 890, 600, 600 + early, 400, 300]


@pytest.mark.parametrize("stated", [NOW - 1, NOW - DAY])
def test_a_forget_takes_the_windows_of_its_checkpoint_whatever_its_clock_says(worker, stated):
    worker.fold(events=clicks(NOW - 20))
    served = [window(HERE[0], NOW - age) for age in (2, 0.5)]
    worker.fold(served=served, events=[{"user": HERE[0], "time": stated, "type": "forget"}])
    assert HERE[0] not in state(worker.partition).users
