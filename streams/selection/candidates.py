"""Narrows the shop's items to the few that could win a place, so that nothing is dense over all of them."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ...models.arrays import Floats, Indices, Keys
from ...models.data.counters import SHOWINGS, TREND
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

    fields: Fields
    trend: Floats
    showings: Floats  # decayed

    @classmethod
    def of(cls, aggregates: Aggregates, eligibility: Eligibility) -> "EligibleItems":
        available = cls.available(aggregates, eligibility)
        return available.take(np.flatnonzero(eligibility.admits(available.fields)))

    @classmethod
    def available(
        cls, aggregates: Aggregates, eligibility: Eligibility, wanted: Iterable[str] = ()
    ) -> "EligibleItems":
        """The items that are on sale, whatever the rules: those of events, the catalogue and `wanted`."""
        known = eligibility.everything([*aggregates.item_ids.values(), *wanted])
        by_key = np.argsort(known.keys)  # it breaks ties, and keys in order are much quicker to look up
        fields = known.take(by_key[eligibility.on_sale(known)[by_key]])
        item_counts, activity = (
            aggregates.item_counts.get(keys := fields.keys),
            aggregates.item_activity.get(keys),
        )
        trend, showings = np.maximum(item_counts[:, [TREND, SHOWINGS]], 0).T
        return cls(fields, trend, showings).take(np.lexsort((-activity.sum(axis=1), -item_counts[:, TREND])))

    @cached_property
    def items(self) -> list[str]:
        items: list[str] = self.fields.ids.tolist()
        return items

    @cached_property
    def keys(self) -> Keys:
        return self.fields.keys

    @property
    def categories(self) -> list[str | None]:
        return list(self.fields.objects("category"))

    def ids(self, places: Indices) -> list[str]:
        """Those of `items`, without listing them all."""
        ids: list[str] = self.fields.take(places).ids.tolist()
        return ids

    def take(self, places: Indices) -> "EligibleItems":
        return EligibleItems(self.fields.take(places), self.trend[places], self.showings[places])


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
    fields: Fields, appeal: Floats, wanted: Collection[str], shelf: Shelf, fewest: int
) -> Indices:
    """Choose the `wanted` items, those of most `appeal`, and enough for each rule."""
    (k, w), rules = (shelf.settings.shelf.k, shelf.settings.shelf.w), shelf.rules
    order, chosen = np.argsort(-appeal, kind="stable"), [np.flatnonzero(fields.among(wanted))]

    def first(
        order: Indices, count: int, slack: int, *limits: Callable[[Fields, ShelfRules], Caps]
    ) -> Indices:
        """The first that fit under the caps. Only as much of the order is looked at as that takes."""
        head = count
        while True:
            seen = fields.take(order[:head])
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
            inside = fields.matching({"category": category})
            chosen.append(order[inside[order]][: slack * min(least, k)])

    add(order, max(_CANDIDATES_PER_SLOT * k, fewest), _CANDIDATES_PER_SLOT)
    add(order, k, 1)
    if rules.window.maximum_per:
        chosen.append(first(order, _CANDIDATES_PER_SLOT * w, 1, kset_caps, window_caps))
    if rules.budget is not None:
        costs = np.nan_to_num(fields.numbers("cost"))
        add(np.argsort(-appeal / (costs + rules.budget / k / 100 + 1e-12), kind="stable"), k, 1)
        add(np.argsort(costs, kind="stable"), k, 1)
    return np.unique(np.concatenate(chosen))
