"""What a click costs later, where shoppers tire of one category and then click less on everything.

A click's *repeats* are its user's recent clicks in the same category. A Poisson regression asks whether
windows get fewer clicks than were due after many repeats, than after as many clicks in different categories.
"""

import numpy as np

from ..arrays import Floats, Indices, Records, kernel
from .params import FEATURE_PARAMS, ResponseParams
from .queries import fading
from .regression import Examples, Prediction
from .signals import ORGANIC, RESPONSE, Signals

_MIN_WORTH = 0.05  # of a click, so that a liked item still comes before one that nobody would click
_MAX_QUANTILE = 0.99  # of the windows' inputs, so that a few heavy clickers do not set the slope
_STEPS = 12


def worth(repeats: Floats, cost: float) -> Floats:
    """A click, less the later ones that it would cost."""
    return np.maximum(1 - np.float32(cost) * repeats, np.float32(_MIN_WORTH))


def repeat_cost(
    examples: Examples,
    prediction: Prediction,
    signals: Signals,
    categories: Indices,
    period: float,
    params: ResponseParams,
) -> float:
    """Return the later clicks that a click costs for each of its repeats, or 0 unless that loss is clear.

    `categories` are of each signal's item.
    """
    firsts, windows = np.unique(examples.windows, return_inverse=True)
    clicks = np.bincount(windows, examples.weights * examples.clicked).astype(float)
    due = np.bincount(windows, examples.weights * prediction.chances * prediction.attention).astype(float)
    half_life = FEATURE_PARAMS.recent_half_life * period
    sums = _sums(signals.records, signals.offsets, categories, half_life)[firsts]
    recent, pairs, repeats = np.minimum(sums, np.quantile(sums, _MAX_QUANTILE, axis=0)).T
    inputs = np.column_stack((np.ones(len(firsts)), np.log1p(recent), pairs, repeats))
    slope, error, expected = _last_slope(inputs, clicks, due, signals.owners[firsts])
    if slope >= -(noise := params.standard_errors * error):
        return 0.0
    later = expected @ recent / expected.sum()  # the clicks that follow a click, as far as it is recent then
    # A click repeats earlier ones, and about as many later ones will repeat it.
    return float(-2 * (slope - noise**2 / slope) * later)


def _last_slope(inputs: Floats, clicks: Floats, due: Floats, users: Indices) -> tuple[float, float, Floats]:
    """Return the last input's coefficient, its standard error, and the fitted clicks. Priors are N(0, 1)."""
    slopes = np.zeros(inputs.shape[1])
    for _ in range(_STEPS):
        expected = due * np.exp(inputs @ slopes)
        covariance = np.linalg.inv((inputs.T * expected) @ inputs + np.eye(len(slopes)))
        step = covariance @ ((clicks - expected) @ inputs - slopes)
        slopes += step / max((inputs @ step).max(), 1)  # no window's clicks grow more than e-fold
    by_user = np.bincount(
        users, (clicks - expected) * (inputs @ covariance[-1])
    )  # a user's windows are alike
    return float(slopes[-1]), float(np.sqrt(max(by_user @ by_user, covariance[-1, -1]))), expected


@kernel
def _sums(records: Records, offsets: Indices, categories: Indices, half_life: float) -> Floats:
    """Before each signal: its user's recent clicks, the pairs of them, and the pairs within a category."""
    sums, count = np.empty((len(records), 3)), categories.max() + 1
    by_category, times = np.empty(count), np.empty(count)
    for user in range(len(offsets) - 1):
        by_category[:], times[:] = 0, -np.inf
        recent, pairs, repeats, time = 0.0, 0.0, 0.0, -np.inf
        for index in range(offsets[user], offsets[user + 1]):
            record, category = records[index], categories[index]
            fade, time = np.float64(fading(record["time"] - time, half_life)), record["time"]
            recent, pairs, repeats = recent * fade, pairs * fade, repeats * fade
            sums[index, 0], sums[index, 1], sums[index, 2] = recent, pairs, repeats
            if record["role"] in (RESPONSE, ORGANIC):
                same = by_category[category] * fading(time - times[category], half_life) * (category > 0)
                recent, pairs, repeats = recent + 1, pairs + recent, repeats + same
                by_category[category], times[category] = same + 1, time
    return sums
