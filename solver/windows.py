"""Delivery windows: each row's W best columns."""

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Indices, Matrix
from .checks import as_count, as_matrix
from .jit import kernel
from .parallel import map_rows

SHORT_ROW = 128  # NumPy sorts a row this short as fast as it partitions it


def top_windows(scores: ArrayLike, w: int) -> Indices:
    """The `w` best columns of each row, shape (rows, w): best first, ties to the lower index."""
    matrix = as_matrix("scores", scores)
    if as_count("w", w, 1) > matrix.shape[1]:
        raise ValueError(f"w is {w}, but scores has only {matrix.shape[1]} columns: lower w")
    return np.concatenate(map_rows(lambda rows: block_windows(matrix[rows], w), *matrix.shape))


def block_windows(scores: Matrix, w: int) -> Indices:
    """`top_windows` of one checked block, on the calling thread."""
    best = _highest(scores, w)
    if np.isnan(best).any():  # NaN sorts above every number
        raise ValueError("scores holds NaN: replace it with a number, or with -inf to rank it last")
    windows = np.empty(best.shape, np.int64)
    _find_columns(scores, best, windows, np.empty(w, np.int64), np.empty(scores.shape[1], np.int64))
    return windows


def nth_best(scores: Matrix, items: Indices, ranks: tuple[int, ...]) -> Floats:
    """Each row's n-th best score among `items` for each n in `ranks`, shape (rows, len(ranks)).

    A rank beyond len(items) gives the row's minimum over all columns.
    """

    def work(rows: slice) -> Floats:
        ordered = _highest(scores[rows].take(items, axis=1), min(max(ranks), len(items)))
        found = [ordered[:, -n] if n <= len(items) else scores[rows].min(axis=1) for n in ranks]
        return np.stack(found, axis=1, dtype=np.float64)

    return np.concatenate(map_rows(work, len(scores), len(items)))


def _highest(scores: Matrix, count: int) -> Matrix:
    """Each row's `count` highest scores, ascending."""
    if scores.shape[1] > max(2 * count, SHORT_ROW):
        scores = np.partition(scores, -count, axis=1)[:, -count:]
    return np.ascontiguousarray(np.sort(scores, axis=1)[:, -count:])


@kernel
def _find_columns(scores: Matrix, best: Matrix, windows: Indices, taken: Indices, found: Indices) -> None:
    """Fill `windows` with the columns of each row's `best` scores, which are (rows, w) and ascending."""
    w = best.shape[1]
    for row in range(scores.shape[0]):
        count, lowest = 0, best[row, 0]
        for column in range(scores.shape[1]):
            found[count] = column
            count += scores[row, column] >= lowest
        for position in range(w):
            taken[position] = 0
        for index in range(count):
            score = scores[row, found[index]]
            last, span = 0, w  # a branch-free binary search for the last position with this score
            while span > 1:
                half = span >> 1
                last += half * (best[row, last + half] <= score)
                span -= half
            if taken[last] <= last:
                windows[row, w - 1 - last + taken[last]] = found[index]
                taken[last] += 1
