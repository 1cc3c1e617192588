"""What an experiment has shown so far: each arm's figures, the lifts, and a verdict."""

import math
from collections import Counter
from typing import Literal

import msgspec
import numpy as np
from msgspec import structs

from ...models.arrays import Floats
from ..records.experiments import HOLDOUT, Experiment, Measure
from ..records.rules import ShopRules
from ..records.times import iso
from ..settings import Settings
from ..state.arm_sums import CROSSED, FIRST_OUTCOME, USERS, ArmSums
from ..state.ledgers import OUTCOMES
from . import statistics
from .statistics import ALPHA, MISMATCH_ALPHA, Means
from .verdicts import Arm, Comparison, Figure, Status, verdict

_STOPPING_SECONDS = 60.0  # that an `end` may take to reach the workers
_OVERRAN = " Its end was put back afterwards, so these figures run past it."


class ExperimentReport(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    shelf: str | None  # None for the holdout, which runs on all
    state: Literal["scheduled", "running", "paused", "ended"]
    start: str | None
    end: str | None
    first_entry: str | None
    measure: Measure  # that the verdict is on
    control: str
    arms: list[Arm]  # the control is last
    sizes_p: float  # the chance of arms' sizes so far from their shares, however often one looks
    status: Status
    winner: str | None
    seconds_left: float | None  # until a verdict, if the lift is what it now seems
    verdict: str


def reports(
    sums: dict[int, ArmSums], rules: ShopRules, settings: Settings, now: float
) -> list[ExperimentReport]:
    """Those that are declared, and then those that only the books still know. The latest are first."""
    share = settings.ingest.holdout
    declared = {
        each.key: each for each in [*[Experiment.holdout(share)] * (share > 0), *rules.experiments[::-1]]
    }
    former = sorted((each for key, each in sums.items() if key not in declared), key=lambda each: -each.last)

    def measure(experiment: Experiment) -> Measure:
        own = rules.shelves.get(experiment.shelf, rules).objective or settings.model.objective
        return experiment.measure or ("clicks" if own == "engagement" else own)

    found = [report(each, sums.get(key), measure(each), now) for key, each in declared.items()]
    if share > 0 and (others := rules.experiments_at(now)):
        paused = f"It is paused while {others[0].name} runs. {found[0].verdict}"
        found[0] = structs.replace(found[0], state="paused", verdict=paused)
    names = Counter(each.name for each in found)
    for each in former:
        names[name := each.experiment.name] += 1
        said = report(each.experiment, each, measure(each.experiment), now, stopped=each.until)
        found.append(
            said if names[name] == 1 else structs.replace(said, name=f"{name} (earlier {names[name] - 1})")
        )
    return found


def report(
    experiment: Experiment, sums: ArmSums | None, measure: Measure, now: float, stopped: float = math.inf
) -> ExperimentReport:
    """`stopped` is when the counting ended, for an experiment that was taken out of the rules."""
    shares, (start, end) = experiment.shares, experiment.span
    products = sums.products if sums else np.zeros((len(shares), CROSSED + 1, CROSSED + 1))
    control, users = list(shares).index(experiment.baseline), np.rint(products[:, USERS, USERS])
    figures = {name: _figures(products, name, control) for name in OUTCOMES}
    arms = [
        Arm(
            name,
            share,
            int(users[number]),
            round(products[number, USERS, CROSSED]),
            {outcome: figures[outcome][number] for outcome in OUTCOMES},
        )
        for number, (name, share) in enumerate(shares.items())
    ]
    arms.sort(key=lambda arm: (arm.name == experiment.baseline, arm.name))
    sizes_p = statistics.mismatch_chance(users, np.array(list(shares.values())))
    ended, end = now >= end or stopped < math.inf, min(end, stopped)
    overran = sums is not None and sums.until > end + _STOPPING_SECONDS
    end = sums.until if sums and overran else end
    elapsed = max(min(now, end) - sums.first, 0) if sums else 0.0
    said = verdict(arms, measure, elapsed, ended=ended, mismatched=sizes_p < MISMATCH_ALPHA)
    scheduled = now < start and not (ended or sums)
    return ExperimentReport(
        name=experiment.name,
        shelf=None if experiment.name == HOLDOUT else experiment.shelf,
        state="ended" if ended else "scheduled" if scheduled else "running",
        start=iso(start) if experiment.start else None,
        end=iso(round(end, 3)) if end < math.inf else None,
        first_entry=iso(round(sums.first, 3)) if sums else None,
        measure=measure,
        control=experiment.baseline,
        arms=arms,
        sizes_p=sizes_p,
        status=said.status,
        winner=said.winner,
        seconds_left=said.seconds_left,
        verdict=f"It starts at {iso(start)}." if scheduled else said.text + _OVERRAN * overran,
    )


def _figures(products: Floats, outcome: str, control: int) -> list[Figure]:
    column = FIRST_OUTCOME + OUTCOMES.index(outcome)
    plain, adjusted = Means.of(products, column, adjusted=False), Means.of(products, column)
    events = products[:, USERS, FIRST_OUTCOME + OUTCOMES.index(outcome.replace("revenue", "orders"))]
    alpha = ALPHA / (len(products) - 1)  # Bonferroni

    def comparison(arm: int) -> Comparison | None:
        pair, base = [arm, control], float(adjusted.means[control])
        if arm == control or plain.users[pair].min() < 2 or not (events[control] and base > 0):
            return None
        smaller = float(events[pair].sum() * plain.users[pair].min() / plain.users[pair].sum())
        width = float(statistics.sequence_width(np.array(smaller), alpha))
        low, high = adjusted.lift_interval(arm, control, width)
        difference, unadjusted = float(adjusted.means[arm]) - base, plain.error(arm, control)
        error = math.sqrt(sum(adjusted.mean_variances(arm, control)))
        return Comparison(
            lift=difference / base,
            low=low,
            high=high,
            difference=difference,
            standard_error=adjusted.error(arm, control),
            plain_standard_error=unadjusted,
            variance_removed=1 - (adjusted.error(arm, control) / unadjusted) ** 2 if unadjusted else 0.0,
            growth_needed=statistics.growth_needed(difference / error, smaller, alpha) if error else None,
        )

    return [
        Figure(
            round(float(products[arm, USERS, column]), 6),
            float(plain.means[arm]),
            float(adjusted.means[arm]),
            comparison(arm),
        )
        for arm in range(len(products))
    ]
