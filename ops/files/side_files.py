"""Reads users' side features, and the rules."""

import time
import tomllib
from pathlib import Path

import msgspec

from ...streams.records.catalogue import Item
from ...streams.records.rules import ShelfRules
from .catalogue import reader
from .catalogue.cells import Header, own_options, read_cells
from .catalogue.columns import alternatives
from .catalogue.ids import clean_id
from .columns import plain
from .reading import ReadOptions, SideFiles

_NO_OPTIONS = SideFiles()


def read_catalogue(path: str | Path, reading: ReadOptions) -> dict[str, Item]:
    return reader.read_catalogue(SideFiles(str(path)), reading).items(time.time())


def read_user_features(
    path: str | Path, reading: ReadOptions, files: SideFiles = _NO_OPTIONS
) -> dict[str, dict[str, str]]:
    """Read a table with a `user` column. Every other column is a feature."""
    own = alternatives(files.user_features_column)
    for name in own.keys() - {"user"}:
        raise ValueError(f"--user-features-column {name}=... names no field: give user=NAME")
    spellings = own.get("user") or [
        *alternatives(reading.layout.column | reading.column).get("user", ()),
        "user",
    ]
    with own_options(files, "user_features", reading) as reading:
        cells = read_cells(path, reading, Header("user", "--user-features-column", spellings))
    key = cells.find(spellings)[0]
    users = cells.convert(key, clean_id)
    if None in users:
        raise ValueError(
            f"{cells.place(users.index(None))}: `{cells.names[key]}` is empty, and every row needs an id"
        )
    names = sorted(column for column in cells.columns if column != key)
    return {
        user: {name: value for name, value in zip(names, row, strict=True) if value is not None}
        for user, *row in zip(users, *(cells.text(name).to_pylist() for name in names), strict=True)
    }


def read_rules(path: str | Path) -> ShelfRules:
    """Read a TOML file with the keys of `ShelfRules`."""
    try:
        given = tomllib.loads(Path(path).read_text("utf-8-sig"))
        rules = {plain(key): value for key, value in given.items()}
        for key in rules.keys() & {"pinned", "banned"}:
            ids = rules[key] if isinstance(rules[key], list) else [rules[key]]
            rules[key] = [str(each) if type(each) is int else each for each in ids]
        return msgspec.convert(rules, ShelfRules, strict=False)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8, as TOML must be: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML: {error}") from None
    except msgspec.ValidationError as error:
        raise ValueError(
            f"{path}: {error}. The rules are {', '.join(ShelfRules.__struct_fields__)}"
        ) from None
