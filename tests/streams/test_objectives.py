"""Post-click objectives through the embedded engine."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from combk.models.data.history import EXCESS, counted
from combk.models.hashing import keys_of
from combk.streams.embedded import Engine
from combk.streams.settings import Settings
from combk.streams.state.setup import Setup
from tests.models.postclick.planted import HOUR, events, sample_of, visits, without


def started(path, objective, rows):
    engine = Engine(path)
    engine.configure(Setup(Settings.of(k=1, w=1, groups=2, dimension=8, objective=objective)))
    engine.fold(events(rows))
    return engine


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("engagement")
    with started(path, "engagement", visits()) as engine:
        engine.train()
    return path


@pytest.fixture
def engine(trained, tmp_path):
    with Engine(shutil.copytree(trained, tmp_path / "state")) as engine:
        yield engine


def value_of(engine, item):
    labels = engine.aggregates().label_sums
    live = labels if len(labels.keys) else None
    return engine.broadcast.models.value_model.per_click(keys_of([item]), live, [None], np.array([np.nan]))[0]


@pytest.mark.parametrize(
    ("objective", "best"), [("clicks", "bait"), ("orders", "cheap"), ("revenue", "dear")]
)
def test_each_objective_has_its_own_best_item(objective, best, tmp_path):
    with started(tmp_path, objective, visits()) as engine:
        engine.train()
        kset = engine.select()
    assert (kset.items, kset.objective) == ([best], objective)


def test_engagement_follows_behaviours_without_retraining(engine):
    assert (engine.select().items, engine.select().objective) == (["cheap"], "engagement")
    rush = [(f"v{n}", item, 6.1 * HOUR, "click") for n in range(600) for item in ("hit", "fad")]
    engine.fold(events(rush))
    assert value_of(engine, "hit") == value_of(engine, "fad") > 0.1  # nothing is held against an open click

    dwell = {"hit": 60, "fad": 2}
    engine.fold(
        events([(u, i, t + 60, "behaviour", {"dwell": dwell[i], "noise": 0.5}) for u, i, t, _ in rush])
    )
    assert value_of(engine, "hit") > 0.4
    assert value_of(engine, "fad") < 0.03
    assert engine.select().items == ["hit"]


@pytest.mark.parametrize("size", [3, 40, 1000])
def test_late_and_shuffled_events_leave_the_labels_of_an_offline_pass(engine, size):
    rng = np.random.default_rng(size)
    kinds = rng.choice(["click", "behaviour", "behaviour", "order", "impression"], 300).tolist()
    rows = [
        (
            f"v{rng.integers(6)}",
            f"i{rng.integers(3)}",
            rng.uniform(1, 6) * HOUR,
            kind,
            {str(rng.choice(["dwell", "noise", "other"])): rng.lognormal(2)} if rng.random() < 0.6 else None,
        )
        for kind in kinds
    ]
    for start in range(0, len(rows), size):
        engine.fold(events(rows[start : start + size]))
    aggregates, items = engine.aggregates(), keys_of(["i0", "i1", "i2"])
    in_time = sample_of(sorted(rows, key=lambda row: row[2])).histories
    stored = engine.users([f"v{n}" for n in range(6)]).states.histories.entries
    excess = np.isin(in_time.entries["time"], stored["time"][~counted(stored)])  # it follows the arrivals
    in_time.entries["flags"][excess] |= EXCESS
    expected = engine.broadcast.models.value_model.evidence(in_time, aggregates.clock, HOUR).get(items)
    assert expected.min() > 0
    np.testing.assert_allclose(aggregates.label_sums.get(items), expected)


def test_a_behaviour_past_the_window_joins_nothing(engine):
    clicks = [("v", item, 4 * HOUR, "click") for item in ("prompt", "late")]
    engine.fold(events([*clicks, ("v", "prompt", 5 * HOUR, "behaviour", {"dwell": 60})]))
    engine.fold(events([("v", "late", 5 * HOUR + 1, "behaviour", {"dwell": 60})]))
    assert (engine.aggregates().label_sums.get(keys_of(["prompt", "late"]))[:, 1] > 0).tolist() == [
        True,
        False,
    ]


def test_retraining_does_not_count_live_labels_twice(engine):
    engine.fold(events([(f"v{n}", "new", 6 * HOUR, "click", {"dwell": 60, "noise": 0.5}) for n in range(3)]))
    engine.train()
    engine.fold(events([("w", "new", 6 * HOUR, "click", {"dwell": 60, "noise": 0.5})]))
    trained, live = engine.broadcast.models.value_model.outcome.evidence, engine.aggregates().label_sums
    assert (trained.get(keys_of(["new"])) + live.get(keys_of(["new"])))[0, 1] == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(
    ("objective", "rows", "missing"),
    [
        ("engagement", without("behaviour", visits()), "needs post-click behaviours"),
        ("orders", without("order", visits()), "needs orders"),
        ("revenue", [row[:5] for row in visits()], "no amounts or prices"),
    ],
    ids=["engagement", "orders", "revenue"],
)
def test_training_says_what_the_log_lacks(objective, rows, missing, tmp_path):
    with started(tmp_path, objective, rows) as engine, pytest.raises(ValueError, match=missing):
        engine.train()


def test_serving_imports_no_training_library():
    code = "import sys, combk.streams.embedded; print({'sklearn', 'xgboost', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
