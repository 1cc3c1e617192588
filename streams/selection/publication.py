"""Decides what is published. Both drivers call `decide`, and do no more than store its answer."""

from dataclasses import dataclass, replace

import numpy as np

from ...solver import relative_gap
from ..records.control import Control
from ..records.kset import KSet
from ..records.times import iso
from ..serving.snapshot import ServingSnapshot
from ..settings import Settings
from ..state.models import Centres
from . import selector
from .eligibility import Eligibility
from .problem import SelectionProblem
from .selector import Choice


@dataclass(frozen=True)
class Publication:
    """What to write, all or nothing. Any part may be absent."""

    snapshot: ServingSnapshot | None = None  # goes live
    proposal: KSet | None = None  # the solver's own choice, which a merchandiser may approve
    centres: Centres | None = None


def decide(
    live: KSet | None,
    choice: Choice | None,
    problem: SelectionProblem,
    eligibility: Eligibility,
    control: Control,
    settings: Settings,
    *,
    refill: bool = True,
) -> Publication:
    """Return what follows the `live` K-set. `eligibility` holds the rules and the time.

    In auto mode that is the solver's `choice`, and otherwise the items that the control holds. Between
    solves there is no choice, and something is published only if a live item has become ineligible.
    No ineligible item ever gets through. In auto mode the next best takes its place, if `refill`.
    """
    before, solved = live.items if live else [], choice is not None
    if choice is None:
        if live is None or not eligibility.ineligible_among(before):
            return Publication()
        choice = Choice(before, live.upper_bound, live.unmet)
    override, version = control.override(eligibility.now), live.version + 1 if live else 1
    if override is None and refill and eligibility.ineligible_among(choice.items):
        choice = replace(choice, items=selector.refill(problem, eligibility, choice.items, settings))
    snapshot = build_snapshot(problem, choice, eligibility, version, settings)
    proposal = snapshot.kset if solved else None
    if override is not None:
        # Keep the live items if the override is empty, or names an item that this problem has not scored.
        if not override or not set(eligibility.eligible(override)) <= set(problem.items):
            override = before
        if not override:
            return Publication(proposal=proposal)
        snapshot = build_snapshot(problem, replace(choice, items=override), eligibility, version, settings)
    return Publication(snapshot, proposal, problem.centres)


def wanted_items(live: KSet | None, control: Control) -> list[str]:
    """The items that `decide` may publish whatever their scores, so that the problem must hold them."""
    return [*(live.items if live else ()), *control.items, *(control.approved or ())]


def build_snapshot(
    problem: SelectionProblem, choice: Choice, eligibility: Eligibility, version: int, settings: Settings
) -> ServingSnapshot:
    """Make the K-set of the choice's eligible items, with its windows."""
    k, w = settings.shelf.k, settings.shelf.w
    columns = selector.columns_of(problem, eligibility.eligible(choice.items))[:k]
    scored, explored = problem.scored.take(columns), set(problem.exploring)
    width = min(w, len(columns))
    value = problem.value(columns, width)
    bound = max(choice.upper_bound, value)
    exploring = [index for index, item in enumerate(scored.items) if item in explored]
    groups, default_window = scored.group_windows(w, exploring)
    kset = KSet(
        version=version,
        k=k,
        w=w,
        items=scored.items,
        groups=groups,
        default_window=default_window,
        exploring=exploring,
        position_weights=[] if scored.positions is None else scored.positions.round(4).tolist(),
        objective=problem.objective,
        value=value,
        upper_bound=bound,
        gap=relative_gap(value, bound),
        model_version=problem.model_version,
        event_time=iso(scored.watermark or scored.features.now),
        events=problem.events,
        fallback=problem.model_version is None,
        short=len(columns) < k,
        unmet=choice.unmet,
    )
    return ServingSnapshot(
        kset=kset,
        scored=scored,
        trending=[problem.items[column] for column in np.sort(columns)],
        forecast_version=problem.forecast_version,
        settings=settings,
        rules=eligibility.rules,
    )
