"""Reads a topic that someone else owns: in no group, with the rights to read and describe it and no others.

Its partitions are dealt out to a fixed number of readers, so it may have any number, and may be given more.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import KafkaTimeoutError

from .admin import connect
from .broker import Broker
from .compat.clients import Consumer
from .errors import CLIENT_ERRORS, is_fatal
from .fetching import FETCH_BYTES, POLL_SECONDS, Cursor, Fetch, fetch_from, is_busy
from .reader import SILENCE_SECONDS
from .topics import WATCH_SECONDS, look_up

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class Stream(NamedTuple):
    """One partition of an external topic. A topic that is made again has another id, and so new streams."""

    topic: str
    topic_id: str
    partition: int

    @property
    def key(self) -> str:
        """Stands where the name of one of our own topics would, which never has a slash."""
        return f"{self.topic}/{self.topic_id}/{self.partition}"

    @classmethod
    def of(cls, key: str) -> "Stream | None":
        if "/" not in key:
            return None
        topic, topic_id, partition = key.split("/")
        return cls(topic, topic_id, int(partition))


class ExternalConsumer:
    def __init__(
        self,
        broker: Broker,
        readers: int,
        topic: Callable[[], str | None],
        paused: Mapping[int, Collection[str]],
    ) -> None:
        """`topic` gives the name to read now, if any. `paused` has each reader's streams not to fetch."""
        self._broker, self._readers, self._topic, self._paused = broker, readers, topic, paused
        self._found: tuple[str, list[Stream]] = "", []  # the name last looked up, and its streams
        self._cursors: dict[int, dict[str, Cursor]] = {}  # by reader, and by a stream's key

    def streams(self, reader: int) -> list[Stream]:
        return self._found[1][reader :: self._readers]

    def problems(self) -> list[str]:
        name, (looked_up, streams) = self._topic(), self._found
        return [f"topic {name} has not been found"] if name and not (name == looked_up and streams) else []

    def open(self, reader: int, offsets: Mapping[str, int]) -> None:
        """Start fetching a reader's streams from these offsets, by key, or else from their start."""
        self._cursors[reader] = {key: Cursor(offset, offset) for key, offset in offsets.items()}

    def close(self, reader: int) -> None:
        self._cursors.pop(reader, None)

    async def run(self, on_fetch: Callable[[int, Fetch], None]) -> None:
        """Hand each fetch to its reader, until cancelled. Raises only what trying again cannot mend."""
        while True:
            try:
                if streams := await self._look_up():
                    await self._read(streams, on_fetch)
                    continue
            except CLIENT_ERRORS as error:
                if is_fatal(error):
                    raise
                log.warning("Reading topic %s again: %s", self._topic(), error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _look_up(self) -> list[Stream]:
        def streams_of(name: str) -> list[Stream]:
            with closing(connect(self._broker)) as admin:
                topic_id, partitions = look_up(admin, self._broker, name) or ("", 0)
            return [Stream(name, topic_id, number) for number in range(partitions)]

        name = self._topic() or ""
        self._found = name, await asyncio.to_thread(streams_of, name) if name else []
        return self._found[1]

    async def _read(self, streams: list[Stream], on_fetch: Callable[[int, Fetch], None]) -> None:
        """Return once the topic is not as it was."""

        async def watch() -> None:
            while await asyncio.sleep(WATCH_SECONDS, True) and await self._look_up() == streams:
                pass

        consumer = Consumer(self._broker, auto_offset_reset="none", max_partition_fetch_bytes=FETCH_BYTES)
        watching, busy = asyncio.create_task(watch()), True
        since: dict[TopicPartition, float] = {}  # when each began to be fetched without a pause
        try:
            await consumer.start()
            while not watching.done():
                await asyncio.sleep(0 if busy else POLL_SECONDS)
                cursors, keys = self._assign(consumer, streams)
                fetches = await fetch_from(consumer, cursors, keys)
                # An offset that Kafka lacks may mean that the topic has been made again.
                if any(each.missing for each in fetches.values()) and await self._look_up() != streams:
                    return
                for fetch in fetches.values():
                    reader = fetch.partition % self._readers
                    if self._cursors.get(reader, {}).get(fetch.topic) is fetch.cursor:
                        fetch.cursor.delivered = fetch.end
                        on_fetch(reader, fetch)
                busy = is_busy(fetches.values())
                asked = (
                    max(consumer.client.fetched_at.get(tp, 0), since.setdefault(tp, time.time()))
                    for tp in cursors
                )
                if time.time() > min(asked, default=math.inf) + SILENCE_SECONDS:
                    raise KafkaTimeoutError(f"a partition has not answered for {SILENCE_SECONDS} s")
                since = {tp: since[tp] for tp in cursors}
            watching.result()
        finally:
            watching.cancel()
            for cursor in (each for reader in self._cursors.values() for each in reader.values()):
                cursor.fetched = cursor.delivered
            await consumer.close()

    def _assign(
        self, consumer: Consumer, streams: list[Stream]
    ) -> tuple[dict[TopicPartition, Cursor], dict[TopicPartition, str]]:
        """Assign the open readers' partitions. Return the cursors of those not paused, and their keys."""
        keys = {
            TopicPartition(stream.topic, stream.partition): stream.key
            for stream in streams
            if stream.partition % self._readers in self._cursors
        }
        if keys and keys.keys() != consumer.assignment():
            consumer.assign(list(keys))
        cursors = {
            tp: self._cursors[reader].setdefault(key, Cursor(0, 0))
            for tp, key in keys.items()
            if key not in self._paused.get(reader := tp.partition % self._readers, ())
        }
        return cursors, keys
