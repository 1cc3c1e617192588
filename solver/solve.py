"""`solve`: validates the arguments, runs a method and builds the result."""

import math
import time
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Indices
from .checks import as_amounts, as_columns, as_count
from .linear import argsort_descending
from .problem import check_shape, make_problem
from .result import Result, relative_gap
from .rules import Rules
from .search.params import PARAMS
from .search.rnhs import rnhs, rnhs_paper, top_k

METHODS = ("rnhs", "rnhs-paper", "topk", "exact")


def solve(
    preferences: ArrayLike,
    k: int,
    w: int,
    *,
    sizes: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    method: str = "rnhs",
    time_limit: float | None = None,
    seed: int = 0,
    rules: Rules | None = None,
    start: ArrayLike | None = None,
    min_gain: float = 0.0,
) -> Result:
    """Choose the `k` items that deliver the most when each group sees only its `w` best (Eq. 5).

    Args:
        preferences: (groups, items) scores. With a row for each user and no sizes, this is Eq. 4.
        sizes: (groups,) how many users each row stands for.
        positions: (w,) non-increasing, non-negative weights for a row's best, second best, ... score.
            By default all are 1.
        method: "rnhs", "rnhs-paper" (section 4.2 as printed), "topk" (Eq. 3) or "exact" (OR-Tools).
        time_limit: Seconds after which the search returns its best so far. Without one, the result
            depends on the arguments alone.
        seed: Seeds the restarts.
        rules: What the set must obey.
        start: Columns for "rnhs" to start from, such as the last K-set. There may be fewer than `k`.
        min_gain: From 0 to 1, for "rnhs" and "topk". Unless a rule forces it, an item of `start` is replaced
            only for a gain of this share of an average item's worth. The gap includes what that forgoes.

    Raises:
        RulesError: No set obeys the rules.
        ValueError: An argument is malformed.
    """
    began = time.perf_counter()
    if method not in METHODS:
        raise ValueError(f"method is {method!r}: choose from {', '.join(METHODS)}")
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
        raise ValueError(f"time_limit is {time_limit!r}: pass a number of seconds above 0, or None")
    if not (isinstance(min_gain, Real) and 0 <= float(min_gain) <= 1):
        raise ValueError(f"min_gain is {min_gain!r}: pass a share from 0 to 1, such as 0.02")
    if min_gain and method not in ("rnhs", "topk"):
        raise ValueError(f"min_gain is {min_gain}, but method {method!r} has no start: use 'rnhs' or 'topk'")
    problem = make_problem(preferences, k, w, sizes, positions, rules)
    deadline = began + (math.inf if time_limit is None else time_limit)
    seed = as_count("seed", seed, 0)
    warm_start = as_columns("start", () if start is None else start, len(problem.totals))
    min_gain = float(min_gain) if len(warm_start) else 0.0
    if method == "rnhs":
        solution = rnhs(problem, warm_start, seed, deadline, min_gain)
    elif method == "rnhs-paper":
        solution = rnhs_paper(problem, seed, deadline)
    elif method == "topk":
        solution = top_k(problem, warm_start, seed, deadline, min_gain)
    else:
        from .exact import exact

        solution = exact(problem, deadline)

    delivery, bound = solution.delivery, max(solution.upper_bound, solution.delivery.value)
    order = np.lexsort((-problem.totals[delivery.items], -delivery.contributions))
    gap = relative_gap(delivery.value, bound)
    # Where scores differ by more than float64's digits, the search can believe a proof that does not hold.
    unproven = solution.stopped == "gap" and gap > PARAMS.gap_tolerance
    return Result(
        items=delivery.items[order],
        value=delivery.value,
        upper_bound=bound,
        gap=gap,
        windows=np.argsort(order)[delivery.windows],
        seconds=time.perf_counter() - began,
        stopped="effort" if unproven else solution.stopped,
    )


def ctr_top_k(clicks: ArrayLike, impressions: ArrayLike, k: int) -> Indices:
    """Eq. 2: the `k` items with the highest click-through rate, best first. Unshown items have 0."""
    clicked = as_amounts("clicks", clicks, np.size(clicks), "items")
    shown = as_amounts("impressions", impressions, len(clicked), "items")
    k, _ = check_shape(k, 1, len(clicked))
    return argsort_descending(np.divide(clicked, shown, out=np.zeros_like(shown), where=shown > 0))[:k]
