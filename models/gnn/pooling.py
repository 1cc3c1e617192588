"""Eq. 15: each group's moving average of its members' embeddings, as the stream keeps it."""

import numpy as np

from ..arrays import Floats, Indices, kernel
from ..data.decayed import DecayedSums

CENTRE_PRIOR = 1e-4  # weight of the trained centre in a mean, at which a group with no members rests
TICKS = 100  # per period: Eq. 15's batch is one tick of event time


def tick_of(time: Floats, period: float) -> Indices:
    ticks: Indices = np.floor(time / (period / TICKS)).astype(np.int64)
    return ticks


def pool(
    embeddings: Floats, groups: Indices, weights: Floats, ticks: Indices | Floats, gamma: float
) -> DecayedSums:
    """Eq. 15 for users pooled at the given ticks. A group's row holds Σw·h, then Σw; time is in ticks."""
    now = float(ticks.max(initial=0))
    decayed = weights * (gamma * (1 - gamma) ** (now - ticks))[:, None]
    sums = _scatter(embeddings, groups, decayed, int(groups.max(initial=0)) + 1)
    touched = np.flatnonzero(sums.any(axis=1))
    rates = np.full(sums.shape[1], -np.log1p(-gamma))
    return DecayedSums(touched.astype(np.uint64), sums[touched].astype(np.float32), rates, now)


def means(pooled: DecayedSums, centres: Floats) -> Floats:
    """Return each group's Σw·h / Σw, (P, D). A group with no recent members gets its trained centre."""
    rows = pooled.get(np.arange(len(centres), dtype=np.uint64))
    ratio: Floats = (rows[:, :-1] + CENTRE_PRIOR * centres) / (np.maximum(rows[:, -1:], 0) + CENTRE_PRIOR)
    return ratio.astype(np.float32)


@kernel
def _scatter(embeddings: Floats, groups: Indices, weights: Floats, count: int) -> Floats:
    dimension = embeddings.shape[1]
    sums = np.zeros((count, dimension + 1))
    for user in range(len(embeddings)):
        for rank in range(groups.shape[1]):
            row, weight = sums[groups[user, rank]], weights[user, rank]
            for column in range(dimension):
                row[column] += weight * embeddings[user, column]
            row[dimension] += weight
    return sums
