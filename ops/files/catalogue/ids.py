"""Chooses a catalogue's column of ids, and finds the rows that are no items and the ids that were damaged."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....streams.records.events import MAX_ID_LENGTH, NO_VALUE
from .cells import Cells
from .values import SPREADSHEET_ERROR

_WHOLE = re.compile(r"'(\d+)|(\d+)\.00?")  # as a spreadsheet keeps digits, and as a data frame writes them
_TOTAL = re.compile(
    r"(sub-?|\w+ )?(totals?|totaal|totale)( \(?\d.*| items| stock)?:?"
    r"|(sum|(gesamt)?summe|gesamt|average):?",
    re.IGNORECASE,
)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_GROUPED = re.compile(r"\d{1,3}([,. ']\d{3})+")
_MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_DATE = re.compile(rf"\d\d?-({_MONTH})(-\d\d)?|({_MONTH})-\d\d|\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d{{4}}")
_AS_TEXT = "Export the file again, or open it with that column as text"
_EXACT = "If the ids are right as they are, give --catalogue-exact-ids"


def clean_id(text: str) -> str | None:
    if len(text) > MAX_ID_LENGTH:
        raise ValueError(f"is longer than the limit of {MAX_ID_LENGTH} characters")
    if SPREADSHEET_ERROR.match(text):
        raise ValueError("is a formula's error, and no id")
    if text in NO_VALUE:
        return None
    return whole[1] or whole[2] if (whole := _WHOLE.fullmatch(text)) else text


def choose_ids(cells: Cells, columns: Sequence[str], known: Set[str]) -> str:
    """The column with the most known ids, or with none known, the first that is mostly filled.

    A column that is called `item` needs only one.
    """
    if len(columns) == 1:
        return columns[0]
    texts = {column: cells.distinct(column) for column in columns}
    shared = {
        column: len(known & {*held, *(text.removesuffix(".0").lstrip("'") for text in held)}) if known else 0
        for column, held in texts.items()
    }
    if shared.get("item"):
        return "item"
    most = max(map(len, texts.values()))
    return max(columns, key=lambda each: (shared[each], each == "item" or 2 * len(texts[each]) >= most))


def other_rows(cells: Cells, key: str, known: Set[str]) -> Iterator[tuple[int, str]]:
    """Yield each row that a person or a report put among the items, and what it is."""
    ids = cells.text(key)
    others = [pc.is_valid(cells.text(column)).to_numpy() for column in cells.columns if column != key]
    filled = np.sum(others, axis=0) if others else np.ones(len(cells))
    # An id alone in its row is a heading or a note if it is unlike every id that has a row of values.
    usual = ids.filter(filled > 0)
    spaced = pc.any(pc.match_substring(usual, " ")).as_py() is not False
    wordy = pc.all(pc.match_substring_regex(usual, r"\d")).as_py() is not True
    labelled = np.zeros(len(cells), bool)  # as a total, in another column
    for column in map(cells.text, cells.columns) if ids.null_count else ():
        labels = filter(_TOTAL.fullmatch, pc.unique(column.filter(ids.is_null())).drop_null().to_pylist())
        labelled |= pc.is_in(column, pa.array(labels, pa.string())).to_numpy()
    for row, text in enumerate(ids.to_pylist()):
        if text is None:
            if labelled[row] or (row == len(cells) - 1 > 1 and _are_sums(cells, row)):
                yield row, "a total"
        elif text in known:
            continue
        elif _TOTAL.fullmatch(text):
            yield row, "a total"
        elif text == cells.names[key]:
            yield row, "a repeat of the header"
        elif not filled[row] and (
            (" " in text and not spaced) or (not wordy and re.fullmatch(r"\D{4,}|\W+", text))
        ):
            yield row, "a heading or a note"


def _are_sums(cells: Cells, row: int) -> bool:
    """Whether a row holds only numbers, of which one is the sum of those above it."""
    for column in cells.columns if not any(re.search(r"[^\W\d]{4}", text) for text in cells.row(row)) else ():
        with suppress(ValueError):
            *above, last = (float(text or 0) for text in cells.text(column).to_pylist())
            if last and np.isclose(sum(above), last):
                return True
    return False


def _ungarbled(text: str) -> str:
    """Undo the reading of UTF-8 as a one-byte encoding."""
    for encoding in () if text.isascii() else ("cp1252", "latin-1"):
        with suppress(UnicodeError):
            return text.encode(encoding).decode()
    return text


def _unpadded(text: str) -> str:
    return text.lstrip("0") if text.isdigit() else text


def _ungrouped(text: str) -> str:
    return re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text


def _as_seen(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u200b", "").strip()


def _first_digits(text: str) -> str:
    return f"{text[:14]} {len(text)}"  # the fifteenth may have been rounded


def _in_ascii(text: str) -> str:
    return text.encode("ascii", "replace").decode()


class _Damage(NamedTuple):
    common: Callable[[str], str]  # gives the same for the damaged id and the whole one
    cause: str
    shown: Callable[[str], object] = bool  # whether an id may have suffered it


_DAMAGES = (
    _Damage(_unpadded, f"leading zeros were lost, as in a spreadsheet. {_AS_TEXT}"),
    _Damage(_ungrouped, f"one was formatted as a number. {_AS_TEXT}"),
    _Damage(_first_digits, f"a spreadsheet kept 15 digits. {_AS_TEXT}", re.compile(r"\d{15}0+").fullmatch),
    _Damage(_ungarbled, "one was saved or read in the wrong encoding. Save both as UTF-8"),
    _Damage(_in_ascii, "its encoding lacks some letters. Save it as UTF-8", re.compile("[?\ufffd]").search),
    _Damage(_as_seen, "they differ in an unseen character, or in how an accent is stored"),
    _Damage(str.casefold, "they differ in letter case, which counts in an id"),
)


def refuse_damaged(ids: Sequence[str], known: Set[str], place: Callable[[str], str]) -> None:
    """Raise at an id that a spreadsheet rewrote, or that nearly equals a known id which the file lacks."""
    lacking = sorted(known - set(ids))
    new = [text for text in ids if text not in known]
    dates = [text for text in new if _DATE.fullmatch(text)]
    problems = (
        *((text, f"was rounded by a spreadsheet. {_AS_TEXT}") for text in filter(_ROUNDED.fullmatch, ids)),
        *(
            (text, f"looks as if a spreadsheet made a date of it. {_AS_TEXT}")
            for text in dates
            if len(dates) < len(ids)
        ),
    )
    for text, problem in problems or _near_misses(new, lacking):
        raise ValueError(f"{place(text)}: the id {text!r} {problem}. {_EXACT}")


def _near_misses(new: Sequence[str], lacking: Sequence[str]) -> Iterator[tuple[str, str]]:
    for common, cause, shown in _DAMAGES if new and lacking else ():
        whole = {common(text): text for text in lacking}
        for text in filter(shown, new):
            if (twin := whole.get(common(text))) is not None:
                yield text, f"is known as {twin!r}: {cause}"
