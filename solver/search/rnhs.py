"""Restricted neighbour heuristic search (RNHS): the default method, the paper's, and the top-K baseline."""

import math
import time
from dataclasses import replace

import numpy as np

from ..arrays import Floats, Indices
from ..bound import Relaxation, frank_wolfe, one_pass_bound
from ..constraints import BANNED
from ..linear import argsort_descending, best_set, maximise_linear
from ..problem import Problem
from ..result import Solution, Stop, relative_gap
from .params import PARAMS
from .shortlist import Shortlist, ShortlistSolution, solve_on_shortlists
from .swaps import greedy, initial_state, sweep

NO_START = np.empty(0, np.int64)


def rnhs(problem: Problem, start: Indices, seed: int, deadline: float, min_gain: float = 0.0) -> Solution:
    """Iterated local search: a greedy or warm start, swaps, the bound, and restarts while the gap is open.

    Each item that is not in `start` is charged a fee: `min_gain` times an average starting item's worth.
    """
    if problem.positions.ranks[0] == problem.k and len(problem.scores) > 1:  # all K items count alike
        solution = rnhs(problem.without_windows(), start, seed, deadline, min_gain)
        return solution._replace(delivery=problem.deliver(solution.delivery.items))
    rng, attempts, fees = np.random.default_rng(seed), 0, np.zeros(len(problem.totals))
    tolerance = max(PARAMS.gap_tolerance, min_gain / problem.k)  # less than one fee is not worth seeking
    stays_close = bool(min_gain) and len(start) == problem.k and problem.constraints.allows(start)

    def improve(shortlist: Shortlist, items: Indices) -> ShortlistSolution:
        nonlocal attempts
        if not (attempts or stays_close):
            items = _starting_set(problem, shortlist, start, items)
        effort = max(PARAMS.min_effort, PARAMS.effort_per_entry * len(shortlist.items))
        effort >>= min(attempts, PARAMS.max_effort_halvings)
        search = LocalSearch(problem, shortlist, items, effort, deadline)
        if min_gain and not attempts:
            fees[:] = min_gain * abs(search.value) / problem.k
            fees[start] = 0.0
        attempts += 1
        search.charge(fees, tolerance)
        search.descend()
        search.tighten_bound()
        if min_gain:
            return settle(search, effort)
        search.restart(rng)
        return ShortlistSolution(search.replace_unshown(NO_START), search.bound, search.stopped or "effort")

    def settle(search: LocalSearch, effort: int) -> ShortlistSolution:
        search.effort >>= PARAMS.settled_effort_halvings
        search.restart(rng)
        stopped: Stop = "min_gain" if search.stopped == "gap" else search.stopped or "effort"
        search.undo_small_gains(effort)
        items = search.replace_unshown(start)
        return ShortlistSolution(items, search.bound_without_fees(), stopped, float(fees[items].sum()))

    if stays_close:
        return solve_on_shortlists(problem, np.sort(start), improve, tolerance, PARAMS.settled_margin_share)
    return solve_on_shortlists(problem, problem.best_by_totals, improve, tolerance)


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


def top_k(problem: Problem, start: Indices, seed: int, deadline: float, min_gain: float) -> Solution:
    """Eq. 3: the items with the highest totals, ignoring the window. `start` counts only with `min_gain`."""
    if min_gain:
        items = rnhs(problem.without_windows(), start, seed, deadline, min_gain).delivery.items
    else:
        items = _top_items(problem, seed, deadline)
    return Solution(problem.deliver(items), one_pass_bound(problem, items), "complete")


def _top_items(problem: Problem, seed: int, deadline: float) -> Indices:
    top = problem.best_by_totals
    if not maximise_linear(problem.constraints, problem.totals).multiplier:
        return top
    return rnhs(problem.without_windows(), top, seed, deadline).delivery.items  # a knapsack


def _starting_set(problem: Problem, shortlist: Shortlist, start: Indices, known: Indices) -> Indices:
    """Complete `start` greedily, and return the feasible set that shares the most items with the result."""
    start = start[problem.constraints.category[start] != BANNED][: problem.k]
    weights = (problem.totals - problem.totals.min()) / (2 * np.ptp(problem.totals) or 1.0)  # breaks ties
    if len(start) < problem.k:
        start = greedy(shortlist, start, problem.k, problem.positions, PARAMS.greedy_effort)
    weights[start] += 1.0
    return best_set(problem.constraints, weights, known)


class LocalSearch:
    """Swap-based local search on one shortlist. Keeps the incumbent (`best`, `value`) and the best bound.

    Values and bounds are net of the items' fees.
    """

    def __init__(
        self, problem: Problem, shortlist: Shortlist, items: Indices, effort: int, deadline: float
    ) -> None:
        self.problem, self.shortlist = problem, shortlist
        self.effort, self.deadline = effort, deadline
        self.state = initial_state(shortlist, items, problem.k, problem.positions)
        self.fees, self.tolerance = np.zeros(len(problem.totals)), PARAMS.gap_tolerance
        self.best, self.value = items.copy(), self._current_value()
        self.bound = math.inf
        self.relaxation: Relaxation | None = None  # the latest
        scale = problem.positions.weights[0] * shortlist.excess[shortlist.row_starts[:-1]].sum()
        self.epsilon = PARAMS.rounding_gain * float(scale)

    @property
    def stopped(self) -> Stop | None:
        tolerance = (1 - PARAMS.floor_tolerance_share) * self.tolerance
        if self.bound < math.inf and relative_gap(self.value, self.bound) <= tolerance:
            return "gap"
        if time.perf_counter() >= self.deadline:
            return "time_limit"
        return "effort" if self.effort <= 0 else None

    def charge(self, fees: Floats, tolerance: float) -> None:
        """Before searching, set each item's fee for being in the set, and the gap that ends the search."""
        self.fees, self.tolerance = fees, tolerance
        self.value -= float(fees[self.best].sum())

    def descend(self, bonus: Floats | None = None) -> None:
        """Swap until a local optimum. `bonus`, shape (items,), is a linear term added to the objective."""
        bonuses = np.zeros((1, len(self.problem.totals))) if bonus is None else bonus[None]
        while not self.stopped and self._sweep(bonuses):
            pass

    def tighten_bound(self) -> None:
        """Lower the bound. If the gap stays open, round the fractional solution and descend from there."""
        constraints = self.problem.constraints
        for iteration, relaxation in enumerate(
            frank_wolfe(self.problem, self.shortlist, self.best, self.fees)
        ):
            self.bound, self.relaxation = min(self.bound, relaxation.bound), relaxation
            if len(constraints.quotas.minimum) and iteration in PARAMS.chain_iterations and not self.stopped:
                self._move_to(best_set(constraints, relaxation.gains - self.fees, self.best))
                self.descend()
            if self.stopped in ("gap", "time_limit"):
                return
        self._move_to(best_set(constraints, relaxation.fractional, self.best))
        self.descend()

    def restart(self, rng: np.random.Generator) -> None:
        """Perturb the set by sweeps with a fading random bonus for each item, descend, and repeat."""
        constraints, k, items = self.problem.constraints, self.problem.k, len(self.problem.totals)
        removal_loss = self.state.gain_bounds[self.state.members].mean()
        noise_level = PARAMS.initial_noise * max(removal_loss, (self.bound - self.value) / k)
        cooling = np.linspace(1.0, PARAMS.final_noise, PARAMS.noisy_sweeps)
        failures, multiplier = 0, self.relaxation.multiplier if self.relaxation else 0.0
        while failures < PARAMS.patience and not self.stopped:
            before = self.value
            noise = noise_level * cooling[:, None] * rng.random((len(cooling), items))
            penalty = PARAMS.max_budget_penalty * rng.random() * multiplier * constraints.costs
            swaps = self._sweep(noise - penalty)
            too_few = swaps < PARAMS.target_swaps_per_member * k
            noise_level *= PARAMS.noise_adaptation if too_few else 1 / PARAMS.noise_adaptation
            if swaps < k:  # the rules leave few swaps, or none, so jump to a random feasible set
                self._move_to(best_set(constraints, rng.standard_normal(items), self.best))
                self.effort -= PARAMS.rounding_effort * items * bool(len(constraints.quotas.minimum))
            self.descend()
            failures = 0 if self.value > before + self.epsilon else failures + 1

    def undo_small_gains(self, effort: int) -> None:
        """Descend from the incumbent however small the gap, so that each new item earns its fee."""
        self._move_to(self.best)
        self.effort, bonuses = effort, np.zeros((1, len(self.fees)))
        while self.effort > 0 and time.perf_counter() < self.deadline and self._sweep(bonuses):
            pass

    def bound_without_fees(self) -> float:
        if not self.relaxation:
            return math.inf
        return (
            self.relaxation.constant + maximise_linear(self.problem.constraints, self.relaxation.gains).bound
        )

    def replace_unshown(self, kept: Indices) -> Indices:
        """The incumbent, with the items that no window shows replaced by those with the highest totals.

        They add nothing for these rows, but may for users whom no row stands for. Those in `kept` stay.
        """
        self._move_to(self.best)
        k = self.problem.k
        stays = np.zeros(k + 2, bool)
        stays[self.state.windows] = stays[self.state.slots[kept]] = True
        if stays[:k].all():
            return self.best
        constraints = self.problem.constraints.with_pinned(self.state.members[stays[:k]])
        return best_set(constraints, self.problem.totals, self.best)

    def _current_value(self) -> float:
        return self.shortlist.floor_value + self.state.excess - float(self.fees[self.state.members].sum())

    def _sweep(self, bonuses: Floats) -> int:
        shortlist, state, constraints = self.shortlist, self.state, self.problem.constraints
        deficit = self.value - self._current_value()
        deficit, swaps, work = sweep(
            shortlist, state, constraints, bonuses, self.fees, self.epsilon, self.best, deficit, self.effort
        )
        self.value = self._current_value() + deficit
        self.effort -= work
        return swaps

    def _move_to(self, items: Indices) -> None:
        if np.all(self.state.slots[items] < self.problem.k):
            return
        self.state = initial_state(self.shortlist, items, self.problem.k, self.problem.positions)
        self.effort -= len(self.shortlist.items)
        if (value := self._current_value()) > self.value + self.epsilon:
            self.best, self.value = items.copy(), value
