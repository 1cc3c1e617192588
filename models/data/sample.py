"""The input of a training: sampled users' histories, and side features."""

from collections.abc import Callable, Mapping

import msgspec

from ..arrays import Keys
from .clock import TrafficClock
from .history import Histories

# A progress callback: it takes a stage's name, and the fraction of it that is done.
Progress = Callable[[str, float], None]

# An item's or a user's key, to the names and values of its side features.
SideFeatures = Mapping[int, Mapping[str, str]]


def no_progress(stage: str, done: float) -> None:
    """A `Progress` that does nothing."""


class TrainingSample(msgspec.Struct, frozen=True, kw_only=True):
    """The whole histories of a uniform sample of users. `histories` and `now` are in traffic time."""

    users: Keys  # sorted
    histories: Histories
    share: float  # the sampling rate: these users over all users
    now: float  # epoch seconds
    period: float  # seconds
    item_features: SideFeatures = {}  # an item's category is the feature "category", its price "price"
    user_features: SideFeatures = {}
    clock: TrafficClock = TrafficClock()
    real_time: tuple[Histories, float] | None = None  # the histories and the watermark in event time

    def in_event_time(self) -> "TrainingSample":
        """The sample with its events' own times, by which clicks are joined to orders."""
        histories, now = self.real_time or (self.histories, self.now)
        return msgspec.structs.replace(self, histories=histories, now=now)
