"""A short `make bench-shelf`: the Compose services on a small shop, with real Kafka and Prometheus."""

import json
import re
import subprocess
import sys
from contextlib import closing

import pytest
from jsonschema import Draft202012Validator
from kafka import KafkaProducer

from benchmarks.shelf import measure
from benchmarks.shelf_recount import records_of
from tests.support.broker import missing_tool
from tests.support.stack import Stack
from tests.support.tools import ROOT, compose_config, tool

pytestmark = pytest.mark.broker

SMALL = {
    "COMBK_K": "50",
    "COMBK_W": "5",
    "COMBK_GROUPS": "8",
    "COMBK_PARTITIONS": "2",
    "COMBK_HOLDOUT": "0.2",
}
QUICK = {"COMBK_INTERVAL": "1s", "COMBK_REST": "5s", "COMBK_DURATION": "10m"}


def combk(*arguments):
    subprocess.run([sys.executable, "-m", "combk.ops", *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = tmp_path_factory.mktemp("image")
    shop = "--periods", 300, "--users", 300, "--items", 200, "--catalogue-out", image / "catalogue.csv"
    combk("simulate", image / "shop.parquet", *shop)
    (image / "shop.parquet").rename(image / "log")
    return image


@pytest.fixture(scope="module")
def stack(image, tmp_path_factory):
    if missing := missing_tool():
        pytest.skip(f"Kafka needs `{missing}`: install Java 17 and Maven")
    tool("prometheus")
    with Stack(image, tmp_path_factory.mktemp("stack"), **SMALL, **QUICK) as stack:
        yield stack


@pytest.fixture(scope="module")
def figures(stack, image):
    return measure(stack, image / "log", load_seconds=1, bans=1, workers=2)


def test_every_panel_has_data(figures):
    assert figures["panels"] >= 10
    assert figures["panels_without_data"] == 0, figures["panel_values"]
    assert len(figures["panel_values"]["Shoppers by arm"]) == 2


def test_the_api_serves_whole_windows_to_the_holder_of_the_token(figures):
    assert (figures["k"], figures["w"]) == (50, 5)
    assert figures["window_known_share"] > 0.5


def test_tc_in_prometheus_equals_a_recount(figures):
    assert figures["tc_in_prometheus"] == figures["tc_recount"] > 0


def test_a_second_up_counts_nothing_twice(figures):
    assert figures["events_sent_twice"] == 0
    assert figures["events_in_prometheus"] == figures["events_on_topic"]


def test_another_log_is_refused(stack, figures, tmp_path):
    (log := tmp_path / "other.csv").write_text("user,item,time\nann,kettle,2026-03-01T12:00:00Z\n")
    replay = stack.start(compose_config(COMBK_LOG=str(log))["services"]["replay"], "replay-2")
    assert stack.containers.pop(replay.name).process.wait(120) == 1
    assert "already holds another log" in replay.log.read_text()
    assert all(record.key != b"ann" for record in records_of(stack.broker, "events"))


@pytest.mark.usefixtures("figures")
def test_the_manual_has_every_metric_and_no_other(stack):
    exported = {name for name in stack.metrics() if name.startswith("combk_")}
    listed = re.findall(r"^\| `(combk_\w+)", (ROOT / "docs" / "monitoring.md").read_text(), re.MULTILINE)
    assert set(listed) == exported


@pytest.mark.usefixtures("figures")
def test_real_messages_fit_their_schemas(stack, image, tmp_path):
    (rules := tmp_path / "rules.toml").write_text(
        'pinned = ["sku1"]\nmax_changes = 9\n[maximum]\ntoys = 20\n'
    )
    combk("load", "--broker", stack.broker, "--catalogue", image / "catalogue.csv", "--rules", rules)
    messages = {
        topic: [json.loads(record.value) for record in records_of(stack.broker, topic)[-500:]]
        for topic in ("events", "served", "kset", "assignments", "catalogue", "rules", "effects")
    }
    with closing(KafkaProducer(bootstrap_servers=stack.broker)) as producer:
        for value in (b"not JSON", b'{"user": "u1", "item": "sku1", "time": "soon"}'):
            producer.send("events", value, partition=0).get(30)
    stack.wait(lambda: len(records_of(stack.broker, "dead-letters")) == 2)
    letters = records_of(stack.broker, "dead-letters")
    messages["dead-letters"] = [{name: text.decode() for name, text in each.headers} for each in letters]

    messages["stock"] = [
        json.loads((ROOT / "docs" / "stock.md").read_text().split("```json\n")[1].split("```")[0])
    ]

    for path in (ROOT / "docs" / "schemas").glob("*.json"):
        schema, real = json.loads(path.read_text()), messages.pop(path.stem)
        assert real, path.stem
        validator = Draft202012Validator(schema | {"additionalProperties": False})  # no field goes unsaid
        for message in real:
            validator.validate(message)
    assert not messages
