"""Decides what each of a catalogue's columns means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from ....streams.records.paths import alternatives
from ..columns import nearest, plain
from ..reading import ReadOptions
from .cells import Cells, Header, no_column
from .contents import is_count, is_other_status, is_stock, vet_feature
from .layouts import FIELDS, LAYOUTS, PLAIN, Layout, layout_of, stem

_USES = ("feature", "ignore")  # what --catalogue-column may call a column that is no field
_SHARED = ("item", "category")  # a --column for one of these may be meant for the log alone
_ALL_COUNT = ("available", "hidden")  # every column of these fields has a say
_SALE_DATES = ("sale_start", "sale_end", "sale_dates")


@dataclass(frozen=True)
class Names:
    """The user's names for columns, by field. No name means that the field is not to be read."""

    own: dict[str, list[str]]  # from --catalogue-column
    shared: dict[str, list[str]]  # from --column and --format
    required: list[str]  # the shared fields that no other file has
    spare: dict[str, list[str]]  # the names from --column that the log did not use

    @classmethod
    def of(cls, own: Mapping[str, str], reading: ReadOptions, in_log: Mapping[str, str] | None) -> "Names":
        for name in own.keys() - {*FIELDS, *_USES}:
            raise ValueError(
                f"--catalogue-column {name}=... names no field{nearest(name, FIELDS)}. "
                f"Put ours first, as in item=SKU. The fields are {', '.join((*FIELDS, *_USES))}"
            )
        shared = {
            name: text for name, text in (reading.layout.column | reading.column).items() if name in FIELDS
        }
        elsewhere = _SHARED if in_log is None else ("item", *in_log)
        required = [name for name in reading.column if name in FIELDS and name not in elsewhere]
        spare = {
            name: [each for each in names if plain(each) != plain(in_log[name])]
            for name, names in names_by_field(reading.column).items()
            if in_log and name in in_log and name in FIELDS and len(names) > 1
        }
        return cls(names_by_field(own), names_by_field(shared), required, spare)

    def header(self) -> Header:
        usual = [name for layout in (PLAIN, *LAYOUTS.values()) for name in layout.columns["item"]]
        return Header(
            "item",
            "--catalogue-column",
            self.own.get("item") or [*usual, *self.shared.get("item", ())],
            self._wanted,
        )

    def _wanted(self, header: Sequence[str]) -> list[bool]:
        """Descriptions are most of an export, and need not be held."""
        layout = layout_of(header)
        given = (*self.own.values(), *self.shared.values(), *layout.columns.values(), layout.unsold_unpriced)
        named = {stem(name) for names in given for name in names}
        return [stem(name) in named or layout.is_option(name) or not layout.ignores(name) for name in header]


def names_by_field(names: Mapping[str, str]) -> dict[str, list[str]]:
    """A flag that is repeated for one field gives its names with bars between them."""
    return {name: alternatives(text) for name, text in names.items()}


@dataclass
class Meaning:
    """The columns behind each field and feature."""

    layout: Layout
    ids: list[str]  # the columns that may hold the item's id, best first
    fields: dict[str, list[str]] = field(default_factory=dict)
    features: dict[str, str] = field(default_factory=dict)
    options: list[tuple[str, str]] = field(default_factory=list)  # the columns of a feature's name and value
    by_location: bool = False  # whether each column of stock is one location's
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Interpreter:
    """Call `id_columns`, choose one of them, and then call `meaning`."""

    def __init__(self, cells: Cells, names: Names) -> None:
        self._cells, self._layout = cells, layout_of(cells.names.values())
        self._given = {
            name: self._named(name, each, "--catalogue-column") for name, each in names.own.items()
        }
        for name, spellings in names.shared.items():
            if name not in self._given and (
                name in names.required or not spellings or self._cells.find(spellings)
            ):
                self._given[name] = self._named(name, spellings, "--column")
        if self._given.get("sale_price") == []:
            self._given = {name: [] for name in _SALE_DATES} | self._given
        self._warnings = [
            f"--column {name}={spare[0]}: {no_column(spare[0], cells.names.values())}"
            for name, spare in names.spare.items()
            if spare and name not in self._given
        ]

    def id_columns(self) -> list[str]:
        usual = self._cells.find([*self._layout.columns["item"], *PLAIN.columns["item"]])
        taken = {column for columns in self._given.values() for column in columns}
        return self._given.get("item") or [column for column in usual if column not in taken] or usual

    def meaning(self, cells: Cells, key: str) -> Meaning:
        """Interpret the columns, where `key` holds the ids. `cells` has only the rows that are items."""
        self._cells, layout = cells, self._layout
        if locations := self._locations():
            self._given["stock"] = locations
        meaning = Meaning(
            layout, self.id_columns(), self._fields(key), by_location=bool(locations), warnings=self._warnings
        )
        uses = {use: [*meaning.fields.pop(use, ())] for use in _USES}
        for unread in (name for name, columns in self._given.items() if not columns):
            uses["ignore"] += cells.find([*layout.columns.get(unread, ()), *PLAIN.columns.get(unread, ())])
        if layout.options:
            pairs = (
                [self._cells.find([name.format(n)]) for name in layout.options]
                for n in range(1, len(cells.columns))
            )
            meaning.options = [(name[0], value[0]) for name, value in pairs if name and value]
        taken = {column for columns in (*meaning.fields.values(), *meaning.options) for column in columns}
        renamed = {stem(theirs): ours for ours, theirs in layout.features.items()}
        for column, name in cells.names.items():
            if column in taken:
                continue
            if column not in uses["feature"]:
                if column in uses["ignore"] or layout.ignores(name) or column not in cells.columns:
                    meaning.ignored.append(column)
                    continue
                meaning.warnings += vet_feature(cells, column, meaning.fields)
            ours = renamed.get(stem(name)) or re.sub(r"_\(product\.metafields\..*", "", column)
            meaning.features[column if ours in meaning.features else ours] = column
        if "tracker" in meaning.fields and "stock" not in meaning.fields:
            meaning.warnings.append(
                "it holds no stock, as from a shop with several locations: load the inventory export too"
            )
        return meaning

    def _locations(self) -> list[str]:
        """The columns of stock in an export that heads each with a location's name."""
        cells, marker = self._cells, self._layout.locations_after
        if not marker or "stock" in self._given or cells.find(self._layout.columns["stock"]):
            return []
        taken = {column for columns in self._given.values() for column in columns}
        for name in PLAIN.columns.keys() - {"stock", "location"}:
            taken.update(cells.find(PLAIN.columns[name]))
        after = dropwhile(lambda column: stem(cells.names[column]) != stem(marker), cells.names)
        return [
            each for each in after if each in cells.columns and each not in taken and is_stock(cells, each)
        ]

    def _fields(self, key: str) -> dict[str, list[str]]:
        """The user's columns come first, then the layout's, and then those of a plain table."""
        fields = self._given | {"item": [key]}
        for layout in (self._layout, PLAIN):
            taken = {column for columns in fields.values() for column in columns}
            for name, spellings in layout.columns.items():
                # A handle is a product's family and link, whether or not it is the id too.
                shared = {key} if name in ("family", "link") else set()
                free = [each for each in self._cells.find(spellings) if each not in taken - shared]
                if layout is PLAIN:
                    free = [each for each in free if not self._layout.ignores(self._cells.names[each])]
                if name in _ALL_COUNT and self._given.get(name) != []:
                    states = [each for each in free if not is_other_status(self._cells, each)]
                    fields[name] = [*fields.get(name, ()), *states]
                elif free and name not in fields:
                    fields[name] = self._first(name, free) if layout is PLAIN else free
        counts = [each for each in fields["available"] if is_count(self._cells, each)]
        if counts and "stock" not in self._given:
            fields["stock"] = counts[:1]
            fields["available"] = [each for each in fields["available"] if each != counts[0]]
        return {name: columns for name, columns in fields.items() if columns}

    def _first(self, name: str, columns: list[str]) -> list[str]:
        """The best of a field's columns, and those that say the same in other files or records."""
        names, parts = self._cells.names, self._cells.parts
        chosen: list[str] = []
        for column in columns:
            rival = next(
                (each for each in chosen if any({each, column} <= part.columns for part in parts)), None
            )
            if rival is None:
                chosen.append(column)
            elif stem(names[rival]) == stem(names[column]):
                raise ValueError(
                    f"{self._file}: {names[rival]!r} and {names[column]!r} may both be the `{name}`: "
                    f"remove one, or choose with --catalogue-column {name}=NAME"
                )
        return chosen

    def _named(self, name: str, spellings: list[str], flag: str) -> list[str]:
        found = {each: self._exactly(each) or self._cells.find([each]) for each in spellings}
        lacking = [each for each, columns in found.items() if not columns]
        if lacking and (flag != "--column" or len(lacking) == len(found)):
            problem = no_column(lacking[0], self._cells.names.values())
            raise ValueError(f"{flag} {name}={lacking[0]}: in {self._file}, {problem}")
        return [column for columns in found.values() for column in columns]

    def _exactly(self, name: str) -> list[str]:
        return [column for column in self._cells.columns if column == plain(name)]

    @property
    def _file(self) -> str:
        return self._cells.parts[0].file
