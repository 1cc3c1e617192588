"""How many of the clicks that are credited to the shelf would have come without it.

Where a shop does not mark its shelf's clicks, a site-wide click on an item in the window counts as a
response, whatever its place. A window's *bystanders* are items of other windows that it did not hold. Their
unmarked clicks, over those due in its first place, are the site's share of that place's clicks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Indices, Keys, find, ranges
from ..data.history import ELSEWHERE, PAIRED, SHELF, counted_clicks
from ..data.sample import TrainingSample
from ..hashing import mix
from .regression import Examples, Fit
from .signals import Signals

_PRIOR = 20  # clicks that were due and did not come
_MAX_SHARE = 0.8
_MAX_WINDOWS = 8  # before one click


@dataclass(frozen=True)
class SiteClicks:
    """Each unmarked click that joined no impression, once for each window in the period before it."""

    windows: Indices  # the window's first showing
    items: Keys

    @classmethod
    def of(cls, sample: TrainingSample, signals: Signals) -> "SiteClicks":
        entries, shown = sample.histories.entries, np.flatnonzero(signals.showings)
        loose = counted_clicks(entries) & (entries["flags"] & PAIRED == 0)
        loose &= entries["origin"] & (SHELF | ELSEWHERE) == 0
        clicks, owners = entries.compress(loose), sample.histories.owners[loose]
        # Complex numbers sort by their real parts first, so these sort by user and then by time.
        moments, firsts = np.unique(
            signals.owners[shown] + 1j * signals.records["time"][shown], return_index=True
        )
        clicked = owners + 1j * clicks["time"]
        ends = np.searchsorted(moments, clicked, "right")
        counts = np.minimum(ends - np.searchsorted(moments, clicked - 1j * sample.period), _MAX_WINDOWS)
        windows, items = shown[firsts[ranges(ends - counts, counts)]], clicks["item"].repeat(counts)
        distinct = np.unique(_pairs(windows, items), return_index=True)[1]  # a showing takes one click
        return cls(windows[distinct], items[distinct])


@dataclass(frozen=True)
class Bystanders:
    """Of one span's windows."""

    features: Floats
    weights: Floats
    clicks: float

    @classmethod
    def of(
        cls, examples: Examples, shown: Keys, drawn: Keys, features: Floats, site: SiteClicks
    ) -> "Bystanders":
        """`drawn` is a shuffle of the examples' `shown` items, and `features` are what it would have had."""
        held = _pairs(examples.windows, shown)
        absent = ~np.isin(_pairs(examples.windows, drawn), held)
        # Every click counts, by the chance that its item was drawn for its window.
        windows, numbers = np.unique(examples.windows, return_inverse=True)
        items, showings = np.unique(shown, return_counts=True)
        window, item = (
            find(windows.astype(np.uint64), site.windows.astype(np.uint64)),
            find(items, site.items),
        )
        counted = (window >= 0) & (item >= 0) & ~np.isin(_pairs(site.windows, site.items), held)
        clicks = (
            np.bincount(numbers, examples.weights)[window[counted]] @ showings[item[counted]] / len(shown)
        )
        return cls(features[absent], examples.weights[absent], float(clicks))


def site_share(spans: Sequence[Bystanders], fit: Fit, examples: Examples) -> float:
    """The share of the first place's responses that the site would have brought anyway."""
    # The fit's level is that of the last spans, and these are of all.
    level = examples.weights @ examples.clicked / (examples.weights @ fit.predict(examples).chances)
    due = level * sum(span.weights @ fit.first_place(span.features) for span in spans)
    return min(float(sum(span.clicks for span in spans) / (due + _PRIOR)), _MAX_SHARE)


def _pairs(windows: Indices, items: Keys) -> Keys:
    return mix(windows.astype(np.uint64)) ^ items
