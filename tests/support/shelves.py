"""Logs of a shelf's showings and clicks, with planted structure."""

import numpy as np

from combk.streams.records.events import TYPES, Events
from tests.support.shops import HOUR, START

USERS, ITEMS, W = 600, 30, 5
RATES = np.geomspace(0.3, 0.03, ITEMS)  # of the items i0 on, in the first place
POSITIONS = np.arange(1, W + 1) ** -0.8


def at_random(rng, users, seen):
    return rng.random((len(users), ITEMS)).argsort(axis=1)[:, :W]


def same_for_all(users, items, seen, clicked):
    return RATES[items]


def shelf_log(chance=same_for_all, windows=at_random, periods=range(8), users=USERS, source="shelf", seed=0):
    """Every user sees one window in each period.

    `chance(users, items, seen, clicked)` gets the pairs' unclicked showings and clicks of the last period.
    """
    rng, parts, everyone = np.random.default_rng(seed), [], np.arange(users)
    seen, clicked = np.zeros((2, users, ITEMS))
    for period in periods:
        items = windows(rng, everyone, seen)
        pairs = np.broadcast_arrays(everyone[:, None], items)
        clicks = rng.random(items.shape) < POSITIONS * chance(
            *pairs, seen[tuple(pairs)], clicked[tuple(pairs)]
        )
        seen, clicked = np.zeros((2, users, ITEMS))
        seen[tuple(pairs)], clicked[tuple(pairs)] = ~clicks, clicks
        times = START + HOUR * (period + rng.uniform(0, 0.98, users)).repeat(W).round(6)
        shared = {
            "user": [f"u{user}" for user in pairs[0].ravel()],
            "item": [f"i{item}" for item in items.ravel()],
            "source": [source] * items.size,
        }
        shown = {
            "type": [TYPES.index("impression")] * items.size,
            "position": np.tile(np.arange(W) + 1, users),
        }
        parts += [
            Events.of(**shared, time=times, **shown),
            Events.of(**shared, time=times + 30)[clicks.ravel()],
        ]
    return in_order(*parts)


def in_order(*parts):
    events = Events.concat(parts)
    return events[np.argsort(events.time, kind="stable")]
