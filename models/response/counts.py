"""Reads the real-time counts under an attribution: which clicks are responses, and which are site-wide."""

import numpy as np

from ..arrays import Floats, Keys
from ..data.counters import ITEM_COLUMNS, SHOWING_COLUMNS, Showing
from ..data.decayed import DecayedSums
from ..data.history import CLICKED
from .items import LiveCounts
from .signals import Attribution

# Half-lives in periods: of an item's popularity, of its rise, and of the evidence beyond the sample.
_POPULARITY, _RISE, _EVIDENCE = 16, 1, 4
_POPULARITY_PRIOR, _RISE_PRIOR = 1, 2  # pseudo-clicks


def site_counts(
    items: Keys,
    by_item: DecayedSums,
    showings: DecayedSums,
    attribution: Attribution,
    share: float,
    size: int,
) -> LiveCounts:
    """The items' site-wide clicks, as a `share` of the users would give them among `size` items."""

    def organic(half_life: float) -> tuple[Floats, float]:
        column, responses = ITEM_COLUMNS.index((CLICKED, half_life)), _responses(attribution, half_life)
        clicks = by_item.get(items)[:, column] - showings.get(items)[:, responses].sum(axis=1)
        total = by_item.values[:, column].sum(dtype=float) - showings.values[:, responses].sum(dtype=float)
        return share * np.maximum(clicks, 0), share * max(total, 0)

    (slow, slow_total), (fast, fast_total) = organic(_POPULARITY), organic(_RISE)
    shares = (slow + _POPULARITY_PRIOR) / (slow_total + _POPULARITY_PRIOR * size)
    return LiveCounts(
        np.log(shares * size), np.log((fast + _RISE_PRIOR) / (shares * fast_total + _RISE_PRIOR))
    )


def recent_evidence(items: Keys, showings: DecayedSums, attribution: Attribution) -> tuple[Floats, Floats]:
    """The items' recent responses, and their recent showings."""
    kinds = (Showing.ON_SHELF,) if attribution.shelf_only else (Showing.ON_SHELF, Showing.ELSEWHERE)
    counts, shown = showings.get(items), [SHOWING_COLUMNS.index((kind, _EVIDENCE)) for kind in kinds]
    return counts[:, _responses(attribution, _EVIDENCE)].sum(axis=1), counts[:, shown].sum(axis=1)


def _responses(attribution: Attribution, half_life: float) -> list[int]:
    counts = {
        Showing.SURE_CLICK: True,
        Showing.UNSURE_CLICK: attribution.trusts_unmarked,
        Showing.CLICK_ELSEWHERE: not attribution.shelf_only,
    }
    return [SHOWING_COLUMNS.index((kind, half_life)) for kind, counted in counts.items() if counted]
