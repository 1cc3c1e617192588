"""Writes one partition's books at each checkpoint, and drops what is too old to keep."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from ..settings import DAY
from ..state.arm_sums import ArmSums
from ..state.books import ARMS, DAYS, PLACEMENTS, SLOTS, Page, PartitionBooks, Placements, key_of, rows_of
from ..state.earnings import EPOCH_DAY, KEPT_DAYS, Earnings, days_of
from ..state.store import PendingRows

# The slots are posted to their days when there are so many, or so many bytes in them.
MAX_SLOTS, MAX_SLOT_BYTES = 256, 2**20


def first_kept_day(now: float) -> int:
    return EPOCH_DAY + int(now // DAY) - KEPT_DAYS


class BooksWriter:
    def __init__(self, rows: PendingRows) -> None:
        self._rows, scan = rows, rows.store.scan
        books = PartitionBooks(row for kind in (SLOTS, ARMS, PLACEMENTS) for row in scan(kind))
        self._unposted, self._arms, self.placements = books.unposted(), books.arms, books.placements

    def add_earnings(self, earnings: Earnings, now: float) -> None:
        pages = self._unposted
        serial = pages[-1].serial + 1 if pages else 1
        if len(pages) == MAX_SLOTS or sum(len(page.compressed) for page in pages) > MAX_SLOT_BYTES:
            self._post(now)
        self._unposted.append(page := Page.of(serial, earnings))
        self._rows.changes.update(rows_of(SLOTS, len(self._unposted) - 1, serial, page))

    def add_sums(self, changes: Sequence[ArmSums]) -> None:
        parts = defaultdict(list)
        for sums in changes:
            parts[sums.experiment.key].append(sums)
        for key, added in parts.items():
            self._arms[key] = sums = ArmSums.merge([self._arms[key], *added] if key in self._arms else added)
            self._rows.changes.update(rows_of(ARMS, key, 0, sums))

    def set_placements(self, placements: Placements) -> None:
        self._rows.changes.update(rows_of(PLACEMENTS, 0, 0, placements))

    def _post(self, now: float) -> None:
        scan, serial, first = self._rows.store.scan, self._unposted[-1].serial, first_kept_day(now)
        unposted = Earnings.merge([page.earnings() for page in self._unposted])
        days = days_of(unposted.windows)
        for day in np.unique(days[days >= first]).tolist():
            posted = [page.earnings() for page in PartitionBooks(scan(key_of(DAYS, day))).days.values()]
            earnings = Earnings.merge([*posted, unposted.where(days == day)]).bounded()
            self._rows.changes.update(rows_of(DAYS, day, serial, Page.of(serial, earnings)))
        expired = takewhile(lambda row: row[0] < key_of(DAYS, first), scan(DAYS))
        self._rows.changes.update((key, None) for key, _ in expired)
        self._unposted = []
