"""How much of the shelf each user will see in the next period."""

import msgspec
import numpy as np

from ..arrays import Floats
from ..data.history import Histories
from .params import FEATURE_PARAMS as PARAMS


class Visits(msgspec.Struct, frozen=True):
    """Showings in one period."""

    per_visit: float  # for each of a known user's recent visits
    newcomers: float  # to all users who have no history yet

    def showings(self, histories: Histories, now: float, period: float) -> Floats:
        return self.per_visit * recent_visits(histories, now, period)


def recent_visits(histories: Histories, now: float, period: float) -> Floats:
    stretches = np.floor(np.maximum(now - histories.entries["time"], 0) / (PARAMS.visit_length * period))
    stretches = stretches.clip(max=2**20 - 1).astype(np.int64)
    owners, stretches = np.divmod(np.unique(histories.owners << 20 | stretches), 2**20)
    weights = np.exp2(-stretches * PARAMS.visit_length / PARAMS.visit_half_life)
    return np.bincount(owners, weights, len(histories)) + PARAMS.visit_prior * (histories.lengths > 0)
