"""Validates a column of decoded values as one field of an event, by the rules that `Event` declares."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from .decoding import UNREADABLE
from .events import MAX_ID_LENGTH, MAX_NUMBER, MAX_POSITION, POSITION_HELP, Behaviour, Objects
from .lists import Numbers
from .paths import Mask, each_distinct
from .times import MAX_TIME, epoch_unit, seconds

_EXACT = 2**53  # a larger whole number in floating point has lost digits


@dataclass(frozen=True)
class Parsers:
    """Turn values as they were written into numbers, with NaN for one that cannot be read."""

    times: Callable[[Sequence[Any]], Numbers]  # to epoch seconds
    numbers: Callable[[Sequence[str]], Numbers]
    time_help: str


def _each(parse: Callable[[Any], float]) -> Callable[[Sequence[Any]], Numbers]:
    def attempt(value: Any) -> float:
        try:
            return float(parse(value))
        except (ValueError, TypeError, OverflowError):
            return math.nan

    return lambda values: np.array(each_distinct(attempt, values), float)


def _floats(cells: Sequence[Any]) -> Numbers:
    try:
        return np.fromiter(map(float, cells), float, len(cells))
    except (ValueError, TypeError, OverflowError):
        return _each(float)(cells)


def _times(cells: Sequence[Any]) -> Numbers:
    """As `times.seconds`, with no Python call for each value where all are spelled alike."""
    with suppress(ValueError, TypeError, OverflowError):
        if type(cells[0]) is not str or cells[0].isdigit():
            numbers = np.fromiter(map(float, cells), float, len(cells))
            if numbers.min() >= 0 and (unit := epoch_unit(numbers.min())) == epoch_unit(numbers.max()):
                return np.asarray(numbers / unit, float)
        else:
            moments = msgspec.convert(cells, list[datetime])
            since = map(operator.sub, moments, repeat(datetime(1970, 1, 1, tzinfo=moments[0].tzinfo and UTC)))
            return np.fromiter(map(timedelta.total_seconds, since), float, len(cells))
    return _each(seconds)(cells)


STRICT = Parsers(_times, _floats, "is not ISO 8601 or an epoch time from 1970 on")


@dataclass(frozen=True)
class Checked:
    values: Any  # an array, with None or NaN where there is no valid value
    valid: Mask
    problem: str  # of a value that is there and not valid


def check(field: str, kind: str, cells: Sequence[Any], parsers: Parsers) -> Checked:
    """`kind` is as in `events.Field`. No cell is None."""
    if kind == "time":
        times = parsers.times(cells)
        return Checked(times, (times >= 0) & (times <= MAX_TIME), parsers.time_help)
    if kind == "number":
        numbers = _numbers(cells, parsers)
        if field == "position":
            return Checked(numbers, np.floor(numbers.clip(0, MAX_POSITION)) == numbers, POSITION_HELP)
        return Checked(numbers, abs(numbers) <= MAX_NUMBER, "is not a number")
    if kind == "behaviour":
        return _objects(list(map(_behaviour, cells)), "is not an object of numbers")
    if set(map(type, cells)) == {str} and max(map(len, cells)) <= MAX_ID_LENGTH:
        return Checked(np.fromiter(cells, object, len(cells)), np.ones(len(cells), bool), "")
    if field == "category":
        cells = [each[0] if type(each) is list and each else each for each in cells]
    return _objects(list(map(_text, cells)), f"is not one text of at most {MAX_ID_LENGTH} characters")


def _objects(values: Sequence[Any], problem: str) -> Checked:
    column: Objects = np.fromiter(values, object, len(values))
    return Checked(column, np.array([each is not None for each in values], bool), problem)


def _text(value: Any) -> str | None:
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < _EXACT):
        value = str(int(value))
    return value if type(value) is str and len(value) <= MAX_ID_LENGTH else None


def _numbers(cells: Sequence[Any], parsers: Parsers) -> Numbers:
    types = set(map(type, cells))
    if types == {str}:
        return parsers.numbers(cells)
    numbers = _floats(cells)
    if str in types:
        texts = [place for place, each in enumerate(cells) if type(each) is str]
        numbers[texts] = parsers.numbers([cells[place] for place in texts])
    return numbers


def _behaviour(value: Any) -> Behaviour | None:
    try:
        read: Behaviour = msgspec.convert(
            msgspec.json.decode(value) if type(value) is str else value, Behaviour
        )
    except UNREADABLE:
        return None
    return read
