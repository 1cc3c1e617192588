"""Decides which windows owe a place to an item that was pinned or promised a share.

Each decision needs only the user's own scores and a hash, so API replicas share no counter.
"""

import msgspec
import numpy as np

from ...models.arrays import Floats, Indices

_TIE_BREAK = 0.02  # of a log score: it parts users whose scores are the same
_TINY = 1e-30


class Promises(msgspec.Struct, frozen=True):
    """S items, each due in a share of the windows."""

    columns: Indices  # (S,) in the K-set
    shares: Floats  # (S,)
    # Users are priced in strata by the length of their history, so that the shares hold whoever comes.
    strata: Indices  # the length at which each stratum but the first begins
    prices: Floats | None = None  # (strata + 1, S) the `costs` up to which a window holds the item

    def take(self, promises: Indices, columns: Indices) -> "Promises":
        """Some of the promises, whose items now have these columns."""
        prices = None if self.prices is None else self.prices[:, promises]
        return Promises(columns, self.shares[promises], self.strata, prices)

    def costs(self, scores: Floats, places: int, lots: Floats) -> Floats:
        """(users, S): how far each item's log score is below that of the last in a window of `places`."""
        last = np.partition(scores, -places, axis=1)[:, -places, None]
        costs: Floats = np.log(np.maximum(last, _TINY) / np.maximum(scores[:, self.columns], _TINY))
        return costs + _TIE_BREAK * self._arcs(lots)

    def claims(self, scores: Floats, places: int, lots: Floats, lengths: Indices) -> Floats:
        """(users, S): above 0 where the item is due, and at most 1. The stronger claim goes first.

        A user with a history gets the items whose cost is below their price. For anyone else the shares
        lie end to end round a circle, and the user's lot picks a point on it: so each share is exact, and
        no window owes more than their sum, rounded up.
        """
        claims: Floats = 1 - self._arcs(lots) / self.shares
        if self.prices is not None and (known := lengths > 0).any():
            prices = self.prices[np.searchsorted(self.strata, lengths[known], side="right")]
            claims[known] = np.tanh(prices - self.costs(scores[known], places, lots[known]))
        return claims

    def _arcs(self, lots: Floats) -> Floats:
        """How far round the circle each lot lies from the start of each share."""
        arcs: Floats = (lots[:, None] - (np.cumsum(self.shares) - self.shares)) % 1
        return arcs
