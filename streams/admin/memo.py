"""Remembers slow results, for as long as what they rest on stays the same."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

_T = TypeVar("_T")


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    basis: Sequence[object] = ()
    until: float = -math.inf
    result: Any = None


class Memo:
    """Holds the `size` keys last asked for. Threads that want the same key wait for one of them to work."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._entries: dict[Hashable, _Entry] = {}

    def recall(
        self, key: Hashable, work: Callable[[], _T], basis: Sequence[object] = (), seconds: float = math.inf
    ) -> _T:
        """It holds for so many `seconds`, while the `basis` has the same objects, numbers and bytes."""
        with (entry := self._entry(key)).lock:
            if time.monotonic() >= entry.until or not all(map(_same, basis, entry.basis)):
                entry.result, entry.basis, entry.until = work(), basis, time.monotonic() + seconds
            return cast(_T, entry.result)

    def renew(self, key: Hashable, result: object, basis: Sequence[object], seconds: float) -> None:
        """Put a result that was worked out ahead of time in place of one that still holds."""
        with (entry := self._entry(key)).lock:
            if all(map(_same, basis, entry.basis)):
                entry.result, entry.basis, entry.until = result, basis, time.monotonic() + seconds

    def _entry(self, key: Hashable) -> _Entry:
        with self._lock:
            entry = self._entries[key] = self._entries.pop(key, _Entry())
            if len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]
            return entry


def _same(first: object, second: object) -> bool:
    return first is second or (isinstance(first, int | float | bytes) and first == second)
