"""Reads what a form or a link gives, and refuses what it cannot use in words for the person who typed it."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, tzinfo
from typing import TypeVar

import msgspec

from ...streams.admin.drafts import Path

_LONGEST = 1000  # characters in one field
_YEARS = range(1971, 3000)

_Choice = TypeVar("_Choice", bound=str)


class Refusal(ValueError):
    """A message that is ready to be shown, perhaps beside one field."""

    def __init__(self, message: str, field: str | None = None, *, status: int = 422) -> None:
        super().__init__(message)
        self.field, self.status = field, status


class Form:
    def __init__(self, pairs: Iterable[tuple[str, object]]) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            if isinstance(value, str):
                self._values.setdefault(name, []).append(value)

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def exact(self, name: str) -> str:
        """As it was sent: an id or a password may end in a space."""
        return self.all(name)[-1] if self.all(name) else ""

    def text(self, name: str, missing: str | None = None, *, longest: int = _LONGEST) -> str:
        """`missing` is what to say if it is empty. Without that, it may be."""
        text = self.exact(name).strip()
        if missing and not text:
            raise Refusal(missing, name)
        if len(text) > longest:
            raise Refusal(f"That is too long: use at most {longest:,} characters.", name)
        return text

    def changed(self, name: str) -> bool:
        """Whether it differs from what the page showed. Someone else may have changed the others since."""
        return self.text(name) != self.text(f"was-{name}")

    def choice(self, name: str, options: Iterable[_Choice], default: _Choice | None = None) -> _Choice:
        chosen = next((each for each in options if each == self.exact(name)), default)
        if chosen is None:
            raise Refusal("Choose one of the options. If yours has gone, load the page again.", name)
        return chosen

    def number(self, name: str, low: float, high: float) -> float:
        try:
            number = float(re.sub(r"(?<=\d),(?=\d\d?$)", ".", self.text(name)))  # 2,50 can mean nothing else
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            raise Refusal(f"Give a number from {low:,.15g} to {high:,.15g}.", name)
        return number

    def count(self, name: str, low: int, high: int) -> int:
        if (number := self.number(name, low, high)) % 1:
            raise Refusal("Give a whole number.", name)
        return int(number)

    def day(self, name: str) -> date | None:
        return moment.date() if (moment := self.moment(name, UTC)) else None

    def moment(self, name: str, zone: tzinfo) -> datetime | None:
        """A time on the shop's clocks. Of an hour that comes twice, it is the first."""
        if not (text := self.text(name)):
            return None
        try:
            moment = datetime.fromisoformat(text).replace(tzinfo=zone)
        except ValueError:
            moment = datetime.min
        if moment.year not in _YEARS:
            raise Refusal("That is not a date. Check the day, the month and the year.", name)
        if datetime.fromtimestamp(moment.timestamp(), zone).time() != moment.time():
            raise Refusal("That time does not exist: the clocks go forward then.", name)
        return moment

    def path(self, name: str) -> Path:
        try:
            first, *rest = msgspec.json.decode(self.exact(name), type=list[str])
        except ValueError:
            raise Refusal("That names no rule. Load the page again.") from None
        return (first, *rest)
