"""A user's stored state: a header, then the entries of their history, 32 bytes each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...models.arrays import Indices, Records, offsets_of, ranges
from ...models.codec import FormatError
from ...models.data.history import ENTRY, Histories
from ...models.gnn.encoder import NEAREST_GROUPS

# Of the header and the entries. A migration goes in `UserStates.decode`, by each row's own number.
FORMAT = 1

HEADER = np.dtype(
    [
        ("format", np.uint16),
        ("group", np.uint16),  # 0 until there is a model
        ("encoder", np.uint32),  # version of the encoder that last assigned the user; 0 if none has
        # The user's latest pooling, so that a second one in the same tick can replace it exactly.
        ("tick", np.int64),
        ("nearest", np.uint16, NEAREST_GROUPS),
        ("weights", np.uint16, NEAREST_GROUPS),  # in units of 1 / WEIGHT_SCALE
    ]
)
WEIGHT_SCALE = 65_535

_SLOT = np.dtype((np.void, ENTRY.itemsize))
_BLANK = np.array([(FORMAT, 0, 0, 0, 0, 0)], HEADER).tobytes()


def is_user_state(row: bytes) -> bool:
    """Whether `UserStates.decode` can read these bytes."""
    return len(row) % _SLOT.itemsize == 0 and row[:2] == _BLANK[:2]


@dataclass(frozen=True)
class UserStates:
    """The states of several users, as columns."""

    headers: Records
    histories: Histories

    @classmethod
    def decode(cls, stored: Sequence[bytes | None]) -> "UserStates":
        """Read many rows at once. An absent row is a user with no history."""
        rows = [row or _BLANK for row in stored]
        slots = np.frombuffer(b"".join(rows), _SLOT)
        lengths = np.fromiter(map(len, rows), np.int64, len(rows)) // _SLOT.itemsize - 1
        starts = offsets_of(lengths + 1)[:-1]
        headers = slots.take(starts).view(HEADER)
        if (headers["format"] != FORMAT).any():
            raise FormatError("user state", int(headers["format"].max()), FORMAT)
        return cls(
            headers, Histories(offsets_of(lengths), slots.take(ranges(starts + 1, lengths)).view(ENTRY))
        )

    def encode(self) -> list[bytes]:
        starts = self.histories.offsets + np.arange(len(self) + 1)
        slots = np.empty(starts[-1], _SLOT)
        slots.put(starts[:-1], self.headers.view(_SLOT))
        slots.put(ranges(starts[:-1] + 1, self.histories.lengths), self.histories.entries.view(_SLOT))
        data = slots.tobytes()
        return [data[start:end] for start, end in pairwise((starts * _SLOT.itemsize).tolist())]

    def __len__(self) -> int:
        return len(self.headers)

    @property
    def groups(self) -> Indices:
        return self.headers["group"].astype(np.int64)

    def take(self, users: Indices) -> "UserStates":
        return UserStates(self.headers.take(users), self.histories.take(users))

    def in_time_order(self) -> "UserStates":
        """The same states, with each history sorted by time."""
        entries, owners = self.histories.entries, self.histories.owners
        unsorted = owners[1:][(np.diff(entries["time"]) < 0) & (np.diff(owners) == 0)]
        if not len(unsorted):
            return self
        headers, order = self.headers.copy(), np.lexsort((entries["time"], owners))
        headers["weights"][unsorted] = 0  # their last pooling can no longer be worked out again
        return UserStates(headers, Histories(self.histories.offsets, entries.take(order)))
