"""What a solve returns."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from .arrays import Indices
from .problem import Delivery

Stop = Literal["gap", "min_gain", "effort", "time_limit", "complete"]


@dataclass(frozen=True, eq=False)
class Result:
    """A K-set, its objective value, and an upper bound on the optimum.

    Attributes:
        items: (k,) column indices, from the item that delivers most to the one that delivers least.
        value: What the set delivers through the windows (Eq. 5).
        upper_bound: No set that obeys the rules delivers more.
        gap: (upper_bound − value) / upper_bound: the most that is left to gain.
        windows: (groups, w) indices into `items`, best first.
        seconds: How long the whole call took.
        stopped: "gap" (proven within 0.001%, or the gap given to `solve_blocks`), "min_gain" (proven that
            further changes would not pay), "effort" (the search did all the work it allows itself),
            "time_limit", or "complete" (a fixed method took all its steps).
    """

    items: Indices
    value: float
    upper_bound: float
    gap: float
    windows: Indices
    seconds: float
    stopped: Stop


class Solution(NamedTuple):
    """A method's answer, from which `solve` builds the `Result`."""

    delivery: Delivery
    upper_bound: float
    stopped: Stop


def relative_gap(value: float, upper_bound: float) -> float:
    """Scores may be negative, so the gap is a share of whichever figure is further from zero."""
    return (upper_bound - value) / max(abs(upper_bound), abs(value)) if upper_bound > value else 0.0
