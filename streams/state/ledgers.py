"""What results and experiments keep for each user, beside their history: two rows of fixed-size records.

A sign-in moves both with the history, and `forget` deletes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...models.arrays import Indices, Mask, Records, offsets_of
from ...models.codec import FormatError
from .store import ENROLMENTS, Store

FORMAT = 1

# What an experiment counts for each user: anywhere on the site, and then as credited to its shelves.
MEASURES = ("clicks", "orders", "revenue")
OUTCOMES = (*MEASURES, *(f"shelf_{name}" for name in MEASURES))
# The covariates are the site-wide measures over each of these spans before the start.
PRE_PERIOD_DAYS = (7, 91, 364)
COVARIATES = len(MEASURES) * len(PRE_PERIOD_DAYS)

# The window that an order is credited to. The order's own entry has no room for it.
CREDIT = np.dtype([("order", np.uint64), ("window", np.uint64)])

ENROLMENT = np.dtype(
    [
        ("experiment", np.uint64),  # its `key`
        ("time", np.float64),  # when the user entered
        ("seen", np.float64),  # when they were last served, to within ENROL_SECONDS
        ("outcomes", np.float64, len(OUTCOMES)),
        ("covariates", np.float32, COVARIATES),  # as they were known on entering
        ("arm", np.uint16),  # its place in the experiment's `shares`
        ("crossed", np.uint16),  # 1 if the user has been served another arm too
    ]
)
ENROL_SECONDS = 3600.0  # between two records of the same enrolment


@dataclass(frozen=True)
class Ledger:
    """The records of several users."""

    owners: Indices
    records: Records

    @classmethod
    def decode(cls, rows: Sequence[bytes | None], dtype: np.dtype[np.void]) -> "Ledger":
        owners = np.flatnonzero(np.fromiter(map(bool, rows), bool, len(rows)))
        stored = list(filter(None, rows))
        data, sizes = (
            np.frombuffer(b"".join(stored), np.uint8),
            np.fromiter(map(len, stored), np.int64, len(stored)),
        )
        starts = offsets_of(sizes)[:-1]
        if (data[starts] != FORMAT).any():
            raise FormatError("ledger", int(data[starts].max()), FORMAT)
        return cls(owners.repeat(sizes // dtype.itemsize), np.delete(data, starts).view(dtype))

    def encode(self, users: int) -> list[bytes | None]:
        """A row for each user, or None where they have no records."""
        data = self.records.take(np.argsort(self.owners, kind="stable")).tobytes()
        ends = offsets_of(np.bincount(self.owners, minlength=users)) * self.records.itemsize
        return [bytes([FORMAT]) + data[a:b] if b > a else None for a, b in pairwise(ends.tolist())]

    def __add__(self, other: "Ledger") -> "Ledger":
        records = np.concatenate((self.records, other.records), dtype=self.records.dtype)
        return Ledger(np.concatenate((self.owners, other.owners)), records)

    def where(self, chosen: Mask | Indices) -> "Ledger":
        return Ledger(self.owners[chosen], self.records[chosen])

    def given_to(self, owners: Indices) -> "Ledger":
        """The same records, with each user's now those of their one of `owners`."""
        return Ledger(owners[self.owners], self.records)


def is_ledger(row: bytes, dtype: np.dtype[np.void]) -> bool:
    return len(row) % dtype.itemsize == 1 and row[0] == FORMAT


def read_enrolments(store: Store, users: Sequence[str]) -> list[bytes | None]:
    """Less any row that combk cannot have written."""
    rows = store.get([ENROLMENTS + user.encode() for user in users])
    return [row if row and is_ledger(row, ENROLMENT) else None for row in rows]
