"""Says how a catalogue file was understood."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from datetime import tzinfo

from ....streams.records.catalogue_changes import counted, examples
from ...text import printable
from .cells import Cells
from .columns import Meaning
from .variants import Fields

_NAMES = 30  # to list on one line


@dataclass
class Account:
    headline: str = ""
    details: list[str] = field(default_factory=list)
    # For each reason, the lines of the rows that are no items of their own.
    left_out: dict[str, list[int]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # By the file's name for a column: its field, "feature" or "ignore".
    uses: dict[str, str] = field(default_factory=dict)

    def lines(self) -> list[str]:
        """A headline, and then a line for each thing that was understood, ignored or dropped."""
        left_out = (
            f"Left out: row {lines[0]:,}{f' and {len(lines) - 1:,} more' if lines[1:] else ''}, as {reason}"
            for reason, lines in self.left_out.items()
        )
        warnings = (f"Warning: {text}" for text in self.warnings)
        return list(map(printable, (self.headline, *self.details, *left_out, *warnings)))

    def leave_out(self, line: int, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(line)

    def describe_columns(self, cells: Cells, meaning: Meaning, zone: tzinfo) -> None:
        names = cells.names
        self.uses = dict.fromkeys(names.values(), "feature")
        self.uses |= {names[each]: "ignore" for each in meaning.ignored}
        for ours, columns in sorted(meaning.fields.items(), key=lambda pair: pair[0] == "item"):
            self.uses |= {names[each]: ours for each in columns}
        theirs = {ours: "|".join(names[each] for each in columns) for ours, columns in meaning.fields.items()}
        if meaning.by_location:
            theirs["stock"] = " + ".join(names[each] for each in meaning.fields["stock"])
        features = [
            ours if ours == column else f"{ours}={names[column]}" for ours, column in meaning.features.items()
        ]
        features += [f"those that {names[name]} names" for name, _ in meaning.options[:1]]
        dated = theirs.keys() & {"start", "end", "sale_start", "sale_end", "sale_dates"}
        rows = {
            "Read as": meaning.layout.title + (f", from the sheet {cells.sheet!r}" if cells.sheet else ""),
            "Columns": ", ".join(
                ours if ours == name.lower() else f"{ours}={name}" for ours, name in theirs.items()
            ),
            "Features": _listed(features),
            "Ignored": _listed([names[column] for column in meaning.ignored]),
            "Dates": f"in {zone} unless they name a zone; an end date includes its day" if dated else "",
        }
        self.details += [f"{label}: {text}" for label, text in rows.items() if text]
        self.warnings += meaning.warnings

    def describe_items(self, items: Mapping[str, Fields], known: Set[str], *, in_log: bool) -> None:
        shared = len(known & items.keys())
        self.headline = counted(len(items), "item")
        if known:
            self.headline += f", {shared:,} of them {'in the log' if in_log else 'already known'}"
        self.details += _states(items)
        if known and not shared:
            self.warnings.append(
                f"every item is new, such as {next(iter(items))!r}, and the known ids are like "
                f"{min(known)!r}. If these are the same items, give --catalogue-column item=NAME"
            )
        elif in_log and shared < len(known):
            self.details.append(
                f"Not in this file: {examples(sorted(known - items.keys()))} of the log's items"
            )
        currencies = Counter(currency for each in items.values() if (currency := each.get("currency")))
        if len(currencies) > 1:
            counts = _listed([f"{count:,} in {name}" for name, count in currencies.most_common()])
            self.warnings.append(f"prices are in several currencies, and are not converted: {counts}")
        if never := [
            name
            for name, each in items.items()
            if each.get("start") and each.get("end") and each["end"] <= each["start"]
        ]:
            self.warnings.append(f"never promoted, since the end is not after the start: {examples(never)}")


def _states(items: Mapping[str, Fields]) -> Iterator[str]:
    rows = items.values()
    counts = {
        "sold out": sum(each.get("stock") is not None and each["stock"] <= 0 for each in rows),
        "unavailable": sum(each.get("available") is False for each in rows),
        "with a start or an end": sum(bool(each.get("start") or each.get("end")) for each in rows),
        "with no limit of stock": sum(each.get("stock", 0) is None for each in rows),
    }
    if any(counts.values()):
        yield "Items: " + ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    if not any("stock" in each or "available" in each for each in rows):
        yield "Stock: no column says which items are sold out"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMES]) + (f" and {len(names) - _NAMES:,} more" if len(names) > _NAMES else "")
