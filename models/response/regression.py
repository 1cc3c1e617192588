"""The position-based model, by Fisher scoring: P(click) = examination(position) * sigmoid(log odds)."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import expit, logit

from ..arrays import Floats, Indices, Mask
from . import positions
from .features import NAMES, PRIOR, weights_of
from .params import RegressionParams


@dataclass(frozen=True)
class Examples:
    """Showings, each with the features as they stood before it."""

    features: Floats  # (examples, NAMES)
    clicked: Mask
    positions: Indices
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


def fit(examples: Examples, params: RegressionParams, names: Collection[str] = NAMES) -> Fit:
    """Maximise the posterior of the `names`' coefficients, and of the position weights.

    Each span has an intercept of its own, so that no feature is credited with a change in the whole shop.
    """
    used = [column for column, name in enumerate(NAMES) if name in names]
    features, clicked, weights = examples.features[:, used], examples.clicked, examples.weights
    means, spans = weights @ features / weights.sum(), np.unique(examples.spans, return_inverse=True)[1]
    count, terms = spans.max() + 1, len(used) + spans.max() + 1
    design = np.hstack(
        (features - means, np.eye(count)[spans], positions.BASIS[examples.positions]), dtype=np.float32
    )
    level = logit(np.clip(weights @ clicked / weights.sum(), 1e-6, 0.9))
    slopes, slope_precisions = positions.prior(params)
    centre = np.concatenate((weights_of(PRIOR, NAMES)[used], np.full(count, level), slopes))
    precisions = np.concatenate(
        (np.full(len(used), params.coefficient_precision), np.full(count, 0.01), slope_precisions)
    )

    def evaluate(point: Floats) -> tuple[float, Floats, Floats]:
        """The loss, the chances once examined, and the chances."""
        liked = expit(design[:, :terms] @ point[:terms].astype(np.float32))
        examination = np.exp((positions.BASIS @ point[terms:]).clip(max=10)).astype(np.float32)
        chances = np.clip(liked * examination[examples.positions], 1e-7, 1 - 1e-4)
        likelihood = (weights * np.log(np.where(clicked, chances, 1 - chances))).sum(dtype=float)
        return float(precisions @ (point - centre) ** 2 / 2 - likelihood), liked, chances

    point, (loss, liked, chances) = centre, evaluate(centre)
    for _ in range(params.max_steps):
        slopes = design.copy()  # of the log chance
        slopes[:, :terms] *= (1 - liked)[:, None]
        gradient = (weights * (clicked - chances) / (1 - chances)) @ slopes - precisions * (point - centre)
        slopes *= np.sqrt(weights * chances / (1 - chances))[:, None]
        step, before = np.linalg.solve(slopes.T @ slopes + np.diag(precisions), gradient), loss
        for length in (1, 1 / 2, 1 / 4, 1 / 16, 1 / 64):
            if (trial := evaluate(point + length * step))[0] < loss:
                point, (loss, liked, chances) = point + length * step, trial
                break
        if before - loss < params.tolerance:
            break
    return Fit(
        {NAMES[column]: float(value) for column, value in zip(used, point, strict=False)},
        float(point[terms - 1] - means @ point[: len(used)]),
        np.exp(positions.BASIS @ point[terms:]),
    )
