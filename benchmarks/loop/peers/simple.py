"""The peers that fit no model: random, trending, and own items first."""

from typing import ClassVar

import numpy as np

from benchmarks.loop.peers.counts import block
from benchmarks.loop.peers.peer import Peer
from benchmarks.loop.world import ShelfSettings

RATE_STRENGTH = 2.0  # clicks that an item's prior is worth


class Random(Peer):
    """A new random K-set in each period, and random windows from it."""

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(1, np.int64), np.ones(1)

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.rng.random((len(users), len(items)))


class Trending(Peer):
    """One window for all: the most decayed clicks, or the highest smoothed rate of clicks per showing."""

    GRID: ClassVar = {"by": ("rate", "clicks"), "half_life": (24, 2), "site": (True, False)}

    def __init__(self, shelf: ShelfSettings, seed: int, *, by: str, half_life: float, site: bool) -> None:
        super().__init__(shelf, seed, half_life)
        self._by, self._site = by, site

    def fit(self) -> None:
        trend = self.counts.item_rates(RATE_STRENGTH, self._site)
        if self._by == "clicks":  # the rate only breaks ties
            trend = self._clicks().sum(axis=0) + 1e-3 * trend
        self._trend = (trend / trend.max()).astype(np.float32)

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(1, np.int64), np.ones(1)

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.tile(self._trend[items], (len(users), 1))

    def _clicks(self):
        return self.counts.clicks + self.counts.site if self._site else self.counts.clicks


class OwnFirst(Trending):
    """A user's own decayed clicks, and then trending. At `own` = 1, a fresh click equals the top trend."""

    GRID: ClassVar = {"own": (2, 0.5)} | Trending.GRID

    def __init__(self, shelf: ShelfSettings, seed: int, *, own: float, **trending: object) -> None:
        super().__init__(shelf, seed, **trending)
        self._own = own

    members = Peer.members

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return block(self._clicks() * self._own, users, items) + self._trend[items]
