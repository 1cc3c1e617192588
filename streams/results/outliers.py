"""Names the items that need a merchandiser: duds, and those that will soon be sold out."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betainc, pdtr

from ...models.arrays import Floats, Mask
from ..settings import DAY
from ..state.earnings import BANDS
from ..state.stock_levels import StockLevels

DUD_RATIO = 0.5  # of the clicks that its shelf's average item gets in the same places
DUD_ALPHA = 0.05  # the chance of naming any item that is not one

SELL_OUT_SECONDS = 2 * DAY  # how far ahead to look, and how far back for the rate of sales
SELL_OUT_CHANCE = 0.5
_SHORTEST_SPAN = 600.0  # seconds of sales, so that a new stock figure and one order are no trend


def band_weights(positions: Sequence[float]) -> Floats:
    """How much a showing in each of the BANDS is seen. An unknown place counts as the average one."""
    weights = np.array(positions or [1.0])
    within = [
        weights[start - 1 : end - 1]
        for start, end in zip(BANDS[1:], [*BANDS[2:], len(weights) + 1], strict=True)
    ]
    return np.array([weights.mean(), *(each.mean() if len(each) else weights[-1] for each in within)])


def duds(clicks: Floats, expected: Floats) -> Mask:
    """Mark the items with under DUD_RATIO of their expected clicks, beyond Poisson chance (Bonferroni)."""
    tested = max(int(np.sum(expected > 0)), 1)
    named: Mask = pdtr(np.maximum(clicks, 0), DUD_RATIO * expected) < DUD_ALPHA / tested
    return named


def sell_out_chances(
    stock: StockLevels, items: Sequence[str], now: float, horizons: Floats
) -> tuple[Floats, Floats]:
    """Return each item's days of stock at its recent rate, and the chance that it is gone within its horizon.

    Sales are Poisson at a rate known only from the recent ones, so the prediction is negative binomial.
    Both are NaN for an item without a limit or without sales.
    """
    counted = np.array([figure.time if (figure := stock.figure(item)) else 0.0 for item in items])
    spans = np.clip(now - counted, _SHORTEST_SPAN, SELL_OUT_SECONDS)
    sold, left = stock.sold(items, now - spans), stock.left_of(items)
    sold[(sold <= 0) | ~(left > 0)] = np.nan
    chances = betainc(np.ceil(left), sold, horizons / (horizons + spans))
    return left / sold * spans / DAY, chances
