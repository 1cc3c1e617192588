import json
import subprocess
import sys
from collections import Counter

import pytest
from click.testing import CliRunner

from combk.ops.cli.main import main
from combk.streams.kafka.partitioner import partitions_of
from tests.support.services import wait
from tests.support.wire import NOON, click, read, send


@pytest.fixture
def where(shop):
    return ["--broker", shop.broker, "--topic-prefix", shop.topic_prefix]


def log(path, seconds):
    """Two equal rows each second, which are separate events."""
    path.write_text("user,item,time\n" + "".join(f"u{n % 9},sku{n % 4},{NOON + n}\n" * 2 for n in seconds))
    return str(path)


def seconds_sent(shop):
    return Counter(json.loads(record.value)["time"] - NOON for record in read(shop, "events"))


def test_a_killed_replay_goes_on_and_sends_nothing_twice(shop, where, tmp_path):
    arguments = ["replay", log(tmp_path / "log.csv", range(600)), *where]
    with subprocess.Popen([sys.executable, "-m", "combk.ops", *arguments, "--speed", "4"]) as paced:
        try:
            wait(lambda: len(seconds_sent(shop)) > 3)
        finally:
            paced.kill()
    assert len(seconds_sent(shop)) < 600

    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert CliRunner().invoke(main, arguments).stdout.startswith("Sent 0 events")
    assert seconds_sent(shop) == dict.fromkeys(range(600), 2)
    records = read(shop, "events")
    assert partitions_of([each.key.decode() for each in records], 3).tolist() == [
        each.partition for each in records
    ]


def test_another_log_must_be_said_to_continue_and_then_its_overlap_counts_once(shop, where, tmp_path):
    CliRunner().invoke(main, ["replay", log(tmp_path / "monday.csv", range(60)), *where])
    later = ["replay", log(tmp_path / "tuesday.csv", range(40, 100)), *where]
    refused = CliRunner().invoke(main, later)
    assert (refused.exit_code, len(seconds_sent(shop))) == (1, 60)
    assert "pass --append" in refused.output

    assert CliRunner().invoke(main, [*later, "--append"]).stdout.startswith("Sent 80 events")
    assert seconds_sent(shop) == dict.fromkeys(range(100), 2)


def test_a_year_of_history_is_folded_after_live_events_have_begun(shop, where, start, tmp_path):
    year = 365 * 86400
    send(shop, "events", [{"value": click(f"u{n % 9}", time=NOON + n)} for n in range(90)])
    CliRunner().invoke(main, ["replay", log(tmp_path / "year.csv", range(-year, 0, 86400)), *where])
    worker = start("worker", "--checkpoint", "100ms")
    rejected, folded = "combk_events_rejected_total", "combk_events_total"
    worker.wait(lambda: worker.metric(rejected) + worker.metric(folded) == 90 + 2 * 365)
    assert worker.metric(rejected) == 0
