"""The heterogeneous graph of users and items that the network trains on, and its batches."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Indices, Keys, Mask, find, kernel, offsets_of, ranges
from ..data.history import CLICKED, SHOWN, Histories, clicked, counted, unclicked_impressions
from ..data.sample import TrainingSample
from ..hashing import uniform_hash
from .encoder import MAX_CLICK_NEIGHBOURS
from .params import GraphParams
from .side_features import HashedFeatures

USER_BUCKETS = 16_384  # rows of the embedding table that user ids are hashed into


@dataclass(frozen=True)
class EventBatch:
    """B clicks and unclicked impressions, whose users all belong to `fold`."""

    fold: int
    neighbours: csr_array  # (B, N) the user's clicks before the event, without the event's own item
    items: Indices  # (B,) rows of `Graph.items`
    clicked: Floats  # (B,) 1 or 0


class Graph:
    """The sample's counted clicks and impressions up to `time`, over a vocabulary of N items."""

    def __init__(
        self,
        sample: TrainingSample,
        time: float,
        item_features: HashedFeatures,
        user_features: HashedFeatures,
        params: GraphParams,
        rng: np.random.Generator,
    ) -> None:
        histories, self._params = sample.histories.until(time), params
        edges = histories.entries["flags"] & (CLICKED | SHOWN) > 0
        self.histories: Histories = histories.where(edges & counted(histories.entries))
        entries, self._owners = self.histories.entries, self.histories.owners
        times, self._clicked = entries["time"].copy(), clicked(entries)
        self._folds = (uniform_hash(sample.users, salt=101) * params.folds).astype(np.int64)

        keys, codes = np.unique(entries["item"], return_inverse=True)
        recency = 1 / (1 + (time - times) / sample.period)
        kept = np.sort(np.argsort(-np.bincount(codes, recency), kind="stable")[: params.max_items])
        cold = np.setdiff1d(item_features.keys, keys, assume_unique=True)
        cold = cold[: min(params.max_cold_items, params.max_items - len(kept))]
        self.items: Keys = np.sort(np.concatenate((keys[kept], cold)))
        self._rows = find(self.items, keys)[codes]
        self.item_features = item_features.get(self.items)

        negatives = unclicked_impressions(entries)
        clicks, unclicked = np.count_nonzero(self._clicked), np.count_nonzero(negatives)
        self.has_impressions = unclicked > clicks / params.max_clicks_per_impression
        self.negative_rate = min(1, params.negatives_per_click * (clicks + 1) / (unclicked + 1))
        negatives &= rng.random(len(negatives)) < self.negative_rate
        events = np.flatnonzero((self._clicked | negatives) & (self._rows >= 0))
        events = events[np.argsort(times[events], kind="stable")]
        folds = self._folds[self._owners[events]]
        self._by_fold = [(fold, events[folds == fold]) for fold in np.unique(folds).tolist()]
        self._sample_edges(sample.users, user_features, events, rng)

    def _sample_edges(
        self, users: Keys, features: HashedFeatures, events: Indices, rng: np.random.Generator
    ) -> None:
        """Sample clicks on each item. Each gives it two neighbours: the clicker, and a co-clicked item."""
        clicks = rng.permutation(events[self._clicked[events]])
        clicks = clicks[np.argsort(self._rows[clicks].astype(np.uint16), kind="stable")]
        counts = np.bincount(self._rows[clicks], minlength=len(self.items))
        self._edges = clicks[
            ranges(offsets_of(counts)[:-1], np.minimum(counts, self._params.clickers_per_item))
        ]
        owners, offsets = self._owners[self._edges], self.histories.offsets
        distance = self._params.co_click_distance
        nearby = self._edges + rng.choice([*range(-distance, 0), *range(1, distance + 1)], len(self._edges))
        self._co_clicked = self._rows[nearby.clip(offsets[owners], offsets[owners + 1] - 1)]
        distinct, self._clickers = np.unique(owners, return_inverse=True)
        self.user_buckets = (users[distinct] % USER_BUCKETS).astype(np.int64)
        self.user_features = features.get(users[distinct])

    def relations(self, without: int | None = None) -> tuple[csr_array, csr_array]:
        """Eq. 8 as row-normalised adjacency matrices: items to clickers, and items to co-clicked items.

        Training leaves out the fold that it is predicting, or an item's embedding would leak who clicked it.
        """
        rows, keep = self._rows[self._edges], self._folds[self._owners[self._edges]] != without
        linked = keep & (self._co_clicked >= 0) & (self._co_clicked != rows)
        return (
            _averaging(rows[keep], self._clickers[keep], (len(self.items), len(self.user_buckets))),
            _averaging(rows[linked], self._co_clicked[linked], (len(self.items), len(self.items))),
        )

    def batch(self, rng: np.random.Generator) -> EventBatch:
        """Draw blocks of events that are close in time, more often from the recent past."""
        params, (fold, events) = self._params, self._by_fold[rng.integers(len(self._by_fold))]
        shortest = params.min_stretch_blocks * params.block_size
        stretch = min(len(events), max(shortest, len(events) // params.stretches))
        middles = len(events) * rng.random((params.blocks, 1)) ** 0.5
        starts = (middles - stretch / 2).clip(0, len(events) - stretch).astype(np.int64)
        drawn = events[(starts + rng.integers(stretch, size=(params.blocks, params.block_size))).ravel()]
        items = self._rows[drawn]
        matrix = self.neighbours(self.histories.offsets[self._owners[drawn]], drawn)
        matrix.data[matrix.indices == np.repeat(items, np.diff(matrix.indptr))] = 0
        return EventBatch(fold, matrix, items, self._clicked[drawn].astype(np.float32))

    def neighbours(self, starts: Indices, ends: Indices) -> csr_array:
        """Return (spans, N): the latest clicks in each `entries[start:end]`, as `UserEncoder` reads them."""
        return csr_array(_neighbours(self._clicked, self._rows, starts, ends), (len(starts), len(self.items)))


def _averaging(rows: Indices, columns: Indices, shape: tuple[int, int]) -> csr_array:
    counts = np.bincount(rows, minlength=shape[0])
    return csr_array(((1 / counts[rows]).astype(np.float32), columns, offsets_of(counts)), shape)


@kernel
def _neighbours(
    clicks: Mask, rows: Indices, starts: Indices, ends: Indices
) -> tuple[Floats, Indices, Indices]:
    """List the items of each span's latest clicks, as the parts of a CSR matrix."""
    weights = np.empty(len(starts) * MAX_CLICK_NEIGHBOURS, np.float32)
    columns = np.empty(len(starts) * MAX_CLICK_NEIGHBOURS, np.int64)
    offsets = np.zeros(len(starts) + 1, np.int64)
    size = 0
    for user in range(len(starts)):
        count = 0
        for position in range(ends[user] - 1, starts[user] - 1, -1):
            if clicks[position]:
                if rows[position] >= 0:
                    weights[size], columns[size] = 1, rows[position]
                    size += 1
                count += 1
                if count == MAX_CLICK_NEIGHBOURS:
                    break
        offsets[user + 1] = size
    return weights[:size], columns[:size], offsets
