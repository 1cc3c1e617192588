"""Fills windows under a shelf's window rules and a request's own limits."""

from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec import structs

from ...models.arrays import Floats, Indices, Keys, Mask, find
from ...models.data.history import ORDER, Histories
from .caps import EMPTY, Caps
from .promises import Promises

# Priorities: a score counts up to 1, and being favoured 1. A promise is above both, and goes by its claim.
_PROMISED, _CLAIM = 2, 1000


@dataclass(frozen=True, eq=False)
class Request:
    """What one call asks of a window."""

    n: int | None = None  # at most so many items
    allowed: Mask | None = None  # (K,)


ANY = Request()


class WindowPlan(msgspec.Struct, frozen=True):
    """The window rules, compiled for one K-set."""

    slots: Indices  # (W,) the column that is fixed in each place, or EMPTY
    caps: Caps
    hidden_since: float | None = None  # what was ordered from this event time on is hidden
    promises: Promises | None = None

    @classmethod
    def free(cls, k: int, w: int) -> "WindowPlan":
        return cls(np.full(w, EMPTY), Caps.none(k))

    def take(self, columns: Indices) -> "WindowPlan":
        moved = np.full(len(self.caps) + 1, EMPTY)  # the last is for EMPTY itself
        moved[columns] = np.arange(len(columns))
        promises = None
        if self.promises and len(kept := np.flatnonzero(moved[self.promises.columns] != EMPTY)):
            promises = self.promises.take(kept, moved[self.promises.columns[kept]])
        return structs.replace(self, slots=moved[self.slots], caps=self.caps.take(columns), promises=promises)

    def allowed(self, items: Keys, histories: Histories, request: Request = ANY) -> Mask:
        """(users, K): what each user's window may hold."""
        allowed = np.ones((len(histories), len(items)), bool)
        if request.allowed is not None:
            allowed &= request.allowed
        if self.hidden_since is not None:
            entries, order = histories.entries, np.argsort(items)
            bought = (entries["kind"] == ORDER) & (entries["time"] >= self.hidden_since)
            found = find(items[order], entries["item"][bought])
            allowed[histories.owners[bought][found >= 0], order[found[found >= 0]]] = False
        return allowed

    def open_places(self, width: int) -> int:
        return max(int(np.count_nonzero(self.slots[:width] == EMPTY)), 1)

    def windows(
        self,
        scores: Floats,
        allowed: Mask,
        width: int,
        lots: Floats,
        lengths: Indices,
        favoured: Indices | None = None,
    ) -> Indices:
        """Return (users, width) columns. Slots come first, then promises, `favoured` items and the best.

        Args:
            lots: (users,) uniform draws.
            lengths: (users,) of the histories, with 0 for a user whose scores are not their own.
            favoured: (users, any) columns, such as those being explored.
        """
        rows, slots = np.arange(len(scores))[:, None], self.slots[:width]
        priority = scores / np.maximum(scores.max(axis=1, keepdims=True), 1e-30).astype(np.float64)
        if favoured is not None:
            priority[rows, favoured] += 1
        if self.promises:
            claims = self._claims(self.promises, scores, allowed, width, lots, lengths)
            priority[:, self.promises.columns] += np.where(claims > 0, _PROMISED + 1 + _CLAIM * claims, 0)
        fixed = np.where((slots != EMPTY) & allowed[:, slots], slots, EMPTY)
        allowed = allowed.copy()
        allowed[:, slots[slots != EMPTY]] = False
        room = np.count_nonzero(fixed == EMPTY, axis=1)
        picked = self.caps.fill(priority, allowed, fixed, urgent=_PROMISED)
        ranked = np.where(picked == EMPTY, np.inf, -scores[rows, picked]).argsort(axis=1, kind="stable")
        fixed[fixed == EMPTY] = picked[rows, ranked][np.arange(width) < room[:, None]]
        windows: Indices = fixed[rows, np.argsort(fixed == EMPTY, axis=1, kind="stable")]
        return windows

    def _claims(
        self, promises: Promises, scores: Floats, allowed: Mask, width: int, lots: Floats, lengths: Indices
    ) -> Floats:
        claims = promises.claims(scores, self.open_places(width), lots, lengths)
        claims[~allowed[:, promises.columns]] = 0
        if width < min(len(self.slots), len(self.caps)):  # a part of a window owes its part of the places
            owed = int(np.ceil(promises.shares.sum() * width / len(self.slots)))
            np.put_along_axis(claims, np.argsort(-claims, axis=1)[:, owed:], 0, axis=1)
        return claims
