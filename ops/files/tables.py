"""Reads CSV, JSON Lines, Parquet or workbooks as tables of strings, so that one validation serves all."""

import functools
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from ...streams.records.events import MAX_RECORD_BYTES, NUMBER_FIELDS
from .columns import BEHAVIOUR
from .delimited import MAX_COLUMNS, Matcher, OnReject, read_delimited
from .reading import ReadOptions
from .rejects import Rejects
from .sources import Source
from .workbooks import read_workbook

MAX_LINE = 2**22  # characters
_BLOCK = 2**22
_UNDECODED = "\ufffd"

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def read_tables(
    source: Source, columns: Matcher, reading: ReadOptions, rejects: Rejects
) -> Iterator[tuple[pa.Table, float]]:
    """Yield the file in parts, each with the fraction of the file read so far.

    Each part has the fields that it holds, null where empty, and each row's `line`. Where the columns are
    `nested`, a part of a JSON file has each line's text as `record`.
    """

    def reject(reason: str, row: int, detail: str) -> None:
        rejects.add(reason, source.name, row, detail)

    with naming(source):
        if source.is_workbook:
            yield without_blanks(read_workbook(source, columns, None, "save each as a file")[1]), 1
            return
        with source.open() as raw:
            if source.starts_with(b"PAR1"):
                yield from _read_parquet(raw, columns)
                return
            stream = pa.input_stream(raw, compression=source.compression)
            text = io.TextIOWrapper(stream, source.encoding(reading.encoding), errors="replace")
            for table in map(without_blanks, _read_text(text, columns, reading.separator, reject)):
                yield (
                    table if reading.encoding else _without_undecoded(table, reject),
                    raw.tell() / raw.size(),
                )


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Name the file in any error that reading it raises."""
    try:
        yield
    except (ValueError, OSError, pa.ArrowException) as error:
        raise ValueError(f"cannot read {source.name}: {error}") from error


def _read_text(
    text: io.TextIOWrapper, columns: Matcher, separator: str | None, reject: OnReject
) -> Iterator[pa.Table]:
    blocks = _blocks(text)
    first = next(blocks, "").lstrip("\ufeff")
    top = [line.strip() for line in first.lstrip().split("\n", 2)[:2]]
    if "\0" in top[0]:
        raise ValueError("it is not UTF-8 text: name its encoding, as in --encoding utf-16")
    if re.match(r"\s*\[\s*\{", first):
        raise ValueError("it is a JSON array: write one object on each line, as `jq -c '.[]'` does")
    if top[0].startswith('{"') or any(line.startswith("{") and line.endswith("}") for line in top):
        blocks = chain([first], blocks)
        yield from _json_lines(blocks, reject) if columns.nested else _read_json(blocks, columns, reject)
    elif top[0]:
        yield from read_delimited(chain([first], blocks), columns, separator, reject)


def _blocks(text: io.TextIOWrapper) -> Iterator[str]:
    """Yield blocks of whole lines. One that would end inside quotes is extended, up to a limit."""
    while block := text.read(_BLOCK):
        lines, quotes, length = [block], block.count('"'), 0
        while length <= MAX_RECORD_BYTES and (not length or quotes % 2) and (line := text.readline(MAX_LINE)):
            if len(line) == MAX_LINE:
                raise ValueError(f"a line is longer than the limit of {MAX_LINE:,} characters")
            lines.append(line)
            quotes, length = quotes + line.count('"'), length + len(line)
        yield "".join(lines)


def _json_lines(blocks: Iterator[str], reject: OnReject) -> Iterator[pa.Table]:
    done = 0
    for block in blocks:
        lines, numbers = [], []
        for number, line in enumerate(block.split("\n"), done + 1):
            if len(line) > MAX_RECORD_BYTES:
                reject("oversized", number, f"{len(line):,} characters; the limit is {MAX_RECORD_BYTES:,}")
            elif line and not line.isspace():
                lines.append(line)
                numbers.append(number)
        yield pa.table({"record": pa.array(lines, pa.string()), "line": pa.array(numbers, pa.int64())})
        done += block.count("\n")


def _read_json(blocks: Iterator[str], columns: Matcher, reject: OnReject) -> Iterator[pa.Table]:
    for place, lines in enumerate(_json_lines(blocks, reject)):
        records = decode_records(lines, reject)
        yield table_of(list(records.values()), list(records), columns, first=not place)


def decode_records(lines: pa.Table, reject: OnReject) -> dict[int, dict[str, Any]]:
    """Decode each `record`, and key it by its `line`."""
    records = {}
    for line, number in zip(lines["record"].to_pylist(), lines["line"].to_pylist(), strict=True):
        try:
            records[number] = _decode(line)
        except msgspec.DecodeError as error:
            reject("malformed", number, f"not one JSON object: {error}")
        except RecursionError:
            reject("nested", number, "the record is nested too deeply")
    return records


def table_of(
    records: Sequence[dict[str, Any]], lines: Sequence[int], columns: Matcher, *, first: bool
) -> pa.Table:
    """Lay out records as a table. The `first` of a file must have the required columns."""
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    if len(keys) > MAX_COLUMNS:
        raise ValueError(f"its records have {len(keys):,} keys, and the limit is {MAX_COLUMNS:,}")
    if records and first and columns.missing(keys):
        raise ValueError(columns.complaint(keys))
    cells = {
        name: _texts(name, [record.get(keys[at]) for record in records])
        for name, at in columns.match(keys).items()
    }
    return pa.table(cells | {"line": pa.array(lines, pa.int64())})


def _read_parquet(raw: pa.NativeFile, columns: Matcher) -> Iterator[tuple[pa.Table, float]]:
    file = pyarrow.parquet.ParquetFile(raw, pre_buffer=False)
    header = file.schema_arrow.names
    if columns.missing(header):
        raise ValueError(columns.complaint(header))
    chosen = {name: header[at] for name, at in columns.match(header).items()}
    done = 0
    for batch in file.iter_batches(columns=list(set(chosen.values()))):
        cells = {name: _as_text(name, batch[column]) for name, column in chosen.items()}
        table = pa.table(cells | {"line": np.arange(len(batch)) + done + 1})
        done += len(batch)
        yield without_blanks(table), done / file.metadata.num_rows


def _as_text(name: str, column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_timestamp(kind) and kind.tz:
        return pc.binary_join_element_wise(column.cast(pa.timestamp(kind.unit)).cast(pa.string()), "Z", "")
    numeric = name in ("time", *NUMBER_FIELDS) or name.startswith(BEHAVIOUR)
    composite = pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType)
    if composite or (pa.types.is_floating(kind) and not numeric):
        return _texts(name, column.to_pylist(maps_as_pydicts="lossy"))
    return column.cast(pa.string())


def _texts(name: str, values: list[Any]) -> pa.Array:
    if name in ("user", "item"):
        values = [None if type(each) in (bool, list, dict) else each for each in values]
    texts = [each if each is None or type(each) is str else _text(each) for each in values]
    return pa.array(texts, pa.string())


def _text(value: Any) -> str | None:
    """Write a value as JSON, and a whole number as its digits: data frames turn ids with gaps into floats."""
    if type(value) is float:
        return None if value != value else repr(value).removesuffix(".0")
    try:
        return _encode(value).decode().strip('"')
    except RecursionError:
        return "[...]"


def without_blanks(table: pa.Table) -> pa.Table:
    """Make empty cells null, and drop the rows that hold nothing."""
    nothing = pa.scalar(None, pa.string())
    names = [name for name in table.column_names if name != "line"]
    cells = {name: pc.if_else(pc.equal(table[name], ""), nothing, table[name]) for name in names}
    held = functools.reduce(pc.or_, map(pc.is_valid, cells.values()), pa.array(np.zeros(len(table), bool)))
    table = pa.table(cells | {"line": table["line"]})
    return table if pc.all(held).as_py() else table.filter(held)


def _without_undecoded(table: pa.Table, reject: OnReject) -> pa.Table:
    for name in table.column_names:
        if name != "line" and not pc.all(pc.string_is_ascii(table[name]), min_count=0).as_py():
            broken = pc.match_substring(table[name], _UNDECODED).fill_null(False)
            for row in table["line"].filter(broken).to_pylist():
                reject("malformed", row, "a cell is not UTF-8: name the encoding, as in --encoding cp1252")
            table = table.filter(pc.invert(broken))
    return table
