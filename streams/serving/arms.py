"""Puts shoppers into the arms of the experiments that are running."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...models.arrays import Indices, Keys
from ...models.hashing import keys_of, uniform_hash
from ..records.experiments import COMBK, EXTERNAL, HOLDOUT, Experiment, shelf_of_arm
from ..records.rules import ShopRules
from ..state.ledgers import ENROL_SECONDS, ENROLMENT, Ledger
from ..state.salts import ARM_SALT
from .snapshot import ServingSnapshot


@dataclass(frozen=True)
class Assignment:
    """What one shopper is to be served."""

    shelf: str  # whose window they get: EXTERNAL for the shop's own
    arm: str = COMBK
    experiment: str | None = None
    is_due: bool = False  # an enrolment is to be recorded with the window

    @property
    def enrolling_in(self) -> str | None:
        return self.experiment if self.is_due else None


def running(
    rules: ShopRules, shelf: str, snapshots: Mapping[str, ServingSnapshot], now: float
) -> Experiment | None:
    """The shelf's experiment, once each of its arms has a K-set.

    The holdout pauses while any experiment runs, whose other arms would otherwise pass for combk's.
    """
    if not (experiments := rules.experiments_at(now)):
        share = snapshots[shelf].settings.ingest.holdout if shelf in snapshots else 0.0
        return Experiment.holdout(share) if share else None
    for each in experiments:
        sources = {shelf_of_arm(arm, shelf) for arm in (COMBK, *each.arms)}
        if each.shelf == shelf and sources <= {EXTERNAL, *snapshots}:
            return each
    return None


def assign(
    experiment: Experiment | None,
    shelf: str,
    ids: Sequence[str],
    enrolments: Callable[[], Sequence[bytes | None]],
    now: float,
) -> list[Assignment]:
    """A shopper who has entered keeps their arm. The others draw one by their id."""
    if experiment is None:
        return [Assignment(shelf)] * len(ids)
    ledger = Ledger.decode(enrolments(), ENROLMENT)
    entered = ledger.where(ledger.records["experiment"] == experiment.key)
    arms, due = drawn_arms(experiment, keys_of(ids)), np.ones(len(ids), bool)
    arms[entered.owners] = entered.records["arm"]
    due[entered.owners] = entered.records["seen"] < now - ENROL_SECONDS
    names = map(list(experiment.shares).__getitem__, arms.tolist())
    return [
        Assignment(shelf_of_arm(arm, shelf), arm, experiment.name, is_due)
        for arm, is_due in zip(names, due.tolist(), strict=True)
    ]


def drawn_arms(experiment: Experiment, users: Keys) -> Indices:
    """Each user's place in the experiment's `shares`, by a hash of its name and their id."""
    # The holdout's name is left out, so that its users are those whom release 0.1.0 held out.
    salted = users if experiment.name == HOLDOUT else users ^ keys_of([experiment.name])
    bounds = np.cumsum(list(experiment.shares.values()))[:-1]
    return np.searchsorted(bounds, uniform_hash(salted, ARM_SALT), side="right")
