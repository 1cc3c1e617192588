"""Judges a column by its cells, where its name does not settle what it means."""

import re
from collections.abc import Callable, Collection, Mapping

from ..values import ABSENT
from .cells import Cells
from .layouts import BOOLEANS, STATES, SUSPECTS, stem, word

_SAMPLE = 1000  # distinct texts
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d|\d\d?([-/.])\w{1,3}\2\d\d|(\d\d? )?[A-Za-z]{3,9},? (\d\d?,? )?\d{4}$"
)
# Such as `Brand 1909`. Under a name that suggests a date, the word may be a month in another language.
_NUMBERED = re.compile(r"(?!jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]+,? \d{4}$", re.IGNORECASE)
_TIME = re.compile(r"\d\d?:\d\d|[45]\d{4}(\.\d+)?$|20\d{6}$|[12]\d{9}(\d{3})?$")  # of day, or as a number
_COUNT = re.compile(r"[-−]?\d[\d.,'\s]*$")
_HISTORY = re.compile(r"creat|updat|modif|added|upload|timestamp")  # dates that limit nothing


def is_other_status(cells: Cells, column: str) -> bool:
    """A `status` with none of the known words, such as new or used, is not about availability."""
    words = map(word, cells.distinct(column)[:_SAMPLE])
    return stem(cells.names[column]) == "status" and (STATES | BOOLEANS).keys().isdisjoint(words)


def is_count(cells: Cells, column: str) -> bool:
    """`Available` may say yes or no, or how many."""
    return stem(cells.names[column]) in ("available", "instock") and any(
        _COUNT.match(text) and word(text) not in BOOLEANS for text in cells.distinct(column)
    )


def is_stock(cells: Cells, column: str) -> bool:
    """Whether a column holds nothing but counts and words such as `not stocked`."""
    texts = cells.distinct(column)
    return bool(texts) and all(_COUNT.match(text) or word(text) == "notstocked" for text in texts)


def vet_feature(cells: Cells, column: str, fields: Mapping[str, list[str]]) -> list[str]:
    """Raise if a column may limit when or whether an item is promoted. Return any warning about it."""
    name = cells.names[column]
    texts = [text for text in cells.distinct(column)[:_SAMPLE] if text.lower() not in ABSENT]
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    named = {kind for kind, pattern in SUSPECTS.items() if re.search(rf"\b({pattern})\b", spaced)}
    if field := _suspected_field(named, texts, fields):
        beside = f", beside {cells.names[fields[field][0]]!r}" if field in fields else ""
        if beside and field in ("start", "end"):
            beside += " (a date and its time belong in one cell)"
        raise ValueError(
            f"{cells.parts[0].file}: the column {name!r} may be the item's `{field}`{beside}. If it is, give "
            f'--catalogue-column "{field}={name}", and if not, --catalogue-column "feature={name}"'
        )
    if "span" in named and _mostly(re.compile(r"\d").search, texts):
        raise ValueError(
            f"{cells.parts[0].file}: the column {name!r} may say when the item is offered. If it does, put "
            f"the dates in two columns, `Start date` and `End date`, and if not, "
            f'give --catalogue-column "feature={name}"'
        )
    if _mostly(_DATE.match, texts) and not (_HISTORY.search(column) or _mostly(_NUMBERED.match, texts)):
        remedy = f'give --catalogue-column "start={name}" or "end={name}"'
        return [f"{name!r} holds dates, and is only a feature: if they limit the offer, {remedy}"]
    return []


def _suspected_field(named: set[str], texts: list[str], read: Collection[str]) -> str | None:
    """`named` holds the kinds of suspect whose words are in the column's name."""
    words = list(map(word, texts))
    if (bounds := named & {"start", "end"}) and (_mostly(_DATE.match, texts) or _mostly(_TIME.match, texts)):
        return min(bounds)
    if _mostly(STATES.__contains__, words) and ("available" not in read or False in map(STATES.get, words)):
        return "available"
    if "cleared" in named:
        return None
    if "hidden" in named and _mostly(lambda each: each in BOOLEANS or each == "x", words):
        return "hidden"
    if ("allowance" in named or ("stock" in named and "stock" not in read)) and _mostly(_COUNT.match, texts):
        return "stock"
    return "available" if "available" in named and _mostly(BOOLEANS.__contains__, words) else None


def _mostly(test: Callable[[str], object], texts: list[str]) -> bool:
    return 2 * sum(bool(test(text)) for text in texts) > len(texts)
