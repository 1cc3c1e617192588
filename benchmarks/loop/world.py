"""What every world of the benchmark offers, and the schedule that every policy follows in it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from combk.streams.records.catalogue import Item
from combk.streams.records.events import Events

Windows = Sequence[Sequence[str]]

RANDOM_PERIODS = 3  # of random windows, before the policy takes over
PERIODS = 12  # that the policy serves
SCORED = 8  # the last of those, so that the score is of what was learnt


@dataclass(frozen=True)
class ShelfSettings:
    """All that a policy is told besides the catalogue and the events."""

    k: int = 100
    w: int = 10
    period: float = 3600.0  # seconds


class World(ABC):
    """Call `warm_up` once, and then `visitors` and `serve` for each period."""

    settings: ShelfSettings
    seed: int
    expected_clicks: float = 0.0  # of the windows last served, without sampling noise

    @abstractmethod
    def catalogue(self) -> dict[str, Item]:
        """The items on sale in the coming period. New ones are added at the end, and none is taken away."""

    @abstractmethod
    def visitors(self) -> list[str]:
        """Who visits in the coming period."""

    @abstractmethod
    def serve(self, windows: Windows) -> Events:
        """Show each of `visitors()` a window, and return the period's events in order of time."""

    @abstractmethod
    def click_chances(self, users: Sequence[str]) -> np.ndarray:
        """For the oracle: true chances before position and rivals, as users × the items of `catalogue()`."""

    @abstractmethod
    def position_weights(self) -> np.ndarray:
        """The true chance that each of the W positions is examined. The first is 1."""

    def warm_up(self) -> Events:
        """The events from which every policy starts. They depend on the seed alone."""
        return Events.concat([self.serve(self.random_windows(step)) for step in range(RANDOM_PERIODS)])

    def random_windows(self, step: int) -> Windows:
        """A window for each of `visitors()`, drawn from the whole catalogue."""
        rng, items = np.random.default_rng([self.seed, 7, step]), np.array(list(self.catalogue()), object)
        return [rng.choice(items, self.settings.w, replace=False).tolist() for _ in self.visitors()]


def score(clicks: Sequence[float]) -> float:
    """A run's score, from the expected clicks of each period that the policy served."""
    return float(sum(clicks[-SCORED:]))
