"""Business rules: their validation, their translation to constraints, and the diagnosis of conflicts."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Floats, Indices, Mask
from .checks import as_amounts, as_columns, as_count
from .constraints import BANNED, FREE, Constraints, Quotas
from .jit import kernel
from .linear import fewest_spare, is_feasible

BUDGET_SLACK = 1e-12  # so that costs of 0.1 and 0.2 fit a budget of 0.3
MAX_NAMED = 12  # rules listed in one error
SHRINKING_STEPS = (0, *(1 << power for power in range(20)))
MAX_BLOCKS = 64  # a conflict is narrowed no further once it needs this many blocks of rules


class RulesError(ValueError):
    """No K-set obeys the rules. The message names rules that cannot hold together."""


@dataclass(frozen=True, eq=False)
class Quota:
    """The fewest and the most that a K-set holds of some items, such as those of one brand.

    Attributes:
        name: What an error calls it.
        items: Column indices.
        maximum: None for no limit.
    """

    name: str
    items: ArrayLike
    minimum: int = 0
    maximum: int | None = None


@dataclass(frozen=True, eq=False)
class Rules:
    """What a K-set must obey. Items are column indices.

    Attributes:
        pinned: Items that are always in the set.
        banned: Items that never are. A ban beats a pin.
        categories: A label for each item, or None for an item without a category.
        minimum: The fewest items that the set holds of a category, by label.
        maximum: The most.
        costs: A cost for each item.
        budget: The most that the set's costs add up to.
        values: Each item's value per click. Preferences are multiplied by it.
        previous: The set that `max_changes` counts from.
        max_changes: The most items that are not in `previous`. Where bans or a short `previous` leave
            slots empty, the cap stretches just as far as filling them takes.
        quotas: Limits on any groups of items. They may overlap one another and the categories.
    """

    pinned: ArrayLike = ()
    banned: ArrayLike = ()
    categories: Sequence[Hashable] | NDArray[Any] | None = None
    minimum: Mapping[Any, int] = field(default_factory=dict)
    maximum: Mapping[Any, int] = field(default_factory=dict)
    costs: ArrayLike | None = None
    budget: float | None = None
    values: ArrayLike | None = None
    previous: ArrayLike | None = None
    max_changes: int | None = None
    quotas: Sequence[Quota] = ()


class _Rule(NamedTuple):
    name: str
    group: int = -1  # for a minimum or maximum, the number of its category or quota


def to_constraints(rules: Rules, items: int, k: int) -> Constraints:
    """Feasible constraints for a matrix of `items` columns.

    Raises:
        RulesError: There are none. It names an irreducible infeasible subset of the rules.
    """
    validated = _ValidatedRules(rules, items, k)
    if constraints := validated.constraints(validated.descriptions):
        return constraints
    raise validated.conflict(validated.constraints)


def largest_k(rules: Rules, n_items: int, k: int) -> int:
    """The largest size up to `k` at which a set of the `n_items` columns obeys the rules. It may be 0.

    Raises:
        RulesError: The rules hold at no size.
    """
    k = min(as_count("k", k, 0), as_count("n_items", n_items, 0))
    validated = _ValidatedRules(rules, n_items, k)
    if (size := validated.largest(validated.descriptions)) is None:
        raise validated.conflict(validated.fit_some_size)
    return size


class _ValidatedRules:
    """Validated rules, from which constraints can be built for any subset."""

    costs: Floats
    budget: float

    def __init__(self, rules: Rules, items: int, k: int) -> None:
        self.rules, self.items, self.k = rules, items, k
        self.descriptions: dict[_Rule, str] = {}  # each rule in force, as an error would describe it
        self.banned = as_columns("banned", rules.banned, items)
        self.pinned = np.setdiff1d(as_columns("pinned", rules.pinned, items), self.banned)
        if len(self.banned):
            self.descriptions[_Rule("banned")] = (
                f"banned (leaves {items - len(self.banned)} of {items} items eligible)"
            )
        if len(self.pinned):
            self.descriptions[_Rule("pinned")] = f"pinned ({len(self.pinned)} of them)"
        self._read_budget()
        self._read_changes()
        # A group is a category or a quota. Its members are `members[starts[group] : starts[group + 1]]`.
        self.limits: dict[_Rule, int] = {}
        groups = self._read_categories()
        groups += self._read_quotas(len(groups))
        self.members = np.concatenate([np.empty(0, np.int64), *groups])
        self.starts = np.cumsum([0, *map(len, groups)])

    def constraints(self, active: Collection[_Rule]) -> Constraints | None:
        """The constraints of the `active` rules, or None if they are infeasible."""
        loosest = self._loosest(active, self.k)
        if not is_feasible(loosest):
            return None
        if _Rule("max_changes") not in active:
            return loosest
        capped = [loosest._replace(max_new=cap) for cap in range(self.cap, loosest.max_new + 1)]
        return capped[bisect_left(capped, True, hi=len(capped) - 1, key=is_feasible)]

    def largest(self, active: Collection[_Rule]) -> int | None:
        """The largest size up to k at which the `active` rules hold."""
        for fewest, full, spare_is_new in self._size_ranges(active):
            if (spare := fewest_spare(self._loosest(active, full), full - fewest, spare_is_new)) is not None:
                # Rounding may miss the tightest sets, so answer with a size at which a solve will find one.
                for size in dict.fromkeys(max(full - spare - step, 0) for step in SHRINKING_STEPS):
                    if not spare or is_feasible(self._loosest(active, size)):
                        return size
        return None

    def fit_some_size(self, active: Collection[_Rule]) -> bool:
        return any(
            is_feasible(self._loosest(active, full).with_spare_items(full - fewest, spare_is_new))
            for fewest, full, spare_is_new in self._size_ranges(active)
        )

    def conflict(self, hold: Callable[[Collection[_Rule]], object]) -> RulesError:
        """A deletion filter: drop rules while the rest do not `hold`, in blocks that halve down to one."""
        conflict = list(self.descriptions)
        for power in reversed(range(len(conflict).bit_length())):
            if len(conflict) >> power > 2 * MAX_BLOCKS:
                break
            for first in reversed(range(0, len(conflict), 1 << power)):
                if not hold(others := conflict[:first] + conflict[first + (1 << power) :]):
                    conflict = others
        named = [f"k = {self.k}", *(self.descriptions[rule] for rule in conflict[:MAX_NAMED])]
        if len(conflict) > MAX_NAMED:
            named.append(f"and {len(conflict) - MAX_NAMED} more")
        return RulesError(f"these rules cannot hold together: {', '.join(named)}. Relax one of them")

    def _size_ranges(self, active: Collection[_Rule]) -> list[tuple[int, int, bool]]:
        """Ranges of sizes, the larger first, and whether each empty slot lowers the change cap's stretch."""
        if _Rule("max_changes") in active and self.previous_size < self.k:
            return [(self.previous_size, self.k, True), (0, self.previous_size, False)]
        return [(0, self.k, False)]

    def _loosest(self, active: Collection[_Rule], k: int) -> Constraints:
        """The constraints of the `active` rules on `k` items, with the change cap stretched all the way."""
        sizes = np.diff(self.starts)
        minimum, maximum = np.zeros(len(sizes), np.int64), np.full(len(sizes), k)
        for rule in active:
            if rule.group >= 0:
                (minimum if rule.name == "minimum" else maximum)[rule.group] = self.limits[rule]
        maximum = np.minimum(maximum, k)
        binding = (minimum > 0) | (maximum < np.minimum(sizes, k))
        category = np.full(self.items, FREE, np.int64)
        disjoint = _assign_categories(self.starts, self.members, binding, category)
        overlapping = binding & ~disjoint
        quotas = Quotas.of(
            self.members[np.repeat(overlapping, sizes)],
            np.repeat(np.arange(overlapping.sum()), sizes[overlapping]),
            self.items,
            minimum[overlapping],
            maximum[overlapping],
        )
        if _Rule("banned") in active:
            category[self.banned] = BANNED
        bounds = np.append([0, 0, 0], minimum[disjoint]), np.append([k, 0, 0], maximum[disjoint])
        constraints = Constraints(
            k, category, *bounds, np.zeros(self.items, bool), k, np.zeros(self.items), 0.0, quotas
        )
        if _Rule("pinned") in active:
            constraints = constraints.with_pinned(self.pinned)
        if _Rule("budget") in active:
            constraints = constraints._replace(costs=self.costs, budget=self.budget)
        if _Rule("max_changes") in active:
            empty = max(k, self.previous_size) - int(np.count_nonzero(~self.is_new))
            constraints = constraints._replace(is_new=self.is_new, max_new=self.cap + empty)
        return constraints

    def _read_categories(self) -> list[Indices]:
        rules = self.rules
        groups = {label: group for group, label in enumerate(dict.fromkeys([*rules.minimum, *rules.maximum]))}
        if not groups:
            return []
        if None in groups:
            raise ValueError("minimum or maximum has the key None, which means no category: use a label")
        if rules.categories is None or len(rules.categories) != self.items:
            given = "no" if rules.categories is None else len(rules.categories)
            raise ValueError(
                f"categories has {given} labels: a minimum or maximum needs {self.items}, one for each item"
            )
        group_of = np.array([groups.get(label, len(groups)) for label in rules.categories], np.int64)
        sizes = np.bincount(group_of, minlength=len(groups))[: len(groups)]
        for name, counts in (("minimum", rules.minimum), ("maximum", rules.maximum)):
            for label, count in counts.items():
                group, rule = groups[label], f"{name}[{label}]"
                self._add_limit(
                    _Rule(name, group),
                    as_count(rule, count, 0),
                    f"{rule} = {count} (the category has {sizes[group]} of the {self.items} items)",
                )
        return np.split(np.argsort(group_of, kind="stable"), sizes.cumsum())[:-1]

    def _read_quotas(self, first_group: int) -> list[Indices]:
        groups = []
        for group, quota in enumerate(self.rules.quotas, first_group):
            if not isinstance(quota, Quota):
                raise ValueError(f"quotas holds {quota!r}: pass Quota(name, items, minimum, maximum)")
            groups.append(as_columns(f"quota {quota.name!r}", quota.items, self.items))
            of_its_items = f"of its {len(groups[-1])} items)"
            if count := as_count(f"the minimum of quota {quota.name!r}", quota.minimum, 0):
                self._add_limit(
                    _Rule("minimum", group), count, f"{quota.name} (at least {count} {of_its_items}"
                )
            if quota.maximum is not None:
                count = as_count(f"the maximum of quota {quota.name!r}", quota.maximum, 0)
                self._add_limit(
                    _Rule("maximum", group), count, f"{quota.name} (at most {count} {of_its_items}"
                )
        return groups

    def _add_limit(self, rule: _Rule, count: int, description: str) -> None:
        self.limits[rule], self.descriptions[rule] = min(count, self.k + 1), description

    def _read_budget(self) -> None:
        costs, budget = self.rules.costs, self.rules.budget
        if budget is None:
            return
        if not isinstance(budget, Real) or not 0 <= float(budget) < math.inf:
            raise ValueError(f"budget is {budget!r}: pass a finite number, 0 or more")
        if costs is None:
            raise ValueError(f"budget is {budget}, but there are no costs: pass a cost for each item")
        self.costs = as_amounts("costs", costs, self.items, "items")
        self.budget = float(budget) * (1 + BUDGET_SLACK)
        self.descriptions[_Rule("budget")] = f"budget = {budget}"

    def _read_changes(self) -> None:
        if self.rules.max_changes is None:
            return
        cap = as_count("max_changes", self.rules.max_changes, 0)
        if self.rules.previous is None or cap >= self.k:
            return
        previous = as_columns("previous", self.rules.previous, self.items)
        self.cap, self.previous_size = cap, len(previous)
        self.is_new = np.ones(self.items, bool)
        self.is_new[np.setdiff1d(previous, self.banned)] = False
        self.descriptions[_Rule("max_changes")] = f"max_changes = {cap}"


@kernel
def _assign_categories(starts: Indices, members: Indices, wanted: Mask, category: Indices) -> Mask:
    """Make a category of each `wanted` group whose items have none yet. Returns which groups those are."""
    assigned, count = np.zeros(len(wanted), np.bool_), BANNED
    for group in range(len(wanted)):
        assigned[group] = wanted[group]
        for place in range(starts[group], starts[group + 1]):
            assigned[group] &= category[members[place]] == FREE
        if assigned[group]:
            count += 1
            for place in range(starts[group], starts[group + 1]):
                category[members[place]] = count
    return assigned
