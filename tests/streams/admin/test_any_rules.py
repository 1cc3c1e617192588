"""Under any mix of rules, every window obeys them or the clash is named beforehand, and a ban beats all."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from combk.streams.admin.clashes import foreseen_clashes, refuse_clashes
from combk.streams.embedded import Engine
from combk.streams.records.rules import rules_of
from combk.streams.records.times import iso
from combk.streams.selection.shelves import Round
from combk.streams.serving.policies import window_items
from combk.streams.serving.window_plan import Request
from tests.support.deals import BOUGHT, CATALOGUE

ITEMS = list(CATALOGUE)
USERS = [*(f"u{n}" for n in range(300)), *(f"stranger{n}" for n in range(200))]
DAY = 86_400


@pytest.fixture(scope="module")
def engine(trained):
    with Engine(trained, read_only=True) as engine:
        yield engine, *engine.evidence()


def some_rules(rng, density):
    def items(most):
        return rng.choice(ITEMS, rng.integers(1, most + 1), replace=False).tolist()

    def some(choices):
        return {name: value for name, value in choices.items() if rng.random() < density}

    def caps(most):
        return {
            field: int(rng.integers(1, most + 1)) for field in rng.choice(["brand", "colour", "category"], 2)
        }

    window = {
        "slots": dict(zip(map(str, rng.permutation(3) + 1), items(2), strict=False)),
        "shares": {item: round(rng.uniform(0.1, 0.7), 2) for item in items(2)},
        "maximum_per": caps(2),
        "hide_bought": "30d",
    }
    rules = {
        "pinned": items(3),
        "banned": items(12),
        "minimum": {"toys": int(rng.integers(5))},
        "maximum": {"BOOKS": int(rng.integers(4))},
        "budget": int(rng.integers(18, 40)),
        "where": [{"deal": True}, {"colour": ["Red", "blue"]}, {"price": {"max": 16}}][rng.integers(3)],
        "maximum_per": caps(6),
        "boost": {"colour": {"green": 3.0}},
        "max_changes": int(rng.integers(4)),
    }
    return some(rules) | {
        "window": {name: value for name, value in window.items() if rng.random() < 1.5 * density}
    }


def value(item, field):
    return CATALOGUE[item].category if field == "category" else CATALOGUE[item].features[field]


def within(items, caps):
    return all(
        max(Counter(value(item, field) for item in items).values(), default=0) <= cap
        for field, cap in caps.items()
    )


def check_kset(items, rules):
    categories = Counter(value(item, "category").lower() for item in items)
    assert set(rules.placed) <= set(items)
    assert categories["toys"] >= rules.minimum.get("toys", 0)
    assert categories["books"] <= rules.maximum.get("BOOKS", 99)
    assert sum(CATALOGUE[item].cost for item in items) <= (rules.budget or 99)
    assert within(items, rules.maximum_per)
    for entry in map(CATALOGUE.get, items):
        assert "deal" not in rules.where or entry.features["deal"] == "true"
        assert "colour" not in rules.where or entry.features["colour"] != "green"
        assert "price" not in rules.where or entry.price <= 16


def check_window(window, allowed, rules, width):
    """It holds only what is allowed, in its slots and under the caps, and no fuller window does."""
    slots = {place: item for place, item in rules.window.slots.items() if place <= width and item in allowed}
    caps, fixed = rules.window.maximum_per, list(slots.values())
    assert len(set(window)) == len(window) <= width
    assert set(fixed) <= set(window) <= allowed
    assert within(window, caps)
    if len(window) == width:
        assert all(window[place - 1] == item for place, item in slots.items())
    else:
        fuller = combinations(allowed - set(fixed), len(window) + 1 - len(fixed))
        assert not any(within([*fixed, *others], caps) for others in fuller)


@pytest.mark.parametrize("block", range(4))
def test_any_mix_of_rules(engine, block):
    engine, shop, evidence = engine
    users, obeyed = engine.users(USERS), 0
    for seed in range(25 * block, 25 * block + 25):
        rng = np.random.default_rng(seed)
        times = {"start": iso(shop.now + DAY), "end": iso(shop.now + 2 * DAY)}
        document = some_rules(rng, 0.25) | {
            "shelves": {"mail": some_rules(rng, 0.25) | {"k": 8, "w": 4}},
            "campaigns": [some_rules(rng, 0.1) | times | {"name": "Sale", "shelves": ["default", "mail"]}],
        }
        merchandising = replace(shop.merchandising, rules=rules_of(document))
        drafted = replace(shop, merchandising=merchandising, settings=shop.settings.updated(holdout=0.1))
        try:
            refuse_clashes(drafted)
        except ValueError:
            continue
        named = foreseen_clashes(drafted)
        moment = replace(drafted, now=shop.now + DAY * rng.integers(2))
        for name, publication in Round.scored(moment, evidence).solved(moment).publications(moment).items():
            kset, rules = publication.snapshot.kset, moment.shelf(name).rules
            broadcast = engine.broadcast.apply(publication.snapshot)
            windows = window_items(broadcast.policy_of(name), users)
            assert set(document.get("banned", ())) <= set(rules.banned)
            assert set(rules.banned).isdisjoint(kset.items), seed
            clashes = [line for line in named if f"shelf {name}" in line]
            assert clashes or not kset.unmet, (seed, kset.unmet)
            if clashes:
                continue
            obeyed += 1
            check_kset(kset.items, rules)
            hidden = BOUGHT if rules.window.hide_bought else {}
            for bought, window in set(zip(map(hidden.get, USERS), map(tuple, windows), strict=True)):
                check_window(window, set(kset.items) - {bought}, rules, kset.w)
            for item, share in (dict.fromkeys(rules.pinned, kset.w / kset.k) | rules.window.shares).items():
                chance = 3 * np.sqrt(share * (1 - share) / len(USERS))
                assert np.mean([item in window for window in windows]) > 0.95 * share - chance, (seed, item)
            request = Request(int(rng.integers(1, 6)), rng.random(len(kset.items)) < 0.6)
            allowed = set(np.array(kset.items)[request.allowed])
            for user, window in zip(
                USERS[:40], window_items(broadcast.policy_of(name, request), users), strict=False
            ):
                check_window(window, allowed - {hidden.get(user)}, rules, min(request.n, kset.w))
    assert obeyed >= 15  # so that naming a clash in everything would not pass
