"""Reads a catalogue file as changes, with an account of how it was understood."""

from collections.abc import Collection
from dataclasses import dataclass

from ....streams.records.catalogue import Item
from ....streams.records.catalogue_changes import CatalogueChanges
from .. import side_files
from ..columns import ITEM_FIELDS, Columns
from ..reading import ReadOptions, SideFiles
from .account import Account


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
    items = side_files.read_catalogue(str(files.catalogue), reading)
    given = [
        name
        for name in (*ITEM_FIELDS[1:], "features")
        if any(getattr(item, name) is not None for item in items.values())
    ]
    changes = {name: {field: getattr(item, field) for field in given} for name, item in items.items()}
    return CatalogueFile(CatalogueChanges(changes), Account(items=len(items)))
