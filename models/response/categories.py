"""A user's clicks against those expected: over all items, and in each item's category."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Indices, Records, kernel
from .params import FEATURE_PARAMS
from .queries import Queries, fading
from .signals import ORGANIC, RESPONSE, SHOWING, Signals

_RECENT_CLICKS, _RECENT_SHOWINGS, _SUMS = 3, 4, 5  # the first three sums are numbered by role


@dataclass(frozen=True)
class ClickSums:
    expected: Floats  # clicks that the items' rates predict for the showings
    responses: Floats
    organic: Floats
    recent_clicks: Floats
    recent_showings: Floats


def click_sums(
    signals: Signals,
    rates: Floats,
    categories: Indices,
    queries: Queries,
    queried: Indices,
    period: float,
) -> tuple[ClickSums, ClickSums]:
    """Return the sums over all items for each moment, and over its item's category for each pair.

    `rates` and `categories` are of each signal's item, and `queried` is the category of each column.
    """
    half_life = FEATURE_PARAMS.recent_half_life * period
    count = int(max(categories.max(initial=0), queried.max(initial=0))) + 1
    overall, by_category = _sum(signals.records, rates, categories, queries, queried, count, half_life)
    return ClickSums(*overall), ClickSums(*by_category)


@kernel
def _sum(
    records: Records,
    rates: Floats,
    categories: Indices,
    queries: Queries,
    queried: Indices,
    count: int,
    half_life: float,
) -> tuple[Floats, Floats]:
    overall = np.empty((_SUMS, len(queries.users)), np.float32)
    by_category = np.empty((_SUMS, len(queries.columns)), np.float32)
    # A row for each category, and the last for all. Each row's recent sums stand at its own time.
    sums, times, latest = np.empty((count + 1, _SUMS), np.float32), np.empty(count + 1), np.zeros(count + 1)
    for moment in range(len(queries.users)):
        if queries.restarts[moment]:
            sums[:], times[:] = 0, -np.inf

        for index in range(queries.starts[moment], queries.ends[moment]):
            role, time, seen = records[index]["role"], records[index]["time"], records[index]["seen"]
            for row in (categories[index], count):
                if time > times[row]:
                    fade, times[row] = fading(time - times[row], half_life), time
                    sums[row, _RECENT_CLICKS] *= fade
                    sums[row, _RECENT_SHOWINGS] *= fade
                if role == SHOWING:
                    sums[row, role] += records[index]["weight"] * seen * rates[index]
                    sums[row, _RECENT_SHOWINGS] += seen
                elif role in (RESPONSE, ORGANIC):
                    sums[row, role] += records[index]["weight"]
                    sums[row, _RECENT_CLICKS] += 1

        for row in range(count + 1):
            if times[row] > -np.inf:
                latest[row] = fading(queries.times[moment] - times[row], half_life)
        for kind in range(_SUMS):
            recent = kind >= _RECENT_CLICKS
            overall[kind, moment] = sums[count, kind] * (latest[count] if recent else 1)
            for query in range(queries.offsets[moment], queries.offsets[moment + 1]):
                row = queried[queries.columns[query]]
                by_category[kind, query] = sums[row, kind] * (latest[row] if recent else 1)
    return overall, by_category
