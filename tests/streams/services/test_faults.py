"""Short runs of the fault benchmark on one broker, and the rules by which it judges."""

import random
from collections import Counter

import pytest

from benchmarks.faults.bans import GRACE_SECONDS, Answer, Ban, Outage, violates
from benchmarks.faults.plan import LANES, PLAN, schedule
from benchmarks.faults.recovery import RESUME_SECONDS, SIGNS, is_slow
from benchmarks.faults.run import MISTAKES, run
from benchmarks.faults.stack import Stack
from benchmarks.faults.sums import Click, recount, wrong_sums
from combk.streams.kafka.broker import Broker
from combk.streams.settings import IngestSettings
from combk.streams.state.aggregates import Aggregates
from tests.support.partitions import Partitions
from tests.support.shops import START

SHORT = (
    "kill_worker_in_commit",
    "kill_worker_after_commit",
    "freeze_worker_in_commit",
    "wipe_disk",
    "ban_without_selectors",
    "kill_api",
    "swap_model",
)


def test_nothing_is_lost_doubled_or_served_while_banned(broker, prefix, tmp_path, monkeypatch):
    # With the selector down, only an API that applies bans itself can meet any grace, however long.
    for module in ("bans", "process_faults"):
        monkeypatch.setattr(f"benchmarks.faults.{module}.GRACE_SECONDS", 10.0)
    services = ("worker", "worker", "selector", "trainer", "api")
    kafka = Broker(broker=broker, topic_prefix=prefix)
    figures = run(tmp_path, kafka, dict.fromkeys(SHORT, 1), services=services)
    assert min(figures[name] for name in ("records", "sign_ins", "windows", "bans", "answers")) > 0
    assert {name: figures[name] for name in MISTAKES} == dict.fromkeys(MISTAKES, 0)


def test_the_checks_fail_once_the_run_is_tampered_with(broker, prefix, tmp_path):
    plan = {"kill_worker_in_commit": 2, "ban_without_selectors": 1}
    kafka = Broker(broker=broker, topic_prefix=prefix)
    figures = run(tmp_path, kafka, plan, services=("worker", "selector", "api"), unprotected=True)
    assert [name for name in ("lost", "doubled", "banned_served") if not figures[name]] == []


def test_sums_are_recounted_on_each_partitions_clock_and_show_one_click_too_few_or_many(tmp_path):
    rng, shop = random.Random(0), Partitions(tmp_path, settings=IngestSettings(period=100))
    times = sorted(START + start + rng.uniform(0, 100) for start in (0, 170) for _ in range(400))
    clicks = [Click(f"sku{n % 4}", time, [f"u{n}"], True) for n, time in enumerate(times)]
    shop.send(*({"user": each.ids[0], "item": each.item, "time": each.time} for each in clicks))
    shop.settle(rng)
    partitions = [Aggregates.merge(each.aggregate_log.parts()) for each in shop.partitions]
    assert len({each.clock.skips[0, 2] for each in partitions}) == 3

    def wrong(log):
        return wrong_sums(recount(log, partitions, 100), partitions)

    assert (wrong(clicks), wrong(clicks[1:]), wrong([clicks[0], *clicks])) == (0, 1, 1)
    home = next(each.ids for each in clicks if shop.home(each.ids[0]) == 0)
    assert wrong([each._replace(ids=home) for each in clicks]) == 4  # as on one clock


def test_a_service_that_ends_unasked_is_counted(tmp_path):
    stack = Stack(tmp_path, Broker(topic_prefix="unused-"), None, unprotected=False)
    try:
        stack.add("no-such-command")
        [service] = stack.services
        service.process.wait(60)
        stack.restart(service)
    finally:
        stack.close()
    assert stack.unasked_exits == [service.label]


@pytest.mark.parametrize(
    ("asked", "ban", "outages", "served"),
    [
        (GRACE_SECONDS - 1, {}, [], False),
        (GRACE_SECONDS + 1, {}, [], True),
        (1, {"honoured": {"api": 0.5}}, [], True),
        (1, {"honoured": {"other": 0.5}}, [], False),
        (50, {"lifted": 50.05}, [], False),
        (50, {}, [Outage(["api"], -5)], False),
        (50, {}, [Outage(["other"], -5)], True),
        (50, {}, [Outage(["api"], -5, 49)], False),
        (50, {}, [Outage(["api"], -5, 40)], True),
        (50, {}, [Outage(["api"], GRACE_SECONDS + 1)], True),
        (50, {"honoured": {"api": 0.5}}, [Outage(["api"], 1)], True),
    ],
)
def test_what_counts_as_serving_a_banned_item(asked, ban, outages, served):
    answer = Answer("api", ["sku1", "sku2"], asked, asked + 0.1)
    assert violates(answer, Ban("sku1", "rules", acknowledged=0, **ban), outages) == served
    assert not violates(answer, Ban("sku3", "rules", acknowledged=0, **ban), outages)


@pytest.mark.parametrize("sign", SIGNS)
def test_any_late_or_missing_sign_of_work_is_slow(sign):
    prompt = dict.fromkeys(SIGNS, RESUME_SECONDS)
    assert not is_slow(prompt)
    assert is_slow(prompt | {sign: RESUME_SECONDS + 0.1})
    assert is_slow(prompt | {sign: None})


def test_the_schedule_is_seeded_and_plays_the_whole_plan():
    rounds = schedule(PLAN, random.Random(0))
    assert rounds == schedule(PLAN, random.Random(0)) != schedule(PLAN, random.Random(1))
    played = Counter(fault for each in rounds for lane in each.process_faults.values() for fault in lane)
    assert played + Counter(each.cluster_fault for each in rounds) == PLAN
    assert sum(PLAN.values()) >= 300
    assert all(hasattr(lane, fault) for lane, faults in LANES.items() for fault in faults)
