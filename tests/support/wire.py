"""Plain kafka-python clients, as a shop's own programs would use."""

import json
from contextlib import closing
from pathlib import Path

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

NOON = 1_772_366_400.0


def click(user, item="sku1", time=NOON, **fields):
    return json.dumps({"user": user, "item": item, "time": time, **fields}).encode()


def send(broker, topic, records, **config):
    """Send dicts of `KafkaProducer.send`'s arguments."""
    with closing(KafkaProducer(**broker.client_options(), **config)) as producer:
        for receipt in [producer.send(broker.topic(topic), **record) for record in records]:
            receipt.get(30)


def read(broker, topic):
    """Every committed record."""
    name, records = broker.topic(topic), []
    with closing(KafkaConsumer(**broker.client_options(), isolation_level="read_committed")) as consumer:
        places = [TopicPartition(name, number) for number in consumer.partitions_for_topic(name)]
        consumer.assign(places)
        consumer.seek_to_beginning()
        ends = consumer.end_offsets(places)
        while any(consumer.position(place) < end for place, end in ends.items()):
            records += [record for batch in consumer.poll(100).values() for record in batch]
    return records


def table(broker, topic):
    """What compaction would leave."""
    rows = {record.key: record.value for record in read(broker, topic)}
    return {key: value for key, value in rows.items() if value is not None}


def send_with_bad_header(broker, topic, values, codec=None):
    """Send a batch to the first partition. A header name of its second, or only, record is not UTF-8."""

    class Name(str):
        def encode(self, *_):
            return b"\xff\xfe"

    records = [{"key": b"key", "value": value, "partition": 0} for value in values]
    records[:2][-1]["headers"] = [(Name("bad"), b"kept")]
    send(broker, topic, records, compression_type=codec, linger_ms=100)


def kset_message(version):
    """The K-set of docs/topics.md, under another version."""
    page = (Path(__file__).parents[2] / "docs" / "topics.md").read_text()
    return json.dumps(json.loads(page.split("```json\n")[2].split("```")[0]) | {"version": version}).encode()
