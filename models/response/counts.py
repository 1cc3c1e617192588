"""Reads the real-time counts under an attribution: which clicks are responses, and which are site-wide."""

import numpy as np

from ..arrays import Floats, Keys, Mask
from ..data.counters import ITEM_COLUMNS, SHOWING_COLUMNS, Showing
from ..data.decayed import DecayedSums
from ..data.history import CLICKED, FIRST
from .items import LiveCounts
from .signals import Attribution

# Half-lives in periods: of an item's popularity, of its rise, and of the evidence beyond the sample.
_POPULARITY, _RISE, _EVIDENCE = 16, 1, 4
_POPULARITY_PRIOR, _RISE_PRIOR = 1.5, 4  # pseudo-clicks
# Until the shop has many more site-wide clicks than this, a few of them say little of an item.
_SHOP_PRIOR = 50
# An item's clicks count up to so many, plus this multiple of what its new clickers usually bring.
_FREE_CLICKS, _PEOPLE_MULTIPLE = 1, 3
# Live showings are scaled down if all items together have too few clicks: those may still be to come.
_LEVEL_PRIOR = 20


def site_counts(
    items: Keys,
    by_item: DecayedSums,
    showings: DecayedSums,
    attribution: Attribution,
    share: float,
    size: int,
) -> LiveCounts:
    """The items' site-wide clicks, as a `share` of the users would give them among `size` items."""
    item_counts, showing_counts = by_item.get(items), showings.get(items)

    def organic(half_life: float) -> tuple[Floats, float]:
        column, responses = ITEM_COLUMNS.index((CLICKED, half_life)), _responses(attribution, half_life)
        clicks = item_counts[:, column] - showing_counts[:, responses].sum(axis=1)
        total = by_item.values[:, column].sum(dtype=float) - showings.values[:, responses].sum(dtype=float)
        return share * clicks.clip(0, _most_clicks(items, by_item, half_life)), share * max(total, 0)

    (slow, slow_total), (fast, fast_total) = organic(_POPULARITY), organic(_RISE)
    shares = (slow + _POPULARITY_PRIOR) / (slow_total + _POPULARITY_PRIOR * size)
    rise, weight = (
        (fast + _RISE_PRIOR) / (shares * fast_total + _RISE_PRIOR),
        slow_total / (slow_total + _SHOP_PRIOR),
    )
    return LiveCounts(weight * np.log(shares * size), weight * np.log(rise))


def beyond_sample(
    items: Keys, by_item: DecayedSums, showings: DecayedSums, sampled: DecayedSums, attribution: Attribution
) -> tuple[Floats, Floats]:
    """The items' recent responses and showings that the sample did not hold."""
    kinds = (Showing.ON_SHELF,) if attribution.shelf_only else (Showing.ON_SHELF, Showing.ELSEWHERE)
    counts, shown = (
        showings.get(items) - sampled.get(items),
        [SHOWING_COLUMNS.index((kind, _EVIDENCE)) for kind in kinds],
    )
    responses = counts[:, _responses(attribution, _EVIDENCE)].sum(axis=1)
    return responses.clip(0, _most_clicks(items, by_item, _EVIDENCE)), counts[:, shown].sum(axis=1).clip(0)


def shown_anywhere(items: Keys, showings: DecayedSums, attribution: Attribution) -> Floats:
    """The items' recent showings, or 0 where only the shelf's own count."""
    columns = [SHOWING_COLUMNS.index((kind, _EVIDENCE)) for kind in (Showing.ON_SHELF, Showing.ELSEWHERE)]
    shown: Floats = showings.get(items)[:, columns].sum(axis=1).clip(0) * (not attribution.shelf_only)
    return shown


def has_clickers(items: Keys, by_item: DecayedSums) -> Mask:
    """Mark the items that more than one user has lately clicked for the first time."""
    marked: Mask = by_item.get(items)[:, ITEM_COLUMNS.index((FIRST, 4))] > 1.01
    return marked


def level(responses: Floats, expected: Floats) -> float:
    return min(float((responses.sum() + _LEVEL_PRIOR) / (expected.sum() + _LEVEL_PRIOR)), 1)


def _most_clicks(items: Keys, by_item: DecayedSums, half_life: float) -> Floats:
    """Bounds each item's clicks by its new clickers, so that a few accounts cannot pile them up over time."""
    clicks, firsts = ITEM_COLUMNS.index((CLICKED, half_life)), ITEM_COLUMNS.index((FIRST, 4))
    totals = by_item.values[:, [clicks, firsts]].sum(axis=0, dtype=float).clip(0) + 1
    most: Floats = _FREE_CLICKS + _PEOPLE_MULTIPLE * totals[0] / totals[1] * by_item.get(items)[
        :, firsts
    ].clip(0)
    return most


def _responses(attribution: Attribution, half_life: float) -> list[int]:
    counts = {
        Showing.SURE_CLICK: True,
        Showing.UNSURE_CLICK: attribution.trusts_unmarked,
        Showing.CLICK_ELSEWHERE: not attribution.shelf_only,
    }
    return [SHOWING_COLUMNS.index((kind, half_life)) for kind, counted in counts.items() if counted]
