"""A merchandiser's control over what one shelf publishes."""

from typing import Any, ClassVar, Literal

import msgspec
from msgspec import structs

from .times import iso

CONTROL_KEY = b"control"
RANGE_KEY = b"range"  # on the same topic: a record says that the catalogue is the range
MAX_APPROVALS = 20  # that wait on one shelf

Mode = Literal["auto", "approval", "frozen"]


def control_1_to_2(control: dict[str, Any]) -> dict[str, Any]:
    """The one approval becomes a queue."""
    approved, start = control.pop("approved", None), control.pop("start", 0.0)
    return control if approved is None else control | {"approvals": [{"start": start, "items": approved}]}


class Approval(msgspec.Struct, frozen=True):
    start: float  # epoch seconds
    items: list[str]


class Control(msgspec.Struct, frozen=True):
    """The complete publishing state. A restarted selector needs only the latest record."""

    MIGRATIONS: ClassVar = (control_1_to_2,)

    mode: Mode = "auto"
    items: list[str] = []  # what stays live, outside auto mode
    approvals: list[Approval] = []  # each takes its place in turn
    # The items that were live before a change that has been undone, and the number of the undo's revision.
    # The next solve starts from them, whatever `max_changes` allows.
    returning: list[str] = []
    undo: int = 0

    def override(self, now: float) -> list[str] | None:
        """The items to publish in place of the solver's choice, if any."""
        if self.mode == "auto":
            return None
        return next((each.items for each in reversed(self.approvals) if now >= each.start), self.items)

    def waiting(self, now: float) -> list[Approval]:
        return [each for each in self.approvals if each.start > now]

    def switched(self, mode: Mode, live: list[str], now: float) -> "Control":
        """Change mode, keeping what is live. Approvals that have not started are dropped."""
        if mode == self.mode:
            return self
        override = self.override(now)
        return Control() if mode == "auto" else Control(mode, live if override is None else override)

    def check_approval(self, start: float, now: float, *, replace: bool) -> None:
        waiting = [each.start for each in self.waiting(now)]
        if self.mode != "approval":
            raise ValueError(f"the shelf is in {self.mode} mode: run `combk shelf mode approval` first")
        if start < now - 60:  # most likely mistyped, and it would go live at once
            raise ValueError(f"--at {iso(start)} has passed: give a later time, or leave it out to start now")
        if start in waiting and not replace:
            raise ValueError(f"a K-set is already approved for {iso(start)}: give --force to replace it")
        if start > now and start not in waiting and len(waiting) >= MAX_APPROVALS:
            raise ValueError(f"{MAX_APPROVALS} approvals are waiting, which is the limit")

    def approving(self, items: list[str], start: float, now: float) -> "Control":
        queue = [*(each for each in self.waiting(now) if each.start != start), Approval(start, items)]
        return Control(self.mode, self.override(now) or [], sorted(queue, key=lambda each: each.start))

    def rolled_back(self, items: list[str], now: float) -> "Control":
        """Go back to earlier items. Auto mode would undo that at once, so it gives way to a freeze."""
        return Control("approval" if self.mode == "approval" else "frozen", items, self.waiting(now))

    def undone(self, returning: list[str], revision: int) -> "Control":
        return structs.replace(self, returning=returning, undo=revision)
