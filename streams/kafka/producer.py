"""Writes records in batches: each once, or to several topics in one transaction."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from aiokafka import TopicPartition
from aiokafka.errors import IllegalOperation, KafkaError, KafkaTimeoutError

from .broker import Broker
from .compat.clients import OutgoingRecord, Producer
from .reader import TopicReader

__all__ = ["BATCH_BYTES", "IdempotentProducer", "OutgoingRecord", "RowsByTopic", "TransactionalProducer"]

RowsByTopic = Mapping[str, Mapping[bytes, bytes | None]]  # rows by topic; None is a tombstone

BATCH_BYTES = 1_000_000  # within Kafka's default limit
_READABLE_SECONDS = 5
_TRANSACTION_SECONDS = 30  # also how long a dead producer can hold back the readers of its topics


class IdempotentProducer:
    """`async with IdempotentProducer(broker) as producer: await producer.write(topic, records)`

    Its own retries write nothing twice. After any KafkaError, leave and enter again: what it was writing
    may have arrived or not.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._options: dict[str, Any] = {"enable_idempotence": True}
        # By topic and partition: the offset of the first record that it sent, and the one after the last.
        self.starts: dict[tuple[str, int], int] = {}
        self.ends: dict[tuple[str, int], int] = {}
        self._sent: list[tuple[str, int, asyncio.Future[Any]]] = []  # topic, records, receipt

    async def __aenter__(self) -> Self:
        self._producer = Producer(
            self._broker, max_batch_size=BATCH_BYTES, retry_backoff_ms=50, **self._options
        )
        try:
            async with _deadline("start writing"):
                await self._producer.start()
        except BaseException:
            await self._producer.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._producer.close()

    async def write(self, topic: str, records: Mapping[int, Iterable[OutgoingRecord]]) -> None:
        """Send records, by partition, and wait until the broker has them."""
        async with _deadline(f"write to {self._broker.topic(topic)}"):
            for partition, share in records.items():
                await self.send(topic, partition, share)
            await self.flush()

    async def send(self, topic: str, partition: int, records: Iterable[OutgoingRecord]) -> None:
        now, remaining = int(time.time() * 1000), iter(records)
        first = next(remaining, None)
        while first is not None:
            batch, first = self._producer.fill_batch(itertools.chain([first], remaining), now)
            receipt = await self._producer.send_batch(batch, self._broker.topic(topic), partition=partition)
            self._sent.append((topic, batch.record_count(), receipt))

    async def flush(self) -> None:
        """Wait until the broker has all that was sent."""
        sent, self._sent = self._sent, []
        receipts = await asyncio.gather(*(asyncio.shield(receipt) for *_, receipt in sent))
        for (topic, count, _), receipt in zip(sent, receipts, strict=True):
            self.starts.setdefault((topic, receipt.partition), receipt.offset)
            self.ends[topic, receipt.partition] = receipt.offset + count


class TransactionalProducer(IdempotentProducer):
    """`async with TransactionalProducer(broker, "selector") as producer: await producer.publish(tables)`

    Entering fences every earlier producer of the same name, and settles its open transaction: what is
    read afterwards is final. After any KafkaError, which includes being fenced, leave and enter again.
    """

    def __init__(self, broker: Broker, name: str) -> None:
        super().__init__(broker)
        self._options |= {
            "transactional_id": broker.topic(f"combk-{name}"),
            "transaction_timeout_ms": 1000 * _TRANSACTION_SECONDS,
        }

    async def publish(self, tables: RowsByTopic) -> None:
        """Write rows to the first partition of each topic, all or none."""
        async with self.transaction():
            for topic, rows in tables.items():
                await self.send(topic, 0, ((key, value, ()) for key, value in rows.items()))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Commit what is sent inside. After a failure, leaving the producer aborts it."""
        try:
            async with _deadline("commit a transaction"):
                await self._producer.begin_transaction()
                yield
                await self.flush()  # aiokafka would commit even if a batch had been refused
                await self._producer.commit_transaction()
        except (AssertionError, IllegalOperation, KafkaError) as error:
            failure = self._producer.failure() or error
            # What the background sender meets, such as an expired transactional id, comes wrapped.
            raise (failure.__cause__ if isinstance(failure.__cause__, KafkaError) else failure) from None

    async def send_offsets(self, group: str, partition: int, offsets: Mapping[str, int]) -> None:
        """Commit a consumer group's offsets, by topic, with the transaction."""
        tps = {TopicPartition(self._broker.topic(topic), partition): at for topic, at in offsets.items()}
        await self._producer.send_offsets_to_transaction(tps, group)

    async def wait_until_readable(self) -> None:
        """A commit returns before Kafka has written its markers, and until then readers do not see it.

        This gives up after a moment, since another producer's open transaction can hide it for longer.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_READABLE_SECONDS):
                for (topic, partition), end in self.ends.items():
                    async with TopicReader(self._broker, topic, partition=partition) as reader:
                        while await reader.readable_end() < end:
                            await asyncio.sleep(0.02)


@asynccontextmanager
async def _deadline(action: str) -> AsyncIterator[None]:
    """aiokafka would retry for ever."""
    try:
        async with asyncio.timeout(_TRANSACTION_SECONDS):
            yield
    except TimeoutError:
        raise KafkaTimeoutError(f"could not {action} in {_TRANSACTION_SECONDS} s") from None
