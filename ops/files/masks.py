"""Masked scores, which mark an item as not eligible for one user."""

import logging
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

_HIGHEST_SENTINEL = -999.0
_SENTINEL_RATIO = 100  # a sentinel is at least this many times as far from 0 as any real score
_NEVER_A_SCORE = -1e30
_MARGIN = 0.01  # among negative scores, an empty place is this share of their range below the lowest


class Unmasked(NamedTuple):
    scores: NDArray[Any]  # with the worth of an empty place wherever there was a mask
    masked: NDArray[np.bool_] | None
    empty: float = 0.0  # that worth


def unmask(scores: NDArray[Any]) -> Unmasked:
    """Find NaN, -inf and sentinels such as -1e9, and put in their place what no real score is below."""
    if (
        scores.ndim != 2
        or scores.dtype.kind not in "if"
        or not scores.size
        or scores.min() > _HIGHEST_SENTINEL
    ):
        return Unmasked(scores, None)
    scores = scores.astype(np.promote_types(scores.dtype, np.float32), copy=False)
    sentinel = _highest_sentinel(scores)
    masked = ~(scores > sentinel)
    if masked.all():
        raise ValueError("every score is missing or masked, so there is nothing to choose by")
    if not masked.any():
        return Unmasked(scores, None)
    if sentinel > -np.inf:
        log.warning(
            "scores of %g or less are taken to mean that the item is not eligible for the user", sentinel
        )
    real = ~masked & (scores < np.inf)
    lowest = float(scores.min(where=real, initial=0))
    spread = float(scores.max(where=real, initial=lowest)) - lowest
    empty = lowest - _MARGIN * (spread or -lowest) if lowest < 0 else 0.0
    return Unmasked(np.where(masked, scores.dtype.type(empty), scores), masked, empty)


def _highest_sentinel(scores: NDArray[Any]) -> float:
    """The first score below a wide gap in the magnitudes, or -inf."""
    finite, ordinary = np.isfinite(scores), scores > _HIGHEST_SENTINEL
    depths = np.unique(-scores[finite & ~ordinary]).astype(np.float64)
    start = float(np.abs(scores).max(where=finite & ordinary, initial=0)) if ordinary.any() else np.nan
    before = np.maximum(np.append(start, depths[:-1]), np.nan_to_num(start))
    beyond = depths[(depths / _SENTINEL_RATIO >= before) | (depths >= -_NEVER_A_SCORE)]
    return -float(beyond[0]) if len(beyond) else -np.inf
