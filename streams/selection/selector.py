"""Solves the selection problem under the rules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...models.arrays import Indices
from ...solver import Rules, RulesError, solve
from ..records.rules import ShelfRules
from ..settings import Settings
from .candidates import catalogue_column
from .eligibility import Eligibility
from .problem import SelectionProblem


@dataclass(frozen=True)
class Choice:
    items: list[str]
    upper_bound: float
    unmet: str | None = None  # why the rules cannot be met


class Categorised(Protocol):
    """Items as the rules see them."""

    @property
    def items(self) -> list[str]: ...

    @property
    def categories(self) -> list[str | None]: ...


@dataclass(frozen=True)
class Listing:
    """Items that have no scores of ours."""

    items: list[str]
    categories: list[str | None]


def choose(
    problem: SelectionProblem, eligibility: Eligibility, previous: Sequence[str], settings: Settings
) -> Choice:
    """Find the best K-set. If the rules clash, keep what is still eligible of the previous one."""
    try:
        return _solve(problem, eligibility, previous, (), settings)
    except RulesError as error:
        bans_alone = Eligibility(
            eligibility.catalogue, ShelfRules(banned=eligibility.rules.banned), eligibility.now
        )
        free = _solve(problem, bans_alone, (), (), settings)
        return Choice(eligibility.eligible(previous) or free.items, free.upper_bound, str(error))


def refill(
    problem: SelectionProblem, eligibility: Eligibility, previous: Sequence[str], settings: Settings
) -> list[str]:
    """Replace the ineligible items and keep the rest, which is much quicker than `choose`."""
    kept = eligibility.eligible(previous)
    try:
        return _solve(problem, eligibility, previous, kept, settings).items
    except RulesError:  # the next full solve may still meet the rules
        return kept


def columns_of(problem: Categorised, items: Sequence[str]) -> Indices:
    """Find those of the items that are candidates."""
    columns = {item: column for column, item in enumerate(problem.items)}
    return np.array([columns[item] for item in dict.fromkeys(items) if item in columns], np.int64)


def solver_rules(
    problem: Categorised,
    eligibility: Eligibility,
    previous: Sequence[str],
    pinned: Sequence[str] = (),
) -> Rules:
    items, rules = problem.items, eligibility.rules
    return Rules(
        pinned=columns_of(problem, [*rules.pinned, *pinned]),
        banned=[column for column, item in enumerate(items) if eligibility.ineligible(item)],
        categories=problem.categories,
        minimum=rules.minimum,
        maximum=rules.maximum,
        costs=catalogue_column(items, eligibility.catalogue, "cost", 0),
        budget=rules.budget,
        previous=columns_of(problem, previous) if previous else None,
        max_changes=rules.max_changes,
    )


def feasible_k(listing: Categorised, eligibility: Eligibility, k: int) -> int:
    """K, or as many as the eligible items and the category maxima allow."""
    pairs, maximum = zip(listing.items, listing.categories, strict=True), eligibility.rules.maximum
    counts = Counter(category or "" for item, category in pairs if not eligibility.ineligible(item))
    return min(k, sum(min(count, maximum.get(category, count)) for category, count in counts.items()))


def _solve(
    problem: SelectionProblem,
    eligibility: Eligibility,
    previous: Sequence[str],
    kept: Sequence[str],
    settings: Settings,
) -> Choice:
    k = feasible_k(problem, eligibility, settings.shelf.k)
    if not k:
        return Choice([], 0.0)

    def attempt(pinned: Sequence[str]) -> Choice:
        result = solve(
            problem.preferences,
            k,
            min(settings.shelf.w, k),
            sizes=problem.sizes,
            positions=problem.scored.position_weights(min(settings.shelf.w, k)),
            method="topk" if problem.model_version is None else "rnhs",
            seed=settings.model.seed,
            rules=solver_rules(problem, eligibility, previous, pinned),
            start=columns_of(problem, eligibility.eligible(previous)[:k]) if previous else None,
        )
        return Choice([problem.items[column] for column in result.items], result.upper_bound)

    exploring = [] if kept else problem.exploring
    while exploring:  # exploring gives way to the rules
        try:
            return attempt(exploring)
        except RulesError:
            exploring = exploring[: len(exploring) // 2]
    return attempt(kept)
