"""Solves a shelf for a time or for draft rules, and publishes nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from ...models.codec import pack
from ..records.rules import ShopRules
from ..selection.publication import build_snapshot, decide
from ..selection.rows import KeptScores
from ..selection.scoring import Scoring
from ..selection.selector import Choice, choose
from ..selection.shelves import Evidence, Round
from ..selection.shop import Shop
from ..serving.snapshot import ServingSnapshot
from .clashes import refuse_clashes
from .interface import Serving
from .memo import Memo
from .review import review

_SCORINGS, _ROUNDS, _RESULTS = 3, 4, 64  # that an outlook keeps: the first two take tens of megabytes each


@dataclass(frozen=True)
class Preview:
    """With today's shoppers and stock, and the rules and dates of `shop.now`."""

    shop: Shop
    snapshot: ServingSnapshot
    baseline: ServingSnapshot | None = None  # the same without the draft, if that has this shelf

    @property
    def cost(self) -> float | None:
        """What the draft takes from a period's expected clicks or money, if the two compare."""
        ours, theirs = self.snapshot.kset, self.baseline.kset if self.baseline else None
        return theirs.delivers - ours.delivers if theirs and theirs.objective == ours.objective else None


class Outlook:
    """Solves under any rules and for any time, from one moment's shoppers and stock. It keeps the results."""

    def __init__(self, shop: Shop, evidence: Evidence) -> None:
        self.shop, self.evidence, self.made_at = shop, evidence, time.monotonic()
        self._scorings, self._rounds, self._results = Memo(_SCORINGS), Memo(_ROUNDS), Memo(_RESULTS)
        self._kept = KeptScores()

    def prepare(self) -> None:
        """Solve every shelf under the present rules, which each draft is compared with."""
        for name in self.shop.merchandising.rules.names:
            self._solved(self.shop, name)

    def preview(
        self, shelf: str, at: float | None, draft: ShopRules | None, *, as_live: bool = False
    ) -> Preview:
        """What the solver would choose or, `as_live`, what would be published."""
        shop = self._under(draft, at)

        def snapshot(under: Shop) -> ServingSnapshot:
            return self._published(under, shelf) if as_live else self._solved(under, shelf)[1]

        if draft is None:
            return Preview(shop, snapshot(shop))
        refuse_clashes(shop)
        is_new = shelf not in self.shop.merchandising.rules.names
        baseline = None if is_new else snapshot(self._under(None, at))
        return Preview(shop, snapshot(shop), baseline)

    def serving(self, serving: Serving, name: str, at: float | None, draft: ShopRules | None) -> Serving:
        """As if the shelf had been solved and published."""
        refuse_clashes(shop := self._under(draft, at))
        return showing(serving, shop, self._published(shop, name), self.evidence)

    def holding(self, shelf: str, items: list[str]) -> Round:
        """A scoring under the present rules, in which these items are among the shelf's candidates."""
        usual = self._round(self.shop)
        if shelf in usual.problems and set(usual.problems[shelf].items).issuperset(items):
            return usual
        return self._round(self.shop, items)

    def review(self, draft: ShopRules | None) -> list[str]:
        shop, seen = self._under(draft, None), self.evidence.aggregates.item_ids.values()
        return self._results.recall(_key(shop), lambda: review(shop, seen))

    def _published(self, shop: Shop, name: str) -> ServingSnapshot:
        """Outside auto mode the shelf keeps the items that it holds."""
        (choice, snapshot), shelf = self._solved(shop, name), shop.shelf(name)
        if shelf.override is None:
            return snapshot
        return decide(shelf, choice, self._round(shop).problems[name]).snapshot or snapshot

    def _under(self, draft: ShopRules | None, at: float | None) -> Shop:
        merchandising = replace(self.shop.merchandising, rules=draft or self.shop.merchandising.rules)
        return replace(self.shop, merchandising=merchandising, now=self.shop.now if at is None else at)

    def _round(self, shop: Shop, wanted: Sequence[str] = ()) -> Round:
        def score() -> Round:
            fields, live = shop.index.of(shop.catalogue), self._under(None, shop.now)
            # Two times with as many starts and ends behind them have the same items on sale.
            passed = tuple(np.count_nonzero(fields.numbers(name) <= shop.now) for name in ("start", "end"))
            scoring = self._scorings.recall(passed, lambda: self.evidence.scoring(live, kept=self._kept))
            return _scored(shop, self.evidence, wanted, scoring)

        return self._rounds.recall((_key(shop), *wanted), score)

    def _solved(self, shop: Shop, name: str) -> tuple[Choice, ServingSnapshot]:
        def solve() -> tuple[Choice, ServingSnapshot]:
            shelf, problem = shop.shelf(name), self._round(shop).problems[name]
            return (choice := choose(problem, shelf)), build_snapshot(problem, choice, shelf)

        return self._results.recall((_key(shop), name), solve)


def preview(shop: Shop, evidence: Evidence, shelf: str, at: float | None, draft: ShopRules | None) -> Preview:
    return Outlook(shop, evidence).preview(shelf, at, draft)


def showing(serving: Serving, shop: Shop, snapshot: ServingSnapshot, evidence: Evidence) -> Serving:
    """Serves the same shoppers a snapshot that was solved from this evidence."""
    broadcast = replace(serving.broadcast, models=evidence.models or serving.broadcast.models)
    return replace(serving, shop=replace(shop, live={snapshot.kset.shelf: snapshot}), broadcast=broadcast)


def brought_forward(shop: Shop, evidence: Evidence, name: str, items: list[str], at: float) -> list[str]:
    """A set that was proposed for now, as it should be at a later time.

    It loses what will have ended, and may gain only what starts, or is placed by a campaign, between the two.
    """
    present, later = shop.shelf(name), replace(shop, now=at)
    shelf, problem = later.shelf(name), _scored(later, evidence, items).problems[name]
    coming = present.eligibility.ineligible_among(problem.items).union(shelf.rules.placed)
    if present.rules == shelf.rules and coming <= set(items) and not shelf.eligibility.reasons(items):
        return items
    others = tuple(set(problem.items).difference(items, coming))
    rules = structs.replace(shelf.rules, banned=shelf.rules.banned + others)
    choice = choose(problem, replace(shelf, eligibility=replace(shelf.eligibility, rules=rules), live=None))
    if choice.unmet:
        raise ValueError(
            f"that proposal will not fit the rules then: see `combk preview --at`. {choice.unmet}"
        )
    return choice.items


def _key(shop: Shop) -> tuple[float, bytes]:
    """All in which one outlook's shops differ."""
    return shop.now, pack(shop.merchandising.rules)


def _scored(shop: Shop, evidence: Evidence, wanted: Sequence[str], scoring: Scoring | None = None) -> Round:
    pacing = structs.replace(evidence.pacing, time=shop.now)  # nothing was learnt in the time between
    return Round.scored(shop, replace(evidence, pacing=pacing), wanted, scoring)
