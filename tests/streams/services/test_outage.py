"""Readers, group members and the API's recorder outlive an outage."""

import asyncio
import json
import time

import pytest
from prometheus_client import CollectorRegistry

from combk.streams.kafka import batch_consumer, reader
from combk.streams.kafka.batch_consumer import BatchConsumer
from combk.streams.kafka.broker import Broker
from combk.streams.records.served import ServedWindow
from combk.streams.services.api.recorder import Recorder
from combk.streams.services.topics import ensure_topics
from combk.streams.services.view_runner import ViewRunner
from combk.streams.services.views import CatalogueView
from tests.support.broker import Kafka, missing_tool
from tests.support.wire import read, send


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.1)


def window(number):
    return ServedWindow(user="u", time=0, items=["a"], request=str(number), version=1, arm="combk")


@pytest.mark.broker
def test_a_view_a_group_member_and_the_recorder_go_on_after_the_broker_was_away(tmp_path, monkeypatch):
    if tool := missing_tool():
        pytest.skip(f"Kafka needs `{tool}`")
    monkeypatch.setattr(reader, "SILENCE_SECONDS", 2)
    monkeypatch.setattr(batch_consumer, "REJOIN_SECONDS", 3)

    async def scene(kafka, broker, views, view):
        member, fetched = BatchConsumer(broker, "test", ("events",), 2), []
        member.open(0, {"events": 0})
        registry = CollectorRegistry()
        recorder = Recorder(broker, 1, 3 * len(window(0).encode()[0]), registry)

        def windows(outcome):
            return registry.get_sample_value("combk_served_windows_total", {"outcome": outcome})

        recorder.add(window(0))
        running = [
            asyncio.create_task(recorder.run()),
            asyncio.create_task(views.run()),
            asyncio.create_task(member.run(lambda: None, lambda fetch: fetched.extend(fetch.records))),
        ]
        await until(lambda: windows("written") and not views.problems() + member.problems())
        kafka.stop(kill=True)
        for number in range(1, 6):
            recorder.add(window(number))
        await asyncio.sleep(12)
        assert member.problems()
        await asyncio.to_thread(kafka.start)
        back = time.time()
        for topic in ("rules", "events"):
            await asyncio.to_thread(send, broker, topic, [{"key": b"rules", "value": b'{"banned": ["a"]}'}])
        await until(lambda: view.rules and fetched and member.confirmed_since(back))
        await until(lambda: windows("written") == 4)
        requests = {
            json.loads(each.value)["request"] for each in await asyncio.to_thread(read, broker, "served")
        }
        assert (requests, windows("dropped")) == (set("0123"), 2)
        assert not any(task.done() for task in running)

    with Kafka(tmp_path) as kafka:
        broker, view = Broker(broker=kafka.address, partitions=1), CatalogueView()
        asyncio.run(scene(kafka, broker, ViewRunner(ensure_topics(broker).monitor(), view), view))
