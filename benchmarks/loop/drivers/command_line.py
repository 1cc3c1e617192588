"""combk from outside: `combk run` and `combk window` as processes, on CSV files."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.loop.world import ShelfSettings, Windows
from combk.ops.files.writing import write_catalogue, write_events
from combk.streams.records.catalogue import Catalogue
from combk.streams.records.events import Events

TIMEOUT = 600  # seconds for one command


class CommandLine:
    def __init__(self, folder: Path, shelf: ShelfSettings) -> None:
        self._folder, self._shelf, self._state = folder, shelf, folder / "state"
        self._catalogue: Catalogue = {}

    def learn(self, events: Events, catalogue: Catalogue) -> None:
        log, items = self._folder / "events.csv", self._folder / "items.csv"
        write_events([events], log)
        flags = shelf_flags(self._shelf)
        if catalogue != self._catalogue:
            write_catalogue(catalogue, items)
            self._catalogue, flags = catalogue, [*flags, "--catalogue", items]
        combk("run", log, "--state", self._state, *flags)

    def windows(self, users: Sequence[str]) -> Windows:
        listed = self._folder / "users.txt"
        listed.write_text("".join(f"{user}\n" for user in users))
        lines = combk("window", "--users", listed, "--state", self._state).splitlines()
        return [json.loads(line)["items"] for line in lines]


def shelf_flags(shelf: ShelfSettings) -> list[object]:
    return ["--k", shelf.k, "--w", shelf.w, "--period", f"{shelf.period:g}s"]


def combk(*arguments: object) -> str:
    """Run a command, and return its standard output."""
    command = [sys.executable, "-m", "combk.ops", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    if done.returncode:
        raise RuntimeError(f"`combk {arguments[0]}` failed:\n{done.stderr[-4000:]}")
    return done.stdout
