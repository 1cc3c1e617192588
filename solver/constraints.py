"""The feasible K-sets."""

from typing import NamedTuple

import numpy as np

from .arrays import Floats, Indices, Mask

FREE, PINNED, BANNED = range(3)  # built-in categories; those that have a minimum or maximum follow


class Quotas(NamedTuple):
    """Bounds on the counts of groups of items that may overlap. Each item lists the quotas that it is in."""

    starts: Indices  # (items + 1,) into `numbers`
    numbers: Indices  # (memberships,)
    minimum: Indices  # (quotas,)
    maximum: Indices  # (quotas,)

    @classmethod
    def of(cls, items: Indices, numbers: Indices, count: int, minimum: Indices, maximum: Indices) -> "Quotas":
        """From pairs of an item, of which there are `count`, and a quota that it is in."""
        starts = np.append(0, np.bincount(items, minlength=count).cumsum())
        return cls(starts, numbers[np.argsort(items, kind="stable")], minimum, maximum)

    def allow(self, items: Indices) -> bool:
        if not len(self.minimum):
            return True
        counts = np.bincount(self.restricted_to(items).numbers, minlength=len(self.minimum))
        return bool(np.all((self.minimum <= counts) & (counts <= self.maximum)))

    def restricted_to(self, items: Indices) -> "Quotas":
        lengths = self.starts[items + 1] - self.starts[items]
        starts = np.append(0, lengths.cumsum())
        places = np.arange(starts[-1]) + np.repeat(self.starts[items] - starts[:-1], lengths)
        return self._replace(starts=starts, numbers=self.numbers[places])


class Constraints(NamedTuple):
    """The rules as arrays: a cardinality, bounds on counts, a change cap and a knapsack.

    Every item is in one category. Pins and bans are categories too, of which a set holds all and none, and
    so is each quota that overlaps no other category. `quotas` are the rest.
    """

    k: int
    category: Indices  # (items,)
    minimum: Indices  # (categories,)
    maximum: Indices  # (categories,)
    is_new: Mask  # (items,) not in the previous set, so it counts against `max_new`
    max_new: int
    costs: Floats  # (items,)
    budget: float
    quotas: Quotas

    def allows(self, items: Indices) -> bool:
        counts = self.category_counts(items)
        return bool(
            len(items) == self.k
            and np.all((self.minimum <= counts) & (counts <= self.maximum))
            and self.is_new[items].sum() <= self.max_new
            and self.costs[items].sum() <= self.budget
            and self.quotas.allow(items)
        )

    def category_counts(self, items: Indices | slice) -> Indices:
        return np.bincount(self.category[items], minlength=len(self.minimum))

    def with_pinned(self, items: Indices) -> "Constraints":
        """These constraints, with `items` pinned as well."""
        moved = self.category_counts(items)
        moved[PINNED] -= len(items)
        category = self.category.copy()
        category[items] = PINNED
        minimum, maximum = np.maximum(self.minimum - moved, 0), self.maximum - moved
        return self._replace(category=category, minimum=minimum, maximum=maximum)

    def with_spare_items(self, count: int, new: bool) -> "Constraints":
        """These constraints with `count` more items, free and in no quota. Each stands for an empty slot."""
        return self._replace(
            category=np.append(self.category, np.full(count, FREE)),
            is_new=np.append(self.is_new, np.full(count, new)),
            costs=np.append(self.costs, np.zeros(count)),
            quotas=self.quotas._replace(starts=np.pad(self.quotas.starts, (0, count), "edge")),
        )

    def restricted_to(self, items: Indices) -> "Constraints":
        """These constraints on a matrix of only these columns."""
        return self._replace(
            category=self.category[items],
            is_new=self.is_new[items],
            costs=self.costs[items],
            quotas=self.quotas.restricted_to(items),
        )
