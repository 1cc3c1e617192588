"""Reads CSV and TSV.

`read_rows` defines the dialect, with the standard library's reader. Arrow's reader is several times as fast,
but has no line numbers and cannot recover from a broken quote, so it takes only blocks that need neither.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import chain, islice, tee
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

OnReject = Callable[[str, int, str], None]  # takes a reason, a row and a detail

HEADER_LINES = 100  # how far down a header may stand
MAX_COLUMNS = 4096
# Text that a spreadsheet would run as a formula. It is written behind an apostrophe, and read back without.
FORMULA = r"('*[=+\-@\s])"
UNPARSABLE = "a quote is not closed, or a cell is too long"
_QUOTE_IT = "quote any cell that holds the separator"
_CUT_SHORT = "the last line is cut short"


class Matcher(Protocol):
    """Knows which columns a table must have, and which to read."""

    @property
    def header(self) -> list[str] | None:
        """The columns of a file that has no header."""

    @property
    def nested(self) -> bool:
        """Whether JSON records are wanted whole."""

    def missing(self, header: Sequence[str]) -> list[str]:
        """The required fields that a header lacks."""

    def match(self, header: Sequence[str]) -> dict[str, int]:
        """A name for each column to read, and its position."""

    def complaint(self, header: Sequence[str]) -> str:
        """Say what is missing, and how to name it."""


def read_rows(lines: Iterable[str], separator: str, width: int = 0) -> Iterator[tuple[int, list[str] | None]]:
    """Yield the number of each row's first line, from 1, and its cells, or None if it cannot be parsed.

    A broken quote costs its own line: parsing starts again at the next. Given a row's `width`, two stray
    quotes do not make one cell of the rows between them.
    """
    rest, number = iter(lines), 1
    while True:
        rest, ahead = tee(rest)
        reader, start = csv.reader(ahead, delimiter=separator, skipinitialspace=True, strict=True), number
        with suppress(csv.Error):
            for row in reader:
                spanned = start + reader.line_num - number
                if spanned > 1 and _are_rows(islice(copy(rest), spanned), separator, width):
                    break
                yield number, row
                for _ in range(spanned):
                    next(rest)
                number += spanned
            else:
                return
        line = next(rest)
        if separator == "\t" and line.count("\t") == width - 1:  # most writers of TSV never quote
            yield number, line.rstrip("\n").split("\t")
        else:
            yield number, None if line.count('"') % 2 else _cells(line, separator) or None
        number += 1


def _are_rows(lines: Iterable[str], separator: str, width: int) -> bool:
    """Whether the first line, and most others, would each be a whole row."""
    whole = [line.count(separator) == width - 1 for line in lines if line.strip()]
    return width > 1 and whole[0] and 2 * sum(whole[1:]) > len(whole) - 1


def read_delimited(
    blocks: Iterator[str], columns: Matcher, separator: str | None, reject: OnReject
) -> Iterator[pa.Table]:
    """Turn blocks of whole lines into tables of the wanted fields, with each row's `line`."""
    top = next(blocks).split("\n", HEADER_LINES)
    done, separator, header = _find_header(top[:HEADER_LINES], columns, separator)
    chosen = columns.match(header)
    for block in filter(None, chain(["\n".join(top[done:])], blocks)):
        lines = block.count("\n") + (not block.endswith("\n"))
        table = _parse_with_arrow(block, lines, done, separator, len(header), chosen)
        if table is None:
            table = _parse_rows(block, done, separator, len(header), chosen, reject)
        table = pa.table({name: _trim_and_unescape(table[name]) for name in chosen} | {"line": table["line"]})
        ends_in_time = not block.endswith("\n") and chosen.get("time") == len(header) - 1
        if ends_in_time and _is_truncated(table["time"]):
            reject("malformed", table["line"][-1].as_py(), _CUT_SHORT)
            table = table[:-1]
        yield table
        done += lines


def _find_header(lines: list[str], columns: Matcher, separator: str | None) -> tuple[int, str, list[str]]:
    """Return how many lines precede the data, the separator, and the names of the columns."""
    rows = []
    for number, line in enumerate(lines, 1):
        found, cells = _split(line, separator)
        if line.count('"') % 2:  # a name that wraps in its cell
            wrapped = csv.reader((each + "\n" for each in lines[number - 1 :]), delimiter=found, strict=True)
            with suppress(csv.Error):
                cells = [" ".join(name.split()) for name in next(wrapped)]
                number += wrapped.line_num - 1
        if not columns.missing(cells):
            return number, found, cells
        rows.append((found, cells))
    found, fullest = max(rows, key=lambda row: sum(map(bool, row[1])))
    if columns.header and not columns.missing(columns.header):
        return 0, found, columns.header
    raise ValueError(columns.complaint(columns.header or fullest))


def separator_of(line: str, otherwise: str) -> str:
    try:
        return csv.Sniffer().sniff(re.sub('"[^"]*"', "x", line[:1000]), ",;\t|").delimiter
    except csv.Error:  # one column
        return otherwise


def _split(line: str, separator: str | None) -> tuple[str, list[str]]:
    separator = separator or separator_of(line, ",")
    cells = _cells(line, separator)
    if len(cells) > MAX_COLUMNS:
        raise ValueError(f"it has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}")
    return separator, cells


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell past the library's limit
        return []


def _parse_with_arrow(
    block: str, lines: int, done: int, separator: str, width: int, chosen: dict[str, int]
) -> pa.Table | None:
    """Parse a block in which every line is one whole row. Return None for any other."""
    if '"' in block and not _is_plainly_quoted(block, separator):
        return None
    data, wanted = block.encode(), list(set(map(str, chosen.values())))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(width))), use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    cells = {name: table[str(position)] for name, position in chosen.items()}
    return pa.table(cells | {"line": np.arange(lines) + done + 1})


def _is_plainly_quoted(block: str, separator: str) -> bool:
    """Whether each quoted cell is quoted from edge to edge, on one line. Arrow reads others differently."""
    edge = rf"\n\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"\n]|"")*"| *(?:[^ "{edge}][^{edge}]*)?)'
    return bool(pc.match_substring_regex(block, f"^{cell}(?:[{edge}]{cell})*$").as_py())


def _parse_rows(
    block: str, done: int, separator: str, width: int, chosen: dict[str, int], reject: OnReject
) -> pa.Table:
    split = list(read_rows(io.StringIO(block), separator, width))
    # Empty cells past the header's are padding if nine rows in ten have them. In fewer, cells have shifted.
    lengths = sorted(len(row) for _, row in split if row and len(row) >= width)
    padded = lengths[len(lengths) // 10] if lengths else width
    unterminated = 0 if block.endswith("\n") else block.count("\n") + 1  # the line that has no newline
    rows, numbers = [], []
    for line, row in split:
        number = done + line
        if row is None:
            reject("malformed", number, UNPARSABLE)
        elif len(row) > width and "".join(row if len(row) > padded else row[width:]).strip():
            reject("malformed", number, f"{len(row)} cells, where the header has {width}: {_QUOTE_IT}")
        elif len(row) < width and line == unterminated and "".join(row).strip():
            reject("malformed", number, _CUT_SHORT)
        else:
            rows.append(row if len(row) >= width else row + [""] * (width - len(row)))
            numbers.append(number)
    cells = {name: pa.array([row[at] for row in rows], pa.string()) for name, at in chosen.items()}
    return pa.table(cells | {"line": pa.array(numbers, pa.int64())})


def _is_truncated(times: pa.ChunkedArray) -> bool:
    """Detect a truncated last time, which may still parse: all the others have one, greater, length."""
    lengths = pc.utf8_length(times).to_numpy()
    return len(lengths) > 2 and bool(0 < lengths[-1] < lengths[0] and (lengths[:-1] == lengths[0]).all())


def _trim_and_unescape(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(cells)
    if pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, f"^'{FORMULA}", r"\1")
    return cells
