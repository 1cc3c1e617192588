"""Joins a whole log's impressions, clicks and orders as ingest does, for labelling and backtests.

Events are hash-partitioned by user into files, so only one shard of users is in memory at a time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..models.arrays import Floats, Indices, Keys, Records
from ..models.data import join
from ..models.data.history import ENTRY, Histories
from ..models.hashing import keys_of
from ..streams.ingest.entries import entries_of
from ..streams.records.events import FORGET, IDENTIFY, Events

_SHARDS = 32
_ROW = np.dtype(
    [("entry", np.void, ENTRY.itemsize), ("user", np.uint64), ("position", np.int64), ("forget", np.bool_)]
)


@dataclass(frozen=True)
class Shard:
    """The joined histories of some users.

    A `forget` ends its user's history, and their next event starts another. Nothing joins, or counts as a
    repeated id, across the two.
    """

    histories: Histories
    users: Keys  # of each history
    forgotten_at: Floats  # the time of the `forget` that ended each history, or infinity
    positions: Indices  # of each entry's event, among all events added


class OfflineJoin:
    """Call `add` with each batch in order of arrival, then read `shards`."""

    def __init__(self, folder: Path) -> None:
        self.size = 0  # events added
        self._paths = [folder / str(number) for number in range(_SHARDS)]

    def add(self, events: Events) -> Records:
        """Spill the events to disk. Return their history entries, not yet joined."""
        entries, sources = entries_of(events, keys_of(events.item))
        entries, sources = (each[events.type[sources] != IDENTIFY] for each in (entries, sources))
        rows = np.empty(len(entries), _ROW)
        rows["entry"], rows["user"] = entries.view(_ROW["entry"]), keys_of(events.user)[sources]
        rows["position"], rows["forget"] = self.size + sources, events.type[sources] == FORGET
        self.size += len(events)
        shards = rows["user"] % _SHARDS
        for number, path in enumerate(self._paths):
            with path.open("ab") as file:
                rows.compress(shards == number).tofile(file)
        return entries.compress(~rows["forget"])

    def shards(self, attribution_window: float) -> Iterator[Shard]:
        """Join each shard in turn, with an attribution window in seconds."""
        return (_join(np.fromfile(path, _ROW), attribution_window) for path in self._paths)


@contextmanager
def offline_join() -> Iterator[OfflineJoin]:
    """Open a join that spills to a temporary folder."""
    with TemporaryDirectory(prefix="combk-") as scratch:
        yield OfflineJoin(Path(scratch))


def _join(rows: Records, attribution_window: float) -> Shard:
    rows = rows.take(np.argsort(rows["user"], kind="stable"))
    users, forgets, arrivals = rows["user"], rows["forget"], rows["entry"].copy().view(ENTRY)
    starts = np.ones(len(rows), bool)
    starts[1:] = (users[1:] != users[:-1]) | forgets[:-1]
    owners = np.cumsum(starts) - 1
    forgotten_at = np.full(np.count_nonzero(starts), np.inf)
    forgotten_at[owners[forgets]] = arrivals["time"][forgets]
    histories, places = join.extend(
        Histories.empty(len(forgotten_at)), owners[~forgets], arrivals.compress(~forgets), attribution_window
    )
    # The rows are sorted by history, so those that the join keeps are in the order of its entries.
    return Shard(histories, users[starts], forgotten_at, rows["position"][~forgets][places >= 0])
