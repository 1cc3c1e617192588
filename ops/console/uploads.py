"""Each editor's uploaded sheet, kept while they check how it was understood."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ..files.catalogue.cells import Cells, Header, own_options, read_cells
from ..files.catalogue.columns import Names
from ..files.catalogue.reader import CatalogueFile, read_catalogue
from ..files.columns import plain
from ..files.reading import ReadOptions, SideFiles
from .records import Records

MAX_UPLOAD_BYTES = 100 * 10**6
SUFFIXES = (".xlsx", ".xls", ".xlsb", ".ods", ".csv", ".tsv", ".txt", ".xml", ".jsonl")

_SAMPLES = 3


class Upload(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # of the file, as its owner knows it
    stamp: str  # new with each file and each correction, so that what is loaded is what was checked
    uses: dict[str, str] = {}  # corrections: for a column, its field, "feature" or "ignore"
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    exact_ids: bool = False
    replace: bool = False
    recount: bool = False


@dataclass(frozen=True)
class Column:
    name: str
    samples: list[str]


class _AnyHeader(Header):
    """Takes the first row as the header, where no column is known to hold the ids."""

    def missing(self, header: Collection[str]) -> list[str]:
        return []


class _WideHeader(Header):
    """Likewise, but past a title, which fills only one cell."""

    def missing(self, header: Collection[str]) -> list[str]:
        return [] if sum(map(bool, header)) > 1 else ["item"]


class Uploads(Records[Upload]):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, Upload)

    def file(self, user: str) -> Path:
        return self.path(user).with_suffix(".sheet")

    def delete(self, key: str) -> None:
        super().delete(key)
        self.file(key).unlink(missing_ok=True)

    def read(self, user: str, upload: Upload, zone: str, known: Collection[str]) -> CatalogueFile:
        try:
            return read_catalogue(self._options(user, upload, zone), ReadOptions(), known=known)
        except ValueError as error:
            place = re.escape(str(self.file(user)))
            raise ValueError(re.sub(place, "the file", re.sub(f"^{place}[,:] ", "", str(error)))) from None

    def columns(self, user: str, upload: Upload) -> list[Column]:
        """The columns that can be corrected, even where the file cannot be read as a catalogue."""
        files = self._options(user, upload, None)
        known = Names.of(files.catalogue_column, ReadOptions(), None).header()
        for kind in (Header, _WideHeader, _AnyHeader):
            header = kind(known.key, known.flag, known.spellings)
            try:
                with own_options(files, "catalogue", ReadOptions()) as reading:
                    return _columns(read_cells(self.file(user), reading, header, upload.sheet))
            except ValueError:
                continue
        return []

    def _options(self, user: str, upload: Upload, zone: str | None) -> SideFiles:
        fields: dict[str, str] = {}
        for name, use in upload.uses.items():
            fields[use] = "|".join(filter(None, [fields.get(use), plain(name)]))
        own = ("sheet", "encoding", "decimal", "time_format", "exact_ids")
        given = {f"catalogue_{name}": getattr(upload, name) for name in own}
        given |= {"catalogue": str(self.file(user)), "catalogue_column": fields, "catalogue_time_zone": zone}
        return msgspec.convert(given, SideFiles)


def _columns(cells: Cells) -> list[Column]:
    return [
        Column(cells.names[each], cells.text(each).drop_null()[:_SAMPLES].to_pylist())
        for each in cells.columns
    ]
