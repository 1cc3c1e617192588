"""Keeps a catalogue's columns from one of its versions to the next."""

import threading
from itertools import repeat
from operator import ne

import numpy as np

from .catalogue import Catalogue, Item
from .fields import Fields

_MOST_CHANGED = 0.05  # of the items. Past it, reading every column afresh is the cheaper


class CatalogueIndex:
    """Reading a column of 500,000 items takes far longer than finding the few that have changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids: list[str] = []
        self._base = Fields([])
        self._latest: tuple[Catalogue | None, Fields] = None, self._base

    def of(self, catalogue: Catalogue) -> Fields:
        """The fields of every item, in order. The catalogue must not be changed in place afterwards."""
        with self._lock:
            if catalogue is not self._latest[0]:
                self._latest = catalogue, self._read(list(catalogue), list(catalogue.values()))
            return self._latest[1]

    def _read(self, ids: list[str], items: list[Item]) -> Fields:
        known = self._base.items
        if items == known:
            return self._base
        if known and ids[: len(known)] == self._ids:
            rows, before = np.arange(len(ids)), [*known, *repeat(None, len(ids) - len(known))]
        else:
            places = dict(zip(self._ids, range(len(known)), strict=True))
            rows = np.fromiter(map(places.get, ids, repeat(len(known))), np.int64, len(ids))
            before = list(map([*known, None].__getitem__, rows.tolist()))
        changed = np.flatnonzero(np.fromiter(map(ne, items, before), bool, len(items)))
        if max(len(changed), len(known) - len(ids)) > _MOST_CHANGED * len(ids):
            self._ids, self._base = ids, Fields(items)
            return self._base
        rows[changed] = len(known) + np.arange(len(changed))
        return self._base.take(rows, [items[place] for place in changed.tolist()])
