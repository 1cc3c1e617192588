"""One partition's state: a store, and the changes that wait for the next checkpoint."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ...models.arrays import Indices, Keys
from ...models.codec import pack, unpack
from ...models.data.history import IMPRESSION
from ...models.hashing import keys_of
from ..records.events import FORGET, IDENTIFY, TYPES, Events, Reject
from ..records.times import iso
from ..results.shadow import shadow_counts
from ..serving.broadcast import Broadcast
from ..serving.policies import Users, held_out
from ..settings import DAY, IngestSettings
from ..state.aggregate_log import AggregateLog
from ..state.aggregates import Aggregates
from ..state.store import AGGREGATES, HOLDOUT, USER, Store, user_key, user_of
from ..state.users import UserStates
from . import fold as folding
from .entries import served_impressions

SWEEP_ROWS = 1000
STEP_BYTES = 96 * 2**20  # of user states to handle at once: the fold needs several times as much


@dataclass(frozen=True)
class Changeset:
    rows: dict[bytes, bytes | None]  # to be written together; None deletes
    assignments: dict[str, int | None]  # users with a new group, or with none now


class Partition:
    """Folds events. Nothing reaches the store until its owner writes what `flush` returns."""

    def __init__(self, store: Store, settings: IngestSettings) -> None:
        self.store = store
        self.aggregate_log = AggregateLog(store.scan(AGGREGATES))
        self.watermark = self.aggregate_log.watermark
        self.traffic = self.aggregate_log.traffic
        self._rows: dict[bytes, bytes | None] = {}
        self._assignments: dict[str, int | None] = {}
        self._deltas: list[Aggregates] = []
        self._counters: Counter[str] = Counter()
        self._cursor: bytes | None = None  # where the sweep goes on
        self._swept = (0, 0.0)  # the encoder's version and the watermark when the last sweep began
        self._holdout = unpack(stored, float) if (stored := store.get([HOLDOUT])[0]) else None
        self.configure(settings)

    def configure(self, settings: IngestSettings) -> None:
        """Take new settings, between a `flush` and the next fold. Another period is refused."""
        self.aggregate_log.require(settings.period)
        self.settings = settings
        if self._holdout not in (None, settings.holdout):
            self._restart_arms()

    @property
    def counters(self) -> Mapping[str, int]:
        """The counters as of the last `flush`."""
        return self.aggregate_log.counters

    def count(self, counters: Mapping[str, int]) -> None:
        self._counters.update(counters)

    def fold(self, events: Events, broadcast: Broadcast) -> list[Reject]:
        """Fold events in the order given. Return those refused as late or repeated, already counted."""
        forgets = np.flatnonzero(events.type == FORGET)
        if not np.isin(events.type, (FORGET, IDENTIFY)).any():
            return self._fold(events, np.arange(len(events)), broadcast)
        last = dict(zip(events.user[forgets].tolist(), forgets.tolist(), strict=True))
        positions = np.flatnonzero(~np.isin(events.type, (FORGET, IDENTIFY)))
        after = positions > [last.get(user, len(events)) for user in events.user[positions].tolist()]
        rejects = self._fold(events[positions[~after]], positions[~after], broadcast)
        self._remove([user_key(user) for user in last])
        self.count({"events/forget": len(forgets)})
        return rejects + self._fold(events[positions[after]], positions[after], broadcast)

    def sweep(self, broadcast: Broadcast, rows: int = SWEEP_ROWS) -> bool:
        """Visit some stored users: expire the idle, and regroup the rest. Return whether more are due.

        A pass over all users starts when there is a new encoder, and once a day of event time.
        """
        version, now = broadcast.encoder.version if broadcast.encoder else 0, self.watermark.time
        if self._cursor is None:
            if version == self._swept[0] and now < self._swept[1] + min(DAY, self.settings.idle_limit / 10):
                return False
            self._cursor, self._swept = USER, (version, now)
        found: dict[bytes, bytes] = {}
        size, start, self._cursor = 0, self._cursor, None
        for key, row in self.store.scan(USER, start):
            if len(found) == rows or size >= STEP_BYTES:
                self._cursor = key
                break
            found[key], size = row, size + len(row)
        keys = [key for key in found if self._rows.get(key, True) is not None]
        old = UserStates.decode([self._rows.get(key) or found[key] for key in keys])
        idle = old.histories.latest < now - self.settings.idle_limit
        if idle.any():
            self._remove([keys[user] for user in np.flatnonzero(idle)])
            self.count({"expired": int(idle.sum())})
            keys, old = [keys[user] for user in np.flatnonzero(~idle)], old.take(np.flatnonzero(~idle))
        if broadcast.encoder is not None and keys:
            new, aggregates = folding.regroup(
                old, broadcast.encoder, self.traffic.clock, self.settings.period
            )
            if len(moved := self._assign(keys, old, new)):
                self._rows.update(zip((keys[user] for user in moved), new.take(moved).encode(), strict=True))
                self._deltas.append(aggregates)
        return self._cursor is not None

    def flush(self) -> Changeset:
        """Hand over all changes since the last call. Write them to the store before folding again."""
        changeset = Changeset(self._rows, self._assignments)
        counters = {name: count for name, count in self._counters.items() if count}
        if self._deltas or counters:
            if self._holdout is None:
                self._record_holdout()
            latest = Aggregates(time=self.watermark.time, traffic=self.traffic, counters=counters)
            delta = Aggregates.merge([*self._deltas, latest])
            changeset.rows.update(self.aggregate_log.append(delta, self.watermark, self.settings.period))
        self._rows, self._assignments, self._deltas, self._counters = {}, {}, [], Counter()
        return changeset

    def _fold(self, events: Events, positions: Indices, broadcast: Broadcast) -> list[Reject]:
        if not len(events):
            return []
        ids = events.user.tolist()
        places = {user: place for place, user in enumerate(dict.fromkeys(ids))}
        users, hashes = np.fromiter(map(places.__getitem__, ids), np.int64, len(ids)), keys_of(places)
        self.watermark, times, marks = self.watermark.advance(
            events.time, hashes[users], self.settings.period
        )
        self.count({"adjusted/ahead": int(np.count_nonzero(times != events.time))})
        events = replace(events, time=np.asarray(times, np.float64))
        late = times < marks - self.settings.idle_limit
        rejects = [
            Reject(int(position), "late", f"`time` {iso(time)} is older than the idle limit")
            for position, time in zip(positions[late], times[late], strict=True)
        ]
        if rejects:
            events, users, positions = events[~late], users[~late], positions[~late]

        self.traffic = self.traffic.advance(
            events.time, hashes[users], events.type != IMPRESSION, self.settings.period
        )

        keys = [user_key(user) for user in places]
        old = self._read(keys)
        folded = folding.fold(
            old, users, events, self.watermark.time, self.traffic.clock, broadcast, self.settings
        )
        active = np.unique(users[~folded.repeated])
        if len(active) == len(keys):
            self._rows.update(zip(keys, folded.states.encode(), strict=True))
        else:
            self._rows.update(
                zip((keys[user] for user in active), folded.states.take(active).encode(), strict=True)
            )
        self._assign(keys, old, folded.states)
        self._deltas.append(folded.aggregates)

        # The API's records are counted apart, so that `events/*` agree with what the shop has sent.
        served = served_impressions(events) & ~folded.repeated
        self.count({"served/folded": int(served.sum()), "merged": int(folded.merged.sum())})
        counted = np.bincount(events.type[~folded.repeated & ~served], minlength=len(TYPES)).tolist()
        self.count({f"events/{name}": count for name, count in zip(TYPES, counted, strict=True)})
        self.count({"rejected/late": len(rejects), "rejected/repeated": int(folded.repeated.sum())})
        changes, before = folded.changes, Users(hashes, lambda: old)
        self.count(
            shadow_counts(
                changes.entries, changes.signs, changes.users, before, broadcast, self.settings.audit
            )
        )
        self._count_arms(hashes[active[old.histories.lengths[active] == 0]], 1)
        repeats = zip(positions[folded.repeated].tolist(), events.id[folded.repeated], strict=True)
        return rejects + [
            Reject(
                at, "repeated", f"`id` {id_!r} has been counted" if id_ else "its `request` has been counted"
            )
            for at, id_ in repeats
        ]

    def _read(self, keys: list[bytes]) -> UserStates:
        waiting = self._rows
        stored = iter(self.store.get([key for key in keys if key not in waiting]))
        return UserStates.decode([waiting[key] if key in waiting else next(stored) for key in keys])

    def _assign(self, keys: list[bytes], old: UserStates, new: UserStates) -> Indices:
        """Note the users whose group is new, and return their positions."""
        first = (old.headers["encoder"] == 0) & (new.headers["encoder"] != 0)
        moved = np.flatnonzero(first | (old.groups != new.groups))
        users = (user_of(keys[user]) for user in moved.tolist())
        self._assignments.update(zip(users, new.groups[moved].tolist(), strict=True))
        return moved

    def _remove(self, keys: list[bytes]) -> None:
        old, users = self._read(keys), [user_of(key) for key in keys]
        self._deltas.append(folding.remove(old, self.traffic.clock, self.settings.period))
        self._count_arms(keys_of(users)[old.histories.lengths > 0], -1)
        self._rows.update(dict.fromkeys(keys))
        self._assignments.update(dict.fromkeys(users))

    def _count_arms(self, users: Keys, sign: int) -> None:
        held = int(held_out(users, self.settings.holdout).sum())
        self.count({"arm_users/combk": sign * (len(users) - held), "arm_users/trending": sign * held})

    def _restart_arms(self) -> None:
        """Under a new holdout, count each arm's users again, and its clicks from zero."""
        self.count({name: -count for name, count in self.counters.items() if name.startswith("arm_")})
        users = (user_of(key) for key, _ in self.store.scan(USER))
        while batch := list(islice(users, 50_000)):
            self._count_arms(keys_of(batch), 1)
        self._record_holdout()

    def _record_holdout(self) -> None:
        self._holdout = self.settings.holdout
        self._rows[HOLDOUT] = pack(self._holdout)
