"""Matches a log's column names to our fields."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...streams.records.events import FIELDS, MAX_BEHAVIOURS
from ...streams.records.layouts import BEHAVIOUR_PREFIX, DERIVED_FIELDS, PLAIN, TRACKERS
from ...streams.records.mapping import is_event_field, paths_of
from ...streams.records.paths import Path, alternatives, parse, spell
from .catalogue import layouts
from .reading import ReadOptions

BEHAVIOUR = BEHAVIOUR_PREFIX
# Table 1 of the post-click paper. These need no `behaviour.` in front.
PAPER_BEHAVIOURS = (
    "main_page_click",
    "detail_page_click",
    "comment_page_click",
    "main_pic_click",
    "all_click",
    "main_page_dwell_time",
    "detail_page_dwell_time",
    "comment_page_dwell_time",
    "all_dwell_time",
)
EVENT_FIELDS = (*(each.name for each in FIELDS), "items")
ITEM_FIELDS = layouts.FIELDS  # the catalogue's
CELL = "cell."  # before the name of a column that is read whole, for a mapping to look into
# A file needs one of these columns, though a `forget` may leave it empty. An `enrol` has an arm and no item.
_FOR_ITEM = ("item", "items", "arm")
REQUIRED_COLUMNS = tuple(each.name for each in FIELDS if each.required or each.name == "item")


def plain(name: str) -> str:
    """Convert a column's name to lower snake case, in which names are compared."""
    return re.sub(r"[\s_\-\ufeff]+", "_", name.lower()).strip("_")


def nearest(name: str, names: Iterable[str]) -> str:
    """Suggest the one of `names` that a name most resembles, as the end of a sentence."""
    spelled = {plain(each): each for each in names}
    close = difflib.get_close_matches(plain(name), spelled, n=1)
    return f" (the nearest is {spelled[close[0]]!r})" if close else ""


@dataclass(frozen=True)
class Nesting:
    """How to read a file that needs an `EventMapping`: a tracker's, or one with nested fields."""

    tracker: str | None
    paths: dict[str, list[Path]]  # whose first keys are spelled as in the file


class Columns:
    """Maps each file's header to fields, and records which columns were found and ignored."""

    nested = False

    def __init__(self, reading: ReadOptions) -> None:
        self._reading, layout = reading, reading.layout
        self._required = (*REQUIRED_COLUMNS, *layout.needs)
        extra = [
            name for name in layout.column | reading.column if name.startswith((BEHAVIOUR, *DERIVED_FIELDS))
        ]
        self.names = _names(reading, [*EVENT_FIELDS, *layout.needs, *extra])  # each field's, best first
        for name in PAPER_BEHAVIOURS:
            self.names.setdefault(BEHAVIOUR + name, [BEHAVIOUR + name]).append(name)
        header = reading.header or reading.layout.header
        self.header = header.split(",") if header else None  # for a file that has none
        self.tracker = reading.format if reading.format in TRACKERS else None  # given or recognised
        self.formats: set[str] = set()  # of the files so far
        self.nesting: Nesting | None = None  # of the header that was matched last
        self.found: dict[str, str] = {}
        self.ignored: dict[str, None] = {}
        self.seen: dict[str, None] = {}  # every column's name

    def missing(self, header: Sequence[str]) -> list[str]:
        if nesting := self.nesting_of(header):
            held = {name for name, paths in nesting.paths.items() if any(at[0].key in header for at in paths)}
            held |= {"user"} if "anonymous" in held else set()
            return [name for name in REQUIRED_COLUMNS if name not in held]
        held = set(map(plain, header))
        names = self.names | {"item": [name for each in _FOR_ITEM for name in self.names.get(each, ())]}
        return [name for name in self._required if held.isdisjoint(names[name])]

    def match(self, header: Sequence[str], lists: Iterable[str] = ()) -> dict[str, int]:
        """Return each field's position in the header. A fallback's is under `field|1`, `field|2` and so on.

        Where there is a `nesting`, return the position of each column that it reads, under CELL + its name.
        """
        self.nesting = self.nesting_of(header, lists)
        if self.nesting:
            self.tracker = self.nesting.tracker or self.tracker
            keys = {path[0].key for paths in self.nesting.paths.values() for path in paths}
            chosen = {CELL + name: position for position, name in enumerate(header) if name in keys}
        else:
            chosen = self._match_flat(header)
        own = PLAIN if self._reading.format in (None, *TRACKERS) else str(self._reading.format)
        self.formats.add((self.nesting and self.nesting.tracker) or own)
        taken = set(chosen.values())
        self.seen |= dict.fromkeys(name.strip() for name in header)
        self.ignored |= {
            name.strip(): None for at, name in enumerate(header) if at not in taken and plain(name)
        }
        return chosen

    def nesting_of(self, header: Sequence[str], lists: Iterable[str] = ()) -> Nesting | None:
        """`lists` are the columns that are known to hold lists."""
        if self._reading.layout.needs:
            return None
        spelled, tracker = {plain(name): name for name in header}, self._tracker_of(header)
        column = {name: name for name in header if name.startswith(BEHAVIOUR)}
        column |= {BEHAVIOUR + name: name for name in PAPER_BEHAVIOURS if name in spelled}
        deep = False
        for name, theirs in self._reading.column.items():
            located = [at for each in alternatives(theirs) if (at := _locate(parse(each), spelled))]
            if is_event_field(name) and (located or not theirs or tracker or name not in spelled):
                column[name] = theirs
                deep |= any(len(at) > 1 or at[0].where or name == "anonymous" for at in located)
                deep |= name == "item" and any(at[0].key in lists for at in located)
        if not (tracker or deep):
            return None
        paths = paths_of(column, TRACKERS.get(tracker or ""))
        return Nesting(tracker, {name: [_locate(at, spelled) or at for at in paths[name]] for name in paths})

    def complaint(self, header: Sequence[str]) -> str:
        missing, nesting = self.missing(header), self.nesting_of(header)
        held = ", ".join(repr(name[:40]) for name in header[:20])
        names = [spell(nesting.paths[name][0]) if nesting else self.names[name][0] for name in missing]
        wanted = " or ".join(repr(name) + nearest(name, header) for name in names)
        remedy = f"Name your column with --column {missing[0]}=NAME, or a known layout with --format"
        if any(mark in name for name in header for mark in ",;\t|") or len(header) == 1:
            remedy += ". If the cells are not split rightly, give --separator"
        remedy += ". If there is no header, list the columns, as in --header user,item,time"
        return f"no column is named {wanted}; it has {held}. {remedy}"

    def _tracker_of(self, header: Sequence[str]) -> str | None:
        """The tracker that wrote a file: the one given or, where the flags say nothing else, a known one."""
        held, reading = set(map(plain, header)), self._reading
        known = [name for name, layout in TRACKERS.items() if held.issuperset(map(plain, layout.signature))]
        if self.tracker in known:
            return self.tracker
        if held >= {"user", "time"}:
            return None
        if known and not reading.format and reading.column.keys().isdisjoint(("user", "item", "type")):
            return known[0]
        return self.tracker

    def _match_flat(self, header: Sequence[str]) -> dict[str, int]:
        held = [plain(name) for name in header]
        chosen = {}
        for name, spellings in self.names.items():
            present = [each for each in dict.fromkeys(spellings) if each in held]
            given = list(map(plain, alternatives(self._reading.column.get(name, ""))))
            wanted = [each for each in present if each in given] or present[:1]
            for place, spelling in enumerate(wanted):
                if held.count(spelling) > 1:
                    raise ValueError(f"two columns are named {spelling!r}: rename or remove one")
                chosen[f"{name}|{place}" if place else name] = held.index(spelling)
            if wanted:
                self.found[name] = "|".join(header[held.index(each)].strip() for each in wanted)
        taken = set(chosen.values())
        for position, name in enumerate(held):
            if position not in taken and name.startswith(BEHAVIOUR):
                self.found[name] = header[chosen.setdefault(name, position)].strip()
        if (count := sum(name.startswith(BEHAVIOUR) for name in self.found)) > MAX_BEHAVIOURS:
            raise ValueError(f"it has {count} behaviours, and the limit is {MAX_BEHAVIOURS}")
        return chosen


def check_fields(reading: ReadOptions) -> None:
    known = dict.fromkeys((*EVENT_FIELDS, *DERIVED_FIELDS, *ITEM_FIELDS, *reading.layout.needs))
    for name in reading.column:
        if name not in known and not name.startswith(BEHAVIOUR):
            raise ValueError(
                f"--column {name}=... names no field{nearest(name, known)}: put ours first, as in "
                f"user=CustomerID. The fields are {', '.join(known)} and behaviour.NAME"
            )


def _locate(path: Path, spelled: dict[str, str]) -> Path | None:
    """Start a path at the column that has the most of it for a name, since flattened tables keep the dots."""
    for end in range(len(path), 0, -1):
        last = path[end - 1]
        if name := spelled.get(plain(spell((*path[: end - 1], last._replace(where=""))))):
            return (last._replace(key=name), *path[end:])
    return None


def _names(reading: ReadOptions, fields: Sequence[str]) -> dict[str, list[str]]:
    check_fields(reading)
    mapped = {
        name: list(map(plain, alternatives(theirs)))
        for name, theirs in (reading.layout.column | reading.column).items()
    }
    # With `--column user=id`, the column `id` is not also the event's id.
    claimed = {each for theirs in mapped.values() for each in theirs}
    # With `--column position=`, the file's column of that name is not ours.
    unread = {name for name, theirs in mapped.items() if not theirs and name not in REQUIRED_COLUMNS}
    return {
        name.lower(): [*mapped[name], plain(name)]
        if name in mapped
        else [each for each in [plain(name)] if each not in claimed or name in REQUIRED_COLUMNS]
        for name in fields
        if name not in unread
    }
