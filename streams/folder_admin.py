"""A state folder for a process that stays up. It takes the folder's lock only while it writes."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from .admin.interface import Serving
from .admin.memo import Memo
from .admin.revising import Edit
from .embedded import Engine
from .records.rules import MAX_SHELVES
from .selection.kset_history import KSetHistory
from .selection.shelves import Evidence
from .selection.shop import Shop
from .state.aggregates import Aggregates
from .state.books import Books
from .state.revisions import Revision, RevisionLog
from .state.store import BusyStoreError

WAIT_SECONDS = 3.0  # for another process to let go of the folder
_REST = 4  # times as long as a reading took, before the next, while another process is still writing


class _Reading:
    """The folder as it was at one moment. Its files stay open until no thread uses it."""

    def __init__(self, engine: Engine, files: object) -> None:
        self.engine, self.files = engine, files
        self.revisions, self.histories = engine.revisions(), Memo(MAX_SHELVES)
        self._shop, self.evidence = (
            engine.evidence() if engine.has_events else (engine.shop(), Evidence.none())
        )
        self._has_clock = engine.has_events

    @property
    def shop(self) -> Shop:
        """Until an event has set the shop's clock, it keeps the wall clock."""
        return self._shop if self._has_clock else replace(self._shop, now=time.time())

    @cached_property
    def books(self) -> Books:
        return self.engine.books()[1]


class FolderShopAdmin:
    """Each read first looks whether the files have changed. Until there are any, the shop is empty."""

    def __init__(self, path: Path) -> None:
        self._path, self._problem = path, ""
        self._writer, self._reader = threading.Lock(), threading.Lock()
        self._rest_until = 0.0
        with TemporaryDirectory(prefix="combk-") as scratch:
            with Engine(Path(scratch)):
                pass
            self._empty = self._reading = _Reading(Engine(Path(scratch), read_only=True), {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reading = self._empty

    def problem(self) -> str | None:
        self._current()
        return self._problem or None

    def shop(self) -> Shop:
        return self._current().shop

    def aggregates(self) -> Aggregates:
        return self._current().evidence.aggregates

    def evidence(self) -> tuple[Shop, Evidence]:
        reading = self._current()
        return reading.shop, reading.evidence

    def books(self) -> tuple[Shop, Books]:
        reading = self._current()
        return reading.shop, reading.books

    def serving(self) -> nullcontext[Serving]:
        reading = self._current()
        return nullcontext(Serving(reading.shop, reading.engine.broadcast, reading.engine))

    def kset_history(self, shelf: str) -> KSetHistory:
        reading = self._current()
        return reading.histories.recall(shelf, lambda: reading.engine.kset_history(shelf))

    def revisions(self) -> RevisionLog:
        return self._current().revisions

    def stored_settings(self) -> dict[str, Any]:
        return self._current().engine.stored_settings()

    def plan(self, shelf: str, items: list[str]) -> None:
        with self.writing() as engine:
            engine.plan(shelf, items)

    def revise(self, edit: Edit, author: str) -> Revision | None:
        with self.writing() as engine:
            return engine.revise(edit, author)

    def change_settings(self, values: Mapping[str, Any]) -> None:
        with self.writing() as engine:
            engine.change_settings(values)

    @contextmanager
    def writing(self) -> Iterator[Engine]:
        """The folder, locked. Reads give what it held before, until this ends."""
        with self._writer:
            engine = self._locked()
            try:
                with engine:
                    yield engine
            finally:
                with self._reader:
                    self._read(engine)

    def _locked(self) -> Engine:
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                return Engine(self._path, earlier=self._reading.engine)
            except BusyStoreError:
                if time.monotonic() > deadline:
                    raise OSError(
                        f"another command is changing {self._path}, so nothing was changed: try again shortly"
                    ) from None
                time.sleep(0.1)

    def _current(self) -> _Reading:
        if time.monotonic() >= self._rest_until and not self._writer.locked():
            with self._reader:
                if _files(self._path) != self._reading.files:
                    self._read(self._reading.engine)
        return self._reading

    def _read(self, earlier: Engine) -> None:
        """A folder that cannot be read leaves the last reading in place."""
        began, files = time.monotonic(), _files(self._path)
        try:
            engine = Engine(self._path, read_only=True, earlier=earlier) if files else None
            self._reading, self._problem = _Reading(engine, files) if engine else self._empty, ""
        except (OSError, ValueError) as error:
            self._problem = str(error)
        if self._problem or _files(self._path) != files:
            self._rest_until = began + (1 + _REST) * (time.monotonic() - began)


def _files(path: Path) -> dict[str, tuple[int, int]]:
    """The size and time of RocksDB's tables, logs and manifest, one of which every write changes."""
    files = {}
    for file in (*path.glob("[0-9]*"), *path.glob("MANIFEST-*")):
        with suppress(FileNotFoundError):  # a writer has just replaced it
            files[file.name] = (status := file.stat()).st_size, status.st_mtime_ns
    return files
