"""What to score: moments in users' histories, each with some items.

Training asks for each window as its user's history stood just before it, and serving for all candidates
after the whole history. Every feature reads the signals once, in order, and stops at each moment.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Indices, Mask, kernel
from .signals import Signals


class Queries(NamedTuple):
    """M moments, by user and then by time, and their Q pairs, end to end."""

    users: Indices  # (M,)
    times: Floats  # (M,)
    restarts: Mask  # (M,) the moment is its user's first
    starts: Indices  # (M,) the signals since the user's last moment are `records[start:end]`
    ends: Indices
    offsets: Indices  # (M + 1,) into the pairs
    columns: Indices  # (Q,) each pair's item, as a position among the items being scored

    @classmethod
    def grid(cls, signals: Signals, items: int, now: float) -> "Queries":
        """Every user with every item."""
        users, columns = np.arange(len(signals)), np.tile(np.arange(items), len(signals))
        spans, offsets = (signals.offsets[:-1], signals.offsets[1:]), np.arange(len(users) + 1) * items
        return cls(
            users, np.full(len(users), float(now)), np.ones(len(users), bool), *spans, offsets, columns
        )

    @classmethod
    def before(cls, signals: Signals, showings: Indices, columns: Indices) -> "Queries":
        """The `showings`, which ascend. Each knows only the signals of earlier times."""
        owners, times = signals.owners[showings], signals.records["time"][showings]
        firsts = np.flatnonzero(np.append(True, (np.diff(owners) != 0) | (np.diff(times) != 0)))
        users = owners[firsts]
        ends = _first_of_its_time(signals.records["time"], showings[firsts], signals.offsets[users])
        restarts = np.append(True, np.diff(users) != 0)
        starts = np.where(restarts, signals.offsets[users], np.roll(ends, 1))
        return cls(users, times[firsts], restarts, starts, ends, np.append(firsts, len(showings)), columns)


@kernel
def fading(age: float, half_life: float) -> np.float32:
    return np.float32(
        np.exp2(min(max(-age / half_life, -60), 0))
    )  # clear of subnormal floats, which are slow


@kernel
def _first_of_its_time(times: Floats, indices: Indices, floors: Indices) -> Indices:
    firsts = indices.copy()
    for index in range(len(indices)):
        while firsts[index] > floors[index] and times[firsts[index] - 1] == times[indices[index]]:
            firsts[index] -= 1
    return firsts
