"""The record on the `served` topic: a window that the API gave out, as a list impression."""

from typing import Literal

import msgspec

from .events import MAX_RECORD_BYTES
from .shelves import DEFAULT_SHELF

_encode = msgspec.json.Encoder().encode


class ServedWindow(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    user: str
    time: float
    type: Literal["impression"] = "impression"
    items: list[str]
    position: int = 1
    shelf: str = DEFAULT_SHELF
    request: str
    source: Literal["served"] = "served"
    version: int
    arm: str

    def encode(self) -> list[bytes]:
        """One record, or as many as it takes to keep each within an event's size."""
        record, half = _encode(self), len(self.items) // 2
        if len(record) <= MAX_RECORD_BYTES or not half:
            return [record]
        first = msgspec.structs.replace(self, items=self.items[:half])
        second = msgspec.structs.replace(self, items=self.items[half:], position=self.position + half)
        return first.encode() + second.encode()
