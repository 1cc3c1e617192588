"""Reads users' side features."""

from pathlib import Path
from typing import NamedTuple

from .catalogue.cells import Header, own_options, read_cells
from .catalogue.columns import names_by_field
from .catalogue.ids import clean_id
from .reading import ReadOptions, SideFiles


class UserFeatures(NamedTuple):
    key: str  # the file's name for the column of ids
    users: dict[str, dict[str, str]]


def read_user_features(path: str | Path, reading: ReadOptions, files: SideFiles) -> UserFeatures:
    """Read a table with a `user` column. Every other column is a feature."""
    own = names_by_field(files.user_features_column)
    for name in own.keys() - {"user"}:
        raise ValueError(f"--user-features-column {name}=... names no field: give user=NAME")
    spellings = own.get("user") or [
        *names_by_field(reading.layout.column | reading.column).get("user", ()),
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
    features = {
        user: {name: value for name, value in zip(names, row, strict=True) if value is not None}
        for user, *row in zip(users, *(cells.text(name).to_pylist() for name in names), strict=True)
    }
    return UserFeatures(cells.names[key], features)
