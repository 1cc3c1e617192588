"""Small random problems, and their answers by enumeration. Shares no code with the solver."""

from collections import Counter
from itertools import combinations

import numpy as np

from combk.solver import Quota, Rules

STYLES = ("uniform", "binary", "sparse", "negative", "wide")


def draw_problem(seed, style):
    rng = np.random.default_rng(seed)
    groups, items = rng.integers(1, 25), rng.integers(2, 13)
    k = int(rng.integers(1, min(items, 7) + 1))
    w = int(min(k, rng.choice([1, 1, 2, 2, 3, 7])))
    scores = rng.random((groups, items))
    preferences = {
        "uniform": scores,
        "binary": (scores < 0.3).astype(np.float32),
        "sparse": (scores**4 * (rng.random(scores.shape) < 0.4) * 1e-4).astype(np.float32),
        "negative": scores - 0.8,
        "wide": np.exp(12 * scores),
    }[style]
    sizes = rng.choice([0, 1, 2, 7, 300], groups) if rng.random() < 0.5 else np.ones(groups)
    return preferences, k, w, sizes


def draw_rules(seed, items, k):
    """Each rule is present about half of the time. They may well conflict."""
    rng = np.random.default_rng([seed, 1])
    costs = rng.integers(0, 10, items)
    parts = [
        {"pinned": rng.choice(items, rng.integers(1, 3), replace=False).tolist()},
        {"banned": rng.choice(items, rng.integers(1, 3), replace=False).tolist()},
        {"minimum": {label: int(rng.integers(0, 2)) for label in "ab"}},
        {"maximum": {label: int(rng.integers(1, 4)) for label in "bc"}},
        {"costs": costs, "budget": float(k * rng.uniform(2.5, 5.5))},
        {"values": rng.integers(0, 5, items) + costs / 2},
        {"previous": rng.choice(items, k, replace=False).tolist(), "max_changes": int(rng.integers(0, 4))},
    ]
    stated = {name: value for part in parts if rng.random() < 0.5 for name, value in part.items()}
    categories = [["a", "b", "c", None][i] for i in rng.integers(0, 4, items)]
    return Rules(
        categories=categories, quotas=draw_quotas(rng, items) if rng.random() < 0.5 else (), **stated
    )


def draw_quotas(rng, items):
    """Groups that overlap at random, so that the linear relaxation is often fractional."""
    return [
        Quota(
            f"q{number}",
            rng.choice(items, min(items, rng.integers(2, 6)), replace=False).tolist(),
            int(rng.random() < 0.3),
            [1, 1, 2, 3, None][rng.integers(5)],
        )
        for number in range(rng.integers(1, 6))
    ]


def draw_weighted_problem(seed, style):
    """Wider windows, and position weights of any scale: strictly falling, or with plateaus and zeros."""
    preferences, k, _, sizes = draw_problem(seed, style)
    rng = np.random.default_rng([seed, 2])
    w = int(rng.integers(min(2, k), k + 1))
    weights = rng.random(w) if rng.random() < 0.5 else np.append(1, rng.choice([0, 0.25, 1], w - 1))
    return preferences, k, w, sizes, np.sort(weights)[::-1] * rng.choice([1e-9, 1, 1, 1e9])


def draw_case(seed, style, weighted):
    return draw_weighted_problem(seed, style) if weighted else (*draw_problem(seed, style), None)


def value_of(preferences, items, w, sizes, rules=None, positions=None):
    scores = preferences.astype(float)
    if rules is not None and rules.values is not None:
        scores = scores * rules.values
    best_first = -np.sort(-scores[:, list(items)], axis=1)[:, :w]
    return float(sizes @ best_first @ (np.ones(w) if positions is None else positions))


def allowed_sets(items, k, rules):
    def obeys(chosen):
        held = Counter(rules.categories[item] for item in chosen) if rules.categories else {}
        return (
            set(rules.pinned) - set(rules.banned) <= chosen
            and not chosen & set(rules.banned)
            and all(held[label] >= count for label, count in rules.minimum.items())
            and all(held[label] <= count for label, count in rules.maximum.items())
            and all(q.minimum <= len(chosen & set(q.items)) for q in rules.quotas)
            and all(q.maximum is None or len(chosen & set(q.items)) <= q.maximum for q in rules.quotas)
            and (rules.budget is None or rules.costs[list(chosen)].sum() <= rules.budget)
        )

    sets = [chosen for chosen in map(frozenset, combinations(range(items), k)) if obeys(chosen)]
    if rules.max_changes is None:
        return sets
    previous = set(rules.previous)
    for stretch in range(len(previous & set(rules.banned)) + max(k - len(previous), 0) + 1):
        if within := [chosen for chosen in sets if len(chosen - previous) <= rules.max_changes + stretch]:
            return within
    return []
