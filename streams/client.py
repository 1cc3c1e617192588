"""A small client that follows the `kset` or the `ksets` topic. It only reads."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from queue import Queue

import msgspec
from aiokafka.errors import KafkaError

from .kafka.broker import Broker
from .kafka.errors import is_fatal, plain_errors
from .kafka.reader import RecordBatch, TopicReader
from .records.kset import KEY, KSet
from .records.shelves import DEFAULT_SHELF
from .records.topics import KSET, KSETS

__all__ = ["Broker", "KSet", "follow"]

log = logging.getLogger(__name__)

_RETRY_SECONDS, _TICK_SECONDS = 1.0, 0.02


def follow(broker: Broker | str, *, shelf: str = DEFAULT_SHELF, wait: bool = True) -> Iterator[KSet]:
    """Yield a shelf's current K-set, and then each new one. With `wait=False`, stop after the current.

    Raises ConnectionError if Kafka cannot be reached at first, or refuses access. It waits out an outage.

    >>> for kset in follow("127.0.0.1:9092"):
    ...     print(kset.version, kset.window(group=3))
    """
    broker = Broker(broker=broker) if isinstance(broker, str) else broker
    handed: Queue[KSet | Exception | None] = Queue(1)
    stop = threading.Event()

    async def hand(value: KSet | Exception | None) -> None:
        while handed.full() and not stop.is_set():
            await asyncio.sleep(_TICK_SECONDS)
        if not stop.is_set():
            handed.put(value)

    async def read() -> None:
        try:
            with plain_errors(broker):
                await _read(broker, shelf, wait, hand, stop)
        except Exception as error:
            await hand(error)
        await hand(None)

    # The reader has a thread of its own, since the caller's may be running an event loop already.
    threading.Thread(target=asyncio.run, args=[read()], name="combk-follow", daemon=True).start()
    try:
        while (value := handed.get()) is not None:
            if isinstance(value, Exception):
                raise value
            yield value
    finally:
        stop.set()


async def _read(
    broker: Broker, shelf: str, wait: bool, hand: Callable[[KSet], Awaitable[None]], stop: threading.Event
) -> None:
    topic, key = (KSET, KEY) if shelf == DEFAULT_SHELF else (KSETS, shelf.encode())
    reader, connected = TopicReader(broker, topic, missing_ok=True), False
    unsent: list[KSet] = []
    reported = ""

    def report(level: int, message: str) -> None:
        nonlocal reported
        if message != reported:
            log.log(level, "%s", reported := message)

    while not stop.is_set():
        try:
            async with reader:
                connected = True
                async for batch in reader.backlog():
                    if last := next(
                        (record for record in reversed(batch.records) if record.key == key), None
                    ):
                        unsent = (list(islice(_newest_first(batch, key), 1)) or unsent) if last.value else []
                while not stop.is_set():
                    while unsent:
                        await hand(unsent.pop())
                    if not wait:
                        return
                    if not reader.ends:
                        report(
                            logging.INFO, f"Waiting for a service to create the topic {broker.topic(topic)}"
                        )
                        break
                    reported = ""
                    unsent = [kset for batch in await reader.poll() for kset in _newest_first(batch, key)]
        except KafkaError as error:
            if is_fatal(error) or not (wait and connected):
                raise
            log.debug("Cannot read %s: %s", broker.topic(topic), error)
            report(logging.WARNING, f"Waiting for Kafka at {broker.broker}")
        await asyncio.sleep(_RETRY_SECONDS)


def _newest_first(batch: RecordBatch, key: bytes) -> Iterator[KSet]:
    for record in reversed(batch.records):
        if record.key == key and record.value:
            try:
                yield msgspec.json.decode(record.value, type=KSet)
            except (ValueError, RecursionError) as error:
                log.warning("Ignored offset %d of %s: %s", record.offset, batch.topic, error)
