"""The console's own small files: drafts, sessions and uploads."""

import hashlib
import os
import tempfile
import time
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

_T = TypeVar("_T")


def write_private(path: Path, data: bytes) -> None:
    """Replace a file in one step, with one that only its owner can read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)


class Records(Generic[_T]):
    """A JSON file for each key, named by its hash. So a key may be any text, or a secret."""

    def __init__(self, folder: Path, kind: type[_T]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._kind = folder, kind

    def get(self, key: str) -> _T | None:
        try:
            return msgspec.json.decode(self.path(key).read_bytes(), type=self._kind)
        except FileNotFoundError:
            return None

    def put(self, key: str, record: _T) -> None:
        write_private(self.path(key), msgspec.json.encode(record))

    def delete(self, key: str) -> None:
        self.path(key).unlink(missing_ok=True)

    def path(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()}.json"

    def expire(self, seconds: float) -> None:
        """Delete what was written longer ago."""
        for path in self._folder.iterdir():
            if path.stat().st_mtime < time.time() - seconds:
                path.unlink(missing_ok=True)
