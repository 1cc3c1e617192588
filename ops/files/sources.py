"""Finds the files that a user names, and opens them."""

import codecs
import errno
import glob
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

# Files in a folder that hold no data: hidden files, `_SUCCESS` marks, lock files and notes.
_NOT_DATA = re.compile(
    r"(^|/)([._~]|readme|licen[cs]e|thumbs\.db|desktop\.ini)|\.(md|crc|toml|pdf)$", re.IGNORECASE
)
_COMPRESSION = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# UTF-32's mark starts as UTF-16's does.
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


@dataclass(frozen=True)
class Source:
    name: str  # as the user knows it
    path: Path  # a regular file

    def starts_with(self, signature: bytes) -> bool:
        with self.path.open("rb") as file:
            return file.read(len(signature)) == signature

    def open(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self.path))

    @property
    def compression(self) -> str | None:
        return next((codec for magic, codec in _COMPRESSION.items() if self.starts_with(magic)), None)

    @property
    def is_workbook(self) -> bool:
        return any(map(self.starts_with, _WORKBOOKS))

    def unpacked(self) -> pa.NativeFile:
        return pa.input_stream(self.open(), compression=self.compression)

    def encoding(self, given: str | None) -> str:
        """The encoding that a byte-order mark names, or UTF-8. `given` is for files that are neither."""
        with self.unpacked() as stream:
            start = stream.read(4)
        if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
            return marked
        return given if given and not self._is_utf8() else "utf-8-sig"

    def _is_utf8(self) -> bool:
        """Text in UTF-16 or ISO 2022 may be valid UTF-8 too, but holds NUL or escape characters."""
        with io.TextIOWrapper(self.unpacked(), "utf-8") as text:
            try:
                return not any("\0" in part or "\x1b" in part for part in iter(lambda: text.read(2**22), ""))
            except UnicodeDecodeError:
                return False


@contextmanager
def find_sources(paths: Iterable[str | Path]) -> Iterator[list[Source]]:
    """Expand files, folders, globs and `-`. Pipes are copied to disk, since Parquet is read from its end."""
    with tempfile.TemporaryDirectory(prefix="combk-") as scratch:
        sources: list[Source] = []
        for path in dict.fromkeys(found for given in paths for found in _expand(str(given))):
            piped = path == Path("-")
            name = "standard input" if piped else str(path)
            if piped or not path.is_file():
                copy = Path(scratch, str(len(sources)))
                with sys.stdin.buffer if piped else path.open("rb") as pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
                path = copy
            sources.append(Source(name, path))
        yield sources


def _expand(given: str) -> list[Path]:
    path = Path(given).expanduser()
    if given == "-" or (os.path.lexists(path) and not path.is_dir()):
        return [path]
    if path.is_dir():
        files = filter(Path.is_file, sorted(path.rglob("*")))
        found = [each for each in files if not _NOT_DATA.search(each.relative_to(path).as_posix())]
        if not found:
            raise ValueError(f"the folder {given} holds no CSV, TSV, JSON Lines or Parquet file")
        return found
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 - Path.glob refuses absolute patterns
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "No such file, folder or match", given)
    return [each for match in matches for each in _expand(match)]
