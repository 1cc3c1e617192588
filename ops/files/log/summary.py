"""Summarises a log and its side files for `combk check`."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain

import msgspec
import numpy as np

from ....models.data.sample import Progress
from ....streams.ingest.entries import served_impressions
from ....streams.records.events import TYPES
from ....streams.records.times import iso, spell
from ...text import printable
from ..reading import ReadOptions, SideFiles
from ..rejects import Rejected, Rejects
from ..side_files import read_catalogue, read_rules, read_user_features
from .reader import FROM_ZERO, Log

_SHELVES = 10  # to name: a column `shelf` that means something else may hold thousands


class Summary(msgspec.Struct, kw_only=True):
    events: int
    types: dict[str, int]
    users: int
    items: int
    start: str | None
    end: str | None
    period: float
    periods: int
    behaviours: dict[str, int]  # events that carry each
    served: int  # impressions that are the API's own record
    shelves: dict[str, int]  # events that name each, the commonest first
    positions: int  # events that have one
    from_zero: int  # rows that had a position of 0
    columns: dict[str, str]  # our field, and the column that it was read from
    ignored: list[str]
    overlap: int
    skipped: dict[str, int]
    rejects: dict[str, Rejected]
    # A sentence on each of the catalogue, the user features and the rules.
    side_files: dict[str, str] = msgspec.field(name="merchant")

    def lines(self) -> Iterator[str]:
        rejects = Rejects(self.rejects)
        columns = (ours if ours == theirs else f"{ours}={theirs}" for ours, theirs in self.columns.items())
        span = f"{self.start} to {self.end}, {self.periods:,} × {spell(self.period)}"
        rows = {
            "Events": f"{self.events:,}" + (f": {_counts(self.types)}" if self.events else ""),
            "Users": f"{self.users:,}",
            "Items": f"{self.items:,}",
            "Time": span if self.events else "",
            "Behaviours": ", ".join(self.behaviours),
            "Served": f"{self.served:,} of the impressions" if self.served else "",
            "Shelves": _counts(self.shelves),
            "Positions": f"in {self.positions:,} events" if self.positions else "",
            "Warning": FROM_ZERO.format(self.from_zero) if self.from_zero else "",
            "Columns": ", ".join(columns),
            "Ignored": ", ".join(self.ignored),
            "Overlap": f"{self.overlap:,} events that another file also holds" if self.overlap else "",
            "Left out": _counts(self.skipped),
            **{name.replace("_", " ").capitalize(): text for name, text in self.side_files.items()},
            "Rejected": f"{rejects.total:,}",
        }
        yield from (f"{label:15}{printable(text)}" for label, text in rows.items() if text)
        yield from (f"  {printable(line)}" for line in rejects.describe())


def summarise(log: Log, files: SideFiles, reading: ReadOptions, period: float, progress: Progress) -> Summary:
    users: set[str] = set()
    items: set[str] = set()
    behaviours: Counter[str] = Counter()
    shelves: Counter[str] = Counter()
    types, served, positions = np.zeros(len(TYPES), np.int64), 0, 0
    for events, _ in log.batches():
        users.update(events.user)
        items.update(filter(None, events.item))
        behaviours.update(chain.from_iterable(filter(None, events.behaviour)))
        shelves.update(filter(None, events.shelf))
        served += int(served_impressions(events).sum())
        positions += int(np.count_nonzero(events.position > 0))
        types += np.bincount(events.type, minlength=len(TYPES))
        progress("Counting", int(types.sum()) / len(log))
    return Summary(
        events=len(log),
        types={name: int(count) for name, count in zip(TYPES, types, strict=True) if count},
        users=len(users),
        items=len(items),
        start=iso(log.start) if len(log) else None,
        end=iso(log.end) if len(log) else None,
        period=period,
        periods=max(1, math.ceil((log.end - log.start) / period)) if len(log) else 0,
        behaviours=dict(sorted(behaviours.items())),
        served=served,
        shelves=dict(shelves.most_common(_SHELVES)),
        positions=positions,
        from_zero=log.from_zero,
        columns=log.columns.found,
        ignored=list(log.columns.ignored),
        overlap=log.overlap,
        skipped=dict(log.skipped.most_common()),
        rejects=dict(log.rejects),
        side_files=dict(_id_coverage(files, reading, users, items)),
    )


def _id_coverage(
    files: SideFiles, reading: ReadOptions, users: set[str], items: set[str]
) -> Iterator[tuple[str, str]]:
    """Count the ids that each file shares with the log. Mismatched ids are the usual mistake."""
    known = items
    if files.catalogue:
        catalogue = read_catalogue(files.catalogue, reading).keys()
        known = items | catalogue
        yield "catalogue", f"{len(catalogue):,} items, {len(items & catalogue):,} of them in the log"
    if files.user_features:
        described = read_user_features(files.user_features, reading).keys()
        yield "user_features", f"{len(described):,} users, {len(users & described):,} of them in the log"
    if files.rules:
        rules = read_rules(files.rules)
        text = f"{len(rules.pinned):,} pinned, {len(rules.banned):,} banned"
        if unknown := sorted({*rules.pinned, *rules.banned} - known):
            text += f"; {len(unknown):,} in neither log nor catalogue, such as {unknown[0]!r}"
        yield "rules", text


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
