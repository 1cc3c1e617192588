"""Examination: the chance that a window is looked at, and that each of its places is then seen.

The places' log weights are piecewise linear in the log position: a power law, which the data may bend.
"""

import msgspec
import numpy as np

from ..arrays import Floats
from ..data.history import MAX_POSITION
from .params import RegressionParams

_KNOTS = (2, 3, 4, 6, 8, 12, 16, 24, 40)

_LOGS = np.log(np.arange(MAX_POSITION + 1).clip(1))
# (positions, terms): the slope, a bend at each knot, and a level for position 0, which is an unknown one.
BASIS = np.column_stack(
    (_LOGS, np.maximum(_LOGS[:, None] - np.log(_KNOTS), 0), np.arange(MAX_POSITION + 1) == 0)
)


def prior(params: RegressionParams) -> tuple[Floats, Floats]:
    """Return the mean and the precision of each term of BASIS."""
    means = np.append(params.slope, np.zeros(len(_KNOTS) + 1))
    return means, np.array([params.slope_precision, *[params.bend_precision] * len(_KNOTS), 1])


class Examination(msgspec.Struct, frozen=True):
    places: Floats  # by position, against the first. Position 0 is an unknown one
    attention: float  # the share of windows that are looked at
    unclicked_attention: float  # the same among those with no click

    @classmethod
    def at_first(cls, params: RegressionParams) -> "Examination":
        return cls(np.exp(BASIS @ prior(params)[0]), params.attention, params.attention)

    @property
    def is_by_position(self) -> bool:
        """False if the showings gave no positions."""
        return bool((self.places != 1).any())

    def window_weights(self, w: int) -> Floats:
        """Return the weights of a window's W places. They never rise, since a window comes best first."""
        return np.minimum.accumulate(self.places[np.arange(1, w + 1).clip(max=MAX_POSITION)])
