"""What was understood, left out and dropped in a log. Every command that reads one gives this account."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from ....streams.records.decoding import ANY_OTHER, code_of
from ....streams.records.events import TYPE_HELP
from ....streams.records.layouts import PLAIN, TRACKERS
from ...text import printable
from ..columns import nearest
from ..rejects import Rejected, Rejects
from .staging import Staging

_NAMED = 12  # in a list of counts: a column that is mistaken for the type may hold thousands of values


class Account(msgspec.Struct, kw_only=True):
    format: str | None  # those given or recognised, with commas between them
    columns: dict[str, str]  # our field, and the columns that it was read from
    ignored: list[str]
    overlap: int  # events that an earlier file also holds
    repeats: int  # events that count once with an earlier one, by their id
    from_zero: int  # rows that had a position of 0
    skipped: dict[str, int]  # rows that are left out on purpose, by reason or type
    rejects: dict[str, Rejected]
    warnings: list[str]

    def lines(self) -> Iterator[str]:
        columns = (ours if ours == theirs else f"{ours}={theirs}" for ours, theirs in self.columns.items())
        repeats = f"{self.repeats:,} events have the id, type and item of another, and count once"
        rows = {
            "Format": self.format or "",
            "Columns": ", ".join(columns),
            "Ignored": ", ".join(self.ignored),
            "Overlap": f"{self.overlap:,} events that another file also holds" if self.overlap else "",
            "Repeats": repeats if self.repeats else "",
            "Left out": counts(self.skipped),
        }
        yield from labelled(rows)
        rejects = Rejects(self.rejects)
        yield from (line for warning in self.warnings for line in labelled({"Warning": warning}))
        yield from labelled({"Rejected": f"{rejects.total:,}"})
        yield from (f"  {printable(line)}" for line in rejects.describe())

    def causes(self) -> list[str]:
        """Say why rows may have been lost."""
        return [*Rejects(self.rejects).describe(), *map(printable, self.warnings)]


def account_of(
    staging: Staging, users: set[str], items: set[str], overlap: int, repeats: int, unmatched: Iterable[str]
) -> Account:
    columns, from_zero = staging.columns, staging.from_zero()
    warnings = [*unmatched, *_type_warnings(staging)]
    if from_zero:
        warnings.append(
            f"{from_zero:,} rows have position 0, and are kept without it. If the shop counts from 0, "
            "its other positions are read one too high on the page: add 1 to all"
        )
    for field, ids in (("user", users), ("item", items)):
        if "NA" in ids:
            warnings.append(
                f"{staging.count(field, 'NA'):,} events have the {field} NA, which is read as an id: "
                "if it stands for a missing one, leave those cells empty"
            )
    return Account(
        format=", ".join(sorted(columns.formats)) if columns.formats - {PLAIN} else staging.reading.format,
        columns=columns.found,
        ignored=[name for name in columns.ignored if name not in columns.found.values()],
        overlap=overlap,
        repeats=repeats,
        from_zero=from_zero,
        skipped=dict(staging.skipped.most_common()),
        rejects=dict(staging.rejects),
        warnings=warnings,
    )


def labelled(rows: Mapping[str, str]) -> Iterator[str]:
    return (f"{label:15}{printable(text)}" for label, text in rows.items() if text)


def counts(counted: Mapping[str, int]) -> str:
    named = [f"{count:,} {name[:80]}" for name, count in list(counted.items())[:_NAMED]]
    more = f" and {len(counted) - _NAMED:,} more kinds" if len(counted) > _NAMED else ""
    return ", ".join(named) + more


def _type_warnings(staging: Staging) -> Iterator[str]:
    types = Counter({name: count for name, count in staging.types.items() if name})
    kept = {name: count for name, count in types.most_common() if name not in staging.skipped}
    trackers = [layout for name, layout in TRACKERS.items() if name in staging.columns.formats]
    if "type" in staging.rejects and len(trackers) < len(staging.columns.formats):
        codes = staging.codes | {name: 0 for layout in trackers for name in layout.event_name}
        unknown = {name: count for name, count in kept.items() if code_of(name, codes) is None}
        yield f"unknown types: {counts(unknown)}. For each, {TYPE_HELP}; '*=ignore' covers the rest"
    held = {name.strip().lower() for name in types}
    for name, meaning in staging.reading.event_name.items():
        if name != ANY_OTHER and name.strip().lower() not in held:
            yield f"--event-name {name}={meaning}: the log has no such type{nearest(name, types)}"
    for layout in trackers:
        if len(both := sorted(name for name in kept if name.lower() in layout.visits)) > 1:
            yield (
                f"{' and '.join(both)} are both clicks, so a visit that sends both counts twice: "
                "leave one out with --event-name NAME=ignore"
            )
