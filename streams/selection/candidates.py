"""Narrows the shop's items to the few that could win a place, so that nothing is dense over all of them."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from ...models.arrays import Floats, Indices, Keys
from ...models.data.counters import SHOWINGS, TREND
from ...models.hashing import keys_of
from ..records.catalogue import Catalogue
from ..records.rules import ShelfRules
from ..state.aggregates import Aggregates
from .eligibility import Eligibility

_CANDIDATES_PER_SLOT = 3
_FEWEST = 1000


@dataclass(frozen=True)
class EligibleItems:
    """Every item that may go on the shelf, from the most trending down."""

    items: list[str]
    keys: Keys
    trend: Floats
    showings: Floats  # decayed
    categories: list[str | None]

    @classmethod
    def of(cls, aggregates: Aggregates, eligibility: Eligibility, wanted: Iterable[str]) -> "EligibleItems":
        known = dict.fromkeys([*aggregates.item_ids.values(), *eligibility.catalogue, *wanted])
        items = eligibility.eligible(known)
        keys = keys_of(items)
        item_counts = aggregates.item_counts.get(keys)
        order = np.lexsort((keys, -aggregates.item_activity.get(keys).sum(axis=1), -item_counts[:, TREND]))
        items, keys, item_counts = (
            [items[place] for place in order],
            keys[order],
            np.maximum(item_counts[order], 0),
        )
        listed = (eligibility.catalogue.get(item) for item in items)
        categories = [
            (entry and entry.category) or aggregates.categories.get(key)
            for entry, key in zip(listed, keys.tolist(), strict=True)
        ]
        return cls(items, keys, item_counts[:, TREND], item_counts[:, SHOWINGS], categories)


def catalogue_column(items: list[str], catalogue: Catalogue, name: str, default: float) -> Floats:
    """Look up a number of each item in the catalogue."""
    given = (getattr(catalogue.get(item), name, None) for item in items)
    return np.array([default if value is None else value for value in given], np.float64)


def choose_candidates(
    eligible: EligibleItems, appeal: Floats, wanted: Collection[str], k: int, eligibility: Eligibility
) -> Indices:
    """Return positions in `eligible`: the `wanted`, those of most `appeal`, and enough for each rule."""
    count, rules = max(_CANDIDATES_PER_SLOT * k, _FEWEST), eligibility.rules
    chosen = {place for place, item in enumerate(eligible.items) if item in wanted}
    chosen |= _first_allowed(eligible, np.argsort(-appeal, kind="stable"), count, _CANDIDATES_PER_SLOT, rules)
    if rules.budget is not None:
        costs = catalogue_column(eligible.items, eligibility.catalogue, "cost", 0)
        value_for_money = appeal / (costs + rules.budget / k / 100 + 1e-12)
        chosen |= _first_allowed(eligible, np.argsort(-value_for_money, kind="stable"), k, 1, rules)
        chosen |= _first_allowed(eligible, np.argsort(costs, kind="stable"), k, 1, rules)
    return np.array(sorted(chosen), np.int64)


def _first_allowed(
    eligible: EligibleItems, order: Indices, count: int, per_slot: int, rules: ShelfRules
) -> set[int]:
    """The first `count` items in `order` that their categories have room for, and each minimum."""
    if not rules.minimum and not rules.maximum:
        return set(order[:count].tolist())
    chosen: set[int] = set()
    counts: Counter[str] = Counter()
    for place in order.tolist():
        category = eligible.categories[place] or ""
        least, most = rules.minimum.get(category, 0), rules.maximum.get(category, count)
        if counts[category] < per_slot * (most if len(chosen) < count and most > least else least):
            chosen.add(place)
            counts[category] += 1
    return chosen
