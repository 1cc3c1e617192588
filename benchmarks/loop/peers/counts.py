"""Decayed counts by user and item."""

import numpy as np
from scipy import sparse

from benchmarks.loop.peers.log import Period

PRIOR_RATE = 0.02  # clicks per showing, until there are showings
SITE_SMOOTHING = 2.0  # clicks added to each item's site-wide count


class Counts:
    """Sparse users × items arrays, which halve in `half_life` periods."""

    def __init__(self, half_life: float = np.inf) -> None:
        self._kept = 0.5 ** (1 / half_life)
        self.seen = sparse.csr_array((0, 0), dtype=np.float32)  # showings, each by its position's weight
        self.clicks = self.seen.copy()  # on those showings
        self.site = self.seen.copy()  # clicks elsewhere

    def resize(self, shape: tuple[int, int]) -> None:
        for counts in (self.seen, self.clicks, self.site):
            counts.resize(shape)

    def add(self, period: Period, position_weights: np.ndarray) -> None:
        users, items, clicked = period.users, period.items, period.clicked
        self.seen = self._added(self.seen, users, items, position_weights[period.positions])
        self.clicks = self._added(self.clicks, users[clicked], items[clicked], 1.0)
        self.site = self._added(self.site, period.site_users, period.site_items, 1.0)

    def site_shares(self) -> np.ndarray:
        """Each item's share of the site-wide clicks. Without any, all are equal."""
        clicks = self.site.sum(axis=0) + SITE_SMOOTHING
        return clicks / clicks.sum()

    def item_priors(self, site: bool = True) -> np.ndarray:
        """Rates in proportion to site-wide clicks, at the level of the clicks on an average item shown."""
        shares = (
            self.site_shares() if site else np.full(self.seen.shape[1], 1 / self.seen.shape[1], np.float32)
        )
        shares = shares * len(shares)
        due, clicks = shares * self.seen.sum(axis=0), self.clicks.sum(axis=0)
        # A few winners get most showings. Capping each item's say keeps them from raising the untried.
        say = 1 / (1 + due * PRIOR_RATE)
        return shares * (1 + say @ clicks) / (1 / PRIOR_RATE + say @ due)

    def item_rates(self, strength: float, site: bool = True) -> np.ndarray:
        """Each item's Gamma-Poisson mean, under a prior that is worth `strength` clicks."""
        priors = self.item_priors(site)
        return priors * (strength + self.clicks.sum(axis=0)) / (strength + priors * self.seen.sum(axis=0))

    def _added(
        self, counts: sparse.csr_array, users: np.ndarray, items: np.ndarray, amounts: np.ndarray | float
    ) -> sparse.csr_array:
        amounts = np.broadcast_to(amounts, len(users)).astype(np.float32)
        return counts * np.float32(self._kept) + sparse.csr_array((amounts, (users, items)), counts.shape)


def block(counts: sparse.csr_array, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The dense users × items part."""
    rows = counts[users]
    return (rows if len(items) == counts.shape[1] else rows[:, items]).toarray()


def by_category(counts: sparse.csr_array, categories: np.ndarray) -> np.ndarray:
    """Users × categories sums."""
    return counts @ np.eye(categories.max() + 1, dtype=np.float32)[categories]
