"""A record's `items`: how one list gives an event for each of its items, on Kafka and in files alike."""

import math
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from .events import (
    IMPRESSION,
    MAX_ID_LENGTH,
    MAX_ITEMS,
    ORDER,
    POSITION_HELP,
    Behaviour,
    Event,
    Id,
    Number,
    Position,
    Text,
    reason_for,
)

NO_ITEMS = msgspec.Raw(b"null")


class EventOrList(Event, gc=False):
    items: msgspec.Raw = NO_ITEMS  # read only where `item` is absent: beside one, it may mean anything


class Line(msgspec.Struct, gc=False):
    """An object in `items`. What it leaves out comes from the record."""

    item: Id
    category: Text | int | None = None
    behaviour: Behaviour | None = None
    amount: Number | None = None
    position: Position | None = None


Items = Annotated[list[Id | Line], msgspec.Meta(max_length=MAX_ITEMS)]

_decode = msgspec.json.Decoder(Items).decode


class ListError(ValueError):
    """Carries a reject's reason and its detail."""


@dataclass
class Lines:
    """The lines of many lists, end to end. A `category` or `behaviour` of None is the record's own."""

    item: list[str] = field(default_factory=list)
    category: list[str | None] = field(default_factory=list)
    behaviour: list[Behaviour | None] = field(default_factory=list)
    amount: list[float] = field(default_factory=list)  # NaN where absent, as is `position`
    position: list[float] = field(default_factory=list)

    def add(
        self, text: msgspec.Raw | str, kind: int, first: float | str | None, total: float | None
    ) -> tuple[int, bool]:
        """Add a record's list, given its type, `position` and `amount`, or raise ListError and add nothing.

        Return the number of events, and whether the record had a position of 0.
        """
        lines = _read(text)
        if not lines and kind != IMPRESSION:
            raise ListError("item", "`items` is empty, as only an impression's may be")
        if kind == ORDER:
            lines = _one_for_each_item(lines)
        positions, from_zero = _positions(lines, kind, first)
        self.item += [str(line.item) for line in lines]
        self.category += [None if line.category is None else str(line.category) for line in lines]
        self.behaviour += [line.behaviour for line in lines]
        self.amount += _amounts(lines, total)
        self.position += positions
        return len(lines), from_zero


def is_served(kind: object, source: str | None) -> bool:
    """Whether a list's `type` and `source` are the API's. A shop's --event-name does not apply to those."""
    return kind == "impression" and source == "served"


def _read(text: msgspec.Raw | str) -> list[Line]:
    try:
        lines = [each if isinstance(each, Line) else Line(each) for each in _decode(text)]
    except msgspec.ValidationError as error:
        problem, _, path = str(error).removesuffix("`").partition(" - at `$")
        name = path.partition(".")[2].partition("[")[0]
        if name == "position":
            raise ListError("field", f"`items{path}` {POSITION_HELP}") from None
        raise ListError(reason_for(name or "item"), f"`items{path}`: {problem}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ListError("item", '`items` is not a JSON list, such as ["sku9", "sku4"]') from None
    except RecursionError:
        raise ListError("nested", "`items` is nested too deeply") from None
    if len(text) > MAX_ID_LENGTH:  # msgspec limits the length of a string, but not the digits of an integer
        for name in ("item", "category"):
            values = (getattr(line, name) for line in lines)
            if any(type(value) is int and len(str(value)) > MAX_ID_LENGTH for value in values):
                raise ListError(reason_for(name), f"`items`: `{name}` has more than {MAX_ID_LENGTH} digits")
    return lines


def _one_for_each_item(lines: list[Line]) -> list[Line]:
    """Add up an order's lines for the same item. They share the order's id, so one would repeat another."""
    firsts: dict[str, Line] = {}
    for line in lines:
        first = firsts.setdefault(str(line.item), line)
        if first is not line and line.amount is not None:
            first.amount = (first.amount or 0) + line.amount
    return list(firsts.values())


def _positions(lines: list[Line], kind: int, first: float | str | None) -> tuple[list[float], bool]:
    """A 0 shows that the list's own positions cannot be taken as they are. Its order still can."""
    start = float(first) if first is not None else math.nan
    given = {at: float(line.position) for at, line in enumerate(lines) if line.position is not None}
    if from_zero := start == 0 or 0 in given.values():
        start, given = math.nan, {}
    if kind == IMPRESSION and math.isnan(start):
        start = 1
    return [given.get(at, start + at) for at in range(len(lines))], from_zero


def _amounts(lines: list[Line], total: float | None) -> list[float]:
    """The record's amount is the whole list's: lines without one of their own share what is left of it."""
    given = [line.amount for line in lines if line.amount is not None]
    share = math.nan
    if total is not None and len(given) < len(lines):
        left = total - sum(given)
        share = (max(left, 0) if given else left) / (len(lines) - len(given))
    return [share if line.amount is None else line.amount for line in lines]
