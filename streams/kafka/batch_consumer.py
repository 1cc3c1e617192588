"""A consumer group member that hands a Faust agent whole fetches, with no gap or repeat.

Left to itself, Faust hands over one record at a time, from the group's offsets, and drops what it holds
in a rebalance. Here the caller chooses the offsets, and a dropped fetch is noticed and made again.
"""

import asyncio
import time
from collections.abc import AsyncIterable, Callable, Collection, Mapping
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaTimeoutError

from .broker import Broker
from .compat.clients import REQUEST_SECONDS, Consumer
from .compat.faust_app import faust_app, run_app
from .fetching import FETCH_BYTES, POLL_SECONDS, Cursor, Fetch, fetch_from, is_busy

REJOIN_SECONDS = 45  # past the session time-out, after which a consumer with no heartbeat is replaced


class BatchConsumer:
    """A member of the group `combk-NAME`, which gives it the same partitions of each topic."""

    def __init__(self, broker: Broker, name: str, topics: tuple[str, ...], session_timeout: float) -> None:
        self.group = broker.topic(f"combk-{name}")
        self.assigned: set[int] = set()  # at the last rebalance
        self.paused: dict[int, Collection[str]] = {}  # by partition, the topics not to fetch
        self._broker, self._session_timeout = broker, session_timeout
        self._names = {broker.topic(topic): topic for topic in topics}
        self._cursors: dict[TopicPartition, Cursor] = {}
        self._rebalancing, self._busy = True, False
        self._heartbeat_at = self._connected_at = 0.0

    async def run(self, on_assigned: Callable[[], None], on_fetch: Callable[[Fetch], None]) -> None:
        """Stay in the group until cancelled. Raises only what trying again cannot mend."""
        app = faust_app(self._broker, self.group, self, self._session_timeout)

        @app.agent(app.topic(*self._names, acks=False), name="fetches")
        async def receive(fetches: AsyncIterable[Fetch]) -> None:
            async for fetch in fetches:
                if self.accept(fetch):
                    on_fetch(fetch)

        async def revoked(*_: object, **__: object) -> None:
            self._rebalancing = True

        async def assigned(_: object, tps: set[TopicPartition], **__: object) -> None:
            self.assigned, self._rebalancing = {tp.partition for tp in tps}, False
            on_assigned()

        app.on_partitions_revoked.connect(revoked)
        app.on_partitions_assigned.connect(assigned)  # type: ignore[arg-type]
        await run_app(app)

    def confirmed_since(self, moment: float) -> bool:
        """Whether a heartbeat has confirmed `assigned` since then. If not, fencing could hit a successor."""
        return not self._rebalancing and self._heartbeat_at > moment

    def problems(self) -> list[str]:
        member = time.time() < self._heartbeat_at + self._session_timeout
        return [] if member else [f"not a member of the consumer group {self.group}"]

    def open(self, partition: int, offsets: Mapping[str, int]) -> None:
        """Start fetching a partition of each topic from these offsets."""
        self.paused.pop(partition, None)
        for topic, offset in offsets.items():
            self._cursors[TopicPartition(self._broker.topic(topic), partition)] = Cursor(offset, offset)

    def close(self, partition: int) -> None:
        for topic in self._names:
            self._cursors.pop(TopicPartition(topic, partition), None)

    def accept(self, fetch: Fetch) -> bool:
        """Whether this fetch is its partition's next. If one has gone missing, fetch again from there."""
        tp, cursor = TopicPartition(self._broker.topic(fetch.topic), fetch.partition), fetch.cursor
        if self._cursors.get(tp) is not cursor:
            return False
        if fetch.start != cursor.delivered:
            self._cursors[tp] = Cursor(cursor.delivered, cursor.delivered)
            return False
        cursor.delivered = fetch.end
        return True

    # The rest is a `faust_app.Source`, and runs on the consumer's thread.

    def connect(self, assignor: Any) -> Consumer:
        self._rebalancing, self._connected_at = True, time.time()
        return Consumer(
            self._broker,
            group_id=self.group,
            # Faust's assignor is sticky, and keeps the same partition of each topic together.
            partition_assignment_strategy=[assignor],
            auto_offset_reset="none",
            session_timeout_ms=int(1000 * self._session_timeout),
            heartbeat_interval_ms=int(1000 * min(1.0, self._session_timeout / 4)),
            # A request to join waits for the other members, for up to a session time-out.
            request_timeout_ms=int(1000 * max(self._session_timeout + 3, REQUEST_SECONDS)),
            max_partition_fetch_bytes=FETCH_BYTES,
        )

    def check(self, consumer: Consumer) -> None:
        consumer.touch()
        self._heartbeat_at = consumer.client.heartbeat_at
        silence = time.time() - max(self._heartbeat_at, self._connected_at)
        if silence > self._session_timeout + REJOIN_SECONDS:
            raise KafkaTimeoutError(f"no heartbeat for {silence:.0f} s")

    async def fetch(self, consumer: Consumer) -> dict[TopicPartition, Fetch]:
        if not self._busy:
            await asyncio.sleep(POLL_SECONDS)
        self._busy, assignment = False, consumer.current_assignment()
        if not (assignment and assignment.active):
            return {}
        cursors = {
            tp: cursor
            for tp, cursor in self._cursors.copy().items()
            if tp in assignment.tps and self._names[tp.topic] not in self.paused.get(tp.partition, ())
        }
        fetches = await fetch_from(consumer, cursors, {tp: self._names[tp.topic] for tp in cursors})
        self._busy = is_busy(fetches.values())
        return fetches
