"""Reads a workbook's sheet as a table of text, with each cell spelled so that it reads back the same."""

import re
import zipfile
from collections.abc import Iterator
from datetime import date, time
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from .delimited import HEADER_LINES, Matcher
from .sources import Source

MAX_UNPACKED = 2**30  # bytes
MAX_CELLS = 50_000_000  # from A1 to a sheet's last value: the library holds the empty ones too
_EXACT = 10**15  # a spreadsheet keeps 15 digits of a number
_WIDE = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>')
# A formula whose stored result is nothing or 0, unless it is text or the total of its own column.
_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]* t="str")[^>]*><f(?![^<]*>[A-Z]+\((?:\d+,)?\1\d+:\1\d+\)<)'
    rb"[^<]*(?:</f>)?(?:<v ?/>|<v>(0?)</v>)?</c>"
)
_MERGED_ROWS = re.compile(rb'number-rows-spanned="(?!1")')

Rows = list[list[Any]]


def read_workbook(source: Source, columns: Matcher, sheet: str | None, remedy: str) -> tuple[str, pa.Table]:
    """Return the name and cells of the named sheet, or of the only visible one that has the columns.

    `remedy` tells the user how to choose among several.
    """
    try:
        uncalculated = _inspect(source)
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {name: _rows(book, name) for name in _sheet_names(book, sheet)}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"it is no workbook that can be opened ({error}): save it as CSV, or unpack it"
        ) from None
    found = {name: top for name, rows in sheets.items() if (top := _header_row(rows, columns)) is not None}
    if len(found) > 1:
        raise ValueError(f"the sheets {', '.join(map(repr, found))} each hold such a table: {remedy}")
    if not found:
        tops = (list(map(_text, row)) for rows in sheets.values() for row in rows[:HEADER_LINES])
        raise ValueError(columns.complaint(max(tops, key=lambda row: sum(map(bool, row)), default=[""])))
    [(name, top)] = found.items()
    rows = sheets[name]
    chosen = columns.match(list(map(_text, rows[top])))
    for (row, column), cell in uncalculated.items():
        if top < row < len(rows) and column in chosen.values() and rows[row][column] in ("", 0):
            raise ValueError(
                f"the formula in {cell} has no result: open the file in a spreadsheet, and save it"
            )
    body = rows[top + 1 :]
    cells = {key: pa.array([_text(row[at]) for row in body], pa.string()) for key, at in chosen.items()}
    return name, pa.table(cells | {"line": np.arange(len(body)) + top + 2})


def _inspect(source: Source) -> dict[tuple[int, int], str]:
    """Refuse what the library would misread or choke on. Return the formulas that have no result yet."""
    if not source.starts_with(b"PK"):
        return {}
    with zipfile.ZipFile(source.path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED:
            raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED:,} bytes: save it as CSV")

        def parts(pattern: str) -> Iterator[bytes]:
            return (archive.read(name) for name in archive.namelist() if re.fullmatch(pattern, name))

        if any(map(_MERGED_ROWS.search, parts(r"content\.xml"))):
            raise ValueError("it has cells that are merged over rows: unmerge them, or save it as .xlsx")
        # A program that writes formulas stores no result or 0, and asks the spreadsheet to calculate them.
        stale = any(b'fullCalcOnLoad="1"' in part for part in parts(r"xl/workbook\.xml"))
        uncalculated = {}
        for sheet in parts(r"xl/worksheets/[^/]+\.xml"):
            _check_span(sheet)
            for letters, row, zero in _FORMULA.findall(sheet) if b"<f" in sheet else ():
                if stale or not zero:
                    uncalculated[int(row) - 1, _column_number(letters) - 1] = (letters + row).decode()
        return uncalculated


def _check_span(sheet: bytes) -> None:
    last = sheet.rfind(b'<c r="', 0, max(sheet.rfind(b"</c>"), 0))
    height = re.match(rb'<c r="[A-Z]+(\d+)', sheet[last : last + 20])
    width = max(map(_column_number, set(_WIDE.findall(sheet))), default=26)
    if height and int(height[1]) * width > MAX_CELLS:
        raise ValueError(f"a sheet spans more than the limit of {MAX_CELLS:,} cells: save it as CSV")


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("A") + 1, letters, 0)


def _sheet_names(book: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    if named := [each.name for each in sheets if each.name.strip().casefold() == wanted.strip().casefold()]:
        return named[:1]
    raise ValueError(f"it has no sheet {wanted!r}, only {', '.join(repr(each.name) for each in sheets)}")


def _rows(book: CalamineWorkbook, name: str) -> Rows:
    """A sheet's cells from A1. A cell that is merged over several rows counts for each."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument, which `_inspect` has checked
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows: Rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1] if left < len(rows and rows[0]) else ():
            row[left] = rows[top][left]
    return rows


def _header_row(rows: Rows, columns: Matcher) -> int | None:
    """Of a header whose names are merged over several rows, as beside groups of names, the last counts."""
    texts = [list(map(_text, row)) for row in rows[:HEADER_LINES]]
    for top, names in enumerate(texts):
        if not columns.missing(names):
            below = texts[top + 1] if top + 1 < len(texts) else []
            if columns.missing([name for name, same in zip(names, below, strict=False) if name == same]):
                return top
    return None


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float):
        return f"{cell:.15G}" if abs(cell) < _EXACT else f"{cell:.14E}"
    if isinstance(cell, date | time):
        return cell.isoformat().removesuffix("T00:00:00")
    return cell.value if isinstance(cell, CellError) else str(cell)
