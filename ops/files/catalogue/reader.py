"""Reads a catalogue file as changes, with an account of how it was understood."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, tzinfo
from difflib import get_close_matches
from zoneinfo import ZoneInfo, available_timezones

from ....streams.records.catalogue import Item
from ....streams.records.catalogue_changes import CatalogueChanges
from ..columns import Columns
from ..reading import ReadOptions, SideFiles
from .account import Account
from .cells import own_options, read_cells
from .columns import Interpreter, Names
from .ids import choose_ids, clean_id, other_rows, refuse_damaged
from .items import collect, read_rows
from .layouts import layout_of
from .variants import product_rows, with_own_families


@dataclass(frozen=True)
class CatalogueFile:
    changes: CatalogueChanges
    account: Account

    def items(self, now: float) -> dict[str, Item]:
        """The catalogue that the file describes on its own."""
        return self.changes.applied_to({}, replace=True, now=now)


def read_catalogue(
    files: SideFiles, reading: ReadOptions, *, known: Collection[str] = (), log: Columns | None = None
) -> CatalogueFile:
    """Read `files.catalogue`.

    `known` holds the ids that the log or the shop already has, and `log` the columns of a log that the same
    options have read.
    """
    known, account, zone = frozenset(known), Account(), _zone(files.catalogue_time_zone)
    names = Names.of(files.catalogue_column, reading, log.found if log else None)
    with own_options(files, "catalogue", reading) as reading:
        cells = read_cells(str(files.catalogue), reading, names.header(), files.catalogue_sheet)
        cells = with_own_families(cells, layout_of(cells.names.values()))
        interpreter = Interpreter(cells, names)
        key = choose_ids(cells, interpreter.id_columns(), known)
        others = {} if files.catalogue_exact_ids else dict(other_rows(cells, key, known))
        for row, reason in others.items():
            account.leave_out(cells.line(row), reason)
        cells = cells.without(list(others))
        meaning = interpreter.meaning(cells, key)
        account.describe_columns(cells, meaning, zone)
        products = product_rows(cells, meaning)
        rows = read_rows(cells, meaning, products, reading, zone)
    ids = cells.convert(key, clean_id)
    items = collect(rows, ids, products, cells, meaning, known, account)
    if not items:
        raise ValueError(f"{files.catalogue} has no row with an id in `{cells.names[key]}`")
    if not files.catalogue_exact_ids:
        refuse_damaged(list(items), known, lambda name: cells.place(ids.index(name)))
    account.describe_items(items, known, in_log=log is not None)
    return CatalogueFile(CatalogueChanges(items), account)


def _zone(name: str | None) -> tzinfo:
    if name is None:
        return UTC
    zones = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in zones:
        nearest = next((zones[each] for each in get_close_matches(name.lower(), zones, 1)), "Europe/Berlin")
        raise ValueError(f"--catalogue-time-zone {name} is unknown: give a name such as {nearest}")
    return ZoneInfo(zones[name.lower()])
