"""Why an item is on the shelf, or is not."""

import msgspec
import numpy as np

from ...solver import RulesError, best_swaps, top_windows
from ..records.kset import KSet
from ..serving.broadcast import Broadcast
from ..state.aggregates import Aggregates
from ..state.user_sample import FrozenUserSample
from .eligibility import Eligibility
from .problem import SelectionProblem, build_problem
from .selector import columns_of, solver_rules

_GROUPS_SHOWN = 5


class GroupServed(msgspec.Struct, frozen=True):
    group: int | None  # None for users not seen yet
    users: float  # whose window holds the item
    value: float


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    item: str
    selected: bool
    reason: str
    objective: str
    value: float = 0.0  # what it delivers through the windows in one period
    groups: list[GroupServed] = []  # those it serves most
    removal_cost: float | None = None  # of dropping it and leaving its place empty
    swap_with: str | None = None  # its best replacement, or the item that it would best replace
    swap_gain: float | None = None  # what that swap would change; below zero is a loss


def explain_item(
    item: str,
    aggregates: Aggregates,
    sample: FrozenUserSample,
    broadcast: Broadcast,
    eligibility: Eligibility,
) -> Explanation:
    """Build the current problem again, and judge an item against the live K-set."""
    if (snapshot := broadcast.snapshot) is None:
        raise ValueError("there is no K-set yet")
    wanted = [item, *snapshot.kset.items]
    problem = build_problem(aggregates, sample, broadcast.models, eligibility, wanted, snapshot.settings)
    known = item in eligibility.catalogue or item in aggregates.item_ids.values()
    return _explain(item, known, snapshot.kset, problem, eligibility)


def _explain(
    item: str, known: bool, kset: KSet, problem: SelectionProblem, eligibility: Eligibility
) -> Explanation:
    """Judge an item against a K-set. The problem's candidates must hold both, unless they are ineligible."""
    selected = item in kset.items
    bare = Explanation(item=item, selected=selected, reason="", objective=problem.objective)
    if ineligible := eligibility.ineligible(item):
        return msgspec.structs.replace(bare, reason=f"it is {ineligible}")
    if not (known or selected):
        return msgspec.structs.replace(bare, reason="it is in no recent event and not in the catalogue")
    members, [column] = columns_of(problem, kset.items), columns_of(problem, [item])
    if not len(members):
        return msgspec.structs.replace(bare, reason="the K-set is empty")
    width, details = min(kset.w, len(members)), {}
    try:
        rules = solver_rules(problem, eligibility, ())
        sizes, positions = problem.sizes, problem.scored.position_weights(width)
        swaps = best_swaps(problem.preferences, members, width, sizes=sizes, positions=positions, rules=rules)
        partner, gain = int(swaps.partners[column]), float(swaps.gains[column])
    except RulesError:
        partner, gain = -1, 0.0
    if partner >= 0:
        details = {"swap_with": problem.scored.items[partner], "swap_gain": gain}
    if selected:
        details |= _delivery(problem, members, column, width)
    return msgspec.structs.replace(
        bare, reason=_reason(item, kset, eligibility, partner >= 0, gain), **details
    )


def _delivery(problem: SelectionProblem, members: np.ndarray, column: int, width: int) -> dict[str, object]:
    scores, sizes = problem.preferences, problem.sizes
    places, positions = members[top_windows(scores[:, members], width)] == column, problem.scored.positions
    shown = places.any(axis=1) * sizes
    seen = shown if positions is None else places @ positions[:width] * sizes
    count = len(problem.scored.features.sizes)
    users = np.bincount(problem.groups, shown, count + 1)
    values = np.bincount(problem.groups, seen * scores[:, column], count + 1)
    leading = [group for group in np.argsort(-values)[:_GROUPS_SHOWN].tolist() if users[group]]
    return {
        "value": float(values.sum()),
        "groups": [GroupServed(g if g < count else None, float(users[g]), float(values[g])) for g in leading],
        "removal_cost": problem.value(members, width) - problem.value(members[members != column], width),
    }


def _reason(item: str, kset: KSet, eligibility: Eligibility, swappable: bool, gain: float) -> str:
    if item in eligibility.rules.pinned:
        return (
            "it is pinned"
            if item in kset.items
            else "it is pinned, but this K-set was not chosen under the pin"
        )
    if item in kset.items:
        if kset.items.index(item) in kset.exploring:
            return "it is being explored, having had few showings"
        if not swappable:
            return "no other eligible item can take its place under the rules"
        return (
            "no replacement adds as much"
            if gain <= 0
            else "it was chosen, but a replacement would now add more"
        )
    if not swappable:
        return "the rules leave no room for it"
    if gain <= 0:
        return "it adds less than any item that it could replace"
    return "it would now add value, and waits for a later K-set"
