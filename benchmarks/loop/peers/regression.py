"""A Poisson regression on top of a Gamma-Poisson prior. It has one setting for every world."""

from collections.abc import Iterator

import numpy as np

from benchmarks.loop.peers.counts import Counts, block
from benchmarks.loop.peers.like_items import LikeItems
from benchmarks.loop.peers.log import Period
from benchmarks.loop.peers.peer import Peer
from benchmarks.loop.world import ShelfSettings

ITEM_STRENGTH, USER_STRENGTH, PAIR_STRENGTH = 2.0, 5.0, 1.0  # clicks that each prior is worth
TURNS = 3  # of fitting the items and the users
RECENT = 3.0  # periods: the half-life of recent showings and clicks
RIDGE = 10.0  # pulls each coefficient towards its start
NEWTON_STEPS = 3  # in each period, from the last period's coefficients

# Each feature, and its coefficient before any showing.
START = {
    "constant": 0.0,
    "item": 1.0,
    "user": 1.0,
    "pair": 1.0,
    "like items": 0.0,
    "recent showings": 0.0,
    "recent clicks": 0.0,
    "site-wide pair": 0.5,
    "site-wide like items": 0.3,
}


class Regression(Peer):
    def __init__(self, shelf: ShelfSettings, seed: int) -> None:
        super().__init__(shelf, seed)
        self._recent = Counts(RECENT)
        self._start = self._coefficients = np.array(list(START.values()))
        self._examples: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # features, positions, clicked
        self._fitted = None  # the shape for which the features stand

    def resize(self) -> None:
        super().resize()
        self._recent.resize(self.log.shape)

    def observe(self, period: Period) -> None:
        # Each example holds the features as they stood before its showing.
        # The first period gives none: until then the rates had no level.
        if len(period.users) and self.counts.seen.nnz:
            if self._fitted is None:
                self._fit_features()
            (users, row), (items, column) = (
                np.unique(each, return_inverse=True) for each in (period.users, period.items)
            )
            features = self._features(np.minimum(users, self._fitted[0] - 1), items)
            values = [np.broadcast_to(each, (len(users), len(items)))[row, column] for each in features]
            self._examples.append((np.column_stack(values), period.positions, period.clicked))
        super().observe(period)
        self._recent.add(period, self.positions.weights)
        self._fitted = None

    def fit(self) -> None:
        self._fit_features()
        if not self._examples:
            return
        features, positions, clicked = map(np.concatenate, zip(*self._examples, strict=True))
        seen = self.positions.weights[positions]
        for _ in range(NEWTON_STEPS):
            due = seen * np.exp(features @ self._coefficients)
            slope = features.T @ (clicked - due) - RIDGE * (self._coefficients - self._start)
            step = np.linalg.solve((features.T * due) @ features + RIDGE * np.eye(len(START)), slope)
            self._coefficients = self._coefficients + step / max(1, np.abs(step).max())

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        logarithm = np.zeros((len(users), len(items)), np.float32)
        for coefficient, feature in zip(
            self._coefficients.tolist(), self._features(users, items), strict=True
        ):
            logarithm += coefficient * feature
        return np.exp(logarithm)

    def _fit_features(self) -> None:
        counts, self._fitted = self.counts, self.log.shape
        priors, users = counts.item_priors(), np.ones(self.log.shape[0], np.float32)
        item_clicks, user_clicks = counts.clicks.sum(axis=0), counts.clicks.sum(axis=1)
        for _ in range(TURNS):  # in turn, so that an item is not credited with its audience
            items = priors * (ITEM_STRENGTH + item_clicks) / (ITEM_STRENGTH + priors * (users @ counts.seen))
            users = (USER_STRENGTH + user_clicks) / (USER_STRENGTH + counts.seen @ items)
        self._items, self._users = items.astype(np.float32), users.astype(np.float32)
        self._due = counts.seen.multiply(self._users[:, None]).multiply(self._items).tocsr()
        self._browsed, self._shares = counts.site.sum(axis=1), counts.site_shares()
        self._like = LikeItems(counts.clicks, self._due, (0 * users, 0 * items), self.rng)
        spread = self._browsed, self._shares
        self._site_like = counts.site.nnz and LikeItems(counts.site, counts.site * 0, spread, self.rng)

    def _features(self, users: np.ndarray, items: np.ndarray) -> Iterator[np.ndarray | float]:
        """In the order of START. Each broadcasts to users × items."""
        yield 1.0
        yield np.log(self._items[items])
        yield np.log(self._users[users, None])
        yield _log_lift(block(self.counts.clicks, users, items), block(self._due, users, items))
        yield self._like.scores(users, items)
        yield np.log1p(block(self._recent.seen, users, items))
        yield np.log1p(block(self._recent.clicks, users, items))
        if self._site_like:
            due = np.outer(self._browsed[users], self._shares[items])
            yield _log_lift(block(self.counts.site, users, items), due)
            yield self._site_like.scores(users, items)
        else:
            yield from (0.0, 0.0)


def _log_lift(clicks: np.ndarray, due: np.ndarray) -> np.ndarray:
    return np.log((PAIR_STRENGTH + clicks) / (PAIR_STRENGTH + due))
