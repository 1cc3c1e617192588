"""The position-based model, by Fisher scoring: P(click) = examination(position) * sigmoid(log odds)."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import expit, logit

from ..arrays import Floats, Indices, Mask
from ..forecast.inputs import Names
from . import positions
from .features import NAMES, PRIOR, weights_of
from .params import RegressionParams

_Terms = tuple[Floats, Floats, Floats]  # a column for each term, and their priors' means and precisions


@dataclass(frozen=True)
class Examples:
    """Showings, each with the features as they stood before it."""

    features: Floats  # (examples, NAMES)
    clicked: Mask
    positions: Indices
    usual_positions: Floats  # the mean log position of the item in that period
    weights: Floats
    showings: Indices  # which signals they are
    spans: Indices

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Fit:
    coefficients: dict[str, float]
    intercept: float  # of the last span
    examination: Floats  # by position

    def chances(self, examples: Examples) -> Floats:
        log_odds = examples.features @ weights_of(self.coefficients, NAMES) + self.intercept
        chances: Floats = expit(log_odds) * self.examination[examples.positions]
        return chances


def fit(examples: Examples, examination: Floats, params: RegressionParams, names: Names = NAMES) -> Fit:
    """Fit the coefficients of these features, under given position weights."""
    features = examples.features[:, [NAMES.index(name) for name in names]]
    prior = weights_of(PRIOR, names), np.full(len(names), params.coefficient_precision)
    nothing = np.zeros((len(features), 0)), np.zeros(0), np.zeros(0)
    coefficients, intercept, _ = _maximise(examples, (features, *prior), nothing, examination, params)
    return Fit(dict(zip(names, coefficients.tolist(), strict=True)), intercept, examination)


def fit_examination(examples: Examples, params: RegressionParams) -> Floats:
    """Return the weight of each position.

    The shelf put its best items first, and knew more than the features do. So an item's usual position at
    the time is a feature here too, and the weights come from the same item in different places.
    """
    features = np.column_stack((examples.features, examples.usual_positions))
    precisions = np.append(np.full(len(NAMES), params.control_precision), 1)
    prior, terms = np.append(weights_of(PRIOR, NAMES), 0), positions.BASIS[examples.positions]
    *_, slopes = _maximise(
        examples,
        (features, prior, precisions),
        (terms, *positions.prior(params)),
        np.ones(len(positions.BASIS)),
        params,
    )
    return np.exp(positions.BASIS @ slopes)


def _maximise(
    examples: Examples, inside: _Terms, outside: _Terms, examination: Floats, params: RegressionParams
) -> tuple[Floats, float, Floats]:
    """Maximise the posterior of P(click) = examination * exp(outside terms) * sigmoid(inside terms).

    Return the inside's coefficients, the intercept, and the outside's. Each span has an intercept of its own,
    so that no feature is credited with a change in the whole shop, and the last span's is returned.
    """
    clicked, weights, seen = (
        examples.clicked,
        examples.weights,
        examination[examples.positions].astype(np.float32),
    )
    means, spans = weights @ inside[0] / weights.sum(), np.unique(examples.spans, return_inverse=True)[1]
    count, split = spans.max() + 1, len(means) + spans.max() + 1
    design = np.hstack((inside[0] - means, np.eye(count)[spans], outside[0]), dtype=np.float32)
    level = logit(np.clip(weights @ clicked / weights.sum(), 1e-6, 0.9))
    centre = np.concatenate((inside[1], np.full(count, level), outside[1]))
    precisions = np.concatenate((inside[2], np.full(count, 0.01), outside[2]))

    def evaluate(point: Floats) -> tuple[float, Floats, Floats]:
        """The loss, the chances once examined, and the chances."""
        liked = expit(design[:, :split] @ point[:split].astype(np.float32))
        factors = np.exp((design[:, split:] @ point[split:].astype(np.float32)).clip(max=10))
        chances = np.clip(liked * seen * factors, 1e-7, 1 - 1e-4)
        likelihood = (weights * np.log(np.where(clicked, chances, 1 - chances))).sum(dtype=float)
        return float(precisions @ (point - centre) ** 2 / 2 - likelihood), liked, chances

    point, (loss, liked, chances) = centre, evaluate(centre)
    for _ in range(params.max_steps):
        slopes = design.copy()  # of the log chance
        slopes[:, :split] *= (1 - liked)[:, None]
        gradient = (weights * (clicked - chances) / (1 - chances)) @ slopes - precisions * (point - centre)
        slopes *= np.sqrt(weights * chances / (1 - chances))[:, None]
        step, before = np.linalg.solve(slopes.T @ slopes + np.diag(precisions), gradient), loss
        for length in (1, 1 / 2, 1 / 4, 1 / 16, 1 / 64):
            if (trial := evaluate(point + length * step))[0] < loss:
                point, (loss, liked, chances) = point + length * step, trial
                break
        if before - loss < params.tolerance:
            break
    return point[: len(means)], float(point[split - 1] - means @ point[: len(means)]), point[split:]
