"""The response model's named features. Training and serving share this code.

A model stores its coefficients by name, so a name keeps its meaning for good. A number in brackets is a
half-life in periods.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import msgspec
import numpy as np

from ..arrays import Floats, Indices, Keys, find
from ..forecast.inputs import FeatureSet, Names
from .categories import ClickSums, click_sums
from .items import Posterior
from .neighbours import Neighbours
from .own import OwnSums
from .params import FEATURE_PARAMS as PARAMS
from .queries import Queries
from .signals import Signals
from .topics import Topics


class Tastes(msgspec.Struct, frozen=True):
    """What is known of N items. Each array has one more row, which stands for any other item."""

    items: Keys  # (N,) sorted
    rates: Floats
    categories: Indices  # 0 for none
    category_shares: Floats  # by category: of the site-wide clicks
    usual_rate: float  # of all showings
    topics: Topics
    neighbours: Neighbours

    def rows_of(self, items: Keys) -> Indices:
        return find(self.items, items) % (len(self.items) + 1)


@dataclass(frozen=True)
class PairContext:
    """What the features of Q pairs are computed from."""

    category: ClickSums
    category_expected: Floats  # from showings and from browsing
    tastes: Floats  # (3, Q)
    neighbours: Floats


@dataclass(frozen=True)
class OwnContext:
    """What the features of the pairs that have a past are computed from. They are 0 for any other."""

    sums: OwnSums
    expected: Floats  # responses, for this user's lift and taste
    appeal: Floats  # the log of the item's rate for this taste, over the usual rate
    user_clicks: Floats

    @property
    def clicks(self) -> Floats:
        return self.sums.responses + self.sums.organic

    @property
    def clicked(self) -> Floats:
        return (self.clicks > 0).astype(np.float32)


def _log_lift(observed: Floats, expected: Floats, prior: float) -> Floats:
    logs: Floats = np.log((observed + prior) / (expected + prior))
    return logs


def _faded(name: str) -> Names:
    return tuple(f"own.{name}[{Fraction(half_life)}]" for half_life in PARAMS.half_lives)


USER = FeatureSet[ClickSums](
    {
        "user.lift": lambda u: _log_lift(u.responses, u.expected, PARAMS.user_prior),
        "user.expected_clicks": lambda u: np.log1p(u.expected),
        "user.site_clicks": lambda u: np.log1p(u.organic),
        "user.recent_clicks": lambda u: np.log1p(u.recent_clicks),
        "user.recent_showings": lambda u: np.log1p(u.recent_showings),
    }
)

ITEM = FeatureSet[Posterior](
    {
        "item.rate": lambda i: np.log(i.rates),
        "item.odds": lambda i: -np.log1p(-i.rates.clip(max=0.9)),  # with the rate, gives its log odds
        "item.fast_lift": lambda i: np.log(i.fast_lift),
        "item.repeat_lift": lambda i: np.log(i.repeat_lift),
        "item.popularity": lambda i: i.live.popularity,
        "item.rise": lambda i: i.live.rise,
    }
)

PAIR = FeatureSet[PairContext](
    {
        "pair.taste": lambda p: np.log(p.tastes[0]),
        "pair.latest_taste": lambda p: np.log(p.tastes[1]),
        "pair.recent_like_clicks": lambda p: np.log1p(p.tastes[2]),
        "pair.neighbours": lambda p: np.arcsinh(p.neighbours),
        "pair.category_lift": lambda p: _log_lift(
            p.category.responses + p.category.organic, p.category_expected, PARAMS.category_prior
        ),
        "pair.recent_category_clicks": lambda p: np.log1p(p.category.recent_clicks),
    }
)

OWN = FeatureSet[OwnContext](
    {
        "own.lift": lambda o: _log_lift(o.sums.responses, o.expected, PARAMS.pair_priors[0]),
        "own.favourite_lift": lambda o: _log_lift(o.clicks, o.expected, PARAMS.pair_priors[1]),
        "own.expected_clicks": lambda o: np.log1p(o.expected),
        "own.site_clicks": lambda o: np.log1p(o.sums.organic),
        "own.clicked": lambda o: o.clicked,
        "own.click_rate": lambda o: o.clicked * np.log((o.clicks + 0.5) / (o.sums.seen + 1)),
        # A click says more of a rarely clicked item, and of a user who rarely clicks.
        "own.clicked_appeal": lambda o: o.clicked * o.appeal,
        "own.site_clicked_appeal": lambda o: (o.sums.organic > 0) * o.appeal,
        "own.clicked_user_clicks": lambda o: o.clicked * (np.log1p(o.user_clicks) - 2),
        _faded("ignored"): lambda o: np.log1p(o.sums.ignored),  # fatigue
        _faded("showings"): lambda o: np.log1p(o.sums.showings),
        _faded("clicks"): lambda o: np.log1p(o.sums.clicks),  # satiety, or a habit
        _faded("orders"): lambda o: np.log1p(o.sums.orders),
    }
)

NAMES = USER.names + ITEM.names + PAIR.names + OWN.names

# The coefficients before any showing: the item's rate, times lifts that overlap and so count in part.
PRIOR = {
    "user.lift": 0.7,
    "item.rate": 1.0,
    "item.odds": 0.5,
    "item.repeat_lift": 0.2,
    "pair.taste": 0.6,
    "pair.latest_taste": 0.1,
    "pair.neighbours": 0.5,
    "pair.category_lift": 0.4,
    "own.lift": 0.6,
    "own.site_clicks": 0.5,
    "own.clicked": 0.3,
    "own.click_rate": 0.2,
    "own.clicked_appeal": -0.2,
    "own.clicked_user_clicks": -0.25,
}


def weights_of(coefficients: Mapping[str, float], names: Names) -> Floats:
    return np.array([coefficients.get(name, 0) for name in names], np.float32)


@dataclass(frozen=True)
class Features:
    """All features of some queries but the items' own, which callers hold."""

    queries: Queries
    users: Floats  # (M, USER)
    pairs: Floats  # (Q, PAIR)
    own_pairs: Indices
    own: Floats  # (len(own_pairs), OWN)
    repeats: Floats  # (Q,) the user's recent clicks in the item's category, if it has one

    @classmethod
    def of(
        cls,
        signals: Signals,
        queries: Queries,
        tastes: Tastes,
        items: Keys,
        rates: Floats,
        period: float,
    ) -> "Features":
        """`items` and their `rates` are those that the queries' columns point to."""
        rows, queried = tastes.rows_of(signals.records["item"]), tastes.rows_of(items)
        past_rates, categories = tastes.rates[rows], tastes.categories[queried]
        user, category = click_sums(signals, past_rates, tastes.categories[rows], queries, categories, period)
        moments = np.repeat(np.arange(len(queries.users)), np.diff(queries.offsets))
        lifts = (user.responses + PARAMS.user_prior) / (user.expected + PARAMS.user_prior)
        browsed = user.organic[moments] * tastes.category_shares[categories][queries.columns]
        pair = PairContext(
            category,
            category.expected * lifts[moments] + browsed,
            tastes.topics.tastes(signals, rows, past_rates, queries, queried, period),
            tastes.neighbours.scores(signals, rows, queries, queried),
        )
        sums = OwnSums.of(signals, queries, items, period)
        liked, owners = rates[queries.columns[sums.pairs]] * pair.tastes[0, sums.pairs], moments[sums.pairs]
        appeal, clicks = np.log(liked / np.float32(tastes.usual_rate)), user.responses + user.organic
        own = OwnContext(sums, sums.seen * liked * lifts[owners], appeal, clicks[owners])
        repeats = category.recent_clicks * (categories > 0)[queries.columns]
        return cls(queries, USER(user), PAIR(pair), sums.pairs, OWN(own), repeats)

    def log_odds(self, coefficients: Mapping[str, float]) -> Floats:
        """Return each pair's sum of coefficient times feature. A pair's sum does not depend on its batch."""

        def total(features: Floats, names: Names) -> Floats:
            sums: Floats = np.einsum("pf,f->p", features, weights_of(coefficients, names))
            return sums

        sums = total(self.pairs, PAIR.names)
        sums += total(self.users, USER.names).repeat(np.diff(self.queries.offsets))
        sums[self.own_pairs] += total(self.own, OWN.names)
        return sums

    def matrix(self, items: Floats) -> Floats:
        """Return (Q, NAMES), given the items' features."""
        own = np.zeros((len(self.pairs), len(OWN.names)), np.float32)
        own[self.own_pairs] = self.own
        users = self.users.repeat(np.diff(self.queries.offsets), axis=0)
        return np.hstack((users, items[self.queries.columns], self.pairs, own), dtype=np.float32)
