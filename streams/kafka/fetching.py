"""Fetches records from offsets that the caller chooses, and says which offsets each fetch covers."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from aiokafka import TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError

from .compat.clients import Consumer
from .reader import Record

POLL_SECONDS = 0.2
FETCH_BYTES = 2 * 2**20  # from one partition

_BUSY_RECORDS = 2000
_CONFIRM_SECONDS = 1.0  # an idle partition gives an empty fetch this often, which shows up a dropped one


@dataclass(eq=False)
class Cursor:
    fetched: int  # moved by `fetch_from`
    delivered: int  # moved by whoever takes the fetch
    sent_at: float = 0.0


@dataclass(frozen=True)
class Fetch:
    """The records from offset `start` up to `end`. Commit markers and aborted records take offsets too."""

    topic: str  # without the prefix; or the key of an external `Stream`
    partition: int
    records: list[Record]
    start: int
    end: int
    latest: int  # where the committed records of the partition end
    asked_at: float  # when the broker was asked for that
    missing: bool  # Kafka no longer has offset `start`, and reading goes on from `end`
    cursor: Cursor


def is_busy(fetches: Iterable[Fetch]) -> bool:
    """If not, wait POLL_SECONDS before the next fetch, so that a quiet stream comes in batches too."""
    return sum(len(fetch.records) for fetch in fetches) >= _BUSY_RECORDS


async def fetch_from(
    consumer: Consumer, cursors: Mapping[TopicPartition, Cursor], names: Mapping[TopicPartition, str]
) -> dict[TopicPartition, Fetch]:
    """Fetch assigned partitions from their cursors, and move those on. `names` gives each fetch's topic."""
    if not cursors:
        return {}
    assignment = consumer.current_assignment()
    for tp, cursor in cursors.items():
        if consumer.known_position(tp) != cursor.fetched:
            consumer.seek(tp, cursor.fetched)
    records, missing = await _poll(consumer, cursors)
    if not assignment.active:  # a rebalance has reset the positions meanwhile
        return {}
    fetches, now = {}, time.monotonic()
    for tp, cursor in cursors.items():
        end, latest = consumer.known_position(tp), consumer.last_stable_offset(tp)
        confirm = latest is not None and now > cursor.sent_at + _CONFIRM_SECONDS
        if end is not None and (end != cursor.fetched or confirm):
            fetches[tp] = Fetch(
                topic=names[tp],
                partition=tp.partition,
                records=records.get(tp, []),
                start=cursor.fetched,
                end=end,
                latest=max(end, latest or 0),
                asked_at=consumer.client.fetched_at.get(tp, 0.0),
                missing=tp in missing,
                cursor=cursor,
            )
            cursor.fetched, cursor.sent_at = end, now
    return fetches


async def _poll(
    consumer: Consumer, cursors: Mapping[TopicPartition, Cursor]
) -> tuple[dict[TopicPartition, list[Record]], set[TopicPartition]]:
    """Return records, and the partitions that had to move to an offset that Kafka has."""
    try:
        async with asyncio.timeout(2):  # in a rebalance it waits, perhaps on a consumer that is replaced
            return await consumer.getmany(*cursors, timeout_ms=1000 * POLL_SECONDS), set()
    except (NoOffsetForPartitionError, TimeoutError):  # after a rebalance, until the next seek
        pass
    except OffsetOutOfRangeError as error:
        [(tp, offset)] = error.args[0].items()
        with suppress(KafkaError, IllegalStateError):  # the next poll tries again
            first = (await consumer.beginning_offsets([tp]))[tp]
            last = (await consumer.end_offsets([tp]))[tp]
            if offset == cursors[tp].fetched and not first <= offset <= last:
                consumer.seek(tp, first if offset < first else last)
                return {}, {tp}
    return {}, set()
