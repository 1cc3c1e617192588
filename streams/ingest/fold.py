"""The fold: from user states and new events to new states and a delta of the aggregates."""

from dataclasses import dataclass

import msgspec
import numpy as np

from ...models.arrays import Floats, Indices, Keys, Mask, Records, ranges
from ...models.data import join
from ...models.data.clock import TrafficClock
from ...models.data.counters import composite_keys, group_item_sums, item_sums, showing_sums
from ...models.data.decayed import DecayedSums
from ...models.data.history import BEHAVIOUR_VALUE, CLICKED, ENTRY, ORDER, PAIRED, SHOWN, Histories, clicked
from ...models.data.sales import WHOLE_ORDER, settle, units_of
from ...models.data.saturation import saturate
from ...models.gnn import pooling
from ...models.gnn.encoder import UserEncoder
from ...models.hashing import keys_of
from ..records.events import Events
from ..serving.broadcast import Broadcast
from ..settings import DAY, IngestSettings
from ..state.aggregates import EMPTY_SUMS, IDLE_DECAY, Aggregates, counts
from ..state.ledgers import Ledger
from ..state.sales_log import SalesLog
from ..state.users import WEIGHT_SCALE, UserStates
from .credit import WindowsOf, order_credits, place
from .entries import entries_of
from .exposure import shelf_exposure

# A sale this far past the watermark may be the first after a holiday. One further still is misdated,
# and would be taken from every stock figure until its date.
_LONGEST_CLOSURE = 30 * DAY


@dataclass(frozen=True)
class EntryChanges:
    """Entries to count (sign 1) and to take back (sign -1), and whose they are."""

    entries: Records
    signs: Floats
    users: Indices

    @classmethod
    def between(cls, old: Histories, dropped: Mask, new: Histories, added: Mask) -> "EntryChanges":
        dropped = dropped & (old.entries["flags"] & (CLICKED | SHOWN | PAIRED) > 0)
        added = added & (new.entries["flags"] & (CLICKED | SHOWN | PAIRED) > 0)
        entries = np.concatenate((old.entries.compress(dropped), new.entries.compress(added)), dtype=ENTRY)
        signs = np.repeat(np.array([-1, 1], np.float32), (np.count_nonzero(dropped), np.count_nonzero(added)))
        return cls(entries, signs, np.concatenate((old.owners[dropped], new.owners[added])))

    def by_item(self, clock: TrafficClock, period: float) -> dict[str, DecayedSums]:
        """The changes to the items' counts, by their field in `Aggregates`."""
        clicks, timed = clicked(self.entries), clock.entries(self.entries)
        numbers = (self.entries["time"][clicks] // period).astype(np.int64)
        keys = composite_keys(self.entries["item"][clicks], numbers)
        return {
            "item_counts": item_sums(timed, clock.now, period, self.signs),
            "showing_counts": showing_sums(timed, clock.now, period, self.signs),
            "clicks_by_period": counts(keys, self.signs[clicks], clock.now),
        }


@dataclass(frozen=True)
class Folded:
    states: UserStates
    aggregates: Aggregates
    changes: EntryChanges
    repeated: Mask  # for each event
    merged: Mask  # for each event: it is the second record of an impression that was served and reported
    joined: Histories  # the new histories, before they are trimmed
    carried: Indices  # where the old entries are in those
    kept: Mask  # what the trimming leaves of them
    marked_orders: Ledger  # the windows of the new orders that name a shelf


def fold(
    old: UserStates,
    users: Indices,
    events: Events,
    now: float,
    clock: TrafficClock,
    broadcast: Broadcast,
    settings: IngestSettings,
    stated_times: Floats,
    windows_of: WindowsOf,
) -> Folded:
    """Fold events, none later than `now`, into the states of their `users`. Counts decay on the `clock`.

    `stated_times` are the events' own, where some were put back to the watermark. Stock goes by those.
    """
    period, items = settings.period, keys_of(events.item)
    arrivals, sources = entries_of(events, items)
    placed = place(arrivals, events.shelf, sources, windows_of)
    new, places = join.extend(old.histories, users[sources], arrivals, settings.attribution_window)
    saturate(new, old.histories.lengths, period)
    if len(arrivals) > len(events):
        own = arrivals["kind"] != BEHAVIOUR_VALUE
        arrivals, places, placed = arrivals.compress(own), places[own], placed[own]
    repeated, added = places == join.REPEATED, places[places >= 0]
    sold_at = np.where(stated_times <= now + _LONGEST_CLOSURE, stated_times, events.time)
    sales = _sales(old.histories, new, arrivals, places, sold_at)
    windows, showings = shelf_exposure(old.histories, users, arrivals, places, events.shelf, clock, period)

    # Old entries lead each new history. They count afresh if a new event has changed their flags.
    carried = ranges(new.offsets[:-1], old.histories.lengths)
    reflagged = new.entries["flags"][carried] != old.histories.entries["flags"]
    fresh = np.ones(len(new.entries), bool)
    fresh[carried] = reflagged
    changes = EntryChanges.between(old.histories, reflagged, new, fresh)

    headers, pooled = old.headers, EMPTY_SUMS
    if broadcast.encoder is not None and len(added):
        headers, pooled = _pool(old, new, np.sort(added), broadcast.encoder, clock, settings)

    # A group's counts hold its members' histories, so a move takes the whole history along.
    kept, moved = join.retained(new), headers["group"] != old.headers["group"]
    stale = reflagged | moved[old.histories.owners] | ~kept[carried]
    fresh[carried] = stale
    states = UserStates(headers, new if kept.all() else new.where(kept))
    value_model = broadcast.models and broadcast.models.value_model
    distinct, firsts = np.unique(items, return_index=True)
    activity, real = _seen(items, events.time, now, settings.idle_limit), distinct != WHOLE_ORDER
    aggregates = msgspec.structs.replace(
        membership(old, states, EntryChanges.between(old.histories, stale, new, fresh & kept), clock, period),
        time=now,
        **changes.by_item(clock, period),
        item_activity=activity.where(real),
        item_ids=dict(zip(distinct[real].tolist(), events.item[firsts[real]].tolist(), strict=True)),
        categories=_categories(items, events),
        sales=sales,
        shelf_windows=windows,
        shelf_showings=showings,
        encoder_version=broadcast.encoder.version if broadcast.encoder else 0,
        pooled=pooled,
        value_version=broadcast.models.value_version if broadcast.models else 0,
        label_sums=value_model.evidence_delta(old.histories, new, clock, period)
        if value_model and value_model.has_labeller
        else EMPTY_SUMS,
    )
    marked = np.flatnonzero((placed > 0) & (events.type == ORDER) & (places >= 0))
    credits = order_credits(arrivals.take(marked), users[marked], placed[marked])
    return Folded(
        states, aggregates, changes, repeated, (places < 0) & ~repeated, new, carried, kept, credits
    )


def regroup(
    old: UserStates, encoder: UserEncoder, clock: TrafficClock, period: float
) -> tuple[UserStates, Aggregates]:
    """Put users who have sent nothing new into their nearest groups (Eq. 17)."""
    headers = old.headers.copy()
    headers["group"] = encoder.groups_of(old.histories)
    headers["weights"][headers["encoder"] != encoder.version] = 0  # they were pooled by another encoder
    headers["encoder"] = encoder.version
    moved = (headers["group"] != old.headers["group"])[old.histories.owners]
    states = UserStates(headers, old.histories)
    return states, membership(
        old, states, EntryChanges.between(old.histories, moved, old.histories, moved), clock, period
    )


def remove(old: UserStates, clock: TrafficClock, period: float) -> Aggregates:
    """Take users out of their groups."""
    gone = UserStates(old.headers, Histories.empty(len(old)))
    everything, nothing = np.ones(len(old.histories.entries), bool), np.zeros(0, bool)
    return membership(
        old, gone, EntryChanges.between(old.histories, everything, gone.histories, nothing), clock, period
    )


def _sales(old: Histories, new: Histories, arrivals: Records, places: Indices, times: Floats) -> SalesLog:
    """Apply the refunds to their orders in `new`, and log the units that left the stock or came back."""
    ordered = (arrivals["kind"] == ORDER) & (places >= 0)
    orders = arrivals.compress(ordered)
    items, refunds, units = settle(new, old.lengths)
    refunded_at = new.entries["time"]
    if len(refunds):
        refunded_at = refunded_at.copy()
        refunded_at[places[places >= 0]] = times[places >= 0]
    return SalesLog.of(
        np.concatenate((orders["item"], items)),
        np.concatenate((times[ordered], refunded_at[refunds])),
        np.concatenate((units_of(orders), -units)),
    )


def _pool(
    old: UserStates,
    new: Histories,
    places: Indices,
    encoder: UserEncoder,
    clock: TrafficClock,
    settings: IngestSettings,
) -> tuple[Records, DecayedSums]:
    """Pool each user once for every tick with an event of theirs, as they stand at its end (Eq. 15).

    `places` are the new events' positions in `new.entries`, ascending.
    """
    users = np.searchsorted(new.offsets, places, side="right") - 1
    # A late event belongs to its user's open tick: take a running maximum within each user.
    ticks = np.maximum(
        pooling.tick_of(new.entries["time"][places], settings.period), old.headers["tick"][users]
    )
    steps = users * (np.ptp(ticks) + 1) - ticks.min()
    ticks = np.maximum.accumulate(ticks + steps) - steps
    closing = np.append((users[1:] != users[:-1]) | (ticks[1:] != ticks[:-1]), True)
    users, ticks, ends = users[closing], ticks[closing], places[closing] + 1
    embeddings = encoder.embed_spans(new.entries, new.offsets[users], ends)
    nearest, weights = encoder.assign(embeddings)
    shares = np.rint(weights * WEIGHT_SCALE)

    headers, last = old.headers.copy(), np.append(users[1:] != users[:-1], True)
    headers["group"][users[last]], headers["encoder"][users[last]] = nearest[last, 0], encoder.version
    headers["tick"][users[last]] = ticks[last]
    headers["nearest"][users[last]], headers["weights"][users[last]] = nearest[last], shares[last]

    # Where an earlier batch pooled the user in the same tick, that pooling is taken back.
    again = users[(ticks == old.headers["tick"][users]) & (old.headers["encoder"][users] == encoder.version)]
    former, offsets = old.headers.take(again), old.histories.offsets
    pooled = pooling.pool(
        np.concatenate(
            (embeddings, encoder.embed_spans(old.histories.entries, offsets[again], offsets[again + 1]))
        ),
        np.concatenate((nearest, former["nearest"])),
        np.concatenate((shares, -former["weights"].astype(np.float32))) / WEIGHT_SCALE,
        clock.steps(np.concatenate((ticks, former["tick"])), settings.period / pooling.TICKS),
        settings.gamma,
    )
    return headers, pooled.at(float(pooling.tick_of(np.array(clock.now), settings.period)))


def membership(
    old: UserStates, new: UserStates, changes: EntryChanges, clock: TrafficClock, period: float
) -> Aggregates:
    """The change to the groups' sizes and counts. A user counts while they have a history."""
    present = np.concatenate((-np.sign(old.histories.lengths), np.sign(new.histories.lengths)))
    groups = np.where(changes.signs < 0, old.groups[changes.users], new.groups[changes.users])
    return Aggregates(
        sizes=counts(np.concatenate((old.groups, new.groups)).astype(np.uint64), present, clock.now),
        group_item_counts=group_item_sums(
            clock.entries(changes.entries), groups, clock.now, period, changes.signs
        ),
    )


def _seen(items: Keys, times: Floats, now: float, idle_limit: float) -> DecayedSums:
    rate = IDLE_DECAY / idle_limit
    return counts(items, np.exp(rate * (times - now)), now, rate)


def _categories(items: Keys, events: Events) -> dict[int, str]:
    given = np.flatnonzero(events.category)
    given = given[items[given] != WHOLE_ORDER]
    return dict(zip(items[given].tolist(), events.category[given].tolist(), strict=True))
