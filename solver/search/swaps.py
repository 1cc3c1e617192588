"""The swap neighbourhood: incremental evaluation, pruning, and the moves themselves.

A row's runner-up is its best member outside the window. An item's gain bound is its excess over the
runner-up, summed over rows. For a member that is exactly the loss from removing it, and for a non-member it
bounds the gain from adding it. So a non-member is skipped unless its bound beats a member it may replace.

With position weights, each step has its own window length and runner-up, and all these quantities are summed
over the steps, weighted by their drops.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Indices, UIndices
from ..constraints import Constraints
from ..jit import kernel
from ..positions import Positions
from .quotas import quota_usage, rule_out_swaps
from .shortlist import Shortlist


class SearchState(NamedTuple):
    """The current set, and what is cached to evaluate swaps. Scores are the shortlist's excesses.

    Members are in slots 0 to k − 1. Slot k holds the dummy item, and slot k + 1 stands for any non-member.
    """

    members: Indices  # (k,) the item in each slot
    slots: UIndices  # (items + 1,) each item's slot
    windows: UIndices  # (rows, the last step's rank) slots, best first
    window_min: Floats  # (rows, steps) the lowest excess in the step's window
    runner_up: Floats  # (rows, steps) the runner-up's excess
    gain_bounds: Floats  # (items + 1,)
    positions: Positions

    @property
    def excess(self) -> float:
        """The set's objective value, less the shortlist's `floor_value`."""
        return float(self.gain_bounds[self.members].sum()) + self.positions.weighted_total(self.runner_up)


class ConstraintUsage(NamedTuple):
    """How much of each constraint the members use, and the cheapest removals that the constraints allow."""

    counts: Indices  # (categories,)
    changes: int
    spent: float
    # (categories + 1, 2) the lowest removal loss plus bonus in each category, and in the last row among all
    # categories above their minimum. The second column is for new members only.
    min_loss: Floats


def initial_state(shortlist: Shortlist, items: Indices, k: int, positions: Positions) -> SearchState:
    """The state whose members are `items`, which may be fewer than `k`."""
    rows, dummy = len(shortlist.row_starts) - 1, len(shortlist.column_starts) - 2
    members, slots = np.full(k, dummy), np.full(dummy + 1, k + 1, np.uint32)
    members[: len(items)], slots[items], slots[dummy] = items, np.arange(len(items)), k
    # With each row's top score as its runners-up, every gain bound is zero.
    top = np.repeat(shortlist.excess[shortlist.row_starts[:-1], None], len(positions.ranks), axis=1)
    windows = np.empty((rows, positions.ranks[-1]), np.uint32)
    state = SearchState(members, slots, windows, top.copy(), top, np.zeros(dummy + 1), positions)
    _update_rows(shortlist, state, np.arange(rows, dtype=np.uint32), np.full(rows, np.inf))
    return state


def greedy(shortlist: Shortlist, start: Indices, k: int, positions: Positions, effort: int) -> Indices:
    """Add the item that gains most to `start`, until there are `k`, none gains, or `effort` is spent."""
    # With every window one short, a non-member's gain bound is its exact gain.
    state = initial_state(shortlist, start, k, positions._replace(ranks=positions.ranks - 1))
    gains = state.gain_bounds
    gains[start] = gains[-1] = -np.inf
    for slot in range(len(start), k):
        item = int(gains.argmax())
        if gains[item] <= 0 or effort <= 0:
            return state.members[:slot]
        state.members[slot], state.slots[item], gains[item] = item, slot, -np.inf
        column = slice(*shortlist.column_starts[item : item + 2])
        effort -= _update_rows(
            shortlist, state, shortlist.column_rows[column], shortlist.column_excess[column]
        )
    return state.members


@kernel
def constraint_usage(state: SearchState, constraints: Constraints, bonus: Floats) -> ConstraintUsage:
    categories, changes, spent = len(constraints.minimum), 0, 0.0
    counts, min_loss = np.zeros(categories, np.int64), np.full((categories + 1, 2), np.inf)
    for member in state.members:
        counts[constraints.category[member]] += 1
        changes += constraints.is_new[member]
        spent += constraints.costs[member]
    for member in state.members:
        category, loss = constraints.category[member], state.gain_bounds[member] + bonus[member]
        for only_new in range(1 + constraints.is_new[member]):
            min_loss[category, only_new] = min(min_loss[category, only_new], loss)
            if counts[category] > constraints.minimum[category]:
                min_loss[categories, only_new] = min(min_loss[categories, only_new], loss)
    return ConstraintUsage(counts, changes, spent, min_loss)


@kernel
def evaluate_swaps(
    shortlist: Shortlist,
    state: SearchState,
    constraints: Constraints,
    usage: ConstraintUsage,
    item: int,
    gains: Floats,
) -> int:
    """Set gains[slot] to the change in value if `item` replaces that member, or -inf if that is infeasible.

    `gains` has shape (k + 1,). Overlapping quotas are left to `rule_out_swaps`. Returns the effort spent.
    """
    counts, changes, spent, _ = usage
    _, ranks, drops = state.positions
    k, w, last = len(state.members), state.windows.shape[1], len(ranks) - 1
    first, end = shortlist.column_starts[item], shortlist.column_starts[item + 1]
    for slot in range(k + 1):
        gains[slot] = 0.0
    added, rows = 0.0, 0
    for entry in range(first, end):
        row, excess = shortlist.column_rows[entry], shortlist.column_excess[entry]
        if excess <= state.runner_up[row, last]:
            continue
        rows += 1
        # If a member leaves a step's window, `item` takes its place instead of the runner-up.
        if not last:  # the loop below for a single step, where its overhead would slow the whole search
            level = min(excess, state.window_min[row, 0])
            added += drops[0] * (excess - level)
            correction = drops[0] * (level - state.runner_up[row, 0])
            for position in range(w):
                gains[state.windows[row, position]] += correction
            continue
        # A member is in the windows of all later steps, so corrections accumulate from the last step back.
        correction = 0.0
        for step in range(last, -1, -1):
            if excess > state.runner_up[row, step]:
                level = min(excess, state.window_min[row, step])
                added += drops[step] * (excess - level)
                correction += drops[step] * (level - state.runner_up[row, step])
            for position in range(np.uint64(ranks[step - 1] if step else 0), np.uint64(ranks[step])):
                gains[state.windows[row, position]] += correction
    category = constraints.category[item]
    has_room = counts[category] < constraints.maximum[category]
    for slot in range(k):
        member = state.members[slot]
        other = constraints.category[member]
        feasible = (
            ((other == category) | ((counts[other] > constraints.minimum[other]) & has_room))
            & (changes + constraints.is_new[item] - constraints.is_new[member] <= constraints.max_new)
            & (spent + constraints.costs[item] - constraints.costs[member] <= constraints.budget)
        )
        gains[slot] = gains[slot] + added - state.gain_bounds[member] if feasible else -np.inf
    return int(end - first + rows * (w + last) + 3 * k)


@kernel
def sweep(
    shortlist: Shortlist,
    state: SearchState,
    constraints: Constraints,
    bonuses: Floats,
    fees: Floats,
    epsilon: float,
    best: Indices,
    deficit: float,
    effort: int,
) -> tuple[float, int, int]:
    """Try each non-member's best swap, in one pass for each row of `bonuses`, or until `effort` is spent.

    `bonuses` is (passes, items). A swap is made if it gains over `epsilon`, counting its items' bonuses.
    `fees`, shape (items,), are charged for members and, unlike the bonuses, are part of a set's value.
    `best` is the incumbent, whose value is `deficit` above the current set's; a better set overwrites it.
    Returns the deficit at the end, the number of swaps and the effort spent.
    """
    k, categories, quotas = len(state.members), len(constraints.minimum), constraints.quotas
    gains, bonus = np.empty(k + 1), np.empty(len(fees))
    swaps, work = 0, 0
    overlapping, quota_counts, quota_min_loss = len(quotas.minimum), quotas.minimum[:0], gains[:0]
    for number in range(len(bonuses)):
        for item in range(len(bonus)):
            bonus[item] = bonuses[number, item] - fees[item]
        usage = constraint_usage(state, constraints, bonus)
        if overlapping:
            quota_counts, quota_min_loss = quota_usage(quotas, state.members, state.gain_bounds, bonus)
        work += len(bonus)
        for item in range(len(bonus)):
            category = constraints.category[item]
            only_new = int(constraints.is_new[item] & (usage.changes >= constraints.max_new))
            min_loss = usage.min_loss[category, only_new]
            if usage.counts[category] < constraints.maximum[category]:
                min_loss = min(min_loss, usage.min_loss[categories, only_new])
            if state.gain_bounds[item] + bonus[item] - min_loss <= epsilon or state.slots[item] < k:
                continue
            if overlapping:  # the item can replace only a member of each of its full quotas
                for place in range(quotas.starts[item], quotas.starts[item + 1]):
                    min_loss = max(min_loss, quota_min_loss[quotas.numbers[place]])
                if state.gain_bounds[item] + bonus[item] - min_loss <= epsilon:
                    continue
            if work >= effort:
                return deficit, swaps, work
            work += evaluate_swaps(shortlist, state, constraints, usage, item, gains)
            if overlapping:
                work += rule_out_swaps(quotas, quota_counts, state.members, item, gains)
            chosen, best_gain = -1, epsilon - bonus[item]
            for slot in range(k):
                gain = gains[slot] - bonus[state.members[slot]]
                if gain > best_gain:
                    chosen, best_gain = slot, gain
            if chosen < 0:
                continue
            leaving = state.members[chosen]
            state.members[chosen], state.slots[item], state.slots[leaving] = item, chosen, k + 1
            for moved in (leaving, item):
                column = slice(shortlist.column_starts[moved], shortlist.column_starts[moved + 1])
                work += _update_rows(
                    shortlist, state, shortlist.column_rows[column], shortlist.column_excess[column]
                )
            usage = constraint_usage(state, constraints, bonus)
            if overlapping:
                quota_counts, quota_min_loss = quota_usage(quotas, state.members, state.gain_bounds, bonus)
            deficit -= gains[chosen] - fees[item] + fees[leaving]
            swaps, work = swaps + 1, work + 3 * k + categories + overlapping
            if deficit < -epsilon:
                deficit = 0.0
                for slot in range(k):
                    best[slot] = state.members[slot]
    return deficit, swaps, work


@kernel
def _update_rows(shortlist: Shortlist, state: SearchState, rows: UIndices, moved: Floats) -> int:
    """Recompute `rows` after an item entered or left, whose excess in each is `moved`. Returns the effort."""
    items, excess = shortlist.items, shortlist.excess
    slots, windows, gain_bounds = state.slots, state.windows, state.gain_bounds
    _, ranks, drops = state.positions
    k, steps, one = len(state.members), len(ranks), np.uint64(1)
    previous = np.empty(steps)
    work = len(rows)
    for index in range(len(rows)):
        row = rows[index]
        if moved[index] < state.runner_up[row, steps - 1]:
            continue
        first, dummy = np.uint64(shortlist.row_starts[row]), np.uint64(shortlist.row_starts[row + 1] - 1)
        entry, filled = first, np.uint64(0)
        shift, changed = 0.0, 0
        for step in range(steps):
            rank = np.uint64(ranks[step])
            while filled < rank and entry < dummy:
                slot = slots[items[entry]]
                windows[row, filled] = slot
                filled += np.uint64(slot < k)
                entry += one
            state.window_min[row, step] = excess[entry - one] if filled == rank and rank else 0.0
            while slots[items[entry]] > k:
                entry += one
            previous[step], state.runner_up[row, step] = state.runner_up[row, step], excess[entry]
            if previous[step] != excess[entry]:
                shift, changed = shift + drops[step] * (previous[step] - excess[entry]), step + 1
        for position in range(filled, windows.shape[1]):
            windows[row, position] = k
        work += 19 + steps + int(np.int64(entry - first))

        # An entry above a step's old and new runner-up gets their whole difference, and one between them
        # gets a part. `shift` is the sum of the whole differences of this step and the later ones.
        entry = between = first
        for step in range(changed):
            before, after = previous[step], state.runner_up[row, step]
            if before == after:
                continue
            low, high = min(before, after), max(before, after)
            while excess[entry] > high:
                gain_bounds[items[entry]] += shift
                entry += one
            between, slope = entry, drops[step] if after < before else -drops[step]
            while excess[between] > low:
                gain_bounds[items[between]] += slope * (excess[between] - low)
                between += one
            shift -= drops[step] * (before - after)
        work += int(np.int64(between - first))
    return work
