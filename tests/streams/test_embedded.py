"""The embedded driver, through the commands."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from combk.streams.embedded import Engine
from combk.streams.records.times import iso
from combk.streams.settings import Settings
from combk.streams.state.setup import Setup
from tests.support.cli import combk
from tests.support.shops import START, as_csv, events

CLICKS = [(f"u{n}", item, n) for rank, item in enumerate("abcdef") for n in range(6 - rank)]


@pytest.fixture
def shop(tmp_path):
    """Runs a command on a state that is too small for a model, with the K-set a, b, c."""

    def shop(*arguments, **options):
        return combk(*arguments, "--state", tmp_path / "state", **options)

    def run(rows, *arguments, rules=None, **options):
        if rules is not None:
            (tmp_path / "rules.toml").write_text(rules)
            arguments += ("--rules", tmp_path / "rules.toml")
        output = shop("run", as_csv(tmp_path / "log.csv", events(*rows)), "--json", *arguments, **options)
        return output if options else "".join(sorted(json.loads(output)["items"]))

    def live():
        with Engine(tmp_path / "state", read_only=True) as engine:
            return "".join(sorted(engine.live.items))

    shop.run, shop.live, shop.state = run, live, tmp_path / "state"
    assert run(CLICKS, "--k", 3, "--w", 2) == "abc"
    return shop


def test_approval_freezing_and_rollback(shop):
    shop("shelf", "mode", "approval")
    assert shop.run([(f"v{n}", "f", 10) for n in range(9)]) == "abc"
    status = json.loads(shop("shelf", "status", "--json"))
    assert (status["mode"], status["added"], status["dropped"]) == ("approval", ["f"], ["c"])
    shop("shelf", "approve", status["proposal"], "--at", iso(START + 100))
    assert (shop.live(), shop.run([("w", "a", 100)])) == ("abc", "abf")  # by the log's clock
    shop("shelf", "rollback")
    shop("shelf", "mode", "frozen")
    assert (shop.live(), shop.run(CLICKS, rules='banned = ["a"]')) == ("abc", "bc")
    shop("shelf", "mode", "auto")
    assert shop.live() == "bcf"


def test_a_ban_is_refilled_even_if_the_run_then_fails(shop):
    assert "needs orders" in shop.run(CLICKS, "--objective", "orders", rules='banned = ["a"]', fails=True)
    assert shop.live() == "bcd"


def test_a_shorter_idle_limit_is_taken_only_on_purpose(shop):
    later = [("w", "a", 4 * 3600)]
    assert "combk settings --state" in shop.run(later, "--idle", "90m", fails=True)
    assert "--idle 90m" in shop("settings", "--idle", "90m")
    shop.run(later, "--idle", "90m")
    with Engine(shop.state, read_only=True) as engine:
        assert engine.aggregates().counters["expired"] == 6
    assert "period of 1h, not 2h" in shop("settings", "--period", "2h", fails=True)


def test_a_forgotten_users_features_go_and_the_same_file_does_not_bring_them_back(shop, tmp_path):
    (people := tmp_path / "people.csv").write_text("user,city\nu1,Quixotica\nu2,Ulm\n")

    def features():
        with Engine(shop.state, read_only=True) as engine:
            return set(engine.setup.user_features)

    shop.run([("u1", "", 20, "forget")], "--user-features", people)
    assert features() == {"u2"}
    assert not any(b"Quixotica" in file.read_bytes() for file in shop.state.iterdir())
    shop.run([("u2", "a", 30)], "--user-features", people)
    assert features() == {"u2"}
    shop.run([("u1", "a", 40)])
    shop.run([("u1", "a", 40)], "--user-features", people)
    assert features() == {"u1", "u2"}


def test_reading_writes_nothing(shop):
    def files():
        return {path: path.stat().st_mtime_ns for path in (shop.state, *shop.state.iterdir())}

    before = files()
    assert json.loads(shop("window", "u1"))["items"] == ["a", "b"]
    assert "In the K-set" in shop("explain", "a")
    assert "Mode: auto" in shop("shelf", "status")
    assert files() == before


@pytest.mark.parametrize("damage", ["CURRENT", "*.sst", "MANIFEST-*"])
def test_a_damaged_state_is_named_and_left_as_it_is(shop, damage):
    tables = {file.name for file in shop.state.glob("*.sst")}
    for file in shop.state.glob(damage):
        file.unlink() if damage == "CURRENT" else file.write_bytes(b"\xff" * file.stat().st_size)
    assert "is damaged" in shop("window", "u1", fails=True)
    assert "is damaged" in shop.run(CLICKS, fails=True)
    assert {file.name for file in shop.state.glob("*.sst")} == tables


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs Linux's namespaces")
def test_a_full_disk_is_a_plain_error(tmp_path):
    log = as_csv(tmp_path / "log.csv", events(*((f"u{n}", f"i{n}", n) for n in range(5000))))
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=200k none "$0" && exec "$@"'
    command = [sys.executable, "-m", "combk.ops", "run", log, "--state", disk / "state"]
    as_root = ["--map-root-user"] if os.geteuid() else []
    done = subprocess.run(
        ["unshare", "--mount", *as_root, "sh", "-c", script, disk, *command], capture_output=True
    )
    assert (done.returncode, done.stderr.decode().splitlines()[2:]) == (  # after the log's account
        1,
        [f"Error: the disk that holds {disk}/state is full: free some space"],
    )


def test_a_new_value_model_leaves_the_click_model_and_its_moving_average_alone(tmp_path, monkeypatch):
    from combk.models.training import pipeline
    from tests.models.postclick import planted

    def rejecting(*_, **__):
        raise pipeline.ModelRejectedError

    rows = planted.visits()
    with Engine(tmp_path) as engine:
        engine.configure(Setup(Settings.of(k=1, w=1, groups=2, dimension=8, objective="engagement")))
        engine.fold(planted.events(rows))
        engine.train()
        engine.fold(planted.events([("v", "new", 6 * 3600, "click", {"dwell": 60, "noise": 0.5})]))
        pooled, first = engine.aggregates().pooled, engine.broadcast.models
        monkeypatch.setattr(pipeline, "train", rejecting)
        engine.train()
        engine.fold(planted.events([("w", "other", 6 * 3600, "click", {"dwell": 60, "noise": 0.5})]))
        models, aggregates = engine.broadcast.models, engine.aggregates()
    assert (models.version, models.value_version, models.forecast_version) == (2, 2, 1)
    assert models.click_model is first.click_model
    assert aggregates.pooled.values[:, -1].sum() > 1.5 * pooled.values[:, -1].sum()
    assert len(aggregates.label_sums.keys) == 1  # the new value model has learnt the earlier label
