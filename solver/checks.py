"""Validates a caller's arguments and converts them to arrays."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Indices, Matrix


def as_matrix(name: str, given: ArrayLike) -> Matrix:
    """A C-ordered float32 or float64 matrix, copied only where it is not one already."""
    matrix = np.asarray(given)
    if matrix.ndim != 2:
        raise ValueError(
            f"{name} has shape {matrix.shape}: pass a row for each group and a column for each item"
        )
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {matrix.dtype} values: pass real numbers")
    return np.ascontiguousarray(matrix, np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64)


def as_amounts(name: str, given: ArrayLike, length: int, each: str) -> Floats:
    """One finite, non-negative number for each group or item."""
    amounts = np.asarray(given)
    if amounts.shape != (length,) or amounts.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} has shape {amounts.shape} and type {amounts.dtype}: "
            f"pass one number for each of the {length} {each}"
        )
    bad = np.flatnonzero(~(np.isfinite(amounts) & (amounts >= 0)))
    if len(bad):
        raise ValueError(f"{name}[{bad[0]}] is {amounts[bad[0]]}: pass a finite number, 0 or more")
    return amounts.astype(np.float64)


def as_columns(name: str, given: ArrayLike, count: int) -> Indices:
    """Distinct column indices, in their given order."""
    columns = np.asarray(sorted(given) if isinstance(given, set | frozenset) else given)
    if columns.ndim != 1 or (len(columns) and columns.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} has shape {columns.shape} and type {columns.dtype}: pass a list of column indices"
        )
    bad = columns[(columns < 0) | (columns >= count)]
    if len(bad):
        raise ValueError(f"{name} holds {bad[0]}: pass column indices from 0 to {count - 1}")
    if len(columns) < 2 or (columns[1:] > columns[:-1]).all():  # the usual case, and there may be thousands
        return columns.astype(np.int64)
    return columns[np.sort(np.unique(columns, return_index=True)[1])].astype(np.int64)


def as_count(name: str, given: object, minimum: int) -> int:
    if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < minimum:
        raise ValueError(f"{name} is {given!r}: pass a whole number, {minimum} or more")
    return int(given)
