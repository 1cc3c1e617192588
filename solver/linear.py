"""The maximisation of a linear objective over the feasible K-sets.

Without overlapping quotas that takes a few greedy passes. With them it is NP-hard, so where the greedy answer
breaks one, a linear programme gives the bound and is rounded to a set.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Indices, Mask
from .constraints import Constraints
from .jit import kernel


class LinearSolution(NamedTuple):
    """The optimum of the linear relaxation."""

    bound: float  # no feasible set has more weight
    fractional: Floats  # (items,)
    multiplier: float  # the budget's Lagrange multiplier


def is_feasible(constraints: Constraints) -> bool:
    """Whether any set meets the constraints. With overlapping quotas, a rare set may be missed."""
    minimum = constraints.minimum
    maximum = np.minimum(constraints.maximum, constraints.category_counts(slice(None)))
    if np.any(minimum > maximum) or not minimum.sum() <= constraints.k <= maximum.sum():
        return False
    if not constraints.k:
        return constraints.allows(np.empty(0, np.int64))
    cheapest = _best_without_budget(constraints, -constraints.costs)
    if constraints.quotas.allow(cheapest):
        return constraints.allows(cheapest)
    return _rounded(constraints, _cheapness(constraints)) is not None


def fewest_spare(constraints: Constraints, most: int, new: bool) -> int | None:
    """The fewest slots, up to `most`, that a set must leave empty to meet the constraints, or None.

    With `new`, an empty slot counts as a change.
    """

    def fits(spare: int) -> bool:
        return is_feasible(constraints.with_spare_items(spare, new))

    if fits(0):
        return 0
    if not fits(most):
        return None
    # The fullest set is nearly always as full as the relaxation allows, which leaves nothing to search.
    padded, items = constraints.with_spare_items(most, new), len(constraints.category)
    weights = np.append(np.ones(items), np.zeros(most)) + _jitter(items + most) / (2 * constraints.k)
    enough = int(np.count_nonzero(best_set(padded, weights) >= items))
    needed = max(constraints.k - int(maximise_linear(padded, weights).bound + 0.25), 0)
    return bisect_left(range(enough), True, min(needed, enough), key=fits)


def best_set(constraints: Constraints, weights: Floats, known: Indices | None = None) -> Indices:
    """A feasible set, ascending, with the highest sum of `weights`, shape (items,).

    Where the budget or an overlapping quota binds, the sum may be a little below the highest. If quotas
    leave so little room that rounding finds no set, the answer is the `known` feasible one.
    """
    items, _ = _without_quotas(constraints, weights)
    if constraints.quotas.allow(items):
        return items
    rounded = _rounded(constraints, weights, thorough=known is None)
    if rounded is None:  # `is_feasible` has found a set with these weights
        rounded = _rounded(constraints, _cheapness(constraints)) if known is None else np.sort(known)
    assert rounded is not None
    return rounded


def maximise_linear(constraints: Constraints, weights: Floats) -> LinearSolution:
    """Maximise the sum of `weights`, shape (items,), over feasible sets whose items may be split."""
    items, solution = _without_quotas(constraints, weights)
    if constraints.quotas.allow(items):
        return solution
    from .programme import Programme

    relaxed = Programme(constraints).relax(weights)
    return LinearSolution(relaxed.bound, relaxed.fractional, relaxed.multiplier) if relaxed else solution


def _jitter(count: int) -> Floats:
    """Fixed numbers from 0 to 1 that break ties, on which the simplex method would stall."""
    return np.random.default_rng(0).random(count)


def _cheapness(constraints: Constraints) -> Floats:
    """Weights that lead to a feasible set soonest."""
    return _jitter(len(constraints.costs)) * (float(constraints.costs.mean()) or 1.0) / 10 - constraints.costs


def _rounded(constraints: Constraints, weights: Floats, thorough: bool = True) -> Indices | None:
    from .programme import Programme  # SciPy's optimisers are slow to import, and seldom needed

    return Programme(constraints).best_set(weights, thorough)


def _without_quotas(constraints: Constraints, weights: Floats) -> tuple[Indices, LinearSolution]:
    """The best set and the relaxation's optimum, under every constraint but the overlapping quotas.

    The budget is handled by Lagrangian relaxation. Each round takes the multiplier at which a set over the
    budget ties with one within it, until no third set beats them at that multiplier.
    """
    costs, budget = constraints.costs, constraints.budget
    fractional = np.zeros(len(weights))
    over = _best_without_budget(constraints, weights)
    if costs[over].sum() <= budget:
        fractional[over] = 1.0
        return over, LinearSolution(float(weights[over].sum()), fractional, 0.0)

    within = _best_without_budget(constraints, -costs)
    while True:
        extra_cost = costs[over].sum() - costs[within].sum()
        multiplier = max(float((weights[over].sum() - weights[within].sum()) / extra_cost), 0.0)
        reduced = weights - multiplier * costs
        third = _best_without_budget(constraints, reduced)
        rounding = 1e-12 * (np.abs(weights[over]).sum() + multiplier * costs[over].sum())
        if not reduced[third].sum() > max(reduced[within].sum(), reduced[over].sum()) + rounding:
            break
        within, over = (third, over) if costs[third].sum() <= budget else (within, third)
    share = (budget - costs[within].sum()) / extra_cost
    fractional[within] += 1.0 - share
    fractional[over] += share
    return within, LinearSolution(float(reduced[third].sum() + multiplier * budget), fractional, multiplier)


def argsort_descending(weights: Floats) -> Indices:
    """Indices from the highest weight down, ties to the lower index.

    NumPy sorts 16-bit keys by radix, so sorting by each quarter of the bits beats a stable argsort.
    """
    lowest = weights == weights.min()  # often nearly all, and in order already
    above = np.flatnonzero(~lowest)
    bits = (0.0 - weights[above]).view(np.int64)
    keys = bits ^ (bits >> 63 | np.iinfo(np.int64).min)  # as unsigned integers, in the floats' order
    order = np.lexsort(keys.astype("<i8").view("<u2").reshape(-1, 4).T)
    return np.append(above[order], np.flatnonzero(lowest))


def _best_without_budget(constraints: Constraints, weights: Floats) -> Indices:
    return np.flatnonzero(_matroid_greedy(constraints, weights, argsort_descending(weights)))


@kernel
def _matroid_greedy(constraints: Constraints, weights: Floats, order: Indices) -> Mask:
    """The best set under every constraint but the budget, or else the set with the fewest new items.

    Sets with the right count in each category are the bases of a matroid, so a greedy pass finds the best
    with the fewest new items, and each best old-for-new exchange gives the best with one more.
    """
    category, is_new = constraints.category, constraints.is_new
    minimum, maximum = constraints.minimum, constraints.maximum
    categories = len(minimum)
    chosen, counts = np.zeros(len(category), np.bool_), np.zeros(categories, np.int64)
    # Two linked lists for each category: chosen old items, worst first, and unchosen new ones, best first.
    leaving, entering, after = np.full(categories, -1), np.full(categories, -1), np.full(len(category), -1)
    spare, changes = constraints.k - minimum.sum(), 0
    for taking_new in (False, True):
        for item in order:
            c = category[item]
            if (
                is_new[item] == taking_new
                and counts[c] < maximum[c]
                and (counts[c] < minimum[c] or spare > 0)
            ):
                spare -= counts[c] >= minimum[c]
                counts[c] += 1
                chosen[item] = True
                changes += taking_new
                if not taking_new:
                    after[item], leaving[c] = leaving[c], item
    for item in order[::-1]:
        if is_new[item] and not chosen[item]:
            after[item], entering[category[item]] = entering[category[item]], item

    for _ in range(constraints.max_new - changes):
        # The best exchange is within one category, or the worst removable item for the best addable one.
        best, out, into, removable, addable = 0.0, -1, -1, -1, -1
        for c in range(categories):
            old, new = leaving[c], entering[c]
            if old >= 0 and new >= 0 and weights[new] - weights[old] > best:
                best, out, into = weights[new] - weights[old], old, new
            if old >= 0 and counts[c] > minimum[c] and (removable < 0 or weights[old] < weights[removable]):
                removable = old
            if new >= 0 and counts[c] < maximum[c] and (addable < 0 or weights[new] > weights[addable]):
                addable = new
        if removable >= 0 and addable >= 0 and weights[addable] - weights[removable] > best:
            out, into = removable, addable
        if out < 0:
            break
        chosen[out], chosen[into] = False, True
        leaving[category[out]], entering[category[into]] = after[out], after[into]
        counts[category[out]] -= 1
        counts[category[into]] += 1
    return chosen
