"""The constraints as the rows of a linear programme, solved by HiGHS through SciPy."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from .arrays import Floats, Indices, Mask
from .constraints import Constraints

# Limits on the work of rounding, which do not depend on the clock.
MAX_NODES = 50  # of one branch-and-bound tree
MAX_SPLIT = 64  # with more split items than this, a greedy pass comes before branch and bound
OPEN_ITEMS = 20  # whole items on each side of the set's edge that are decided afresh with the split ones
OPEN_ITEMS_AT_LAST = 100  # in a last attempt, when no feasible set is known yet
WHOLE = 1e-6  # a share this close to 0 or 1 is not split


class Relaxed(NamedTuple):
    bound: float
    fractional: Floats  # (items,)
    multiplier: float  # the budget's
    reduced: Floats  # (items,) each weight, less the prices of the rows that the item is in


def membership(labels: Indices, count: int) -> sparse.csr_array:
    """(count, len(labels)), with a 1 in each column at the row of its label."""
    return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (count, len(labels)))


class Programme:
    """`lower` ≤ `rows` @ x ≤ `upper`, where x says how much of each item is in the set."""

    def __init__(self, constraints: Constraints) -> None:
        self.constraints = constraints
        quotas, k, items = constraints.quotas, constraints.k, len(constraints.category)
        self.cost_unit = constraints.budget or float(constraints.costs.max()) or 1.0
        in_quota = sparse.csc_array(
            (np.ones(len(quotas.numbers)), quotas.numbers, quotas.starts), (len(quotas.minimum), items)
        )
        sums = np.stack([np.ones(items), constraints.is_new, constraints.costs / self.cost_unit])
        in_category = membership(constraints.category, len(constraints.minimum))
        self.rows = sparse.vstack([in_category, in_quota, sparse.csr_array(sums)], format="csr")
        self.lower = np.concatenate([constraints.minimum, quotas.minimum, [k, 0.0, 0.0]])
        limits = [k, constraints.max_new, constraints.budget / self.cost_unit]
        self.upper = np.concatenate([constraints.maximum, quotas.maximum, limits], dtype=float)

    def relax(self, weights: Floats) -> Relaxed | None:
        """Maximise `weights` @ x for x from 0 to 1. None if no x is feasible.

        The bound is worked out from the rows' prices, so it holds whatever HiGHS's tolerances.
        """
        unit = float(np.abs(weights).max()) or 1.0
        floored = np.flatnonzero(self.lower > 0)
        rows = sparse.vstack([-self.rows[floored], self.rows], format="csr")
        limits = np.append(-self.lower[floored], self.upper)
        found = linprog(-weights / unit, rows, limits, bounds=(0, 1), options={"presolve": False})
        if not found.success:
            return None
        prices = np.maximum(-found.ineqlin.marginals, 0) * unit
        reduced = weights - rows.T @ prices
        bound = float((prices * limits).sum() + np.maximum(reduced, 0).sum())
        return Relaxed(bound, found.x.clip(0, 1), float(prices[-1]) / self.cost_unit, reduced)

    def best_set(self, weights: Floats, thorough: bool) -> Indices | None:
        """Round the relaxation's optimum to a feasible set. None if there is none, or none was found."""
        if not (relaxed := self.relax(weights)):
            return None
        chosen = relaxed.fractional > 0.5
        split = np.abs(relaxed.fractional - chosen) > WHOLE
        order = np.lexsort((-relaxed.reduced, -relaxed.fractional))
        if split.sum() > MAX_SPLIT:
            chosen, split, thorough = self._fill(order), np.zeros_like(split), False
        if not split.any() and self.constraints.allows(np.flatnonzero(chosen)):
            return np.flatnonzero(chosen)
        inside, outside = (order[(side & ~split)[order]] for side in (chosen, ~chosen))
        for count in (OPEN_ITEMS, OPEN_ITEMS_AT_LAST)[: 1 + thorough]:
            undecided = split.copy()
            undecided[inside[-count:]] = undecided[outside[:count]] = True
            items = self._branch(weights, chosen & ~undecided, undecided)
            if items is not None or undecided.all():
                break
        return items

    def _fill(self, order: Indices) -> Mask:
        """Take each item in turn unless it would break an upper limit."""
        columns, room, chosen = self.rows.tocsc(), self.upper.copy(), np.zeros(len(order), bool)
        for item in order.tolist():
            entries = slice(*columns.indptr[item : item + 2])
            rows, amounts = columns.indices[entries], columns.data[entries]
            if (amounts <= room[rows]).all():
                room[rows] -= amounts
                chosen[item] = True
        return chosen

    def _branch(self, weights: Floats, kept: Mask, undecided: Mask) -> Indices | None:
        """The best set of all the `kept` items and some `undecided` ones."""
        columns, used = np.flatnonzero(undecided), self.rows @ kept.astype(float)
        found = milp(
            -weights[columns] / (np.abs(weights[columns]).max() or 1.0),
            integrality=np.ones(len(columns)),
            bounds=Bounds(0, 1),
            constraints=LinearConstraint(self.rows[:, columns], self.lower - used, self.upper - used),
            options={"node_limit": MAX_NODES},
        )
        if found.x is None:
            return None
        items = np.union1d(np.flatnonzero(kept), columns[found.x > 0.5])
        return items if self.constraints.allows(items) else None
