"""Names each group of users by what it likes."""

from dataclasses import dataclass

import numpy as np

from ..selection.eligibility import Eligibility
from ..selection.shop import Shelf
from ..serving.snapshot import ScoredItems

_NAMED = 2
_LIFT = 1.1  # over everyone's share, from which a liking is worth naming


@dataclass(frozen=True)
class ShopperGroup:
    number: int
    name: str
    size: int  # active shoppers


def shopper_groups(shelf: Shelf) -> list[ShopperGroup]:
    """Those of the live K-set, by number."""
    if shelf.live is None:
        return []
    groups = shelf.live.kset.groups
    likes = group_likes(shelf.live.scored, shelf.eligibility) if shelf.items else [[] for _ in groups]
    return [
        ShopperGroup(number, f"Likes {' and '.join(liked)}" if liked else "Broad tastes", group.size)
        for number, (group, liked) in enumerate(zip(groups, likes, strict=True))
    ]


def group_likes(scored: ScoredItems, eligibility: Eligibility) -> list[list[str]]:
    """The categories on which each group spends more of its clicks than everyone does, most first.

    Where the items have no categories to tell them apart, it names items.
    """
    entries = eligibility.fields(scored.items).items
    labels = [entry.category or "" for entry in entries]
    if len(set(labels) - {""}) < 2:
        labels = [entry.name or entry.item for entry in entries]
    names, numbers = np.unique(labels, return_inverse=True)
    clicks = scored.scores[:-1] / np.maximum(scored.weights, 1e-30)
    totals = np.stack([np.bincount(numbers, row, len(names)) for row in clicks]) + 1e-30
    shares = totals / totals.sum(axis=1, keepdims=True)
    usual = np.average(shares, axis=0, weights=scored.features.sizes + 1e-9)
    excess = np.where((shares > _LIFT * usual) & (names != ""), shares - usual, 0)
    return [[str(names[each]) for each in np.argsort(-row)[:_NAMED] if row[each]] for row in excess]
