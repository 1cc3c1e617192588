"""Workers on a topic that the shop already has."""

import json
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, OffsetSpec

from combk.streams.state.users import UserStates
from tests.support.cli import combk
from tests.support.wire import NOON, click, read, send, table


@pytest.fixture
def admin(shop):
    with closing(KafkaAdminClient(**shop.client_options())) as admin:
        yield admin


def test_any_topic_is_read_once_through_restarts_and_growth_and_never_altered(shop, start, admin):
    name, settings = shop.topic("tracking"), {"cleanup.policy": "delete", "max.message.bytes": "5000"}
    admin.create_topics({name: {"num_partitions": 5, "configs": settings}}, wait_for_metadata=True)

    def visit(first, partitions):
        """Each of 20 shoppers clicks, signs in, and clicks under both ids."""
        for number in range(first, first + 20):
            sign_in = click(f"u{number}", None, type="identify", previous=f"d{number}")
            values = (click(f"d{number}"), sign_in, click(f"d{number}", "sku2"), click(f"u{number}", "sku3"))
            yield from (
                {"value": each, "partition": (number + n) % partitions} for n, each in enumerate(values)
            )

    def settled(users):
        rows = {key[1:].decode(): row for key, row in table(shop, "changelog").items() if key[:1] == b"u"}
        lengths = dict(
            zip(rows, UserStates.decode(list(rows.values())).histories.lengths.tolist(), strict=True)
        )
        return lengths == {f"u{n}": 3 for n in range(users)} | {"own": 1} and worker.ready()

    send(shop, "tracking", [*visit(0, 5), {"value": b"{", "partition": 4}])
    send(shop, "events", [{"value": click("own", time=NOON)}])
    worker = start("worker", "--checkpoint", "100ms", "--events-topic", name)
    worker.wait(lambda: settled(20) and read(shop, "dead-letters"))

    admin.create_partitions({name: 7})
    worker.wait(lambda: len(admin.describe_topics([name])[0]["partitions"]) == 7)
    send(shop, "tracking", visit(20, 7))
    worker.wait(lambda: settled(40))

    assert worker.stop() == 0
    send(shop, "tracking", visit(40, 7))
    worker = start("worker", "--checkpoint", "100ms")  # the shop's stored settings name the topic
    worker.wait(lambda: settled(60) and worker.metric("combk_events_total") == 241)
    assert [worker.metric(f"combk_{each}") for each in ("sign_ins_total", "users")] == [60, 61]

    [letter] = read(shop, "dead-letters")
    assert [dict(letter.headers)[f"combk.{each}"].decode() for each in ("topic", "partition")] == [name, "4"]
    ends = admin.list_partition_offsets({TopicPartition(name, n): OffsetSpec.LATEST for n in range(7)})
    assert sum(end.offset for end in ends.values()) == 241
    found = admin.describe_configs([ConfigResource("TOPIC", name)], config_filter="modified")["topic"][name]
    assert {key: found[key]["value"] for key in settings} == settings
    stored = (
        combk("settings", "--json", *shop.flags.split(), *flag) for flag in ([], ["--events-topic", ""])
    )
    assert [json.loads(each)["events_topic"] or None for each in stored] == [name, None]


@pytest.mark.parametrize("command", ["worker", "settings"])
@pytest.mark.parametrize(
    ("name", "cause"), [("events", "--topic-prefix of their own"), ("typo", "not exist")]
)
def test_a_name_that_is_ours_or_nobodys_is_refused_before_any_topic_is_touched(
    broker, prefix, command, name, cause
):
    where = ("--broker", broker, "--topic-prefix", prefix)
    assert cause in combk(command, *where, "--events-topic", prefix + name, fails=True)
    with closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
        assert [topic for topic in admin.list_topics() if topic.startswith(prefix)] == []
