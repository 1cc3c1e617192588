"""Matches a file's column names to our fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...streams.records.events import FIELDS, MAX_BEHAVIOURS
from .reading import ReadOptions

BEHAVIOUR = "behaviour."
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
ITEM_FIELDS = ("item", "name", "category", "price", "cost", "value", "stock", "start", "end")
FEATURE = "feature."
# A file needs an `item` or `items` column, though a `forget` may leave it empty.
REQUIRED_COLUMNS = tuple(each.name for each in FIELDS if each.required or each.name == "item")


def plain(name: str) -> str:
    """Convert a column's name to lower snake case, in which names are compared."""
    return re.sub(r"[\s_\-\ufeff]+", "_", name.lower()).strip("_")


@dataclass
class Columns:
    """Maps a table's header to fields, and records which columns were found and ignored."""

    names: dict[str, list[str]]  # for each field, the names that it may have, best first
    required: tuple[str, ...]
    keep_others: bool  # as `feature.NAME`
    header: list[str] | None = None  # for a file that has none
    separator: str | None = None  # of a layout whose cells are never quoted
    nested: bool = False  # JSON records are wanted whole, in a column `record`
    found: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of_log(cls, reading: ReadOptions) -> "Columns":
        layout = reading.layout
        mapped = [name for name in layout.column | reading.column if name.startswith(BEHAVIOUR)]
        names = _names(reading, [*EVENT_FIELDS, *layout.needs, *mapped])
        for name in PAPER_BEHAVIOURS:
            names.setdefault(BEHAVIOUR + name, [BEHAVIOUR + name]).append(name)
        header = reading.header or layout.header
        return cls(names, (*REQUIRED_COLUMNS, *layout.needs), False, header.split(",") if header else None)

    @classmethod
    def of_table(cls, reading: ReadOptions, fields: Sequence[str]) -> "Columns":
        """For a catalogue or user table. The first field is the key, and other columns are features."""
        return cls(_names(reading, fields), (fields[0],), True)

    def missing(self, header: Sequence[str]) -> list[str]:
        held = set(map(plain, header))
        names = self.names | {"item": [*self.names.get("item", ()), *self.names.get("items", ())]}
        return [name for name in self.required if held.isdisjoint(names[name])]

    def match(self, header: Sequence[str]) -> dict[str, int]:
        """Return each field's position in the header."""
        held = [plain(name) for name in header]
        chosen = {}
        for name, spellings in self.names.items():
            if spelling := next((each for each in spellings if each in held), None):
                if held.count(spelling) > 1:
                    raise ValueError(f"two columns are named {spelling!r}: rename or remove one")
                chosen[name] = held.index(spelling)
        taken = set(chosen.values())
        for position, name in enumerate(held):
            if position in taken or not name:
                continue
            if self.keep_others:
                chosen.setdefault(FEATURE + name, position)
            elif name.startswith(BEHAVIOUR):
                chosen.setdefault(name, position)
            else:
                self.ignored[header[position].strip()] = None
        self.found |= {name: header[position].strip() for name, position in chosen.items()}
        if (count := sum(name.startswith(BEHAVIOUR) for name in self.found)) > MAX_BEHAVIOURS:
            raise ValueError(f"it has {count} behaviours, and the limit is {MAX_BEHAVIOURS}")
        return chosen

    def complaint(self, header: Sequence[str]) -> str:
        missing = self.missing(header)
        held = ", ".join(repr(name[:40]) for name in header[:20])
        wanted = " or ".join(repr(self.names[name][0]) for name in missing)
        remedy = f"Name your column with --column {missing[0]}=NAME, or a known layout with --format"
        if any(mark in name for name in header for mark in ",;\t|") or len(header) == 1:
            remedy += ". If the cells are not split rightly, give --separator"
        if not self.keep_others:
            remedy += ". If there is no header, list the columns, as in --header user,item,time"
        return f"no column is named {wanted}; it has {held}. {remedy}"


def _names(reading: ReadOptions, fields: Sequence[str]) -> dict[str, list[str]]:
    known = dict.fromkeys(
        (
            *EVENT_FIELDS,
            *ITEM_FIELDS,
            "available",
            "link",
            "image",
            "currency",
            "stock_time",
            *reading.layout.needs,
        )
    )
    for name in reading.column:
        if name not in known and not name.startswith(BEHAVIOUR):
            raise ValueError(
                f"--column {name}=... names no field: put ours first, as in user=CustomerID. "
                f"The fields are {', '.join(known)} and behaviour.NAME"
            )
    mapped = reading.layout.column | reading.column
    # With `--column user=id`, the column `id` is not also the event's id.
    claimed = {plain(each) for theirs in mapped.values() for each in theirs.split("|")}
    # With `--column position=`, the file's column of that name is not ours.
    unread = {name for name, theirs in mapped.items() if not theirs and name not in REQUIRED_COLUMNS}
    return {
        name.lower(): [*map(plain, mapped[name].split("|")), plain(name)]
        if name in mapped
        else [each for each in [plain(name)] if each not in claimed or name in REQUIRED_COLUMNS]
        for name in fields
        if name not in unread
    }
