"""What every `Policy` promises. Add a new one to `conftest.py` and to POLICIES, or to the backtest."""

from collections import Counter

import numpy as np
import pytest

from combk.ops.backtest.results import METHODS
from combk.streams.serving.policies import window_items

POLICIES = [
    *METHODS,
    "personal by group",
    "no model",
    "exploring",
    "holdout's window",
    "own first",
    "without",
    "simulator's top-k",
    "simulator's trending",
]
# The paper's methods score candidates with the network, so the backtest omits them when there are none.
NEED_CANDIDATES = {"pooled-average", "pooled-attention", "paper-users", "paper-groups"}
KNOWN, COLD = [f"u{number}" for number in range(60)], [f"new{number}" for number in range(20)]

every_policy = pytest.mark.parametrize("name", POLICIES)


def windows(scenario, name, users):
    return window_items(scenario.policies[name], scenario.engine.users(users))


def test_the_scenario_reaches_every_kind_of_policy(scenario):
    built = scenario("rules")
    assert built.policies.keys() == set(POLICIES)
    personal = {name: built.policies[name] for name in ("combk", "no model", "exploring")}
    assert personal["combk"].scorer is not None
    assert personal["no model"].scorer is None
    assert personal["exploring"].snapshot.kset.exploring
    assert windows(built, "combk", KNOWN) != windows(built, "own first", KNOWN)
    assert windows(built, "holdout's window", KNOWN) != windows(built, "own first", KNOWN)


@every_policy
def test_the_kset_is_full_and_obeys_the_rules(scenario, name):
    built = scenario("rules")
    items, setup = built.policies[name].items, built.setup
    withdrawn = built.withdrawn if name == "without" else []
    assert len(items) == len(set(items)) == setup.settings.shelf.k - len(withdrawn)
    assert set(items).isdisjoint([*setup.rules.banned, *withdrawn])
    assert all(setup.catalogue[item].stock != 0 for item in items)
    assert set(setup.rules.pinned) <= set(items)
    categories = Counter(setup.catalogue[item].category for item in items)
    assert all(categories[category] <= most for category, most in setup.rules.maximum.items())


@every_policy
@pytest.mark.parametrize("users", [KNOWN, COLD], ids=["known", "cold"])
def test_a_window_is_w_distinct_items_of_the_kset(scenario, name, users):
    built = scenario("rules")
    policy, w = built.policies[name], built.setup.settings.shelf.w
    found = policy.windows(built.engine.users(users))
    assert found.shape == (len(users), w)
    assert np.isin(found, range(len(policy.items))).all()
    assert all(len(set(window)) == w for window in found.tolist())


@every_policy
def test_the_same_seed_gives_the_same_answer(scenario, name):
    first, second = scenario("rules"), scenario("rules", run=1)
    assert first.policies[name].items == second.policies[name].items
    assert windows(first, name, KNOWN + COLD) == windows(second, name, KNOWN + COLD)


@every_policy
def test_a_window_does_not_depend_on_who_else_is_asked_for(scenario, name):
    built, users = scenario("rules"), [*KNOWN[:12], *COLD[:4], KNOWN[0]]
    together = windows(built, name, users)
    assert [windows(built, name, [user])[0] for user in users] == together
    assert windows(built, name, users[::-1]) == together[::-1]


@every_policy
def test_no_users_get_no_windows(scenario, name):
    built = scenario("rules")
    assert built.policies[name].windows(built.engine.users([])).shape == (0, built.setup.settings.shelf.w)


@every_policy
def test_with_fewer_than_w_eligible_items_everyone_sees_them_all(scenario, name):
    built = scenario("fewer than W eligible")
    left = built.setup.catalogue.keys() - {*built.setup.rules.banned}
    expected = sorted(left - {*built.withdrawn} if name == "without" else left)
    assert 0 < len(expected) < built.setup.settings.shelf.w
    assert sorted(built.policies[name].items) == expected
    assert [sorted(window) for window in windows(built, name, KNOWN + COLD)] == [expected] * len(KNOWN + COLD)


@pytest.mark.parametrize("name", [name for name in POLICIES if name not in NEED_CANDIDATES])
def test_with_no_eligible_item_windows_are_empty(scenario, name):
    built = scenario("none eligible")
    assert built.policies[name].items == []
    assert windows(built, name, [KNOWN[0], COLD[0]]) == [[], []]
