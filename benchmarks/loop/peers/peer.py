"""What the peers share: their scores go to combk's solver, and each user sees their best W of its K-set."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from benchmarks.loop.peers.counts import Counts
from benchmarks.loop.peers.log import Log, Period
from benchmarks.loop.peers.positions import PositionWeights
from benchmarks.loop.world import ShelfSettings, Windows
from combk.solver import solve, top_windows
from combk.streams.records.catalogue import Catalogue
from combk.streams.records.events import Events

MEMBERS = 2000  # users in one solve, as in combk


class Peer(ABC):
    # The values that tuning tries for each keyword of the constructor. It starts from the first of each.
    GRID: ClassVar[Mapping[str, Sequence[object]]] = {}

    def __init__(self, shelf: ShelfSettings, seed: int, half_life: float = np.inf) -> None:
        self.shelf, self.rng = shelf, np.random.default_rng([seed, 11])
        self.log, self.counts = Log(shelf.period), Counts(half_life)
        self.positions = PositionWeights(shelf.w)
        self._visits = np.zeros(0)
        self._kset = np.empty(0, np.int64)

    @abstractmethod
    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Users × items, for the solver. `items` ascend."""

    def window_scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The same for the windows, where a peer may explore for each user apart."""
        return self.scores(users, items)

    def observe(self, period: Period) -> None:
        self.positions.update(period)
        self.counts.add(period, self.positions.weights)

    def resize(self) -> None:
        self.counts.resize(self.log.shape)
        self._visits = np.pad(self._visits, (0, self.log.shape[0] - len(self._visits)))

    def fit(self) -> None:  # noqa: B027
        """Prepare `scores`, after the periods observed."""

    def learn(self, events: Events, catalogue: Catalogue) -> None:
        for period in self.log.read(events, catalogue):
            self.resize()
            self.observe(period)
            self._visits[period.users] += 1
            self._visits[np.setdiff1d(period.site_users, period.users)] += 1
        self.fit()
        users, sizes = self.members()
        scores = self.scores(users, np.arange(self.log.shape[1]))
        self._kset = choose_kset(scores, self.shelf, sizes, self.positions.weights)

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """Known users who stand for the next period's, each with a weight: their visits so far."""
        known = np.flatnonzero(self._visits)
        if len(known) <= MEMBERS:
            return known, self._visits[known]
        # Systematic sampling by visits, which repeats nobody needlessly.
        points = (np.arange(MEMBERS) + self.rng.random()) * self._visits.sum() / MEMBERS
        return np.unique(np.searchsorted(np.cumsum(self._visits), points), return_counts=True)

    def windows(self, users: Sequence[str]) -> Windows:
        scores = self.window_scores(self.log.rows(users), self._kset)
        return self.log.item_ids[self._kset[top_windows(scores, self.shelf.w)]].tolist()


def choose_kset(
    scores: np.ndarray, shelf: ShelfSettings, sizes: np.ndarray | None, positions: np.ndarray
) -> np.ndarray:
    """The solver's K columns, ascending."""
    return np.sort(solve(scores, shelf.k, shelf.w, sizes=sizes, positions=positions).items)
