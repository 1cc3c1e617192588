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
) -> list[Experiment]:
    """The holdout, if there is one, and then the shelf's experiment, once each of its arms has a K-set."""
    share = snapshots[shelf].settings.ingest.holdout if shelf in snapshots else 0.0
    return [Experiment.holdout(share)] * (share > 0) + [
        each
        for each in rules.experiments
        if each.shelf == shelf
        and each.span[0] <= now < each.span[1]
        and {shelf_of_arm(arm, shelf) for arm in (COMBK, *each.arms)} <= {EXTERNAL, *snapshots}
    ]


def assign(
    experiments: Sequence[Experiment],
    shelf: str,
    ids: Sequence[str],
    enrolments: Callable[[], Sequence[bytes | None]],
    now: float,
) -> list[Assignment]:
    """A shopper who has entered keeps their arm. One who is held out enters nothing else.

    The others draw an arm by their one of `ids`. `enrolments` gives their ledgers.
    """
    assignments = [Assignment(shelf)] * len(ids)
    if not experiments:
        return assignments
    ledger, keys = Ledger.decode(enrolments(), ENROLMENT), keys_of(ids)
    for experiment in experiments:
        entered = ledger.where(ledger.records["experiment"] == experiment.key)
        names, arms, due = list(experiment.shares), drawn_arms(experiment, keys), np.ones(len(ids), bool)
        arms[entered.owners] = entered.records["arm"]
        due[entered.owners] = entered.records["seen"] < now - ENROL_SECONDS
        for place, (earlier, number) in enumerate(zip(assignments, arms.tolist(), strict=True)):
            if earlier.arm == COMBK:
                arm = names[number]
                owed = bool(due[place] or earlier.is_due)
                assignments[place] = Assignment(shelf_of_arm(arm, shelf), arm, experiment.name, owed)
    return assignments


def drawn_arms(experiment: Experiment, users: Keys) -> Indices:
    """Each user's place in the experiment's `shares`, by a hash of its name and their id."""
    # The holdout's name is left out, so that its users are those whom release 0.1.0 held out.
    salted = users if experiment.name == HOLDOUT else users ^ keys_of([experiment.name])
    bounds = np.cumsum(list(experiment.shares.values()))[:-1]
    return np.searchsorted(bounds, uniform_hash(salted, ARM_SALT), side="right")
