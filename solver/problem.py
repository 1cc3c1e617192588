"""A validated instance of Eq. 5, and its objective."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Indices, Matrix
from .checks import as_amounts, as_columns, as_count, as_matrix
from .constraints import Constraints
from .linear import best_set
from .parallel import column_totals, map_rows
from .positions import Positions, as_positions
from .rules import Rules, to_constraints
from .windows import block_windows

HEADROOM = 2.0**500  # a score that overflows when this much larger could overflow later


class Delivery(NamedTuple):
    """A K-set evaluated on the full matrix."""

    items: Indices  # (k,) ascending
    windows: Indices  # (groups, w) indices into `items`
    window_min: Floats  # (groups,) the lowest score in each window
    contributions: Floats  # (k,) each item's part of the objective

    @property
    def value(self) -> float:
        return float(self.contributions.sum())


@dataclass(frozen=True, eq=False)
class Problem:
    scores: Matrix  # (groups, items) preferences, times the items' values
    sizes: Floats  # (groups,)
    totals: Floats  # (items,) size-weighted column sums
    positions: Positions
    constraints: Constraints

    @property
    def k(self) -> int:
        return self.constraints.k

    @property
    def w(self) -> int:
        return len(self.positions.weights)

    def without_windows(self) -> "Problem":
        """Eq. 3: all K items count as much as the first, so one row of totals stands for every group."""
        positions = as_positions(np.full(self.k, self.positions.weights[0]), self.k)
        return replace(self, scores=self.totals[None], sizes=np.ones(1), positions=positions)

    @cached_property
    def best_by_totals(self) -> Indices:
        """Eq. 3 under the constraints: its optimum, unless the budget or an overlapping quota binds."""
        return best_set(self.constraints, self.totals)

    def deliver(self, items: Indices) -> Delivery:
        """Each row's window among `items`, and the objective that results."""

        def work(rows: slice) -> tuple[Indices, Floats, Floats]:
            offered = self.scores[rows].take(items, axis=1)
            windows = block_windows(offered, self.w)
            shown = np.take_along_axis(offered, windows, axis=1).astype(np.float64)
            weighted = shown * self.sizes[rows, None] * self.positions.weights
            contributions = np.bincount(windows.ravel(), weighted.ravel(), len(items))
            return windows, shown[:, -1].copy(), contributions.astype(np.float64)

        windows, window_min, parts = zip(*map_rows(work, len(self.scores), len(items)), strict=True)
        return Delivery(items, np.concatenate(windows), np.concatenate(window_min), np.sum(parts, axis=0))


def make_problem(
    preferences: ArrayLike,
    k: int,
    w: int,
    sizes: ArrayLike | None,
    positions: ArrayLike | None,
    rules: Rules | None,
) -> Problem:
    rules = rules or Rules()
    scores, row_sizes = weighted_scores(preferences, sizes, rules.values)
    k, w = check_shape(k, w, scores.shape[1])
    totals = finite_totals(scores, row_sizes)
    constraints = to_constraints(rules, scores.shape[1], k)
    return Problem(scores, row_sizes, totals, as_positions(positions, w), constraints)


def objective(
    preferences: ArrayLike,
    items: ArrayLike,
    w: int,
    sizes: ArrayLike | None = None,
    *,
    positions: ArrayLike | None = None,
) -> float:
    """Eqs. 4 and 5: each row's `w` best preferences among `items`, weighted by size and position, summed."""
    scores = as_matrix("preferences", preferences)
    columns = np.sort(as_columns("items", items, scores.shape[1]))
    return make_problem(scores, len(columns), w, sizes, positions, None).deliver(columns).value


def weighted_scores(
    preferences: ArrayLike, sizes: ArrayLike | None, values: ArrayLike | None
) -> tuple[Matrix, Floats]:
    """The preferences times the items' values, and a size for each row."""
    scores = as_matrix("preferences", preferences)
    groups, items = scores.shape
    if not groups:
        raise ValueError("preferences has no rows: pass at least one group")
    if values is not None:
        with np.errstate(invalid="ignore", over="ignore"):  # `finite_totals` reports these
            scores = scores * as_amounts("values", values, items, "items")
    return scores, np.ones(groups) if sizes is None else as_amounts("sizes", sizes, groups, "rows")


def check_shape(k: int, w: int, items: int) -> tuple[int, int]:
    k, w = as_count("k", k, 1), as_count("w", w, 1)
    if w > k:
        raise ValueError(f"w is {w}, but k is only {k}: a window cannot show more items than the K-set holds")
    if k > items:
        raise ValueError(f"k is {k}, but only {items} items are eligible: lower k or add items")
    return k, w


def finite_totals(scores: Matrix, sizes: Floats, row_numbers: Indices | None = None) -> Floats:
    """The column totals. NaN and infinity carry into them, so this pass also checks every score.

    `row_numbers` name the rows in errors, if `scores` is a block of a larger matrix.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        totals = column_totals(scores, sizes * HEADROOM) / HEADROOM
    for column in np.flatnonzero(~np.isfinite(totals))[:1]:
        for row in np.flatnonzero(~np.isfinite(scores[:, column]))[:1]:
            number = row if row_numbers is None else row_numbers[row]
            raise ValueError(
                f"preferences[{number}, {column}] is {scores[row, column]}: "
                "NaN and infinite scores cannot be ranked, so pass finite numbers"
            )
        raise ValueError(f"column {column} of preferences is too large to add up: scale it down")
    return totals
