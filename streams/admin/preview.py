"""Solves a shelf for a time or for draft rules, and publishes nothing."""

from dataclasses import dataclass, replace

from msgspec import structs

from ..records.rules import ShopRules
from ..selection.publication import build_snapshot
from ..selection.selector import choose
from ..selection.shelves import Evidence, Round
from ..selection.shop import Shop
from ..serving.snapshot import ServingSnapshot
from .clashes import refuse_clashes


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


def preview(shop: Shop, evidence: Evidence, shelf: str, at: float | None, draft: ShopRules | None) -> Preview:
    shop = shop if at is None else replace(shop, now=at)
    if draft is None:
        return Preview(shop, _solved(shop, evidence, shelf))
    drafted = replace(shop, merchandising=replace(shop.merchandising, rules=draft))
    refuse_clashes(drafted)
    baseline = _solved(shop, evidence, shelf) if shelf in shop.merchandising.rules.names else None
    return Preview(drafted, _solved(drafted, evidence, shelf), baseline)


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


def _solved(shop: Shop, evidence: Evidence, name: str) -> ServingSnapshot:
    shelf = shop.shelf(name)
    problem = _scored(shop, evidence, []).problems[name]
    return build_snapshot(problem, choose(problem, shelf), shelf)


def _scored(shop: Shop, evidence: Evidence, wanted: list[str]) -> Round:
    pacing = structs.replace(evidence.pacing, time=shop.now)  # nothing was learnt in the time between
    return Round.scored(shop, replace(evidence, pacing=pacing), wanted)
