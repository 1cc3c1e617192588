"""An experiment's sums over its users, from which its statistics follow. They add up across partitions."""

from collections.abc import Sequence

import msgspec
import numpy as np

from ...models.arrays import Floats, Records
from ..records.experiments import Experiment
from .ledgers import COVARIATES, OUTCOMES

# The columns of a user's row: 1, the outcomes, the covariates, and whether the user crossed arms.
USERS, FIRST_OUTCOME, FIRST_COVARIATE = 0, 1, 1 + len(OUTCOMES)
CROSSED = FIRST_COVARIATE + COVARIATES


class ArmSums(msgspec.Struct, frozen=True):
    experiment: Experiment  # as it stood when the sums last changed
    products: Floats  # (arms, columns, columns): for each arm, ZᵀZ over its users' rows
    first: float  # when the first user entered
    last: float  # the event time at which the sums last changed
    until: float  # no event after this time has counted

    @classmethod
    def of(cls, experiment: Experiment, enrolments: Records, signs: Floats, now: float) -> "ArmSums":
        """The sums of enrolments that count (sign 1) or are taken back (sign -1)."""
        ones = np.ones(len(enrolments))
        rows = np.column_stack((ones, *(enrolments[name] for name in ("outcomes", "covariates", "crossed"))))
        members = (enrolments["arm"] == arm for arm in range(len(experiment.arms)))
        products = np.stack([(rows[each].T * signs[each]) @ rows[each] for each in members])
        return cls(experiment, products, float(enrolments["time"].min()), now, min(now, experiment.span[1]))

    @classmethod
    def merge(cls, parts: Sequence["ArmSums"]) -> "ArmSums":
        latest = max(reversed(parts), key=lambda part: part.last)
        products = np.sum([part.products for part in parts], axis=0)
        first, until = min(part.first for part in parts), max(part.until for part in parts)
        return cls(latest.experiment, products, first, latest.last, until)
