"""Stored settings, on a real broker."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from combk.streams.services.shop_settings import register_settings
from combk.streams.state.stored_settings import INGEST
from tests.support.cli import combk
from tests.support.services import wait
from tests.support.wire import NOON, click, send


def test_of_services_that_start_together_with_different_periods_one_decides(shop):
    def join(hours):
        try:
            register_settings(shop, {"period": 3600.0 * hours}, INGEST)
        except ValueError:
            return None
        return hours

    with ThreadPoolExecutor(4) as threads:
        [winner] = filter(None, threads.map(join, (1, 2, 3, 4)))
    assert f"--period {winner}h" in combk(
        "settings", "--broker", shop.broker, "--topic-prefix", shop.topic_prefix
    )


def test_a_setting_takes_effect_everywhere_or_is_refused_and_changes_only_on_purpose(shop, start):
    env = {"COMBK_BROKER": shop.broker, "COMBK_TOPIC_PREFIX": shop.topic_prefix}
    combk("settings", "--period", "3h", env=env)
    combk("settings", "--period", "2h", env=env)  # nothing has been folded yet
    selector = start("selector", "--holdout", 1, "--interval", "500ms")
    selector.wait(selector.ready)
    worker = start("worker", "--checkpoint", "100ms", "--k", 50)
    worker.wait(worker.ready)
    assert "stop the workers" in combk("settings", "--period", "1h", env=env, fails=True)
    send(shop, "events", [{"value": click(f"u{n}", time=NOON + n)} for n in range(30)])
    enrolment = {"value": click("u1", type="enrol", experiment="holdout", arm="trending")}
    send(shop, "events", [enrolment])
    wait(lambda: selector.metric("combk_arm_users", arm="trending") == 1, worker, selector)
    assert "--k 50 has no effect here" in worker.log.read_text()

    refusal = combk("worker", "--idle", "90m", env=env, fails=True)
    assert "runs under --idle 90d" in refusal
    assert f"combk settings --broker {shop.broker} --topic-prefix {shop.topic_prefix} --idle 90m" in refusal
    assert "keeps for life" in combk("settings", "--period", "1h", env=env, fails=True)
    combk("settings", "--objective", "orders", env=env | {"COMBK_IDLE": "90m"})
    assert "runs under --objective orders" in combk("selector", "--objective", "clicks", env=env, fails=True)

    changed = json.loads(combk("settings", "--holdout", 0, "--event-name", "pv=click", "--json", env=env))
    assert (changed["idle"], changed["period"], changed["holdout"]) == (90 * 86400, 7200, 0)
    selector.wait(lambda: not selector.samples("combk_arm_users"))
    send(shop, "events", [{"value": click("u1", type="pv")}, enrolment])
    worker.wait(lambda: worker.metric("combk_events_rejected_total", reason="unmatched") == 1)
    worker.wait(lambda: worker.metric("combk_events_total", type="click") == 31)


def test_the_size_of_a_kset_is_checked_against_the_stored_groups(shop):
    register_settings(shop, {"groups": 10})
    register_settings(shop, {"k": 2000, "w": 2000}, selects=True)
    combk("settings", "--groups", 5000, "--broker", shop.broker, "--topic-prefix", shop.topic_prefix)
    with pytest.raises(ValueError, match="groups × w is 200,000"):
        register_settings(shop, {}, selects=True)
