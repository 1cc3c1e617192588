"""A tracker's events give the plain log's K-set: from a file, through the workers' router, and on Kafka."""

import json

import pytest

from combk.models.data.sample import no_progress
from combk.ops.files.log.reader import read_log
from combk.ops.files.reading import ReadOptions
from combk.ops.running import fold_log
from combk.streams.embedded import Engine
from combk.streams.settings import Settings
from combk.streams.state.setup import Setup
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
    assert not kset["fallback"]
    return {key: kset[key] for key in ("items", "groups", "value", "events")}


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


@pytest.mark.parametrize("name", TRACKERS)
def test_on_kafka(name, shop, start, tmp_path):
    """With no trainer, the K-set is the trending items, as is that of an engine that has not trained."""
    worker = start("worker", "--format", name, "--checkpoint", "100ms")
    path = trackers.save(tmp_path / "log", trackers.written("plain", ACTIONS))
    with Engine(tmp_path / "embedded") as engine, read_log([path], ReadOptions(), 3600) as log:
        engine.configure(Setup(Settings.of(k=8, w=2)))
        fold_log(engine, log, no_progress)
        expected, counters = engine.select(), engine.aggregates().counters

    send(shop, "events", [{"value": each, "partition": 0} for each in trackers.written(name, ACTIONS)])
    for kind in ("impression", "click", "order", "refund"):
        count = counters[f"events/{kind}"]
        worker.wait(lambda kind=kind, count=count: worker.metric("combk_events_total", type=kind) == count)
    worker.wait(lambda: worker.metric("combk_sign_ins_total") == counters["sign_ins"])
    selector = start("selector", "--interval", "300ms", "--k", 8, "--w", 2)
    kset = json.loads(wait(lambda: table(shop, "kset").get(b"kset"), worker, selector))
    assert (kset["items"], kset["value"]) == (list(expected.items), pytest.approx(expected.value, rel=1e-4))
    assert not read(shop, "dead-letters")
    env = {"COMBK_BROKER": shop.broker, "COMBK_TOPIC_PREFIX": shop.topic_prefix}
    refusal = combk("worker", "--format", "metarank", env=env, fails=True)
    assert f"runs under --format {name}, not --format metarank" in refusal
