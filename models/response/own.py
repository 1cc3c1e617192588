"""A user's own past with an item: what liking, fatigue and satiety are learnt from."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Indices, Keys, Records, kernel
from ..gnn.encoder import row_of
from .params import FEATURE_PARAMS
from .queries import Queries, fading
from .signals import ORGANIC, PURCHASE, RESPONSE, SHOWING, Signals

_IGNORED, _SHOWINGS, _CLICKS, _ORDERS, _KINDS = range(5)


@dataclass(frozen=True)
class OwnSums:
    """Sums for the P queried pairs that have any past."""

    pairs: Indices  # (P,) their positions among the queries' pairs
    seen: Floats  # (P,) showings, each at its position's weight
    responses: Floats  # (P,)
    organic: Floats  # (P,)
    ignored: Floats  # (P, half-lives) unclicked showings, each at its position's weight
    showings: Floats  # (P, half-lives) wherever they were placed
    clicks: Floats  # (P, half-lives) anywhere
    orders: Floats  # (P, half-lives)

    @classmethod
    def of(cls, signals: Signals, queries: Queries, items: Keys, period: float) -> "OwnSums":
        half_lives = np.array(FEATURE_PARAMS.half_lives) * period
        lengths = np.diff(signals.offsets)[queries.users]
        longest = int(lengths.max(initial=0))
        pairs, totals, faded = _sum(signals.records, signals.offsets, queries, items, half_lives, longest)
        lasting = totals[:, SHOWING], totals[:, RESPONSE], totals[:, ORGANIC]
        return cls(pairs, *lasting, *(faded[:, kind] for kind in range(_KINDS)))


@kernel
def _sum(
    records: Records,
    offsets: Indices,
    queries: Queries,
    items: Keys,
    half_lives: Floats,
    longest: int,
) -> tuple[Indices, Floats, Floats]:
    most, size, count = len(queries.columns), 0, 0
    found, found_totals = np.empty(most, np.int64), np.empty((most, 4), np.float32)
    found_faded = np.empty((most, _KINDS, len(half_lives)), np.float32)
    keys, times = np.empty(longest, np.uint64), np.empty(longest)
    totals, faded = (
        np.empty((longest, 4), np.float32),
        np.empty((longest, _KINDS, len(half_lives)), np.float32),
    )
    for moment, user in enumerate(queries.users):
        if queries.restarts[moment]:
            count = 0
            for record in records[offsets[user] : offsets[user + 1]]:
                keys[record["pair"]], count = record["item"], max(count, record["pair"] + 1)
            times[:count], totals[:count], faded[:count] = -np.inf, 0, 0

        for record in records[queries.starts[moment] : queries.ends[moment]]:
            pair, role, seen = record["pair"], record["role"], record["seen"]
            totals[pair, role] += seen if role == SHOWING else 1
            totals[pair, SHOWING] += role == RESPONSE and seen == 0  # for the one that the history let go
            for life in range(len(half_lives)):
                if times[pair] > -np.inf:
                    fade = fading(record["time"] - times[pair], half_lives[life])
                    for kind in range(_KINDS):
                        faded[pair, kind, life] *= fade
                if role == SHOWING:
                    faded[pair, _IGNORED, life] += seen
                    faded[pair, _SHOWINGS, life] += 1
                else:
                    faded[pair, _ORDERS if role == PURCHASE else _CLICKS, life] += 1
                if role == RESPONSE:
                    faded[pair, _IGNORED, life] = max(faded[pair, _IGNORED, life] - seen, 0)
            times[pair] = record["time"]

        known = keys[:count]
        for query in range(queries.offsets[moment], queries.offsets[moment + 1]):
            pair = row_of(known, items[queries.columns[query]])
            if pair < count and times[pair] > -np.inf:
                found[size] = query
                for role in range(4):
                    found_totals[size, role] = totals[pair, role]
                for life in range(len(half_lives)):
                    fade = fading(queries.times[moment] - times[pair], half_lives[life])
                    for kind in range(_KINDS):
                        found_faded[size, kind, life] = faded[pair, kind, life] * fade
                size += 1
    return found[:size], found_totals[:size], found_faded[:size]
