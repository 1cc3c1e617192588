"""The baselines (trending, repeat-click rerankers, ALS and CTR), and their grid search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from ...models.arrays import Floats, Indices, Keys, find
from ...models.hashing import uniform_hash
from ...streams.serving.policies import Policy, Users
from ...streams.serving.windows import best_windows
from .interactions import Interactions
from .measures import merit, parts_of
from .results import CLICK_RATE
from .scoring import Recommendations, user_batches
from .top_k import ShelfConstraints, TopKPolicy

_ALS_FLOOR = 0.05  # added to ALS's scores, so that the trend can still rank the items that it puts at zero
_TREND_PRIOR = 30  # showings that smooth the click rates under a reranker: the middle of the CTR grid
_VALIDATION_USERS = 10_000  # about the most that the grid search scores

Hyperparameters = dict[str, Any]


class TrainingData:
    """The interactions with eligible items up to `now`, and cached statistics of them.

    Half-lives and horizons are in periods. Columns are positions among the eligible items.
    """

    def __init__(
        self, interactions: Interactions, now: float, period: float, constraints: ShelfConstraints
    ) -> None:
        self.constraints, self._keys = constraints, constraints.eligible.keys
        history, order = interactions.until(now), np.argsort(self._keys)
        positions = find(self._keys[order], history.item)
        self._rows, self._columns = history.where(positions >= 0), order[positions[positions >= 0]]
        self._ages = (now - self._rows.time) / period
        self.counts, self.trending = cache(self._counts), cache(self._trending)
        self.user_clicks, self.factors = cache(self._user_clicks), cache(self._factors)

    @property
    def users(self) -> Keys:
        """Sorted, and in the order of the rows of `user_clicks` and `factors`."""
        return self._rows.users

    def _weights(self, measure: str, half_life: float) -> Floats:
        decay = np.exp2(np.maximum(-self._ages / half_life, -500))  # the floor keeps old clicks above zero
        weights: Floats = self._rows.amounts[measure] * decay
        return weights

    def _counts(self, measure: str, half_life: float) -> Floats:
        """Each item's exponentially decayed total of a measure."""
        weights = self._weights(measure, half_life)
        return np.bincount(self._columns, weights, len(self._keys)).astype(np.float64)

    def click_rates(self, half_life: float, prior: float, towards: str, bare_clicks: bool) -> Floats:
        """Each item gets `prior` more showings, at the "mean" rate or at "zero", so one click cannot win.

        With `bare_clicks`, a click that has no impression counts as a clicked showing.
        """
        parts = ("clicks", "showings") if bare_clicks else parts_of(CLICK_RATE)
        clicks, showings = (self.counts(part, half_life) for part in parts)
        rate = clicks.sum() / showings.sum() if towards == "mean" and showings.any() else 0
        return np.asarray((clicks + prior * rate) / (showings + prior + 1e-9))

    def trend(self, trend_of: str, half_life: float) -> Floats:
        if trend_of == CLICK_RATE:
            return self.click_rates(half_life, _TREND_PRIOR, "mean", bare_clicks=False)
        return self.counts(trend_of, half_life)

    def _trending(self, trend_of: str, half_life: float) -> TopKPolicy:
        return self.constraints.top_k(self.trend(trend_of, half_life))

    def _user_clicks(self, half_life: float, horizon: float | None = None) -> sparse.csr_matrix:
        """The user-item matrix of decayed clicks."""
        weights = self._weights("clicks", half_life)
        kept = (weights > 0) & (self._ages <= (horizon or np.inf))
        cells = self._rows.owners[kept], self._columns[kept]
        return sparse.csr_matrix((weights[kept], cells), (len(self.users), len(self._keys)))

    def _factors(self, rank: int, half_life: float) -> tuple[Floats, Floats]:
        """Factorise `user_clicks` by implicit-feedback ALS: return the users' and the items' factors."""
        from implicit.cpu.als import AlternatingLeastSquares

        # Clicked items alone, in key order, so that later events cannot affect the random initialisation.
        clicked = np.unique(self.user_clicks(half_life).indices)
        clicked = clicked[np.argsort(self._keys[clicked])]
        confidence = self.user_clicks(half_life)[:, clicked].astype(np.float32)
        confidence.data = 1 + 10 * np.log1p(confidence.data)
        items = np.zeros((len(self._keys), rank), np.float32)
        if not len(clicked):
            return np.zeros((confidence.shape[0], rank), np.float32), items
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(rank, regularization=30, iterations=8, random_state=0)
            model.fit(confidence, show_progress=False)
        items[clicked] = model.item_factors
        return model.user_factors, items


@dataclass(frozen=True)
class RerankingPolicy:
    """Reranks the trending K for each known user. Ties and cold users follow the trend."""

    trending: TopKPolicy
    known: Keys  # sorted
    scores: Callable[[Indices], Floats]  # from positions in `known` to (users, K)

    @property
    def items(self) -> list[str]:
        return self.trending.items

    def windows(self, users: Users) -> Indices:
        windows, rows = self.trending.windows(users), find(self.known, users.keys)
        windows[rows >= 0] = best_windows(self.scores(rows[rows >= 0]), windows.shape[1])
        return windows


@dataclass(frozen=True)
class Baseline:
    fit: Callable[..., Policy]  # takes TrainingData, and hyperparameters by name
    grid: Mapping[str, Sequence[Any]]  # the first value of each hyperparameter wins a tie
    measure: str  # what the grid search maximises

    @property
    def grid_points(self) -> list[Hyperparameters]:
        return [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]

    def grid_totals(self, data: TrainingData, test: Interactions) -> Floats:
        """What each grid point delivers in `test` of each part of the measure, (points, parts)."""
        amounts = np.stack([test.amounts[part] for part in parts_of(self.measure)], axis=1)
        users = list(user_batches(test))
        served = (Recommendations.of(self.fit(data, **point), users) for point in self.grid_points)
        return np.array([amounts[each.delivered(test)].sum(axis=0, dtype=np.float64) for each in served])

    def grid_scores(self, data: TrainingData, test: Interactions) -> Floats:
        """The merit of each grid point in `test`."""
        return merit(self.measure, self.grid_totals(data, test))

    def tune(self, data: TrainingData, validation: Interactions) -> Hyperparameters:
        """Return the grid point that does best for a sample of the validation period's users."""
        counts = np.any([validation.amounts[part] > 0 for part in parts_of(self.measure)], axis=0)
        validation = validation.where(np.asarray(counts))
        sample = validation.where(
            uniform_hash(validation.user, 0) * len(validation.users) < _VALIDATION_USERS
        )
        return self.grid_points[int(np.argmax(self.grid_scores(data, sample)))]


def baselines(measure: str, impressions: bool) -> dict[str, Baseline]:
    """The baselines that apply. Where the measure is not clicks, they may follow its trend instead."""
    trend: dict[str, Sequence[Any]] = {
        "trend_of": tuple(dict.fromkeys((measure, "clicks"))),
        "half_life": (1, 1 / 2, 2, 1 / 4, 4, 1 / 8, 1 / 16, 16),
    }
    own_first = trend | {"own_half_life": (4, 1, 16, 1 / 4), "horizon": (None, 2)}
    # Trending by the click rate would repeat "ctr".
    plain = trend | {"trend_of": ("clicks",)} if measure == CLICK_RATE else trend
    found = {
        "trending": Baseline(_trending, plain, measure),
        "own-first": Baseline(_own_first, own_first, measure),
        "own-last": Baseline(_own_last, trend | {"horizon": (None, 2)}, measure),
    }
    if find_spec("implicit"):
        als = trend | {"rank": (16, 64), "own_half_life": (8, 1), "lean": (0, 0.5, 1)}
        found["als"] = Baseline(_als, als, measure)
    if impressions:
        rates: dict[str, Sequence[Any]] = {
            "half_life": (16, 4, 1, 1 / 4),
            "prior": (10, 0, 1, 30, 100, 300),
            "towards": ("mean", "zero"),
            "bare_clicks": (False, True),
        }
        found["ctr"] = Baseline(_ctr, rates, measure)
    return found


def _trending(data: TrainingData, trend_of: str, half_life: float) -> Policy:
    return data.trending(trend_of, half_life)


def _own_first(
    data: TrainingData, trend_of: str, half_life: float, own_half_life: float, horizon: float | None
) -> Policy:
    """Rank the trending K by the user's own decayed clicks."""
    trending = data.trending(trend_of, half_life)
    clicks = data.user_clicks(own_half_life, horizon)[:, trending.columns]
    return RerankingPolicy(trending, data.users, lambda rows: clicks[rows].toarray())


def _own_last(data: TrainingData, trend_of: str, half_life: float, horizon: float | None) -> Policy:
    """Move the items that the user has clicked to the end of the trending K."""
    trending = data.trending(trend_of, half_life)
    clicks = data.user_clicks(1, horizon)[:, trending.columns]
    return RerankingPolicy(trending, data.users, lambda rows: clicks[rows].toarray() == 0)


def _als(
    data: TrainingData, trend_of: str, half_life: float, rank: int, own_half_life: float, lean: float
) -> Policy:
    """Rank the trending K by ALS, times the trend to the power `lean`."""
    trending = data.trending(trend_of, half_life)
    user_factors, item_factors = data.factors(rank, own_half_life)
    trend = np.maximum(data.trend(trend_of, half_life)[trending.columns], 0) ** lean

    def scores(rows: Indices) -> Floats:
        affinity = np.maximum(user_factors[rows] @ item_factors[trending.columns].T, 0)
        return np.asarray((affinity + _ALS_FLOOR) * trend)

    return RerankingPolicy(trending, data.users, scores)


def _ctr(data: TrainingData, half_life: float, prior: float, towards: str, bare_clicks: bool) -> Policy:
    """One fixed window of the highest smoothed click rates (Eq. 2)."""
    return data.constraints.top_k(data.click_rates(half_life, prior, towards, bare_clicks))
