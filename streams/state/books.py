"""The books: each partition's earnings and experiments as stored rows, and how anyone reads them.

A checkpoint writes its earnings into the next of some slots. When those are used up, they are posted to a row
for each day. A day's row names the last serial in it, so nothing counts twice, whichever row is read first.
"""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, takewhile

import msgspec
import numpy as np

from ...models.codec import pack, unpack
from . import chunks
from .arm_sums import ArmSums
from .earnings import Earnings, Placement, days_of
from .store import BOOKS

log = logging.getLogger(__name__)

DAYS, SLOTS, ARMS, PLACEMENTS = (BOOKS + kind for kind in (b"d", b"s", b"x", b"p"))  # then a number


class Page(msgspec.Struct, frozen=True):
    """The earnings in a slot, or of a day. They stay compressed until their days are asked for."""

    serial: int
    days: list[int]
    compressed: bytes

    @classmethod
    def of(cls, serial: int, earnings: Earnings) -> "Page":
        return cls(serial, np.unique(days_of(earnings.windows)).tolist(), zlib.compress(pack(earnings), 1))

    def earnings(self) -> Earnings:
        return unpack(zlib.decompress(self.compressed), Earnings)


class Placements(msgspec.Struct, frozen=True):
    """By code, each placement with the last day on which it was used."""

    used: dict[int, tuple[Placement, int]] = {}


def rows_of(kind: bytes, number: int, serial: int, value: object) -> dict[bytes, bytes]:
    return chunks.split(key_of(kind, number), serial, pack(value))


def key_of(kind: bytes, number: int) -> bytes:
    return b"%s%07d" % (kind, number)


class PartitionBooks:
    def __init__(self, rows: Iterable[tuple[bytes, bytes | None]] = ()) -> None:
        self.days: dict[int, Page] = {}
        self.slots: dict[int, Page] = {}
        self.arms: dict[int, ArmSums] = {}  # by the experiment's key
        self.placements = Placements()
        self._assembler = chunks.Assembler()
        for key, value in rows:
            self.follow(key, value)

    def follow(self, key: bytes, value: bytes | None) -> None:
        """Take a row under BOOKS, in the order written or in key order."""
        kind, number = key[: len(DAYS)], key[len(DAYS) :].partition(b"/")[0]
        try:
            if value is None:
                self.days.pop(int(number), None)  # nothing else is ever deleted
            elif not (blob := self._assembler.add(key, value)):
                return
            elif kind == ARMS:
                self.arms[int(number)] = unpack(blob, ArmSums)
            elif kind == PLACEMENTS:
                self.placements = unpack(blob, Placements)
            else:
                (self.days if kind == DAYS else self.slots)[int(number)] = unpack(blob, Page)
        except ValueError as error:
            log.error("Ignored the stored row %.80r: %s", key, error)

    def unposted(self) -> list[Page]:
        """The slots that have been written since the last posting, which starts again at slot 0."""
        first = self.slots[0].serial if 0 in self.slots else 0
        current = takewhile(lambda n: n in self.slots and self.slots[n].serial == first + n, count())
        return [self.slots[slot] for slot in current]

    def pending(self, days: range) -> Iterator[Earnings]:
        """What the slots add to the rows of these days."""
        for page in self.unposted():
            wanted = [day for day in page.days if day in days and self._posted(day) < page.serial]
            if wanted:
                part = page.earnings()
                yield part if wanted == page.days else part.where(np.isin(days_of(part.windows), wanted))

    def copy(self) -> "PartitionBooks":
        other = PartitionBooks()
        other.days, other.slots, other.arms = dict(self.days), dict(self.slots), dict(self.arms)
        other.placements = self.placements
        return other

    def _posted(self, day: int) -> int:
        return self.days[day].serial if day in self.days else 0


class Books:
    """The books of all partitions."""

    def __init__(self, *partitions: PartitionBooks) -> None:
        self.partitions = defaultdict(PartitionBooks, enumerate(partitions))

    def copy(self) -> "Books":
        """One that another thread may read while this one follows the rows."""
        return Books(*(each.copy() for each in list(self.partitions.values())))

    def earnings(self, days: range) -> Earnings:
        """Each day is added up by itself first, since every partition has a row for most of its items."""
        partitions = self.partitions.values()
        known = {day for each in partitions for day in each.days if day in days}
        posted = (
            Earnings.merge([each.days[day].earnings() for each in partitions if day in each.days])
            for day in known
        )
        return Earnings.merge([*posted, *(Earnings.merge(list(each.pending(days))) for each in partitions)])

    def placements(self) -> dict[int, Placement]:
        tables = (each.placements.used for each in self.partitions.values())
        return {code: placement for table in tables for code, (placement, _) in table.items()}

    def arms(self) -> dict[int, ArmSums]:
        parts = defaultdict(list)
        for each in self.partitions.values():
            for key, sums in each.arms.items():
                parts[key].append(sums)
        return {key: ArmSums.merge(sums) for key, sums in parts.items()}
