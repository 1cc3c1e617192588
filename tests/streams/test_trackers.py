"""A tracker's events give the plain log's K-set: from a file, through the workers' router, and on Kafka."""

import json

import pytest

from combk.streams.state.stored_settings import StoredSettings
from tests.support import trackers
from tests.support.cli import combk
from tests.support.partitions import Partitions
from tests.support.services import wait
from tests.support.wire import read, send, table

ACTIONS = trackers.visits(60, users=12, items=16, shown=4, seconds=600, seed=4)
SHELF = ("--k", 4, "--w", 2)
TRACKERS = ["segment", "ga4", "snowplow"]


def kset_from_file(folder, name):
    log = trackers.save(folder / "log", trackers.written(name, ACTIONS))
    kset = json.loads(combk("run", log, "--format", name, "--state", folder / "state", "--json", *SHELF))
    return {key: kset[key] for key in ("items", "default_window", "value", "events")}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return kset_from_file(tmp_path_factory.mktemp("plain"), "plain")


@pytest.mark.parametrize("name", TRACKERS)
def test_from_a_file(name, plain, tmp_path):
    assert kset_from_file(tmp_path, name) == plain


def test_through_the_router_with_no_key(tmp_path):
    def folded(name):
        shop = Partitions(tmp_path / name, decode=StoredSettings({"format": name}).decode)
        for record in trackers.written(name, ACTIONS):
            shop.append("events", 0, (None, record, ()))
        shop.settle()
        assert not shop.dead_letters
        return shop.times, {kind: shop.counters[f"events/{kind}"] for kind in ("click", "order", "refund")}

    times, counts = expected = folded("plain")
    assert all(counts.values())
    assert {"u0", "1.1700000000"} <= times.keys() - {"0.1700000000"} == times.keys()
    for name in TRACKERS:
        assert folded(name) == expected, name


def test_on_kafka(plain, shop, start):
    worker = start("worker", "--format", "segment", "--checkpoint", "100ms")
    selector = start("selector", "--interval", "300ms", *SHELF)
    send(shop, "events", [{"value": each, "partition": 0} for each in trackers.written("segment", ACTIONS)])

    def caught_up():
        kset = json.loads(table(shop, "kset").get(b"kset", b"{}"))
        return kset.get("events") == plain["events"] and set(kset["items"]) == set(plain["items"])

    wait(caught_up, worker, selector)
    assert not read(shop, "dead-letters")
    env = {"COMBK_BROKER": shop.broker, "COMBK_TOPIC_PREFIX": shop.topic_prefix}
    assert "runs under --format segment, not --format ga4" in combk(
        "worker", "--format", "ga4", env=env, fails=True
    )
