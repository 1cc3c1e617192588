"""Sensitivity analysis of a K-set: the best single swap for each item."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Indices
from .checks import as_columns
from .problem import make_problem
from .rules import Rules, to_constraints
from .search.quotas import quota_usage, rule_out_swaps
from .search.shortlist import build_shortlist
from .search.swaps import constraint_usage, evaluate_swaps, initial_state
from .windows import nth_best


class Swaps(NamedTuple):
    """The best allowed swap that involves each column. Where the rules allow none, NaN and -1."""

    gains: Floats  # (items,) the change in value: below zero where the swap loses
    partners: Indices  # (items,) a member's best replacement, or the member that a non-member would replace


def best_swaps(
    preferences: ArrayLike,
    items: ArrayLike,
    w: int,
    *,
    sizes: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    rules: Rules | None = None,
) -> Swaps:
    """Evaluate every swap of one of `items` for another column, and keep the best for each column."""
    problem = make_problem(preferences, np.size(items), w, sizes, positions, rules)
    count, k, constraints = len(problem.totals), problem.k, problem.constraints
    members = np.sort(as_columns("items", items, count))
    if len(members) < k:
        raise ValueError("items names a column twice: pass distinct columns")

    floors = nth_best(problem.scores, members, (problem.w + 1,))[:, 0]
    # A member may have been banned since it was chosen, and its scores still count.
    shortlist = build_shortlist(replace(problem, constraints=to_constraints(Rules(), count, k)), floors)
    state = initial_state(shortlist, members, k, problem.positions)
    usage = constraint_usage(state, constraints, np.zeros(count))
    quota_counts, _ = quota_usage(constraints.quotas, members, state.gain_bounds, np.zeros(count))
    gains, partners, slot_gains = np.full(count, -np.inf), np.full(count, -1), np.empty(k + 1)
    for item in np.setdiff1d(np.arange(count), members).tolist():
        evaluate_swaps(shortlist, state, constraints, usage, item, slot_gains)
        rule_out_swaps(constraints.quotas, quota_counts, members, item, slot_gains)
        slot = slot_gains[:k].argmax()
        gains[item], partners[item] = slot_gains[slot], members[slot]
        better = slot_gains[:k] > gains[members]
        gains[members[better]], partners[members[better]] = slot_gains[:k][better], item
    allowed = gains > -np.inf
    return Swaps(np.where(allowed, gains, np.nan), np.where(allowed, partners, -1))
