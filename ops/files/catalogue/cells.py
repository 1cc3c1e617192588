"""Reads a whole table of items or users as text, whatever its format."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..columns import nearest, plain
from ..reading import ReadOptions, SideFiles
from ..rejects import Rejects
from ..sources import Source, find_sources
from ..tables import decode_records, naming, read_tables, table_of, without_blanks
from ..workbooks import read_workbook
from .feed import is_xml, read_feed
from .layouts import stem

T = TypeVar("T")
_CELL = "cell."  # keeps a file's names apart from `line` and `part`
_NAMED_ROWS = 20  # that cannot be read, after the first of a column
_UNNAMED = "unnamed column "
_OWN = ("encoding", "separator", "decimal", "time_format")


@contextmanager
def own_options(
    files: SideFiles, file: Literal["catalogue", "user_features"], reading: ReadOptions
) -> Iterator[ReadOptions]:
    """Lay a side file's options over the command's. An error then advises the file's own flags."""
    own = {name: value for name in _OWN if (value := getattr(files, f"{file}_{name}", None))}
    try:
        yield msgspec.convert(msgspec.structs.asdict(reading) | own, ReadOptions)
    except ValueError as error:
        flags = rf"--(?={'|'.join(_OWN)})".replace("_", "-")
        raise ValueError(re.sub(flags, f"--{file.replace('_', '-')}-", str(error))) from None


@dataclass
class Header:
    """Finds the header by the column of ids, and reads every column that is `wanted`."""

    key: str  # the field that holds the ids
    flag: str  # that names its column
    spellings: Sequence[str]  # of its column
    wanted: Callable[[Sequence[str]], Sequence[bool]] = lambda header: [True] * len(header)
    names: dict[str, str] = field(
        default_factory=dict
    )  # each column that was met, and the file's name for it
    header: None = None
    nested: bool = True

    def missing(self, header: Sequence[str]) -> list[str]:
        return [self.key] if set(map(stem, self.spellings)).isdisjoint(map(stem, header)) else []

    def match(self, header: Sequence[str]) -> dict[str, int]:
        chosen, met = dict[str, int](), set()
        for position, (name, wanted) in enumerate(zip(header, self.wanted(header), strict=True)):
            if "\ufffd" in name:
                raise ValueError("its header is not UTF-8: name the encoding, as in --encoding cp1252")
            if column := plain(name):
                column += f"_{position + 1}" if column in met else ""
                met.add(column)
                self.names.setdefault(column, " ".join(name.split()))
                chosen |= {_CELL + column: position} if wanted else {}
            else:
                chosen[f"{_UNNAMED}{position + 1}"] = position
        return chosen

    def complaint(self, header: Sequence[str]) -> str:
        remedy = f"Name the column of ids with {self.flag} {self.key}=NAME"
        if len(header) == 1:
            remedy += ". If the cells are not split rightly, give --separator"
        return f"{no_column(self.spellings[0], header)}. {remedy}"


def no_column(name: str, header: Iterable[str]) -> str:
    """Say that a header lacks a name, and which of its names is nearest."""
    held = [each.strip()[:40] for each in header]
    hint = nearest(name, held) or f"; it has {', '.join(map(repr, held[:20]))}"
    return f"no column is named {name!r}{hint}"


@dataclass(frozen=True)
class Part:
    """Rows of one file that have the same columns."""

    file: str
    columns: frozenset[str]


@dataclass(frozen=True)
class Cells:
    table: pa.Table  # the columns' text, null where empty, and each row's `line` and `part`
    names: dict[str, str]  # each column, and the file's name for it
    parts: list[Part]
    typed: bool  # whether the format knows a number from text
    sheet: str | None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def columns(self) -> list[str]:
        """Those that were read."""
        held = set(self.table.column_names)
        return [column for column in self.names if _CELL + column in held]

    def find(self, spellings: Iterable[str]) -> list[str]:
        """The columns that have any of these names, in the order of the names."""
        stems = {column: stem(self.names[column]) for column in self.columns}
        return [
            column
            for name in dict.fromkeys(map(stem, spellings))
            for column in stems
            if stems[column] == name
        ]

    def text(self, column: str) -> pa.ChunkedArray:
        return self.table[_CELL + column]

    def distinct(self, column: str) -> list[str]:
        return list(pc.unique(self.text(column)).drop_null().to_pylist())

    def convert(self, column: str, read: Callable[[str], T]) -> list[T | None]:
        """Read each distinct text once. `read` raises a ValueError that says what is wrong with it."""
        coded = pc.dictionary_encode(self.text(column).combine_chunks())
        values: list[T | None] = []
        codes, faults = coded.indices.fill_null(-1).to_numpy(), dict[int, str]()
        for code, text in enumerate(coded.dictionary.to_pylist()):
            try:
                values.append(read(text))
            except ValueError as problem:
                faults[code] = f"`{self.names[column]}` {text!r:.80} {problem}"
        if faults:
            first, *others = np.flatnonzero(np.isin(codes, list(faults))).tolist()
            listed = ", ".join(str(self.line(row)) for row in others[:_NAMED_ROWS])
            more = f" and {len(others) - _NAMED_ROWS:,} more" * (len(others) > _NAMED_ROWS)
            also = f" (likewise row{'s' * (len(others) > 1)} {listed}{more})" * bool(others)
            raise ValueError(f"{self.place(first)}: {faults[codes[first]]}{also}")
        values.append(None)
        return [values[code] for code in codes.tolist()]

    def line(self, row: int) -> int:
        return int(self.table["line"][row].as_py())

    def place(self, row: int) -> str:
        return f"{self.parts[self.table['part'][row].as_py()].file}, row {self.line(row)}"

    def row(self, row: int) -> list[str]:
        """The cells of a row that are not empty."""
        return [text for column in self.columns if (text := self.text(column)[row].as_py())]

    def without(self, rows: Sequence[int]) -> "Cells":
        return replace(self, table=self.table.take(np.delete(np.arange(len(self)), rows))) if rows else self

    def with_text(self, column: str, text: pa.ChunkedArray) -> "Cells":
        position = self.table.column_names.index(_CELL + column)
        return replace(self, table=self.table.set_column(position, _CELL + column, text))


def read_cells(path: str | Path, reading: ReadOptions, header: Header, sheet: str | None = None) -> Cells:
    """A bad row is an error: it may be the one that takes an item off sale."""
    tables, parts, rejects = [], dict[Part, int](), Rejects()
    typed, sheet_read = True, None
    with find_sources([path]) as sources:
        for source in sources:
            if source.is_workbook:
                with naming(source):
                    remedy = (
                        "name one with --catalogue-sheet" if header.key == "item" else "save one as a file"
                    )
                    sheet_read, table = read_workbook(source, header, sheet, remedy)
                read: Iterable[tuple[pa.Table, list[list[str]] | None]] = [(table, None)]
            elif sheet:
                raise ValueError(f"--catalogue-sheet {sheet}: {source.name} is no workbook")
            else:
                read = _read(source, reading, header, rejects)
            for table, keys in read:
                typed &= keys is not None or source.is_workbook or source.starts_with(b"PAR1")
                codes = _part_codes(source, table, keys, parts)
                tables.append(_without_blank_rows(table, codes))
    if rejects:
        raise ValueError(str(next(iter(rejects.values()))))
    if not sum(map(len, tables)):
        raise ValueError(f"{path} is empty: it needs a header with the column `{header.key}`, and rows")
    table = pa.concat_tables(tables, promote_options="default")
    unnamed = [name for name in table.column_names if name.startswith(_UNNAMED)]
    names = header.names | {name: name for name in unnamed if table[name].null_count < len(table)}
    return Cells(table.drop_columns(unnamed), names, list(parts), typed, sheet_read)


def _read(
    source: Source, reading: ReadOptions, header: Header, rejects: Rejects
) -> Iterator[tuple[pa.Table, list[list[str]] | None]]:
    """Yield tables, and where rows are JSON records, the keys of each."""
    with naming(source):
        if is_xml(source):
            lines, items = zip(*read_feed(source, reading.encoding), strict=True)
            yield table_of(items, lines, header, first=True), None
            return
    for table, _ in read_tables(source, header, reading, rejects):
        if "record" not in table.column_names:
            yield table, None
        elif records := decode_records(table, lambda reason, *row: rejects.add(reason, source.name, *row)):
            with naming(source):
                table = table_of(list(records.values()), list(records), header, first=True)
            yield table, list(map(list, records.values()))


def _part_codes(
    source: Source, table: pa.Table, keys: list[list[str]] | None, parts: dict[Part, int]
) -> list[int]:
    def code(columns: Iterable[str]) -> int:
        return parts.setdefault(Part(source.name, frozenset(columns)), len(parts))

    if keys is None:
        return [
            code(name.removeprefix(_CELL) for name in table.column_names if name.startswith(_CELL))
        ] * len(table)
    codes = {names: code(map(plain, names)) for names in dict.fromkeys(map(tuple, keys))}
    return [codes[tuple(names)] for names in keys]


def _without_blank_rows(table: pa.Table, codes: list[int]) -> pa.Table:
    kept = without_blanks(table.set_column(table.column_names.index("line"), "line", [np.arange(len(table))]))
    rows = kept["line"]
    placed = {"line": table["line"].take(rows), "part": pa.array(codes, pa.int32()).take(rows)}
    return pa.table({name: kept[name] for name in kept.column_names} | placed)
