"""One log and one merchandiser, through `combk run` and through the services."""

import json

import pytest

from combk.streams.client import Broker, follow
from combk.streams.embedded import Engine
from tests.support.cli import combk
from tests.support.services import wait
from tests.support.shops import as_csv, tastes

SETTINGS = ("--k", 12, "--w", 3, "--groups", 4, "--dimension", 16, "--holdout", 0.2)
USERS = [f"u{n}" for n in range(40)] + ["stranger"]


def test_both_drivers_publish_the_same(broker, prefix, start, tmp_path):
    log, state, rules = (
        as_csv(tmp_path / "log.csv", tastes(2000)),
        tmp_path / "embedded",
        tmp_path / "rules.toml",
    )
    kafka, on_kafka = (
        Broker(broker=broker, topic_prefix=prefix),
        ("--broker", broker, "--topic-prefix", prefix),
    )

    # The services start one after another, in the order of `run`'s steps.
    combk("replay", log, *on_kafka, "--partitions", 2)
    worker = start("worker", *SETTINGS, "--checkpoint", "100ms")
    combk("run", log, "--state", state, *SETTINGS)
    worker.wait(lambda: worker.metric("combk_events_total") == 2000)
    trainer, api = start("trainer", *SETTINGS), start("api")
    wait(lambda: worker.metric("combk_worker_model_version") == 1, worker, trainer)
    selector = start("selector", *SETTINGS, "--interval", "1h")

    def agree():
        with Engine(state, read_only=True) as engine:
            embedded, windows = engine.live, engine.windows(USERS)

        def same_items():
            kset = next(follow(kafka, wait=False), None)
            if kset and set(kset.items) == set(embedded.items) and api.ready():
                served = [json.loads(api.get(f"/v1/window?user={user}&preview=true")[1]) for user in USERS]
                return [each.get("items") for each in served] == windows and kset
            return None

        kset = wait(same_items, selector, api, timeout=60)
        for field in ("events", "event_time", "model_version", "short", "fallback", "objective"):
            assert getattr(kset, field) == getattr(embedded, field), field
        assert [group.size for group in kset.groups] == [group.size for group in embedded.groups]
        assert kset.value == pytest.approx(embedded.value, rel=1e-3)
        return set(kset.items)

    def ruled(text):
        rules.write_text(text)
        combk("run", log, "--state", state, "--rules", rules)
        combk("load", "--rules", rules, *on_kafka)
        return agree()

    def controlled(*arguments):
        for where in (("--state", state), on_kafka):
            combk("shelf", *arguments, *where)
        return agree()

    first = agree()
    pinned = ruled('pinned = ["k0-14"]')
    assert "k0-14" in pinned - first
    assert controlled("rollback") == first
    assert ruled(f'banned = ["{min(first)}"]') == first - {min(first)}
    assert len(controlled("mode", "auto") - {min(first)}) == 12
