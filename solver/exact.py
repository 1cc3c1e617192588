"""Eq. 5 and the rules as an integer programme, solved by SCIP through OR-Tools."""

import math
import time
from typing import Any

import numpy as np
from ortools.linear_solver.python import model_builder
from scipy import sparse

from .arrays import Indices
from .bound import one_pass_bound
from .problem import Problem
from .programme import Programme, membership
from .result import Solution
from .search.shortlist import Shortlist, ShortlistSolution, solve_on_shortlists

MAX_VARIABLES = 2_000_000  # SCIP needs several kilobytes for each
LARGEST_COEFFICIENT = 1e4  # keeps small groups above SCIP's absolute tolerances


def exact(problem: Problem, deadline: float) -> Solution:
    """The optimum, or at the deadline the better of SCIP's best set and the top K."""
    top = problem.best_by_totals
    delivery, bound, stopped = solve_on_shortlists(
        problem, top, lambda shortlist, items: _branch_and_cut(problem, shortlist, items, deadline)
    )
    delivery = max(delivery, problem.deliver(top), key=lambda each: each.value)
    return Solution(delivery, min(bound, one_pass_bound(problem, delivery.items)), stopped)


def _branch_and_cut(
    problem: Problem, shortlist: Shortlist, items: Indices, deadline: float
) -> ShortlistSolution:
    variables = len(shortlist.items) * len(problem.positions.ranks)
    if variables > MAX_VARIABLES:
        raise ValueError(
            f"method is 'exact', but the model would have {variables:,} delivery variables, "
            f"above the limit of {MAX_VARIABLES:,}: use 'rnhs', which also proves its gap"
        )
    unit = float(shortlist.excess.max() * problem.positions.drops.max()) / LARGEST_COEFFICIENT or 1.0
    model = _model(problem, shortlist, unit)
    solver = model_builder.Solver("scip")
    solver.set_solver_specific_parameters("numerics/feastol = 1e-8")
    if deadline < math.inf:
        solver.set_time_limit_in_seconds(max(deadline - time.perf_counter(), 1e-3))
    status = solver.solve(model)
    if status not in (model_builder.SolveStatus.OPTIMAL, model_builder.SolveStatus.FEASIBLE):
        return ShortlistSolution(
            items, math.inf, "time_limit" if time.perf_counter() >= deadline else "effort"
        )

    bound = shortlist.floor_value + float(solver.best_objective_bound) * unit * shortlist.rounding_factor
    chosen = np.flatnonzero([solver.value(model.var_from_index(j)) > 0.5 for j in range(len(problem.totals))])
    if not problem.constraints.allows(chosen):  # over the budget by less than SCIP's tolerance
        return ShortlistSolution(items, bound, "effort")
    return ShortlistSolution(
        chosen, bound, "gap" if status == model_builder.SolveStatus.OPTIMAL else "time_limit"
    )


def _model(problem: Problem, shortlist: Shortlist, unit: float) -> Any:
    """Binary X_j for each item, then Y_tpj for each step and shortlist entry. Y is integral wherever X is."""
    groups, items = problem.scores.shape
    _, ranks, drops = problem.positions
    real = shortlist.items < items
    group = np.repeat(np.arange(groups), np.diff(shortlist.row_starts))[real]
    window = (groups * np.arange(len(ranks))[:, None] + group).ravel()  # one for each step and group
    item = np.tile(shortlist.items[real].astype(np.int64), len(ranks))
    capacities = np.repeat(ranks, groups)
    entries, rules = len(window), Programme(problem.constraints)
    inequalities: list[tuple[Any, ...]] = [  # coefficients of X, of Y, lower bound, upper bound
        (rules.rows, None, rules.lower, rules.upper),
        (None, membership(window, len(capacities)), np.zeros(len(capacities)), capacities),
        (
            -membership(item, items).T,
            sparse.eye_array(entries),
            np.full(entries, -np.inf),
            np.zeros(entries),
        ),
    ]
    model: Any = model_builder.Model()  # type: ignore[no-untyped-call]
    model.helper.fill_model_from_sparse_data(
        np.zeros(items + entries),
        np.ones(items + entries),
        np.append(np.zeros(items), np.outer(drops, shortlist.excess[real]) / unit),
        np.concatenate([each[2] for each in inequalities], dtype=float),
        np.concatenate([each[3] for each in inequalities], dtype=float),
        sparse.bmat([each[:2] for each in inequalities], format="csr"),
    )
    for variable in range(items):
        model.helper.set_var_integrality(variable, True)
    model.helper.set_maximize(True)
    return model
