"""Decides what each of a catalogue's columns means."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from ..columns import plain
from ..reading import ReadOptions
from ..values import ABSENT
from .cells import Cells, Header, no_column
from .layouts import BOOLEANS, FIELDS, LAYOUTS, PLAIN, STATES, SUSPECTS, Layout, layout_of, stem, word

_USES = ("feature", "ignore")  # what --catalogue-column may call a column that is no field
_SHARED = ("item", "category")  # a --column for one of these may be meant for the log alone
_ALL_COUNT = ("available", "hidden")  # every column of these fields has a say
_SALE_DATES = ("sale_start", "sale_end", "sale_dates")
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d|\d\d?([-/.])\w{1,3}\2\d\d|(\d\d? )?[A-Za-z]{3,9},? (\d\d?,? )?\d{4}$"
)
_TIME = re.compile(r"\d\d?:\d\d|[45]\d{4}(\.\d+)?$|20\d{6}$|[12]\d{9}(\d{3})?$")  # of day, or as a number
_COUNT = re.compile(r"[-−]?\d[\d.,'\s]*$")
_HISTORY = re.compile(r"creat|updat|modif|added|upload|timestamp")  # dates that limit nothing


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
            nearest = "".join(f"; the nearest is {each}" for each in get_close_matches(name, FIELDS, 1))
            raise ValueError(
                f"--catalogue-column {name}=... names no field{nearest}. Put ours first, as in item=SKU. "
                f"The fields are {', '.join((*FIELDS, *_USES))}"
            )
        shared = {
            name: text for name, text in (reading.layout.column | reading.column).items() if name in FIELDS
        }
        elsewhere = _SHARED if in_log is None else ("item", *in_log)
        required = [name for name in reading.column if name in FIELDS and name not in elsewhere]
        spare = {
            name: [each for each in names if plain(each) != plain(in_log[name])]
            for name, names in alternatives(reading.column).items()
            if in_log and name in in_log and name in FIELDS and len(names) > 1
        }
        return cls(alternatives(own), alternatives(shared), required, spare)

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
        given = (*self.own.values(), *self.shared.values(), *layout.columns.values())
        named = {stem(name) for names in given for name in names}
        return [stem(name) in named or layout.is_option(name) or not layout.ignores(name) for name in header]


def alternatives(names: Mapping[str, str]) -> dict[str, list[str]]:
    """A flag that is repeated for one field gives its names with bars between them."""
    return {name: list(filter(None, text.split("|"))) for name, text in names.items()}


@dataclass
class Meaning:
    """The columns behind each field and feature."""

    layout: Layout
    ids: list[str]  # the columns that may hold the item's id, best first
    fields: dict[str, list[str]] = field(default_factory=dict)
    features: dict[str, str] = field(default_factory=dict)
    options: list[tuple[str, str]] = field(default_factory=list)  # the columns of a feature's name and value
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
        meaning = Meaning(layout, self.id_columns(), self._fields(key), warnings=self._warnings)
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
                self._refuse_if_suspect(column, meaning)
            ours = renamed.get(stem(name)) or re.sub(r"_\(product\.metafields\..*", "", column)
            meaning.features[column if ours in meaning.features else ours] = column
        if "tracker" in meaning.fields and "stock" not in meaning.fields:
            meaning.warnings.append(
                "it holds no stock, as from a shop with several locations: load the inventory export too"
            )
        return meaning

    def _fields(self, key: str) -> dict[str, list[str]]:
        fields = self._given | {"item": [key]}
        for layout in (self._layout, PLAIN):
            taken = {column for columns in fields.values() for column in columns}
            for name, spellings in layout.columns.items():
                # A handle is a product's family and link, whether or not it is the id too.
                free = [
                    each
                    for each in self._cells.find(spellings)
                    if each not in taken or (each == key and name in ("family", "link"))
                ]
                if layout is PLAIN:
                    free = [each for each in free if not self._layout.ignores(self._cells.names[each])]
                    free = (
                        list(filter(self._says_if_available, free))
                        if name in _ALL_COUNT
                        else self._first(name, free, fields)
                    )
                if free and (name not in fields or (name in _ALL_COUNT and name not in self._given)):
                    fields[name] = [*fields.get(name, ()), *free]
        if "stock" not in self._given and "available" not in self._given:
            for column in filter(self._is_count, fields.get("available", ())):
                fields |= {
                    "stock": [column],
                    "available": [each for each in fields["available"] if each != column],
                }
        return {name: columns for name, columns in fields.items() if columns}

    def _first(self, name: str, columns: list[str], fields: Collection[str]) -> list[str]:
        """The best of a field's columns, and those that say the same in other files or records."""
        names, parts = self._cells.names, self._cells.parts
        chosen: list[str] = []
        for column in () if name in fields else columns:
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

    def _says_if_available(self, column: str) -> bool:
        """A `status` with none of the known words, such as new or used, is about something else."""
        texts = self._cells.distinct(column)
        return stem(self._cells.names[column]) != "status" or any(
            word(each) in STATES | BOOLEANS for each in texts[:1000]
        )

    def _is_count(self, column: str) -> bool:
        counts = [
            text for text in self._cells.distinct(column) if _COUNT.match(text) and word(text) not in BOOLEANS
        ]
        return bool(counts) and stem(self._cells.names[column]) in ("available", "instock")

    def _refuse_if_suspect(self, column: str, meaning: Meaning) -> None:
        """A column that may limit when or whether an item is promoted is never just a feature."""
        name = self._cells.names[column]
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
        named = {each for each, pattern in SUSPECTS.items() if re.search(rf"\b({pattern})\b", spaced)}
        texts = [text for text in self._cells.distinct(column)[:1000] if text.lower() not in ABSENT]

        def mostly(test: Callable[[str], object]) -> bool:
            return 2 * sum(bool(test(text)) for text in texts) > len(texts)

        dates = mostly(_DATE.match)
        suspected = sorted(named & {"end", "start"}) if dates or mostly(_TIME.match) else []
        if "cleared" not in named and "stock" in named - meaning.fields.keys() and mostly(_COUNT.match):
            suspected.append("stock")
        if "available" not in meaning.fields and (
            mostly(lambda text: word(text) in STATES)
            or (
                "cleared" not in named
                and "available" in named
                and mostly(lambda text: word(text) in BOOLEANS)
            )
        ):
            suspected.append("available")
        if suspected:
            ours = suspected[0]
            other = meaning.fields.get(ours)
            beside = (
                f", beside {self._cells.names[other[0]]!r} (a date and its time belong in one cell)"
                if other
                else ""
            )
            raise ValueError(
                f"{self._file}: the column {name!r} may be the item's `{ours}`{beside}. If it is, give "
                f'--catalogue-column "{ours}={name}", and if not, --catalogue-column "feature={name}"'
            )
        if dates and not _HISTORY.search(column):
            meaning.warnings.append(
                f"{name!r} holds dates, and is only a feature: if they limit the offer, "
                f'give --catalogue-column "start={name}" or "end={name}"'
            )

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
