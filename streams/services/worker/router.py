"""Routes a partition's records: those to fold here, those to send to another partition, and dead letters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from ....models.arrays import Indices, Mask
from ...ingest.entries import served_impressions
from ...ingest.partition import Partition
from ...kafka.partitioner import partitions_of
from ...kafka.producer import OutgoingRecord
from ...kafka.reader import Record
from ...records.decoding import Decoded, count_reasons, decode, type_codes
from ...records.events import FORGET, Events, Reject
from ...records.times import iso
from ...records.topics import REKEYED, SERVED
from ...serving.broadcast import Broadcast
from ...settings import HOUR
from .served_filter import ServedFilter

FUTURE_SECONDS = HOUR  # how far an event may be ahead of the wall clock

# What is passed on of a record, so that it fits Kafka's default limit.
MAX_VALUE_BYTES, MAX_KEY_BYTES, MAX_HEADER_BYTES = 900_000, 16_384, 32_768


_SERVED_CODES = type_codes({})  # the shop's own names do not apply to the API's records


@dataclass
class Routed:
    """What a fold leaves to be written."""

    served_filter: ServedFilter
    moved: dict[tuple[str, int], list[OutgoingRecord]] = field(default_factory=dict)  # by topic and partition
    dead_letters: list[OutgoingRecord] = field(default_factory=list)


@dataclass
class _Batch:
    """Records, and those of their events that belong in this partition."""

    records: list[Record]
    events: Events
    positions: Indices  # of each event's record
    rejects: list[Reject]  # by record; one that holds a list may have several

    def fold(self, chosen: Mask | slice, partition: Partition, broadcast: Broadcast) -> None:
        positions, refused = self.positions[chosen], partition.fold(self.events[chosen], broadcast)
        self.rejects += [replace(each, position=int(positions[each.position])) for each in refused]


@dataclass(frozen=True)
class Router:
    number: int  # of this partition
    partitions: int
    decode: Callable[[Sequence[bytes | None]], Decoded]  # reads the shop's records
    topic: Callable[[str], str]  # gives a topic's full name

    def fold(
        self,
        records: Mapping[str, list[Record]],
        partition: Partition,
        broadcast: Broadcast,
        served_filter: ServedFilter,
        now: float,
    ) -> Routed:
        """Fold records, given by topic."""
        routed, period = Routed(served_filter), partition.settings.period
        shop = {topic: part for topic, part in records.items() if topic != SERVED}
        sent = self._route([each for part in shop.values() for each in part], REKEYED, partition, routed, now)
        served = self._route(records.get(SERVED, []), SERVED, partition, routed, now)
        users, times = served.events.user, served.events.time

        # Windows go first, so that a click finds its own. Those that are too far ahead have a second chance,
        # since the shop's events may bring the watermark to them.
        first = ~served_filter.ahead(times, partition.watermark, period)
        first &= ~served_filter.of_forgotten(users, times)
        served.fold(first, partition, broadcast)
        sent.fold(slice(None), partition, broadcast)
        forgets = sent.events.user[sent.events.type == FORGET]
        routed.served_filter = after = served_filter.after(forgets, partition.watermark, period, now)
        forgotten = ~first & after.of_forgotten(users, times)
        ahead = ~first & ~forgotten & after.ahead(times, partition.watermark, period)
        served.fold(~(first | forgotten | ahead), partition, broadcast)
        partition.count({"served/ahead": int(ahead.sum()), "served/forgotten": int(forgotten.sum())})

        routed.dead_letters += self._dead_letters(sent, {topic: len(part) for topic, part in shop.items()})
        routed.dead_letters += self._dead_letters(served, {SERVED: len(served.records)})
        return routed

    def _route(
        self, records: list[Record], onward: str, partition: Partition, routed: Routed, now: float
    ) -> _Batch:
        """Decode records, and send those of other partitions to the topic `onward`."""
        values = [each.value for each in records]
        decoded = decode(values, _SERVED_CODES) if onward == SERVED else self.decode(values)
        events, positions = decoded.events, decoded.positions

        # A user is forgotten whatever the request's clock says.
        refused = (events.time > now + FUTURE_SECONDS) & (events.type != FORGET)
        rejects = decoded.rejects + [
            Reject(position, "future", f"`time` {iso(time)} is more than an hour ahead of the wall clock")
            for position, time in zip(positions[refused].tolist(), events.time[refused].tolist(), strict=True)
        ]
        if onward == SERVED:
            foreign = ~refused & ~served_impressions(events)
            detail = "only an impression with the `source` served belongs on this topic"
            rejects += [Reject(position, "type", detail) for position in positions[foreign].tolist()]
            refused |= foreign
        partition.count(count_reasons(rejects))
        # A client's fast clock must not move ours.
        events = replace(events, time=np.minimum(events.time, now))

        # The user in the value decides, since the key may be absent or hashed another way.
        targets = partitions_of(events.user.tolist(), self.partitions)
        gone: set[int] = set()
        if not (here := (targets == self.number) & ~refused).all():
            away = ~here & ~refused
            moves = dict(
                zip(positions[away].tolist(), targets[away].tolist(), strict=True)
            )  # a list goes whole
            for position, target in moves.items():
                routed.moved.setdefault((onward, target), []).append(_copy(records[position]))
            partition.count({"adjusted/rekeyed": len(moves)})
            gone, events, positions = set(positions[~here].tolist()), events[here], positions[here]
        partition.count({f"adjusted/{why}": len(set(at) - gone) for why, at in decoded.adjusted.items()})
        return _Batch(records, events, positions, rejects)

    def _dead_letters(self, batch: _Batch, sizes: Mapping[str, int]) -> Iterator[OutgoingRecord]:
        """One for each record with a reject. `sizes` gives the topics of the batch's records, in order."""
        topics, ends, position_of = list(sizes), np.cumsum(list(sizes.values())), attrgetter("position")
        for position, rejects in groupby(sorted(batch.rejects, key=position_of), position_of):
            first, *others = rejects
            start, end = batch.positions.searchsorted([position, position + 1])
            if (refused := 1 + len(others)) < end - start:
                first = replace(first, detail=f"{refused} of its {end - start} items: {first.detail}")
            topic = self.topic(topics[ends.searchsorted(position, "right")])
            yield self._dead_letter(topic, batch.records[position], first)

    def _dead_letter(self, topic: str, record: Record, reject: Reject) -> OutgoingRecord:
        key, value, headers = _copy(record)
        notes = {
            "reason": reject.reason,
            "detail": reject.detail[:1000],
            "topic": topic,
            "partition": self.number,
            "offset": record.offset,
        }
        return (
            key,
            value,
            [*headers, *((f"combk.{name}", str(note).encode()) for name, note in notes.items())],
        )


def _copy(record: Record) -> OutgoingRecord:
    """The record as it came, or as much as fits, with a header that says what was cut."""
    key, value, headers = record.key, record.value, list(record.headers)
    cuts = []
    if key and len(key) > MAX_KEY_BYTES:
        cuts.append(f"key of {len(key)} bytes")
        key = key[:MAX_KEY_BYTES]
    if value and len(value) > MAX_VALUE_BYTES:
        cuts.append(f"value of {len(value)} bytes")
        value = value[:MAX_VALUE_BYTES]
    if (
        headers
        and sum(len(name.encode()) + len(data or b"") + 8 for name, data in headers) > MAX_HEADER_BYTES
    ):
        cuts.append(f"{len(headers)} headers")
        headers = []
    if cuts:
        headers.append(("combk.cut", ", ".join(cuts).encode()))
    return key, value, headers
