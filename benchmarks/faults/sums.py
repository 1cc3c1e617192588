"""Recounts the items' decayed clicks, each on the traffic clock of the partition that folded it.

The partitions' clocks differ by a moment on the edges of a silence, so no one clock gives their sums.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from aiokafka.partitioner import DefaultPartitioner

from combk.models.data.counters import TREND
from combk.models.hashing import keys_of
from combk.streams.state.aggregates import Aggregates

TOLERANCE = 1e-4  # of a sum, and of one fresh click: the sums are in single precision


class Click(NamedTuple):
    item: str
    time: float
    ids: Sequence[str]  # the one under which it was folded, and each that this has signed in as since
    counted: bool  # false where it is more than one person's weight


def recount(
    clicks: Iterable[Click], partitions: Sequence[Aggregates], period: float
) -> dict[str, tuple[float, float]]:
    """Give the least and the most that each item's sum may be.

    They differ only where a sign-in has moved one of a shopper's several clicks on an item. Their new
    partition decides again which of those count, and the log does not say what the old one had decided.
    """
    clicks, shop, numbers = list(clicks), Aggregates.merge(partitions).clock, range(len(partitions))
    times, home_of = np.array([click.time for click in clicks]), DefaultPartitioner()
    ages = [
        each.clock.now - each.clock.traffic_time(times) + shop.now - shop.moment(each.clock.now)
        for each in partitions
    ]
    repeats = Counter((click.ids[-1], click.item) for click in clicks)
    bounds = defaultdict(lambda: np.zeros(2))
    for click, weights in zip(clicks, (0.5 ** (np.array(ages).T / period)).tolist(), strict=True):
        ids = click.ids if repeats[click.ids[-1], click.item] > 1 else click.ids[:1]
        possible = [weights[home_of(each.encode(), numbers, numbers)] for each in ids]
        least, most = min(possible), max(possible)
        bounds[click.item] += (least, most) if click.counted else (least - most, most - least)
    return {item: (least, most) for item, (least, most) in bounds.items()}


def wrong_sums(bounds: Mapping[str, tuple[float, float]], partitions: Sequence[Aggregates]) -> int:
    shop = Aggregates.merge(partitions)
    sums = shop.item_counts.at(shop.clock.now).get(keys_of(bounds))[:, TREND]
    expected = sums.clip(*np.array(list(bounds.values())).T)
    return int((~np.isclose(sums, expected, rtol=TOLERANCE, atol=TOLERANCE)).sum())
