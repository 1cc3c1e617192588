"""Hierarchical Thompson sampling, on Gamma-Poisson posteriors."""

from typing import ClassVar

import numpy as np

from benchmarks.loop.peers.counts import block, by_category
from benchmarks.loop.peers.peer import Peer
from benchmarks.loop.world import ShelfSettings

PAIR_SPREAD = 0.25  # of the temperature: a pair is seen a few times, so exploring it pays less than an item


class Thompson(Peer):
    """A rate is the item's, times the user's lift on its category, times the pair's lift on that.

    `item`, `category` and `pair` are the clicks that each level's prior is worth.
    `site` is what a site-wide click counts for. `temperature` scales each posterior's spread: 1 is
    Thompson's rule, and 0 is greedy.
    """

    GRID: ClassVar = {
        "temperature": (0.5, 0, 1),
        "item": (1, 0.3),
        "pair": (1, 0.2, 4),
        "category": (3, 50),
        "half_life": (np.inf, 4),
        "site": (1, 0.3),
    }

    def __init__(
        self,
        shelf: ShelfSettings,
        seed: int,
        *,
        temperature: float,
        item: float,
        pair: float,
        category: float,
        half_life: float,
        site: float,
    ) -> None:
        super().__init__(shelf, seed, half_life)
        self._item, self._category, self._pair = item, category, pair
        self._temperature, self._site = temperature, site

    def fit(self) -> None:
        counts, categories = self.counts, self.log.categories
        self._rates = counts.item_rates(self._item).astype(np.float32)
        # Site-wide clicks narrow an item's rate too, but less than their number says: they are not showings.
        self._item_shapes = (
            self._item + counts.clicks.sum(axis=0) + self._site * counts.site.sum(axis=0) ** 0.5
        )
        self._clicks = counts.clicks + counts.site * np.float32(self._site)
        self._shelf_due = counts.seen.multiply(self._rates).tocsr()
        # A user's site-wide clicks fall due on each item by its share of everyone's.
        self._browsed, self._shares = self._site * counts.site.sum(axis=1), counts.site_shares()
        due = by_category(self._shelf_due, categories)
        due += np.outer(self._browsed, np.bincount(categories, self._shares))
        self._lifts = (self._category + by_category(self._clicks, categories)) / (self._category + due)

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        # Draws for pairs would average out over the users, so the K-set explores by item alone.
        return self._posterior(users, items)[0] * self._noise(self._item_shapes[items])

    def window_scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        means, pair_shapes = self._posterior(users, items)
        # One Gamma with the relative variances of both levels, drawn for each user apart.
        return means * self._noise(1 / (PAIR_SPREAD**2 / pair_shapes + 1 / self._item_shapes[items]))

    def _posterior(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lifts = self._lifts[users][:, self.log.categories[items]]
        shapes = self._pair + block(self._clicks, users, items)
        due = block(self._shelf_due, users, items) + np.outer(self._browsed[users], self._shares[items])
        return self._rates[items] * lifts * shapes / (self._pair + lifts * due), shapes

    def _noise(self, shapes: np.ndarray) -> np.ndarray | float:
        if not self._temperature:
            return 1.0
        shapes = (shapes / self._temperature**2).astype(np.float32)
        return self.rng.standard_gamma(shapes, dtype=np.float32) / shapes
