"""Reads a matrix of preferences from .npy, CSV or Parquet."""

import io
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from .columns import plain
from .delimited import UNPARSABLE, read_rows, separator_of
from .matrix_header import FIELDS, TOTALS, Header, holds, id_column
from .reading import ReadOptions
from .sources import Source, find_sources

log = logging.getLogger(__name__)

MAX_CELLS = 10**9  # of a matrix built from a row for each score
_TITLE_LINES = 20  # how far down a header may stand
_GAPS = {"", "-", "na", "n/a", "#n/a", "<na>", "null", "none"}

Column = NDArray[Any]


@dataclass(frozen=True)
class Matrix:
    preferences: NDArray[Any]  # (groups, items), NaN where the file has no score
    items: list[str] | None = None  # the columns' ids, if the file names them
    sizes: NDArray[Any] | None = None
    groups: Sequence[str] | None = None  # the rows' labels


@dataclass(frozen=True)
class _Naming:
    """What `--column` says of a table."""

    given: Mapping[str, str]
    optional: Sequence[str] = ()  # fields whose names may be meant for another file

    def header(self, names: Sequence[str], index: Sequence[int] = ()) -> Header:
        given = {f: name for f, name in self.given.items() if f not in self.optional or holds(names, name)}
        return Header.of(names, given, index)

    def refuse_names(self) -> None:
        for field, name in self.given.items():
            if name and field not in self.optional:
                raise ValueError(f"--column {field}={name} names none of its columns: it has no header")

    def refuse_ids(self, scores: Column, names: Sequence[str] | None) -> None:
        """Never take a column of labels for an item."""
        if self.given.get("item") != "" and (column := id_column(scores)) is not None:
            where = f"the column {names[column]!r}" if names else f"column {column + 1}"
            remedy = f"give --column user={names[column]}" if names else "add a header that calls it `user`"
            raise ValueError(
                f"{where} looks like ids, not scores. If it labels the rows, {remedy}. "
                "If it holds items' ids, name the columns with --column item=NAME --column score=NAME. "
                "If it holds scores, give --column item= with no name"
            )


def read_matrix(
    path: str | Path, reading: ReadOptions, first_row: str | None = None, optional: Sequence[str] = ()
) -> Matrix:
    """Read a row for each group and a column for each item, or a row for each (group, item, score).

    `first_row` says whether a text file starts with "names" or "scores", where that cannot be told.
    `optional` lists the fields of `--column` whose names the file need not have.
    """
    naming = _Naming({field: reading.column[field] for field in FIELDS if field in reading.column}, optional)
    with find_sources([path]) as sources:
        if len(sources) != 1:
            raise ValueError(f"{path} names {len(sources)} files: give the one that holds the matrix")
        source = sources[0]
        try:
            if source.starts_with(b"\x93NUMPY"):
                naming.refuse_names()
                return Matrix(np.load(source.path, allow_pickle=False))
            if source.is_workbook:
                raise ValueError("it is an .npz archive or a workbook: save one matrix as .npy or CSV")
            if source.starts_with(b"PAR1"):
                return _read_parquet(source, naming)
            return _read_text(source, reading, first_row, naming)
        except UnicodeDecodeError:
            raise ValueError(f"{source.name} is not UTF-8: name its encoding with --encoding") from None
        except (ValueError, OSError, EOFError, pa.ArrowException) as error:
            raise ValueError(f"cannot read {source.name}: {error}") from None


def read_sizes(path: str | Path, reading: ReadOptions, groups: Sequence[str] | None) -> NDArray[Any]:
    """Read one number for each group: by label if the file has those of `groups`, and otherwise in order."""
    table = read_matrix(path, reading, optional=FIELDS)
    sizes = np.atleast_1d(table.preferences.squeeze()) if table.sizes is None else table.sizes
    rows = {label: row for row, label in enumerate(table.groups or ())}
    if not groups or list(groups) == list(table.groups or ()) or rows.keys().isdisjoint(groups):
        return sizes
    if len(rows) < len(table.groups or ()):
        raise ValueError(f"{path} gives two sizes for one group: keep one")
    for group in groups:
        if group not in rows:
            raise ValueError(f"{path} has no size for the group {group!r}")
    return sizes[[rows[group] for group in groups]]


def _read_parquet(source: Source, naming: _Naming) -> Matrix:
    with source.open() as raw:
        table = pyarrow.parquet.ParquetFile(raw).read()
    names, index = table.column_names, (table.schema.pandas_metadata or {}).get("index_columns", [])
    header = naming.header(names, [at for at, name in enumerate(names) if name in index])
    numbers = np.empty((len(table), len(header.numbers)), order="F")
    for place, at in enumerate(header.numbers):
        try:
            numbers[:, place] = table[at].cast(pa.float64(), safe=False)
        except pa.ArrowException:
            raise ValueError(
                f"the column {names[at]!r} holds {table[at].type}, not numbers. "
                f"If it labels the rows, give --column user={names[at]}"
            ) from None
    return _assemble(
        header, numbers, [table[at].cast(pa.string()).to_pylist() for at in header.labels], naming
    )


def _read_text(source: Source, reading: ReadOptions, first_row: str | None, naming: _Naming) -> Matrix:
    with io.TextIOWrapper(source.unpacked(), source.encoding(reading.encoding)) as text:
        lines = [line.lstrip("\ufeff") for line in islice(text, _TITLE_LINES)] or [""]
        skipped = _title_lines(lines)
        top = lines[skipped].removeprefix("# ")
        if "\0" in top:
            raise ValueError("it is not UTF-8 text: name its encoding, as in --encoding utf-16")
        separator = reading.separator or separator_of(top, " ")
        rows = _rows(chain(["\n"] * skipped, [top], lines[skipped + 1 :], text), separator)
        if not (start := list(islice(rows, 2))):
            raise ValueError("it is empty")
        first, second = start[0][1], start[-1][1]
        if named := first_row == "names" if first_row else _holds_names(first):
            # Words under a name label the rows, unless the first row may itself be a label and its scores.
            in_words = not _is_score(second[0]) and len(start) > 1 and not all(map(_is_score, first[1:]))
            header = naming.header(first, [0] if in_words else [])
        else:
            header = Header(first, list(range(len(first))))
        numbers, labels, numeric, labelling = [], [], header.numbers, header.labels
        marks: set[str] = set()
        for line, row in chain(start[named:], rows):
            if len(row) != len(first):
                raise ValueError(f"line {line} has {len(row)} cells, but the first has {len(first)}")
            labels.append([row[at].strip() for at in labelling])
            cells = [row[at] for at in numeric]
            marks.update(filter("".join(cells).__contains__, ".,"))
            if len(marks) > 1 and not reading.decimal:
                raise ValueError(
                    f"by line {line} its numbers have both points and commas: "
                    "give --decimal point or --decimal comma"
                )
            numbers.append(_numbers(cells, numeric, line, reading.decimal))

    matrix = np.array(numbers).reshape(len(numbers), len(numeric))
    if not (named or first_row) and len(matrix) > 1 and _may_be_ids(first):
        # A data frame without column names is saved under 0, 1, 2...
        if not np.array_equal(matrix[0], np.arange(len(first))) or not np.any(matrix[1:] % 1 > 0):
            raise ValueError(
                "its first row could be item ids or scores: give --first-row names or --first-row scores"
            )
        named, matrix, header = True, matrix[1:], naming.header(first)
        matrix = matrix[:, header.numbers]
    if named:
        return _assemble(header, matrix, list(zip(*labels, strict=True)), naming)
    naming.refuse_names()
    naming.refuse_ids(matrix, None)
    return Matrix(matrix)


def _title_lines(lines: list[str]) -> int:
    """How many lines are blank, or hold a single cell of words above a header of several cells."""
    texts = [re.sub(r"^sep=.", "sep", line).rstrip(",;|\t\r\n ") for line in lines]
    for number, text in enumerate(texts):
        if re.search(r"[,;|\t]", text) or (text and _is_score(text)):
            if re.search(r"[^\W\d_eE]", text) and not _is_score(text):
                return number
            break
    return next((number for number, line in enumerate(lines) if line.strip()), 0)


def _rows(lines: Iterator[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not blank, with their line numbers."""
    for line, row in read_rows(map(str.strip, lines) if separator == " " else lines, separator):
        if row is None:
            raise ValueError(f"line {line}: {UNPARSABLE}")
        if any(map(str.strip, row)):
            yield line, row


def _is_score(cell: str) -> bool:
    """Whether a cell holds a number or a gap."""
    number = r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)"
    return cell.strip().lower() in _GAPS or bool(re.fullmatch(number, cell.strip(), re.IGNORECASE))


def _holds_names(cells: list[str]) -> bool:
    """Guess whether a row is a header. A label or a gap among decimals does not make it one."""
    scores = [cell.strip() for cell in cells if _is_score(cell)]
    if len(scores) == len(cells):  # a data frame's header leaves just its corner empty
        return len(cells) > 1 and not scores[0] and all(map(str.isdigit, scores[1:]))
    return sum(bool(cell) and not cell.isdigit() for cell in scores) < len(cells) / 2


def _may_be_ids(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) > 1 and all(cell.strip().isdigit() for cell in cells)


def _numbers(texts: list[str], places: list[int], line: int, decimal: str | None) -> Column:
    cells = ["nan" if text.strip().lower() in _GAPS else text for text in texts]
    if decimal != "comma":
        try:
            return np.array(cells, np.float64)
        except ValueError:
            pass  # take the cells one by one
    numbers = np.empty(len(cells))
    for place, cell in enumerate(cells):
        where = f"line {line}, column {places[place] + 1}: {cell!r:.40}"
        if not decimal and re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell.strip()):
            raise ValueError(f"{where} is ambiguous: give --decimal point or --decimal comma")
        cell = cell.replace("\N{MINUS SIGN}", "-")
        if decimal:
            cell = cell.replace("," if decimal == "point" else ".", "")
        if not _is_score(cell):
            raise ValueError(
                f"{where} is not a number. Leave the cell empty for no score, "
                "and name a column of row labels with --column user=NAME"
            )
        numbers[place] = cell.replace(",", ".")
    return numbers


def _assemble(header: Header, numbers: Column, labels: Sequence[Sequence[str]], naming: _Naming) -> Matrix:
    if not len(numbers):
        raise ValueError("it has no rows of scores")
    groups = labels[0] if labels else None
    if groups and len(groups) > 1 and plain(last := groups[-1] or "") in TOTALS and groups.count(last) == 1:
        log.warning("left out the last row, %r, as a total", last)
        numbers, labels, groups = numbers[:-1], [column[:-1] for column in labels], groups[:-1]
    sizes = None if header.size is None else numbers[:, -1]
    if header.item is not None:
        return _pivot(numbers[:, 0], sizes, labels)
    items = [header.names[at].strip() for at in header.scores]
    if items and plain(items[-1]) in TOTALS:
        log.warning("left out the last column, %r, as a total", items.pop())
    naming.refuse_ids(numbers[:, : len(items)], items)
    return Matrix(numbers[:, : len(items)], items, sizes, groups)


def _pivot(scores: Column, sizes: Column | None, labels: Sequence[Sequence[str]]) -> Matrix:
    if not all(map(all, labels)):
        raise ValueError("a row has no group or no item")
    (groups, rows), (items, columns) = map(_factorise, labels)
    if len(groups) * len(items) > MAX_CELLS:
        raise ValueError(
            f"{len(groups):,} groups by {len(items):,} items is above the limit of {MAX_CELLS:,} scores"
        )
    cells, counts = np.unique(rows * len(items) + columns, return_counts=True)
    for row, column in (divmod(cell, len(items)) for cell in cells[counts > 1]):
        raise ValueError(f"{groups[row]!r} has two scores for {items[column]!r}: keep one")
    preferences = np.full((len(groups), len(items)), np.nan)
    preferences[rows, columns] = scores
    if sizes is None:
        return Matrix(preferences, items, None, groups)
    each = np.zeros(len(groups))
    each[rows] = sizes
    for row in rows[each[rows] != sizes]:
        raise ValueError(f"the rows of {groups[row]!r} do not agree on its size")
    return Matrix(preferences, items, each, groups)


def _factorise(labels: Sequence[str]) -> tuple[list[str], Column]:
    """Return the distinct labels, sorted so that row order does not matter, and each label's index."""
    numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
    return list(numbers), np.array([numbers[label] for label in labels], np.int64)
