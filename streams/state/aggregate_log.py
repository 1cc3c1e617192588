"""Stores a partition's aggregates as a snapshot and later deltas, so a checkpoint writes what is new.

Slot 0 holds the snapshot, and the deltas reuse the other slots, so a compacted topic stays bounded.
"""

from collections import Counter
from collections.abc import Iterable
from typing import ClassVar

import msgspec

from ...models.codec import Migrations, pack, unpack
from ..records.times import spell
from . import chunks, migrations
from .aggregates import Aggregates
from .sales_log import NO_SALES, SalesLog
from .store import AGGREGATES
from .traffic import Traffic
from .watermark import Watermark

SLOTS = 256
_SLACK_BYTES = 2**20


class AggregateRecord(msgspec.Struct, frozen=True):
    """The whole of the aggregates, or a delta."""

    MIGRATIONS: ClassVar[Migrations] = (migrations.aggregate_record_1_to_2,)

    serial: int
    is_full: bool
    period: float
    watermark: Watermark
    aggregates: Aggregates


class AggregateLog:
    """One partition's aggregates, for the fold that writes it or for anyone who follows its rows."""

    def __init__(self, rows: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self.serial = 0
        self.period: float | None = None
        self.watermark = Watermark()
        self.counters: Counter[str] = Counter()
        self._parts: list[Aggregates] = []
        self._assembler = chunks.Assembler()
        self._slot = 0
        self._allowance = 0  # bytes of deltas until a snapshot is worth its cost
        for key, value in rows:
            self.follow(key, value)

    def follow(self, key: bytes, value: bytes) -> None:
        """Take a row, in the order written or in key order."""
        if blob := self._assembler.add(key, value):
            record = unpack(blob, AggregateRecord)
            # A delta out of turn is stale, or follows some that were compacted away: a snapshot covers it.
            if record.is_full or record.serial == self.serial + 1:
                self._apply(record, len(blob))

    def append(self, delta: Aggregates, watermark: Watermark, period: float) -> dict[bytes, bytes]:
        """Add to the aggregates, and return the rows that record it."""
        is_full = self._allowance <= 0 or self._slot + 1 == SLOTS
        aggregates = Aggregates.merge([*self._parts, delta]).bounded(period) if is_full else delta
        record = AggregateRecord(self.serial + 1, is_full, period, watermark, aggregates)
        blob = pack(record)
        self._apply(record, len(blob))
        return chunks.split(b"%s%03d" % (AGGREGATES, self._slot), record.serial, blob)

    def require(self, period: float) -> None:
        """Refuse another period: every half-life is a multiple of it."""
        if self.period not in (None, period):
            raise ValueError(
                f"the state was folded with a period of {spell(self.period)}, not {spell(period)}: "
                f"pass --period {spell(self.period)}, or start a new state"
            )

    @property
    def traffic(self) -> Traffic:
        """The meter as the last record left it."""
        if not self._parts:
            return Traffic()
        return msgspec.structs.replace(self._parts[-1].traffic, clock=self._parts[-1].clock)

    def parts(self) -> list[Aggregates]:
        """Aggregates that add up to the whole."""
        return list(self._parts)

    def _apply(self, record: AggregateRecord, size: int) -> None:
        if record.is_full:
            self._parts, self.counters = [], Counter()
            self._slot, self._allowance = 0, 2 * size + _SLACK_BYTES
        else:
            self._slot, self._allowance = self._slot + 1, self._allowance - size
        self._parts.append(record.aggregates)
        self.counters.update(record.aggregates.counters)
        self.serial, self.period, self.watermark = record.serial, record.period, record.watermark


class _Sales(msgspec.Struct, frozen=True):
    sales: SalesLog = NO_SALES


class _SalesRecord(msgspec.Struct, frozen=True):
    """An AggregateRecord, less the fields that decoding may skip."""

    MIGRATIONS: ClassVar[Migrations] = AggregateRecord.MIGRATIONS

    serial: int
    is_full: bool
    aggregates: _Sales


class SalesFollower:
    """Follows only the sales in one partition's rows, for a fraction of the time and memory.

    It never goes back, so the rows may be read again from their start.
    """

    def __init__(self) -> None:
        self.logs = NO_SALES, NO_SALES  # the snapshot's, and the sum of the deltas since
        self._serial = 0
        self._assembler = chunks.Assembler()

    def follow(self, key: bytes, value: bytes) -> bool:
        """Take a row, and say whether the sales may have changed."""
        if not (blob := self._assembler.add(key, value)):
            return False
        record, (snapshot, deltas) = unpack(blob, _SalesRecord), self.logs
        if not (record.serial > self._serial if record.is_full else record.serial == self._serial + 1):
            return False
        self._serial, sales = record.serial, record.aggregates.sales
        self.logs = (sales, NO_SALES) if record.is_full else (snapshot, SalesLog.merge([deltas, sales]))
        return record.is_full or len(sales.items) > 0
