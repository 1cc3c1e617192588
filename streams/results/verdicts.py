"""An arm's figures, and what they amount to in plain words."""

from typing import Literal, NamedTuple

import msgspec

from ..settings import DAY, HOUR

Status = Literal["waiting", "mismatch", "undecided", "decided"]

_LONGEST_WAIT = 180 * DAY  # that is worth foretelling
_TOO_SMALL = "A lift this small would take over six months to prove."


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """An arm against the control, after the adjustment for the time before the start."""

    lift: float  # 0.05 is 5% more
    low: float | None  # of its 95% interval, which holds however often one looks. None at first
    high: float | None  # None for longer, while the control has so little that any lift is possible
    difference: float  # for each user
    standard_error: float  # Welch's, of the difference: for a test at one time fixed in advance
    plain_standard_error: float  # the same without the adjustment
    variance_removed: float  # by the adjustment, and so the share of the users that it saves
    growth_needed: float | None  # times as much data, to prove a lift of this size

    @property
    def sign(self) -> int:
        """1 or -1 once the interval leaves out 0."""
        return ((self.low or 0) > 0) - ((self.high or 0) < 0)

    def __str__(self) -> str:
        upper = "or more" if self.high is None else f"to {self.high:+.1%}"
        interval = "" if self.low is None else f" ({self.low:+.1%} {upper})"
        return f"{self.lift:+.1%}{interval}"


class Figure(msgspec.Struct, frozen=True):
    total: float
    per_user: float
    adjusted: float  # per user, had the arms' users been alike before the start
    against_control: Comparison | None


class Arm(msgspec.Struct, frozen=True):
    name: str
    share: float
    users: int
    crossed: int  # of those, the ones who have been served another arm too. They count in their first
    figures: dict[str, Figure]  # by `ledgers.OUTCOMES`


class Verdict(NamedTuple):
    status: Status
    text: str
    winner: str | None = None
    seconds_left: float | None = None


def verdict(arms: list[Arm], measure: str, elapsed: float, *, ended: bool, mismatched: bool) -> Verdict:
    """On one site-wide measure. The control is the last of the `arms`."""
    *others, control = arms
    users, what = sum(arm.users for arm in arms), f"{measure} per shopper"
    if not users:
        return Verdict("waiting", "Nobody entered it." if ended else "Nobody has been served under it yet.")
    if mismatched:
        sizes = ", ".join(f"{arm.name} {arm.users / users:.1%} for {arm.share:.1%}" for arm in arms)
        cause = "Some shoppers' windows are going unrecorded, or are cached"
        return Verdict(
            "mismatch", f"Do not trust it: the arms' sizes are off their shares ({sizes}). {cause}."
        )
    found = {arm.name: each for arm in others if (each := arm.figures[measure].against_control)}
    if not any(arm.figures[measure].total for arm in arms):
        hint = ": orders need an `amount`" if measure == "revenue" and control.figures["orders"].total else ""
        return Verdict("waiting", f"Its {users:,} shoppers have brought no {measure} so far{hint}.")
    said = f"Against {control.name}, in {what}: " + "; ".join(
        f"{name} {each}" for name, each in found.items()
    )
    if better := {name: each.lift for name, each in found.items() if each.sign > 0}:
        winner = max(better, key=better.__getitem__)
        return Verdict("decided", f"{' and '.join(better)} did better than {control.name}. {said}.", winner)
    if len(found) == len(others) and all(each.sign < 0 for each in found.values()):
        return Verdict(
            "decided", f"{control.name} did better than {' and '.join(found)}. {said}.", control.name
        )
    worse = "".join(f"{name} did worse than {control.name}. " for name, each in found.items() if each.sign)
    open_ = [each for each in found.values() if not each.sign and each.low is not None]
    if not open_:
        events = "clicks" if measure == "clicks" else "orders"
        return Verdict("waiting", f"{worse}There are too few shoppers or {events} for a verdict.")
    if ended:
        return Verdict("undecided", f"{worse}It ended with no winner. {said}.")
    left = min((elapsed * (each.growth_needed - 1) for each in open_ if each.growth_needed), default=None)
    if left is None or left > _LONGEST_WAIT:
        return Verdict(
            "undecided",
            f"{worse}No winner so far. {said}. {_TOO_SMALL}",
        )
    outlook = f"If that holds, a verdict is likely in {_span(left)} or somewhat more."
    return Verdict("undecided", f"{worse}No winner so far. {said}. {outlook}", None, left)


def _span(seconds: float) -> str:
    unit, name = next(
        (each for each in ((DAY, "day"), (HOUR, "hour")) if seconds >= 2 * each[0]), (60.0, "minute")
    )
    count = max(round(seconds / unit), 1)
    return f"{count} {name}{'s' * (count > 1)}"
