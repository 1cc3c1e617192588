"""Simulated problems for the solver's benchmark."""

import math
from dataclasses import dataclass, replace

import numpy as np

from combk.solver import Quota, Rules, solve

DIMENSIONS = 32
TASTES = 50
CATEGORIES = 40
BRANDS = 1500
COLOURS = 20
PULL = 4.0  # how much taste matters: with this much, the top K delivers about 97% of the best
TAIL = 0.5


@dataclass
class Shop:
    """Users and items as embeddings. A preference is the sigmoid of their dot product.

    Users and items gather round shared tastes, and the items' appeal falls off as a power of their rank.
    """

    users: np.ndarray
    items: np.ndarray

    @classmethod
    def draw(cls, users: int, items: int, seed: int) -> "Shop":
        rng = np.random.default_rng(seed)
        centres = rng.standard_normal((TASTES, DIMENSIONS), np.float32)

        def around_centres(count: int) -> np.ndarray:
            tastes = rng.choice(TASTES, count, p=rng.dirichlet(np.full(TASTES, 2.0)))
            vectors = rng.standard_normal((count, DIMENSIONS), np.float32)
            vectors += centres[tastes]
            vectors *= np.sqrt(PULL / (2 * DIMENSIONS))
            return vectors

        user_vectors, item_vectors = around_centres(users), around_centres(items)
        # The last dimension carries the appeal.
        user_vectors[:, -1] = 1.0
        item_vectors[:, -1] = -1.0 - TAIL * np.log(1 + rng.permutation(items))
        return cls(user_vectors, item_vectors)

    def scores(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        scores = self.users[rows] @ -self.items.T
        np.exp(scores, out=scores)
        scores += 1.0
        return np.reciprocal(scores, out=scores)


def long_tail(groups: int, items: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Preferences, and group sizes that are log-normal."""
    sizes = np.ceil(np.random.default_rng([seed, 1]).lognormal(8.0, 1.2, groups))
    return Shop.draw(groups, items, seed).scores(), sizes


def uniform(scale: int, seed: int) -> tuple[np.ndarray, int, int]:
    """Section 5.6: a square of uniform preferences, K = √Sc and W = √K, rounded down."""
    k = int(scale**0.5)
    return np.random.default_rng([seed, scale]).random((scale, scale)), k, int(k**0.5)


def every_rule(preferences: np.ndarray, sizes: np.ndarray, k: int, w: int, seed: int) -> Rules:
    """Rules of every type, each set so that it binds.

    The previous set is the best under noisy item values and the other rules, so it is far from today's best.
    """
    rng = np.random.default_rng([seed, 2])
    items = preferences.shape[1]
    values = rng.lognormal(0.0, 0.5, items)
    costs = values * rng.lognormal(0.0, 0.5, items)
    categories = rng.choice(CATEGORIES, items, p=rng.dirichlet(np.full(CATEGORIES, 2.0)))
    free = solve(preferences, k, w, sizes=sizes, rules=Rules(values=values)).items
    rules = Rules(
        pinned=rng.choice(items, k // 25, replace=False),
        banned=np.union1d(rng.choice(free, k // 10), rng.choice(items, items // 50)),
        categories=categories,
        minimum=dict.fromkeys(np.flatnonzero(np.bincount(categories) >= k // 10).tolist(), k // 100),
        maximum=dict.fromkeys(range(CATEGORIES), k // 25),
        costs=costs,
        budget=0.6 * costs[free].sum(),
        values=values * rng.lognormal(0.0, 1.0, items),
    )
    previous = solve(preferences, k, w, sizes=sizes, rules=rules).items
    return replace(rules, values=values, previous=previous, max_changes=k // 5)


def brands_and_colours(items: int, k: int, seed: int) -> list[Quota]:
    """At most 3 of each brand, then at most 8% over an even share of each colour. A few brands are large."""
    rng = np.random.default_rng([seed, 3])
    shares = 1 / np.arange(1, BRANDS + 1)
    brands, colours = rng.choice(BRANDS, items, p=shares / shares.sum()), rng.integers(COLOURS, size=items)
    per_colour = math.ceil(1.08 * k / COLOURS)
    return [
        *(Quota(f"brand {each}", np.flatnonzero(brands == each), maximum=3) for each in range(BRANDS)),
        *(Quota(f"colour {each}", np.flatnonzero(colours == each), 0, per_colour) for each in range(COLOURS)),
    ]
