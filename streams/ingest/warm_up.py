"""Compiles the fold's kernels before the first event."""

import numpy as np

from ...models.data.clock import TrafficClock
from ..records.events import CLICK, IMPRESSION, ORDER, REFUND, Events
from ..serving.broadcast import Broadcast
from ..settings import IngestSettings
from ..state.users import UserStates
from .fold import fold


def warm_up() -> None:
    """Fold one event of each kind. Otherwise a new install's first refund would hold up every partition."""
    kinds = [IMPRESSION, CLICK, ORDER, REFUND]
    events = Events.of(
        user=["u"] * len(kinds), item=["i"] * len(kinds), time=np.arange(len(kinds)), type=kinds
    )
    users, now = np.zeros(len(kinds), np.int64), float(len(kinds))
    fold(
        UserStates.decode([None]),
        users,
        events,
        now,
        TrafficClock(now),
        Broadcast(),
        IngestSettings(),
        events.time,
    )
