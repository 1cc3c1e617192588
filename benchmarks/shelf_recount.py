"""Counts TC again from the public topics alone, with none of combk's code."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet
from kafka import KafkaConsumer, TopicPartition


@dataclass(frozen=True)
class Recount:
    events: int
    clicks_on_kset: int
    sent_twice: int  # events on the topic more often than in the log


def consumer_of(broker: str, topic: str) -> KafkaConsumer:
    consumer = KafkaConsumer(
        bootstrap_servers=broker,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        fetch_max_wait_ms=100,
    )
    consumer.assign([TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic) or [0]])
    return consumer


def records_of(broker: str, topic: str) -> list:
    with closing(consumer_of(broker, topic)) as consumer:
        records, ends = [], consumer.end_offsets(list(consumer.assignment()))
        while any(consumer.position(place) < end for place, end in ends.items()):
            records += (
                record for batch in consumer.poll(100, max_records=10_000).values() for record in batch
            )
    return records


def recount(broker: str, log: Path) -> Recount:
    """For a simulated log, in which every order follows its click and so is no click itself."""
    ksets = [json.loads(record.value) for record in records_of(broker, "kset")]
    items = {kset["version"]: set(kset["items"]) for kset in ksets}
    effects = defaultdict(list)
    for record in records_of(broker, "effects"):
        effect = json.loads(record.value)
        effects[effect["topic"], effect["partition"]].append((effect["offset"], effect["version"]))

    sent, clicks, enrolments = Counter(), 0, 0
    for record in records_of(broker, "events"):
        event = json.loads(record.value)
        kind, changes = event.get("type", "click"), effects["events", record.partition]
        if kind == "enrol":
            enrolments += 1
            continue
        sent[event["user"], event["item"], kind, round(event["time"] * 1e6)] += 1
        if kind == "click" and (place := bisect_right(changes, record.offset, key=lambda change: change[0])):
            clicks += event["item"] in items[changes[place - 1][1]]

    table = pyarrow.parquet.read_table(log, columns=["user", "item", "type", "time"])
    columns = (*table.columns[:3], table["time"].cast("int64"))
    logged = Counter(zip(*(column.to_pylist() for column in columns), strict=True))
    return Recount(sent.total() + enrolments, clicks, (sent - logged).total())
