"""An index of the log rows already folded, so that a log given twice, or an overlap, counts once."""

import struct

import numpy as np

from ...models.arrays import Floats, Keys, Mask
from ...models.codec import pack, unpack
from .store import DEDUP, DEDUP_HORIZON, Store

_SPAN = struct.Struct(">ddQ")  # a batch's first and last time, and its least fingerprint


class DedupIndex:
    """Each folded batch is one row of fingerprints, written together with the batch's effects."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._spans = {key: _SPAN.unpack(key[len(DEDUP) :])[:2] for key, _ in store.scan(DEDUP)}
        # Fingerprints up to this time have been dropped, and all rows up to it are taken as seen.
        self.horizon = unpack(stored, float) if (stored := store.get([DEDUP_HORIZON])[0]) else -1.0

    def unseen(self, times: Floats, fingerprints: Keys) -> Mask:
        unseen = times > self.horizon
        first, last = times.min(), times.max()
        for key, (start, end) in self._spans.items():
            if start <= last and first <= end:
                seen = np.frombuffer(self._store.get([key])[0] or b"", np.uint64)
                unseen &= ~np.isin(fingerprints, seen)
        return unseen

    def record(self, times: Floats, fingerprints: Keys, horizon: float) -> dict[bytes, bytes | None]:
        """Return the rows that add a batch, and drop those before `horizon`, where events are refused."""
        changes: dict[bytes, bytes | None] = {
            key: None for key, span in self._spans.items() if span[1] < horizon
        }
        for key in changes:
            self.horizon = max(self.horizon, float(self._spans.pop(key)[1]))
        key = DEDUP + _SPAN.pack(times.min(), times.max(), fingerprints.min())
        self._spans[key] = times.min(), times.max()
        return changes | {key: fingerprints.tobytes(), DEDUP_HORIZON: pack(self.horizon)}
