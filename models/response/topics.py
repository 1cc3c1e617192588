"""Tastes as topics: a Poisson factorisation of clicks against those expected.

A user clicks an item `expected * sum(mixture[k] * loading[k])` times. Showings and site-wide browsing both
add to `expected`, so one set of loadings learns from both, and an item that a user never saw is no dislike.
"""

import msgspec
import numpy as np

from ..arrays import Floats, Indices, Records, kernel
from .pairs import Pairs, PairSums
from .params import FEATURE_PARAMS, TasteParams
from .queries import Queries, fading
from .signals import ORGANIC, RESPONSE, SHOWING, Signals


class Topics(msgspec.Struct, frozen=True):
    """C independent factorisations with T topics each, side by side."""

    loadings: Floats  # (N, C * T) an item's lift for a user of one topic
    browsing: Floats  # (C, T) the loadings' mean over all site-wide clicks

    def tastes(
        self,
        signals: Signals,
        rows: Indices,
        rates: Floats,
        queries: Queries,
        queried: Indices,
        period: float,
        min_age: float,
    ) -> Floats:
        """Return (3, Q): each pair's lift from the whole history and from its latest clicks, and how many
        recent clicks were on like items. `rows` and `rates` are of each signal's item.
        """
        params = FEATURE_PARAMS.taste_prior, FEATURE_PARAMS.rank_decay
        ages = FEATURE_PARAMS.recent_half_life * period, min_age
        model = self.loadings, self.browsing
        return _follow(signals.records, rows, rates, queries, queried, model, params, ages)


class TopicTrainer:
    """Collapsed variational Bayes (CVB0). A click is left out of its own topic's evidence, so where the data
    hold no tastes the loadings stay at 1. Each `fit` goes on from the last.
    """

    def __init__(self, pairs: Pairs, categories: Indices, params: TasteParams, rng: np.random.Generator):
        self._categories, self._params, self._passes = categories, params, params.first_passes
        self._factors = [
            tuple(
                rng.gamma(0.7, size=(size, params.topics)).astype(np.float32) + 1e-3 for size in pairs.shape
            )
            for _ in range(params.chains)
        ]
        self._shares: list[Floats] = []  # of each clicked pair, by topic
        self._clicked = np.zeros(0, np.int64)

    def fit(self, sums: PairSums) -> Topics:
        """`sums` must hold all the clicks of the last call's."""
        pairs, params = sums.pairs, self._params
        clicked, shown = np.flatnonzero(sums.clicks), np.flatnonzero(sums.expected)
        clicks = pairs.users[clicked], pairs.items[clicked], sums.clicks[clicked]
        showings = pairs.users[shown], pairs.items[shown], sums.expected[shown]
        priors = FEATURE_PARAMS.taste_prior, params.item_prior, params.category_prior
        earlier, self._shares = self._shares, []
        for chain, (mixtures, loadings) in enumerate(self._factors):
            shares = mixtures[clicks[0]] * loadings[clicks[1]]
            shares /= shares.sum(axis=1, keepdims=True)
            if earlier:
                shares[np.searchsorted(clicked, self._clicked)] = earlier[chain]
            self._shares.append(shares)
            self._factors[chain] = _factorise(
                clicks, shares, showings, sums.browsing, sums.shares, self._categories, priors, self._passes
            )
        self._clicked, self._passes = clicked, params.later_passes
        # What all users share is the item's rate, which has a better prior than these loadings have.
        usual = [mixtures.sum(axis=0) / mixtures.sum() for mixtures, _ in self._factors]
        loadings = np.hstack(
            [each / (each @ mix)[:, None] for (_, each), mix in zip(self._factors, usual, strict=True)]
        )
        return Topics(loadings, (sums.shares @ loadings).reshape(params.chains, -1))


@kernel
def _factorise(
    clicks: tuple[Indices, Indices, Floats],
    shares: Floats,
    showings: tuple[Indices, Indices, Floats],
    browsing: Floats,
    popularity: Floats,
    categories: Indices,
    priors: tuple[float, float, float],
    passes: int,
) -> tuple[Floats, Floats]:
    """Update `shares`, each clicked pair's topics. Return the users' mixtures and the items' loadings."""
    (users, items, weights), topics = clicks, shares.shape[1]
    user_prior, item_prior = np.float32(priors[0]), np.float32(priors[1])
    topic_prior, zero = user_prior / np.float32(topics), np.float32(0)
    by_user = _spread(users, np.arange(len(users)), weights, shares, len(browsing))
    by_item = _spread(items, np.arange(len(users)), weights, shares, len(popularity))
    mixtures = (by_user + topic_prior) / (by_user.sum(axis=1)[:, None] + user_prior)
    odds = np.empty(topics, np.float32)
    for done in range(passes + 1):
        # 1. The clicks that each item and each user would get from a topic at a factor of 1, with the priors.
        item_due = _spread(showings[1], showings[0], showings[2], mixtures, len(popularity))
        item_due += np.outer(popularity, (browsing[:, None] * mixtures).sum(axis=0))
        item_due += item_prior / _category_loadings(by_item, item_due, categories, priors[2])[categories]
        loadings = (by_item + item_prior) / item_due
        if done == passes:
            break
        user_due = _spread(showings[0], showings[1], showings[2], loadings, len(browsing))
        user_due += np.outer(browsing, (popularity[:, None] * loadings).sum(axis=0)) + user_prior

        # 2. Share out each pair's clicks by the evidence of all the others.
        for pair in range(len(users)):
            user, item, weight, total = users[pair], items[pair], weights[pair], zero
            for topic in range(topics):
                own = weight * shares[pair, topic]
                odds[topic] = max(by_user[user, topic] - own, zero) + topic_prior
                odds[topic] *= max(by_item[item, topic] - own, zero) + item_prior
                odds[topic] /= user_due[user, topic] * item_due[item, topic]
                total += odds[topic]
            for topic in range(topics):
                change = odds[topic] / total - shares[pair, topic]
                shares[pair, topic] += change
                by_user[user, topic] += weight * change
                by_item[item, topic] += weight * change
        mixtures = (np.maximum(by_user, zero) + topic_prior) / user_due
    return mixtures, loadings


@kernel
def _spread(targets: Indices, sources: Indices, weights: Floats, rows: Floats, size: int) -> Floats:
    """Add each `weight * rows[source]` to row `target`."""
    sums = np.zeros((size, rows.shape[1]), np.float32)
    for index in range(len(targets)):
        target, source, weight = targets[index], sources[index], weights[index]
        for column in range(rows.shape[1]):
            sums[target, column] += weight * rows[source, column]
    return sums


@kernel
def _category_loadings(clicks: Floats, due: Floats, categories: Indices, prior: float) -> Floats:
    """Category 0 is that of items with none, and stays at 1."""
    items, weights, size = np.arange(len(clicks)), (categories > 0).astype(np.float32), categories.max() + 1
    observed = _spread(categories, items, weights, clicks, size) + np.float32(prior)
    return observed / (_spread(categories, items, weights, due, size) + np.float32(prior))


@kernel
def _follow(
    records: Records,
    rows: Indices,
    rates: Floats,
    queries: Queries,
    queried: Indices,
    model: tuple[Floats, Floats],
    params: tuple[float, float],
    ages: tuple[float, float],
) -> Floats:
    """Update each user's mixture signal by signal (assumed density filtering), and score their queries."""
    (loadings, browsing), (prior, rank_decay), (half_life, min_age) = model, params, ages
    (chains, topics), width, zero = browsing.shape, loadings.shape[1], np.float32(0)
    tastes = np.empty((3, len(queries.columns)), np.float32)
    clicks, due, latest, recent, mixture = np.empty((5, width), np.float32)
    latest_total, time = 0.0, -np.inf
    for moment in range(len(queries.users)):
        if queries.restarts[moment]:
            clicks[:], due[:], latest[:], recent[:] = prior / topics, prior, 0, 0
            latest_total, time = 0.0, -np.inf

        for index in range(queries.starts[moment], queries.ends[moment]):
            role, weight, row = records[index]["role"], records[index]["weight"], rows[index]
            if role == SHOWING:
                expected = weight * records[index]["seen"] * rates[index]
                for topic in range(width):
                    due[topic] += expected * loadings[row, topic]
            elif role in (RESPONSE, ORGANIC):
                fade, time = fading(records[index]["time"] - time, half_life), records[index]["time"]
                latest_total = latest_total * rank_decay + 1
                for chain in range(chains):
                    total = zero
                    for topic in range(chain * topics, (chain + 1) * topics):
                        due[topic] += weight * browsing[chain, topic - chain * topics] * (role == ORGANIC)
                        mixture[topic] = clicks[topic] / due[topic] * loadings[row, topic]
                        total += mixture[topic]
                    for topic in range(chain * topics, (chain + 1) * topics):
                        share = mixture[topic] / total
                        clicks[topic] += weight * share
                        latest[topic] = latest[topic] * rank_decay + share
                        recent[topic] = recent[topic] * fade + share

        mixture[:] = clicks / due
        level, fade = mixture.sum(), fading(max(queries.times[moment] - time, min_age), half_life)
        for query in range(queries.offsets[moment], queries.offsets[moment + 1]):
            row, whole, last, lately = queried[queries.columns[query]], zero, zero, zero
            for topic in range(width):
                whole += mixture[topic] * loadings[row, topic]
                last += latest[topic] * loadings[row, topic]
                lately += recent[topic] * loadings[row, topic]
            tastes[0, query], tastes[2, query] = whole / level, lately * fade / chains
            tastes[1, query] = (last / chains + 1) / (latest_total + 1)
    return tastes
