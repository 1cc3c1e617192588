"""Sends a log to Kafka. What has been sent is recorded in the same transactions, so nothing goes twice."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from ..models.arrays import Keys
from ..models.data.sample import Progress
from ..streams.kafka.broker import Broker
from ..streams.kafka.partitioner import partitions_of
from ..streams.kafka.producer import TransactionalProducer
from ..streams.kafka.reader import TopicReader
from ..streams.records.events import IDENTIFY, Events
from ..streams.records.headers import BACKFILL
from ..streams.records.topics import CATALOGUE, EVENTS, REPLAYED
from ..streams.services.topics import Topics
from ..streams.state.dedup import DedupIndex
from ..streams.state.store import Store
from .files.log.reader import Log

_BATCH = 50_000  # events in one transaction, whose fingerprints fit one record
_TICK_SECONDS = 0.5  # between the transactions of a paced replay
_DIGEST = b"digest/"
_HEADERS = ((BACKFILL, b""),)


async def replay(
    log: Log, broker: Broker, topics: Topics, speed: float | None, append: bool, progress: Progress
) -> int:
    """Send the events that have not been sent before, and return their number.

    `speed` is the seconds of event time to a second of the wall clock; None is as fast as it goes.
    """
    scope = (
        f"{topics.states[EVENTS].id}/".encode()
    )  # what went to a topic that has since been deleted may go again
    with TemporaryDirectory(prefix="combk-") as scratch, closing(Store(Path(scratch))) as store:
        async with TransactionalProducer(broker, "replay") as producer:
            await _read_record(broker, scope, store)
            digest, known = _DIGEST + log.digest.encode(), dict(store.scan(_DIGEST))
            if known and digest not in known and not append:
                raise ValueError(
                    f"topic {broker.topic(EVENTS)} already holds another log: pass --append if this one "
                    "continues the same shop, or choose another --topic-prefix"
                )
            await producer.publish(
                {REPLAYED: {scope + digest: b""}, CATALOGUE: await _new_items(log, broker)}
            )
            dedup, pace = DedupIndex(store), _Pace(speed)
            sent = done = 0
            for events, fingerprints in log.batches(_BATCH):
                unseen = dedup.unseen(events.time, fingerprints)
                done += len(events) - int(unseen.sum())
                for part, hashes in pace.parts(events[unseen], fingerprints[unseen]):
                    await asyncio.sleep(pace.wait(part.time[-1]))
                    rows = dedup.record(part.time, hashes, -math.inf)
                    async with producer.transaction():
                        await send_events(producer, part, topics.partitions)
                        await producer.send(
                            REPLAYED, 0, ((scope + key, row, ()) for key, row in rows.items())
                        )
                    sent, done = sent + len(part), done + len(part)
                    progress("Sending", done / len(log))
    return sent


async def send_events(producer: TransactionalProducer, events: Events, partitions: int) -> None:
    """Send each event to its user's partition, inside the producer's open transaction.

    A sign-in goes to that of the anonymous id, and so keeps its place among that id's events. All are marked
    as a backfill, since the shop's live events may have begun.
    """
    keys = np.where(events.type == IDENTIFY, events.previous, events.user)
    targets = partitions_of(keys.tolist(), partitions)
    for target in np.unique(targets).tolist():
        records = zip(
            map(str.encode, keys[targets == target]), events[targets == target].encode(), strict=True
        )
        await producer.send(EVENTS, target, ((key, value, _HEADERS) for key, value in records))


class _Pace:
    """Maps event time to the wall clock, from the first event that is sent."""

    def __init__(self, speed: float | None) -> None:
        self._speed = speed or math.inf
        self._origin: float | None = None

    def parts(self, events: Events, fingerprints: Keys) -> Iterator[tuple[Events, Keys]]:
        start = 0
        while start < len(events):
            stop = int(events.time.searchsorted(events.time[start] + self._speed * _TICK_SECONDS, "right"))
            yield events[start:stop], fingerprints[start:stop]
            start = stop

    def wait(self, event_time: float) -> float:
        if self._origin is None:
            self._origin = time.monotonic() - event_time / self._speed
        return self._origin + event_time / self._speed - time.monotonic()


async def _read_record(broker: Broker, scope: bytes, store: Store) -> None:
    async with TopicReader(broker, REPLAYED) as reader:
        async for batch in reader.backlog():
            rows = ((row.key or b"", row.value) for row in batch.records)
            store.write({key.removeprefix(scope): row for key, row in rows if key.startswith(scope)})


async def _new_items(log: Log, broker: Broker) -> dict[bytes, bytes]:
    """What the log says of items, such as names and prices, where the catalogue says nothing."""
    unlisted = (msgspec.structs.replace(item, listed=False) for item in log.catalogue.values())
    rows = {item.item.encode(): msgspec.json.encode(item) for item in unlisted}
    async with TopicReader(broker, CATALOGUE) as reader:
        async for batch in reader.backlog():
            for record in batch.records:
                rows.pop(record.key or b"", None)
    return rows
