"""Compares arms from their sums: CUPED, a confidence sequence for the lift, and a check on their sizes.

docs/results.md has the reasoning.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ...models.arrays import Floats
from ..state.arm_sums import CROSSED, FIRST_COVARIATE, USERS

ALPHA = 0.05
# The mixture's parameter, in events in the smaller arm. The interval is tightest at eight times as many,
# and much wider before there are this many, while a mean is still far from normal.
MIXTURE_EVENTS = 200.0
MIN_USERS = 30  # in each arm, for an interval
USERS_PER_COVARIATE = 20  # with fewer, the adjustment would fit the lift itself
MISMATCH_ALPHA = 0.001
_MISMATCH_PRIOR = 100.0  # users' worth of weight in the Dirichlet prior over wrong shares
_GROWTHS = np.geomspace(1, 1e6, 601)


@dataclass(frozen=True)
class Means:
    """One outcome for each user, by arm."""

    users: Floats
    means: Floats
    variances: Floats  # between users, of what the adjustment leaves
    shared: float = 0.0  # the variance that all the means share, from the covariates' own mean

    @classmethod
    def of(cls, products: Floats, column: int, *, adjusted: bool = True) -> "Means":
        """CUPED: take off what a regression on the covariates predicts.

        The regression is over all users and knows no arm, so that under equal arms the residuals are fixed
        before the draw, however few users they rest on.
        """
        total, users = products.sum(axis=0), np.rint(products[:, USERS, USERS])
        everyone, covariates = max(users.sum(), 1), np.arange(FIRST_COVARIATE, CROSSED)
        centre = total[USERS] / everyone
        covariance = total / everyone - np.outer(centre, centre)
        slopes = np.zeros(len(total))
        if adjusted and total[column, column] and everyone >= USERS_PER_COVARIATE * len(covariates):
            varied = covariates[
                covariance.diagonal()[covariates] > 1e-9 * total.diagonal()[covariates] / everyone
            ]
            scales = np.sqrt(covariance.diagonal()[varied])
            correlation = covariance[np.ix_(varied, varied)] / np.outer(scales, scales)
            slopes[varied] = (
                np.linalg.lstsq(correlation, covariance[varied, column] / scales, rcond=1e-9)[0] / scales
            )
        weights = -slopes
        weights[[USERS, column]] = slopes @ centre, 1
        means = products[:, USERS] @ weights / np.maximum(users, 1)
        squares = products @ weights @ weights - users * means**2
        shared = max(float(slopes @ covariance @ slopes), 0) / everyone
        return cls(users, means, np.maximum(squares, 0) / np.maximum(users - 1, 1), shared)

    def error(self, arm: int, control: int) -> float:
        """Welch's standard error of the difference."""
        return math.sqrt(sum(self.variances[each] / max(self.users[each], 1) for each in (arm, control)))

    def mean_variances(self, arm: int, control: int) -> tuple[float, float]:
        """Of the two means, each with the larger of its own variance and the pooled one.

        A small arm that has yet to draw a big spender has a low mean and a low variance together.
        """
        pair = [arm, control]
        pooled = np.average(self.variances[pair], weights=self.users[pair])
        own, other = np.maximum(self.variances[pair], pooled) / self.users[pair]
        return float(own), float(other)

    def lift_interval(self, arm: int, control: int, width: float) -> tuple[float | None, float | None]:
        """Fieller's: the lifts that are within `width` standard errors.

        It has no upper end while the control's mean could be 0, and no end at all while both means could.
        """
        (own, other), mean, base = self.mean_variances(arm, control), self.means[arm], self.means[control]
        a = base**2 - width**2 * (other + self.shared)
        b = mean * base - width**2 * self.shared
        c = mean**2 - width**2 * (own + self.shared)
        if self.users[[arm, control]].min() < MIN_USERS or not (a > 0 or (a < 0 < c and mean > 0)):
            return None, None
        root = math.sqrt(max(b**2 - a * c, 0))
        return max(float((b - root) / a), 0) - 1, max(float((b + root) / a), 0) - 1 if a > 0 else None


def sequence_width(events: Floats, alpha: float) -> Floats:
    """In standard errors, a bound that a mean ever crosses with chance `alpha`: the normal mixture's.

    Its time is the count of events, since the same users go on adding to their outcomes.
    """
    growth = events / MIXTURE_EVENTS
    width: Floats = np.sqrt((1 + 1 / growth) * np.log((1 + growth) / alpha**2))
    return width


def growth_needed(z: float, events: float, alpha: float) -> float | None:
    """How many times as much data would bring a difference of `z` standard errors past the bound."""
    enough = _GROWTHS[abs(z) * np.sqrt(_GROWTHS) >= sequence_width(events * _GROWTHS, alpha)]
    return float(enough[0]) if len(enough) else None


def mismatch_chance(users: Floats, shares: Floats) -> float:
    """An always-valid p-value for the arms' sizes, from a Dirichlet-multinomial Bayes factor."""
    prior = _MISMATCH_PRIOR * shares
    evidence = np.sum(gammaln(prior + users) - gammaln(prior) - users * np.log(shares))
    evidence += gammaln(prior.sum()) - gammaln(prior.sum() + users.sum())
    return math.exp(-max(evidence, 0))
