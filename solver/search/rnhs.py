"""Restricted neighbour heuristic search (RNHS): the default method, the paper's, and the top-K baseline."""

import math
import time
from dataclasses import replace

import numpy as np

from ..arrays import Floats, Indices
from ..bound import frank_wolfe, one_pass_bound
from ..constraints import BANNED
from ..linear import argsort_descending, best_set, maximise_linear
from ..problem import Problem
from ..result import Solution, Stop, relative_gap
from .params import PARAMS
from .shortlist import Shortlist, ShortlistSolution, solve_on_shortlists
from .swaps import greedy, initial_state, sweep

NO_START = np.empty(0, np.int64)


def rnhs(problem: Problem, start: Indices, seed: int, deadline: float) -> Solution:
    """Iterated local search: a greedy or warm start, swaps, the bound, and restarts while the gap is open."""
    if problem.positions.ranks[0] == problem.k and len(problem.scores) > 1:  # all K items count alike
        solution = rnhs(problem.without_windows(), start, seed, deadline)
        return solution._replace(delivery=problem.deliver(solution.delivery.items))
    rng, attempts = np.random.default_rng(seed), 0

    def improve(shortlist: Shortlist, items: Indices) -> ShortlistSolution:
        nonlocal attempts
        if not attempts:
            items = _starting_set(problem, shortlist, start)
        effort = max(PARAMS.min_effort, PARAMS.effort_per_entry * len(shortlist.items))
        effort >>= min(attempts, PARAMS.max_effort_halvings)
        attempts += 1
        search = LocalSearch(problem, shortlist, items, effort, deadline)
        search.descend()
        search.tighten_bound()
        search.restart(rng)
        return ShortlistSolution(search.replace_unshown(), search.bound, search.stopped or "effort")

    return solve_on_shortlists(problem, problem.best_by_totals, improve)


def rnhs_paper(problem: Problem, seed: int, deadline: float) -> Solution:
    """Section 4.2: start from the top K, and swap with the next K until no swap gains."""
    top = _top_items(problem, seed, deadline)
    order = argsort_descending(problem.totals)
    others = order[(problem.constraints.category[order] != BANNED) & ~np.isin(order, top)]
    candidates = np.union1d(top, others[: problem.k])
    restricted = replace(
        problem,
        scores=problem.scores.take(candidates, axis=1),
        totals=problem.totals[candidates],
        constraints=problem.constraints.restricted_to(candidates),
    )

    def improve(shortlist: Shortlist, items: Indices) -> ShortlistSolution:
        search = LocalSearch(restricted, shortlist, items, np.iinfo(np.int64).max, deadline)
        search.descend()
        return ShortlistSolution(search.best, math.inf, search.stopped or "complete")

    delivery, _, stopped = solve_on_shortlists(restricted, np.searchsorted(candidates, top), improve)
    items = candidates[delivery.items]
    return Solution(delivery._replace(items=items), one_pass_bound(problem, items), stopped)


def top_k(problem: Problem, seed: int, deadline: float) -> Solution:
    """Eq. 3: the items with the highest totals, ignoring the window."""
    items = _top_items(problem, seed, deadline)
    return Solution(problem.deliver(items), one_pass_bound(problem, items), "complete")


def _top_items(problem: Problem, seed: int, deadline: float) -> Indices:
    top = problem.best_by_totals
    if not maximise_linear(problem.constraints, problem.totals).multiplier:
        return top
    return rnhs(problem.without_windows(), top, seed, deadline).delivery.items  # a knapsack


def _starting_set(problem: Problem, shortlist: Shortlist, start: Indices) -> Indices:
    """Complete `start` greedily, and return the feasible set that shares the most items with the result."""
    start = start[problem.constraints.category[start] != BANNED][: problem.k]
    weights = (problem.totals - problem.totals.min()) / (2 * np.ptp(problem.totals) or 1.0)  # breaks ties
    weights[greedy(shortlist, start, problem.k, problem.positions, PARAMS.greedy_effort)] += 1.0
    return best_set(problem.constraints, weights)


class LocalSearch:
    """Swap-based local search on one shortlist. Keeps the incumbent (`best`, `value`) and the best bound."""

    def __init__(
        self, problem: Problem, shortlist: Shortlist, items: Indices, effort: int, deadline: float
    ) -> None:
        self.problem, self.shortlist = problem, shortlist
        self.effort, self.deadline = effort, deadline
        self.state = initial_state(shortlist, items, problem.k, problem.positions)
        self.best, self.value = items.copy(), self._current_value()
        self.bound, self.multiplier = math.inf, 0.0
        scale = problem.positions.weights[0] * shortlist.excess[shortlist.row_starts[:-1]].sum()
        self.min_gain = PARAMS.min_relative_gain * float(scale)

    @property
    def stopped(self) -> Stop | None:
        tolerance = (1 - PARAMS.floor_tolerance_share) * PARAMS.gap_tolerance
        if self.bound < math.inf and relative_gap(self.value, self.bound) <= tolerance:
            return "gap"
        if time.perf_counter() >= self.deadline:
            return "time_limit"
        return "effort" if self.effort <= 0 else None

    def descend(self, bonus: Floats | None = None) -> None:
        """Swap until a local optimum. `bonus`, shape (items,), is a linear term added to the objective."""
        bonuses = np.zeros((1, len(self.problem.totals))) if bonus is None else bonus[None]
        while not self.stopped and self._sweep(bonuses):
            pass

    def tighten_bound(self) -> None:
        """Lower the bound. If the gap stays open, round the fractional solution and descend from there."""
        for relaxation in frank_wolfe(self.problem, self.shortlist, self.best):
            self.bound, self.multiplier = min(self.bound, relaxation.bound), relaxation.multiplier
            if self.stopped in ("gap", "time_limit"):
                return
        self._move_to(best_set(self.problem.constraints, relaxation.fractional))
        self.descend()

    def restart(self, rng: np.random.Generator) -> None:
        """Perturb the set by sweeps with a fading random bonus for each item, descend, and repeat."""
        constraints, k, items = self.problem.constraints, self.problem.k, len(self.problem.totals)
        removal_loss = self.state.gain_bounds[self.state.members].mean()
        noise_level = PARAMS.initial_noise * max(removal_loss, (self.bound - self.value) / k)
        cooling = np.linspace(1.0, PARAMS.final_noise, PARAMS.noisy_sweeps)
        failures = 0
        while failures < PARAMS.patience and not self.stopped:
            before = self.value
            noise = noise_level * cooling[:, None] * rng.random((len(cooling), items))
            penalty = PARAMS.max_budget_penalty * rng.random() * self.multiplier * constraints.costs
            swaps = self._sweep(noise - penalty)
            too_few = swaps < PARAMS.target_swaps_per_member * k
            noise_level *= PARAMS.noise_adaptation if too_few else 1 / PARAMS.noise_adaptation
            if swaps < k:  # the rules leave few swaps, or none, so jump to a random feasible set
                self._move_to(best_set(constraints, rng.standard_normal(items)))
            self.descend()
            failures = 0 if self.value > before + self.min_gain else failures + 1

    def replace_unshown(self) -> Indices:
        """The incumbent, with the items that no window shows replaced by those with the highest totals.

        They add nothing for these rows, but may for users whom no row stands for.
        """
        self._move_to(self.best)
        k = self.problem.k
        shown = np.zeros(k + 1, bool)
        shown[self.state.windows] = True
        if shown[:k].all():
            return self.best
        constraints = self.problem.constraints.with_pinned(self.state.members[shown[:k]])
        return best_set(constraints, self.problem.totals)

    def _current_value(self) -> float:
        return self.shortlist.floor_value + self.state.excess

    def _sweep(self, bonuses: Floats) -> int:
        shortlist, state, constraints = self.shortlist, self.state, self.problem.constraints
        deficit = self.value - shortlist.floor_value - state.excess
        deficit, swaps, work = sweep(
            shortlist, state, constraints, bonuses, self.min_gain, self.best, deficit, self.effort
        )
        self.value = self._current_value() + deficit
        self.effort -= work
        return swaps

    def _move_to(self, items: Indices) -> None:
        if np.all(self.state.slots[items] < self.problem.k):
            return
        self.state = initial_state(self.shortlist, items, self.problem.k, self.problem.positions)
        self.effort -= len(self.shortlist.items)
        if (value := self._current_value()) > self.value + self.min_gain:
            self.best, self.value = items.copy(), value
