"""Puts shoppers into the arms of the experiments that are running."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...models.arrays import Indices, Keys
from ...models.hashing import keys_of, uniform_hash
from ..records.experiments import COMBK, EXTERNAL, HOLDOUT, Experiment, shelf_of_arm
from ..records.rules import ShopRules
from ..records.served import Enrolment
from ..state.ledgers import ENROL_SECONDS, ENROLMENT, Ledger
from ..state.salts import ARM_SALT
from .snapshot import ServingSnapshot


@dataclass(frozen=True)
class Assignment:
    """What one shopper is to be served."""

    shelf: str  # whose window they get: EXTERNAL for the shop's own
    arm: str = COMBK
    experiment: str | None = None
    enrolment: Enrolment | None = None  # to be recorded with the window, where one is due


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

    `ids` are as the shop gave them, so an anonymous id draws the same arm while its sign-in is on its way.
    `enrolments` gives the ledgers of the users that they stand for.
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
                record = Enrolment(user=ids[place], time=now, experiment=experiment.name, arm=arm)
                owed = record if due[place] or earlier.enrolment else None
                assignments[place] = Assignment(shelf_of_arm(arm, shelf), arm, experiment.name, owed)
    return assignments


def drawn_arms(experiment: Experiment, users: Keys) -> Indices:
    """Each user's place in the experiment's `shares`, by a hash of its name and their id."""
    # The holdout's name is left out, so that its users are those whom release 0.1.0 held out.
    salted = users if experiment.name == HOLDOUT else users ^ keys_of([experiment.name])
    bounds = np.cumsum(list(experiment.shares.values()))[:-1]
    return np.searchsorted(bounds, uniform_hash(salted, ARM_SALT), side="right")
