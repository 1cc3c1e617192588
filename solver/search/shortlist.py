"""The shortlist: a sparse matrix of the scores that are high enough to enter a window.

Each row has a floor, and a score's excess is its size-weighted height above that floor. Clipping a row from
below at its floor can only raise a set's value, and changes nothing if the row's window lies above the floor.
So the search needs only the positive excesses, and a bound on the clipped matrix holds for the original.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Indices, Matrix, UIndices
from ..constraints import BANNED
from ..jit import kernel
from ..parallel import map_rows
from ..problem import Problem
from ..result import Solution, Stop
from ..windows import nth_best
from .params import PARAMS


class Shortlist(NamedTuple):
    """Each positive a_p·(r_pj − floor_p), in both CSR and CSC form.

    A row is sorted by descending excess. It ends with a zero for a dummy item, numbered after the real
    ones, which is a sentinel for the loops and pads any window that the row's entries cannot fill.
    """

    row_starts: UIndices  # (rows + 1,)
    items: UIndices  # (entries,)
    excess: Floats  # (entries,)
    column_starts: UIndices  # (items + 2,)
    column_rows: UIndices  # (entries,)
    column_excess: Floats  # (entries,)
    floor_value: float  # the objective if every score were at its floor
    rounding_factor: float  # the true excess is at most this many times the stored one


class ShortlistSolution(NamedTuple):
    """A method's answer on one shortlist."""

    items: Indices
    upper_bound: float
    stopped: Stop
    fees: float = 0.0  # what `min_gain` charges for the set's new items


def solve_on_shortlists(
    problem: Problem,
    items: Indices,
    method: Callable[[Shortlist, Indices], ShortlistSolution],
    gap_tolerance: float = PARAMS.gap_tolerance,
    margin_share: float = 1.0,
) -> Solution:
    """Run `method` with lower and lower floors, until clipping no longer overstates its answer's value.

    The method is given the shortlist and the best set so far, which at first is `items`.
    """
    scores, sizes, w = problem.scores, problem.sizes, problem.w
    margin = PARAMS.floor_margin + PARAMS.floor_margin_per_sqrt_w * w**0.5
    depth = min(w + int(margin_share * margin), problem.k)
    if scores.size <= PARAMS.max_unpruned_scores:
        depth = problem.k + 1
    floors = nth_best(scores, items, (depth,))[:, 0]
    tolerance = gap_tolerance * PARAMS.floor_tolerance_share
    deliveries, bound = [], math.inf
    for _ in range(PARAMS.max_shortlists):
        solution = method(build_shortlist(problem, floors), items)
        delivery = problem.deliver(np.sort(solution.items))
        deliveries.append((delivery.value - solution.fees, delivery))
        _, best = max(deliveries, key=lambda each: each[0])
        items, bound = best.items, min(bound, solution.upper_bound)

        clipped = np.flatnonzero((delivery.window_min < floors) & (sizes > 0))
        shown = scores[clipped[:, None], delivery.items[delivery.windows[clipped]]]
        shortfall = np.maximum(floors[clipped, None] - shown, 0) * problem.positions.weights
        overstated = (sizes[clipped] * shortfall.sum(axis=1)).sum()
        if overstated <= tolerance * abs(delivery.value) or solution.stopped == "time_limit":
            return Solution(best, bound, solution.stopped)
        floors = np.minimum(floors, nth_best(scores, delivery.items, (min(depth, problem.k),))[:, 0])
        depth = int(depth * PARAMS.floor_depth_growth) + 1
        deeper = nth_best(scores[clipped], delivery.items, (depth,))[:, 0]
        floors[clipped] = np.minimum(floors[clipped], deeper)
    return Solution(best, bound, "effort")


def build_shortlist(problem: Problem, floors: Floats) -> Shortlist:
    """The scores above `floors`, shape (rows,), without those of banned items."""
    blocks = map_rows(lambda rows: _sorted_rows(problem, floors, rows), *problem.scores.shape)
    *parts, rounding_factors = zip(*blocks, strict=True)
    items, excess, counts = (np.concatenate(part) for part in parts)
    dummy = problem.scores.shape[1]
    row_starts = np.append(0, np.flatnonzero(items == dummy) + 1).astype(np.uint32)
    column_starts = np.append(0, counts.reshape(len(blocks), -1).sum(axis=0).cumsum()).astype(np.uint32)
    by_column = column_starts, np.empty_like(items), np.empty_like(excess)
    floor_value = float(problem.positions.weights.sum() * (problem.sizes * floors).sum())
    shortlist = Shortlist(row_starts, items, excess, *by_column, floor_value, max(rounding_factors))
    _fill_columns(shortlist, column_starts.copy())
    return shortlist


def _sorted_rows(problem: Problem, floors: Floats, rows: slice) -> tuple[UIndices, Floats, Indices, float]:
    """Items, excess, the count of each item, and the rounding factor, for one block of rows.

    One sort of (row, descending excess, item) packed into an integer is far faster than a sort for each row.
    The excess gives up its lowest bits to make room, and keeps about nine digits.
    """
    scores = problem.scores[rows]
    height, dummy = scores.shape
    row_bits, item_bits = height.bit_length(), dummy.bit_length()
    excess_mask = (1 << 63 - row_bits) - (1 << item_bits)
    keys = np.empty(scores.size + height, np.int64)
    count = _pack(
        scores, floors[rows], problem.sizes[rows], problem.constraints.category, row_bits, excess_mask, keys
    )
    keys = keys[:count]
    keys.sort()
    items = keys & (1 << item_bits) - 1
    excess = ((~keys & excess_mask) << row_bits).view(np.float64)
    return items.astype(np.uint32), excess, np.bincount(items), 1 + 2.0 ** (row_bits + item_bits - 52)


@kernel
def _pack(
    scores: Matrix,
    floors: Floats,
    sizes: Floats,
    category: Indices,
    row_bits: int,
    excess_mask: int,
    keys: Indices,
) -> int:
    """Write a sort key for each score above its floor, and for each row's dummy. Returns their number."""
    count, dummy = 0, scores.shape[1]
    above = np.zeros(dummy // 8 * 8 + 8, np.uint8)
    words = above.view(np.uint64)  # few scores are above the floor, so test eight flags at a time
    for row in range(len(scores)):
        floor, size, row_key = floors[row], sizes[row], row << 63 - row_bits
        for item in range(dummy):
            above[item] = scores[row, item] > floor
        for word in range(len(words) if size > 0 else 0):
            if not words[word]:
                continue
            for item in range(8 * word, 8 * word + 8):
                if above[item] and category[item] != BANNED:
                    bits = np.float64(size * (scores[row, item] - floor)).view(np.int64)
                    keys[count] = row_key | ~(bits >> row_bits) & excess_mask | item
                    count += 1
        keys[count] = row_key | excess_mask | dummy
        count += 1
    return count


@kernel
def _fill_columns(shortlist: Shortlist, ends: UIndices) -> None:
    for row in range(len(shortlist.row_starts) - 1):
        for entry in range(shortlist.row_starts[row], shortlist.row_starts[row + 1]):
            item = shortlist.items[entry]
            shortlist.column_rows[ends[item]] = row
            shortlist.column_excess[ends[item]] = shortlist.excess[entry]
            ends[item] += 1
