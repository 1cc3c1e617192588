"""How much each position is seen, as the peers estimate it."""

import numpy as np

from benchmarks.loop.peers.log import Period
from benchmarks.loop.world import RANDOM_PERIODS

EXPONENTS = np.linspace(0, 1.5, 31)
PRIOR_EXPONENT, PRIOR_DEVIATION = 0.5, 0.3  # decides only while there are few clicks
ITEM_SHAPE = 1.0  # of the Gamma prior on an item's rate


class PositionWeights:
    """A power law, fitted beside a rate for each item.

    Only the first periods count. Later ones put the best items first, which looks like position.
    """

    def __init__(self, w: int) -> None:
        self._curves = np.arange(1.0, w + 1) ** -EXPONENTS[:, None]
        self._periods: list[Period] = []
        self.weights = np.arange(1.0, w + 1) ** -PRIOR_EXPONENT

    def update(self, period: Period) -> None:
        if not period.clicked.any() or len(self._periods) == RANDOM_PERIODS:
            return
        self._periods.append(period)
        items, positions, clicked = (
            np.concatenate([getattr(each, name) for each in self._periods])
            for name in ("items", "positions", "clicked")
        )
        clicks = np.bincount(items, clicked)

        def log_likelihood(curve: np.ndarray) -> float:
            due = curve[positions] * clicked.sum() / curve[positions].sum()
            return np.log(due[clicked]).sum() - (ITEM_SHAPE + clicks) @ np.log(
                ITEM_SHAPE + np.bincount(items, due)
            )

        prior = -0.5 * ((EXPONENTS - PRIOR_EXPONENT) / PRIOR_DEVIATION) ** 2
        self.weights = self._curves[np.argmax(prior + [log_likelihood(curve) for curve in self._curves])]
