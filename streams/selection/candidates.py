"""Narrows the shop's items to the few that could win a place, so that nothing is dense over all of them."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ...models.arrays import Floats, Indices, Keys
from ...models.data.counters import SHOWINGS, TREND
from ...models.hashing import keys_of
from ..records.catalogue import Catalogue
from ..records.fields import Fields
from ..records.rules import ShelfRules
from ..serving.caps import Caps
from ..state.aggregates import Aggregates
from .eligibility import Eligibility
from .shop import Shelf

_CANDIDATES_PER_SLOT = 3
FEWEST = 1000  # in a shop, however small its K-sets


@dataclass(frozen=True)
class EligibleItems:
    """Every item that may go on the shelf, from the most trending down."""

    items: list[str]
    keys: Keys
    trend: Floats
    showings: Floats  # decayed
    categories: list[str | None]

    @classmethod
    def of(cls, aggregates: Aggregates, eligibility: Eligibility) -> "EligibleItems":
        available = cls.available(aggregates, eligibility)
        return available.take(np.flatnonzero(eligibility.admits(eligibility.fields(available.items))))

    @classmethod
    def available(
        cls, aggregates: Aggregates, eligibility: Eligibility, wanted: Iterable[str] = ()
    ) -> "EligibleItems":
        """The items that are on sale, whatever the rules: those of events, the catalogue and `wanted`."""
        known = list(dict.fromkeys([*aggregates.item_ids.values(), *eligibility.catalogue, *wanted]))
        unavailable = eligibility.unavailable(known)
        items = [item for item in known if item not in unavailable]
        keys = keys_of(items)
        item_counts = aggregates.item_counts.get(keys)
        listed = (eligibility.catalogue.get(item) for item in items)
        categories = [
            (entry and entry.category) or aggregates.categories.get(key)
            for entry, key in zip(listed, keys.tolist(), strict=True)
        ]
        trend, showings = np.maximum(item_counts[:, [TREND, SHOWINGS]], 0).T
        order = np.lexsort((keys, -aggregates.item_activity.get(keys).sum(axis=1), -item_counts[:, TREND]))
        return cls(items, keys, trend, showings, categories).take(order)

    def take(self, places: Indices) -> "EligibleItems":
        items, categories = (
            [each[place] for place in places.tolist()] for each in (self.items, self.categories)
        )
        return EligibleItems(items, self.keys[places], self.trend[places], self.showings[places], categories)


def catalogue_column(items: list[str], catalogue: Catalogue, name: str, default: float) -> Floats:
    """Look up a number of each item in the catalogue."""
    given = (getattr(catalogue.get(item), name, None) for item in items)
    return np.array([default if value is None else value for value in given], np.float64)


def kset_caps(fields: Fields, rules: ShelfRules) -> Caps:
    return Caps.per_category(fields, rules.maximum).joined(
        Caps.per_value(fields, rules.maximum_per, "maximum_per")
    )


def window_caps(fields: Fields, rules: ShelfRules) -> Caps:
    return Caps.per_value(fields, rules.window.maximum_per, "window.maximum_per")


def choose_candidates(
    fields: Fields, places: Indices, appeal: Floats, wanted: Collection[str], shelf: Shelf, fewest: int
) -> Indices:
    """Of the items at `places`, choose the `wanted`, those of most `appeal`, and enough for each rule.

    `appeal` and the result are by position in `places`.
    """
    (k, w), rules = (shelf.settings.shelf.k, shelf.settings.shelf.w), shelf.rules
    items, order = [fields.items[place].item for place in places.tolist()], np.argsort(-appeal, kind="stable")
    chosen = [np.flatnonzero([item in wanted for item in items])]

    def first(
        order: Indices, count: int, slack: int, *limits: Callable[[Fields, ShelfRules], Caps]
    ) -> Indices:
        """The first that fit under the caps. Only as much of the order is looked at as that takes."""
        head = count
        while True:
            seen = Fields([fields.items[place] for place in places[order[:head]].tolist()])
            caps = reduce(Caps.joined, (caps_of(seen, rules) for caps_of in limits))
            found = (
                caps.first(np.arange(len(caps)), count, slack) if caps.names else np.arange(len(caps))[:count]
            )
            if len(found) == count or head >= len(order):
                return order[found]
            head *= 4

    def add(order: Indices, count: int, slack: int) -> None:
        chosen.append(first(order, count, slack, kset_caps))
        for category, least in rules.minimum.items():
            inside = fields.matching({"category": category})[places]
            chosen.append(order[inside[order]][: slack * min(least, k)])

    add(order, max(_CANDIDATES_PER_SLOT * k, fewest), _CANDIDATES_PER_SLOT)
    add(order, k, 1)
    if rules.window.maximum_per:
        chosen.append(first(order, _CANDIDATES_PER_SLOT * w, 1, kset_caps, window_caps))
    if rules.budget is not None:
        costs = catalogue_column(items, shelf.eligibility.catalogue, "cost", 0)
        add(np.argsort(-appeal / (costs + rules.budget / k / 100 + 1e-12), kind="stable"), k, 1)
        add(np.argsort(costs, kind="stable"), k, 1)
    return np.unique(np.concatenate(chosen))
