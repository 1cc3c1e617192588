"""One partition's state: a store, and the changes that wait for the next checkpoint."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ...models.arrays import Floats, Indices, Keys, Mask
from ...models.data.history import IMPRESSION
from ...models.hashing import keys_of
from ..records.events import ENROL, FORGET, IDENTIFY, TYPES, Events, Reject
from ..records.rules import ShopRules
from ..records.times import iso
from ..results.shadow import shadow_counts
from ..serving.broadcast import Broadcast
from ..serving.policies import Users
from ..settings import DAY, IngestSettings
from ..state.aggregate_log import AggregateLog
from ..state.aggregates import Aggregates
from ..state.store import ACCOUNT, AGGREGATES, ENROLMENTS, USER, PendingRows, Store, user_key, user_of
from ..state.users import UserStates
from . import fold as folding
from .bookkeeper import Bookkeeper
from .entries import served_impressions
from .identities import Identities, IsLocal
from .merge import merge
from .messages import Merge, Message

SWEEP_ROWS = 1000
STEP_BYTES = 96 * 2**20  # of user states to handle at once: the fold needs several times as much
# Nobody expires until this many seconds after a backfill's last event that is older than the idle limit,
# since their later events may be still to come.
BACKFILL_SECONDS = 600.0

FORGOTTEN = "forgotten"  # the reason for leaving out an event that is dated before its user's `forget`


@dataclass(frozen=True)
class Changeset:
    rows: dict[bytes, bytes | None]  # to be written together; None deletes
    assignments: dict[str, int | None]  # users with a new group, or with none now
    messages: list[Message]  # for other partitions, to be sent together with the rows
    forgotten: list[str]  # each id that a `forget` has reached


class Partition:
    """Folds events. Nothing reaches the store until its owner writes what `flush` returns."""

    def __init__(self, store: Store, settings: IngestSettings, is_local: IsLocal | None = None) -> None:
        """Without `is_local`, it is the only partition."""
        self.store = store
        self.aggregate_log = AggregateLog(store.scan(AGGREGATES))
        self.watermark = self.aggregate_log.watermark
        self.traffic = self.aggregate_log.traffic
        self._rows = PendingRows(store)
        self._identities = Identities(self._rows, is_local)
        self._assignments: dict[str, int | None] = {}
        self._deltas: list[Aggregates] = []
        self._counters: Counter[str] = Counter()
        self._cursor: bytes | None = None  # where the sweep goes on
        self._swept = (0, 0.0)  # the encoder's version and the watermark when the last sweep began
        self._backfill_ends: float | None = None  # on the watermark
        self._bookkeeper = Bookkeeper(self._rows)
        self.configure(settings, ShopRules())

    def configure(self, settings: IngestSettings, rules: ShopRules) -> None:
        """Take new settings and rules, between a `flush` and the next fold. Another period is refused."""
        self.aggregate_log.require(settings.period)
        self.settings = settings
        self._bookkeeper.configure(settings, rules)

    @property
    def counters(self) -> Mapping[str, int]:
        """The counters as of the last `flush`."""
        return self.aggregate_log.counters

    def count(self, counters: Mapping[str, int]) -> None:
        self._counters.update(counters)

    def fold(
        self,
        events: Events,
        broadcast: Broadcast,
        *,
        messages: Sequence[Message] = (),
        backfill: Mask | None = None,
        forward: Callable[[int, str], None] | None = None,
    ) -> list[Reject]:
        """Apply other partitions' messages, and fold events in the order given.

        Return the events refused as late, repeated, unmatched or FORGOTTEN, already counted. Those marked as
        `backfill` are never late. `forward` is given the position and the user of each event that has to go
        on to another partition, because its id has signed in.
        """
        plan = self._identities.plan(events, messages)
        for position, user in plan.forwarded.items():
            assert forward
            forward(position, user)
        served = int(served_impressions(events[np.array(plan.forgotten, np.int64)]).sum())
        self.count({"served/forgotten": served, "forgotten": len(plan.forgotten) - served})
        self.count({f"events/{TYPES[kind]}": int(np.sum(events.type == kind)) for kind in (FORGET, IDENTIFY)})
        rejects = [Reject(at, FORGOTTEN, "its user has been forgotten since") for at in plan.forgotten]

        positions, events = plan.folded, replace(events, user=plan.users)
        if len(positions) < len(events):
            events = events[positions]
        backfill = np.zeros(len(events), bool) if backfill is None else backfill[positions]
        times, late = self._admit(events, backfill)
        rejects += [
            Reject(int(position), "late", f"`time` {iso(time)} is older than the idle limit")
            for position, time in zip(positions[late], times[late], strict=True)
        ]
        if late.any():
            events, times, positions = events[~late], times[~late], positions[~late]

        for share, step in plan.steps(positions):
            enrols = events.type[share] == ENROL
            enrolled, share = share[enrols], share[~enrols]
            if len(share):
                part = events if len(share) == len(events) else events[share]
                rejects += self._fold(part, times[share], positions[share], broadcast, bool(backfill.any()))
            if len(enrolled):
                rejects += self._enrol(replace(events[enrolled], time=times[enrolled]), positions[enrolled])
            if step.removed:
                self._remove({user: removal.carrier for user, removal in step.removed.items()})
            if merges := [each for each in step.merged if each.is_loaded]:
                self._merge(merges, broadcast)
        return rejects

    def sweep(self, broadcast: Broadcast, rows: int = SWEEP_ROWS) -> bool:
        """Visit some stored rows: expire idle users and their links, and regroup the rest.

        A pass starts when there is a new encoder, after a backfill, and once a day of event time.
        Return whether more rows are due.
        """
        version, now = broadcast.encoder.version if broadcast.encoder else 0, self.watermark.time
        if self._backfill_ends is not None and now >= self._backfill_ends:
            self._backfill_ends, self._swept = None, (version, -np.inf)
        horizon = -np.inf if self._backfill_ends else now - self.settings.idle_limit
        if self._cursor is None:
            if version == self._swept[0] and now < self._swept[1] + min(DAY, self.settings.idle_limit / 10):
                return False
            self._cursor, self._swept = USER, (version, now)
        for prefix, following in ((USER, ACCOUNT), (ACCOUNT, ENROLMENTS), (ENROLMENTS, None)):
            if self._cursor and self._cursor.startswith(prefix):
                keys, onward = self._visit(prefix, self._cursor, rows)
                self._cursor = onward or following
                if prefix == USER:
                    self._sweep_users(keys, horizon, broadcast)
                elif prefix == ACCOUNT:
                    self._identities.expire_accounts(self._without_history(keys), horizon)
                else:
                    self._bookkeeper.expire_enrolments(self._without_history(keys), horizon)
        if self._cursor is None:
            self._identities.expire_tombstones(horizon)
        return self._cursor is not None

    def flush(self) -> Changeset:
        """Hand over all changes since the last call. Write them to the store before folding again."""
        messages, forgotten, sign_ins = self._identities.flush()
        self.count({"sign_ins": sign_ins})
        counters = {name: count for name, count in self._counters.items() if count}
        if self._deltas or counters:
            latest = Aggregates(time=self.watermark.time, traffic=self.traffic, counters=counters)
            delta = Aggregates.merge([*self._deltas, latest])
            self._rows.changes.update(self.aggregate_log.append(delta, self.watermark, self.settings.period))
        self._bookkeeper.flush(self.watermark.time)
        changeset = Changeset(self._rows.take(), self._assignments, messages, forgotten)
        self._assignments, self._deltas, self._counters = {}, [], Counter()
        return changeset

    def _admit(self, events: Events, backfill: Mask) -> tuple[Floats, Mask]:
        """Move the watermark and the traffic clock. Return when each event counts, and if it is late."""
        if not len(events):
            return events.time, backfill
        users, period = keys_of(events.user.tolist()), self.settings.period
        self.watermark, times, marks = self.watermark.advance(events.time, users, period)
        overdue = times < marks - self.settings.idle_limit
        if (overdue & backfill).any():
            self._backfill_ends = self.watermark.time + BACKFILL_SECONDS
        late = overdue & ~backfill
        self.count({"adjusted/ahead": int(np.sum(times != events.time)), "rejected/late": int(late.sum())})
        self.traffic = self.traffic.advance(
            times[~late], users[~late], ((events.type != IMPRESSION) & (events.type != ENROL))[~late], period
        )
        return times, late

    def _fold(
        self, events: Events, times: Floats, positions: Indices, broadcast: Broadcast, backfill: bool
    ) -> list[Reject]:
        ids, users = _distinct(events.user.tolist())
        keys, hashes = [user_key(user) for user in ids], keys_of(ids)
        old = self._read(keys)
        folded = folding.fold(
            old,
            users,
            replace(events, time=np.asarray(times, np.float64)),
            self.watermark.time,
            self.traffic.clock,
            broadcast,
            self.settings,
            stated_times=events.time,
            windows_of=self._bookkeeper.windows,
        )
        self._bookkeeper.fold(ids, old.histories, folded)
        active = np.unique(users[~folded.repeated])
        changed = folded.states if len(active) == len(keys) else folded.states.take(active)
        # A history's last entries are taken for its latest, which a backfill's are not.
        self._write(
            [keys[user] for user in active.tolist()], changed.in_time_order() if backfill else changed
        )
        self._assign(keys, old, folded.states)
        self._deltas.append(folded.aggregates)

        # The API's records are counted apart, so that `events/*` agree with what the shop has sent.
        served = served_impressions(events) & ~folded.repeated
        self.count({"served/folded": int(served.sum()), "merged": int(folded.merged.sum())})
        counted = np.bincount(events.type[~folded.repeated & ~served], minlength=len(TYPES)).tolist()
        self.count({f"events/{name}": count for name, count in zip(TYPES, counted, strict=True)})
        self.count({"rejected/repeated": int(folded.repeated.sum())})
        changes, before = folded.changes, Users(hashes, lambda: old)
        self.count(
            shadow_counts(
                changes.entries, changes.signs, changes.users, before, broadcast, self.settings.audit
            )
        )
        self.count({"users": int(np.sum(old.histories.lengths[active] == 0))})
        repeats = zip(positions[folded.repeated].tolist(), events.id[folded.repeated], strict=True)
        return [
            Reject(
                at, "repeated", f"`id` {id_!r} has been counted" if id_ else "its `request` has been counted"
            )
            for at, id_ in repeats
        ]

    def _enrol(self, events: Events, positions: Indices) -> list[Reject]:
        ids, users = _distinct(events.user.tolist())
        histories = self._read([user_key(user) for user in ids]).histories
        unmatched = self._bookkeeper.enrol(ids, users, events, histories, self.watermark.time)
        own = int(np.sum((events.source != "served") & ~unmatched))
        self.count({"events/enrol": own, "rejected/unmatched": int(unmatched.sum())})
        refused = zip(
            positions[unmatched].tolist(), events.experiment[unmatched], events.arm[unmatched], strict=True
        )
        return [
            Reject(
                at, "unmatched", f"no `experiment` {name!r} with the `arm` {arm!r} was running at its `time`"
            )
            for at, name, arm in refused
        ]

    def _merge(self, merges: list[Merge], broadcast: Broadcast) -> None:
        ids, users = _distinct([each.to for each in merges])
        keys = [user_key(user) for user in ids]
        old, added = self._read(keys), UserStates.decode([each.history for each in merges]).histories
        if (ahead := (latest := added.latest) > self.watermark.time).any():  # this partition lags
            self._advance(latest[ahead], keys_of(ids)[users[ahead]])
        merged = merge(old, users, added, self.traffic.clock, broadcast, self.settings)
        self._bookkeeper.merge(ids, merges, merged, self.watermark.time)
        known = np.flatnonzero(merged.states.histories.lengths)  # the others have only enrolments
        keys, old, new = [keys[user] for user in known], old.take(known), merged.states.take(known)
        self._write(keys, new)
        self._assign(keys, old, new)
        self._deltas.append(merged.aggregates)
        self.count({"users": int(np.sum(old.histories.lengths == 0))})

    def _advance(self, times: Floats, users: Keys) -> None:
        """Take note of times that another partition has reached."""
        self.watermark, times, _ = self.watermark.advance(times, users, self.settings.period)
        self.traffic = self.traffic.advance(times, users, np.zeros(len(times), bool), self.settings.period)

    def _visit(self, prefix: bytes, start: bytes, rows: int) -> tuple[list[bytes], bytes | None]:
        """The sweep's next keys under a prefix, and where it goes on if there are more."""
        keys: list[bytes] = []
        size = 0
        for key, row in self.store.scan(prefix, start):
            if len(keys) == rows or size >= STEP_BYTES:
                return keys, key
            keys.append(key)
            size += len(row)
        return keys, None

    def _without_history(self, keys: list[bytes]) -> list[str]:
        """Of the users whom these keys name after their prefix."""
        users = [key[1:].decode(errors="replace") for key in keys]
        return [
            user
            for user, row in zip(users, self._rows.get(list(map(user_key, users))), strict=True)
            if not row
        ]

    def _sweep_users(self, keys: list[bytes], horizon: float, broadcast: Broadcast) -> None:
        rows = self._rows.get(keys)
        keys, old = list(compress(keys, rows)), UserStates.decode(list(filter(None, rows)))
        if (idle := old.histories.latest < horizon).any():
            users = list(map(user_of, compress(keys, idle)))
            self._bookkeeper.expire_credits(users)
            self._delete(users, old.take(np.flatnonzero(idle)))
            self.count({"expired": int(idle.sum())})
            keys, old = list(compress(keys, ~idle)), old.take(np.flatnonzero(~idle))
        if broadcast.encoder is not None and keys:
            new, aggregates = folding.regroup(
                old, broadcast.encoder, self.traffic.clock, self.settings.period
            )
            if len(moved := self._assign(keys, old, new)):
                self._write([keys[user] for user in moved], new.take(moved))
                self._deltas.append(aggregates)

    def _read(self, keys: list[bytes]) -> UserStates:
        return UserStates.decode(self._rows.get(keys))

    def _write(self, keys: list[bytes], states: UserStates) -> None:
        self._rows.changes.update(zip(keys, states.encode(), strict=True))

    def _assign(self, keys: list[bytes], old: UserStates, new: UserStates) -> Indices:
        """Note the users whose group is new, and return their positions."""
        first = (old.headers["encoder"] == 0) & (new.headers["encoder"] != 0)
        moved = np.flatnonzero(first | (old.groups != new.groups))
        users = (user_of(keys[user]) for user in moved.tolist())
        self._assignments.update(zip(users, new.groups[moved].tolist(), strict=True))
        return moved

    def _remove(self, carriers: Mapping[str, Merge | None]) -> None:
        """Delete users' states, and put each into its message if there is one."""
        rows = self._rows.get([user_key(user) for user in carriers])
        for carrier, row in zip(carriers.values(), rows, strict=True):
            if carrier:
                carrier.history = row
        old = UserStates.decode(rows)
        self._bookkeeper.remove(carriers, old.histories)
        if users := list(compress(carriers, rows)):
            self._delete(users, old.take(np.flatnonzero([bool(row) for row in rows])))

    def _delete(self, users: list[str], old: UserStates) -> None:
        self._deltas.append(folding.remove(old, self.traffic.clock, self.settings.period))
        self.count({"users": -len(users)})
        self._rows.changes.update(dict.fromkeys(map(user_key, users)))
        self._assignments.update(dict.fromkeys(users))


def _distinct(ids: list[str]) -> tuple[list[str], Indices]:
    """The distinct ids in order of appearance, and where each of `ids` is among them."""
    places = {user: place for place, user in enumerate(dict.fromkeys(ids))}
    return list(places), np.fromiter(map(places.__getitem__, ids), np.int64, len(ids))
