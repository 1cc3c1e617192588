"""Keeps each enrolled user's outcomes: what they have done since they entered an experiment.

Histories are trimmed, so an outcome cannot be counted afresh. It moves as the count over the history does.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...models.arrays import Floats, Indices, Keys, Records, kernel
from ...models.data.history import CLICK, ORDER
from ...models.data.join import MAX_SKEW
from ...models.hashing import mix
from ..records.experiments import HOLDOUT, Experiment
from ..settings import DAY
from ..state.arm_sums import ArmSums
from ..state.earnings import CODE_BITS
from ..state.ledgers import ENROLMENT, MEASURES, OUTCOMES, PRE_PERIOD_DAYS, Ledger
from .credit import Credited
from .placements import Placer

_MEASURES, _OUTCOMES = len(MEASURES), len(OUTCOMES)
_NO_CODES = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Outcomes:
    experiments: Mapping[int, Experiment]  # by key. Enrolments in any other stay as they are
    placer: Placer

    def entering(
        self, experiment: Experiment, arms: Indices, times: Floats, owners: Indices, users: Credited
    ) -> Ledger:
        """New enrolments, with the outcomes that the histories already hold."""
        records = np.zeros(len(times), ENROLMENT)
        records["experiment"], records["arm"] = experiment.key, arms
        records["time"] = records["seen"] = times
        # Without a start, the margin keeps out a click on the first window whose clock is behind.
        ends = np.full(len(times), experiment.span[0]) if experiment.start else times - MAX_SKEW
        spans = (_count(users, owners, ends - days * DAY, ends) for days in PRE_PERIOD_DAYS)
        records["covariates"] = np.hstack([counts[:, :_MEASURES] for counts in spans])
        records["outcomes"] = self._held(ledger := Ledger(owners, records), users)
        return ledger

    def moved(self, enrolments: Ledger, old: Credited, owners: Indices, new: Credited) -> Ledger:
        """The enrolments once each `old` history has become, or has joined, its one of `owners` in `new`.

        Of a user's enrolments in one experiment, the first holds.
        """
        records, moved = enrolments.records, enrolments.given_to(owners)
        order = np.lexsort((records["arm"], records["time"]))
        keys = mix(moved.owners.astype(np.uint64)) ^ records["experiment"]
        _, firsts, groups = np.unique(keys[order], return_index=True, return_inverse=True)
        ordered, result = records[order], moved.where(order[firsts])
        # Summed apart, so that a user who did nothing keeps exactly the outcomes that they had.
        before, held = np.zeros((2, len(firsts), _OUTCOMES))
        np.add.at(before, groups, ordered["outcomes"])
        np.add.at(held, groups, self._held(enrolments, old)[order])
        result.records["outcomes"] = before + (self._held(result, new) - held)
        crossed = (ordered["crossed"] > 0) | (ordered["arm"] != result.records["arm"][groups])
        result.records["crossed"] = np.bincount(groups, crossed) > 0
        np.maximum.at(result.records["seen"], groups, ordered["seen"])
        return result

    def sums(self, old: Records, new: Records, now: float) -> Iterator[ArmSums]:
        """What replacing these enrolments does to each experiment's sums."""
        both, signs = (
            np.concatenate((old, new), dtype=ENROLMENT),
            np.repeat([-1.0, 1.0], [len(old), len(new)]),
        )
        for key, experiment in self.experiments.items():
            if (own := both["experiment"] == key).any():
                yield ArmSums.of(experiment, both[own], signs[own], now)

    def _held(self, enrolments: Ledger, users: Credited) -> Floats:
        """The outcomes, as far as the histories hold them."""
        held, records = np.zeros((len(enrolments.owners), _OUTCOMES)), enrolments.records
        for key, experiment in self.experiments.items():
            if (own := records["experiment"] == key).any():
                starts, codes = records["time"][own], self.placer.codes_under(experiment)
                ends = np.full(len(starts), experiment.span[1])
                others = [each.span for each in self.experiments.values() if each is not experiment]
                pauses = others if experiment.name == HOLDOUT else []
                held[own] = _count(users, enrolments.owners[own], starts, ends, codes, pauses)
        return held


def _count(
    users: Credited,
    owners: Indices,
    starts: Floats,
    ends: Floats,
    codes: Indices = _NO_CODES,
    pauses: Sequence[tuple[float, float]] = (),
) -> Floats:
    """Each owner's OUTCOMES from their start up to their end. `codes` are the shelves' placements."""
    entries, offsets, gaps = (
        users.histories.entries,
        users.histories.offsets,
        np.array(pauses, float).reshape(-1, 2),
    )
    return _outcomes(entries, offsets, users.windows, owners, starts, ends, codes, gaps)


@kernel
def _outcomes(
    entries: Records,
    offsets: Indices,
    windows: Keys,
    owners: Indices,
    starts: Floats,
    ends: Floats,
    codes: Indices,
    pauses: Floats,
) -> Floats:
    outcomes = np.zeros((len(owners), _OUTCOMES))
    for row, owner in enumerate(owners):
        for place in range(offsets[owner], offsets[owner + 1]):
            entry, time = entries[place], entries[place]["time"]
            is_order = entry["kind"] == ORDER
            counts = (is_order or entry["kind"] == CLICK) and starts[row] <= time < ends[row]
            for pause in range(len(pauses) if counts else 0):
                counts = counts and not pauses[pause, 0] <= time < pauses[pause, 1]
            if not counts:
                continue
            code = np.int64(windows[place]) & (2**CODE_BITS - 1)
            at = np.searchsorted(codes, code)
            on_shelf = windows[place] > 0 and at < len(codes) and codes[at] == code
            for first in range(0, _OUTCOMES if on_shelf else _MEASURES, _MEASURES):
                outcomes[row, first + is_order] += 1
                if is_order and not np.isnan(entry["value"]):
                    outcomes[row, first + 2] += entry["value"]
    return outcomes
