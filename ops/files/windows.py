"""Writes shoppers' windows to a file, as for a mailing."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .writing import format_of, write_tables


def write_windows(batches: Iterable[tuple[list[str], list[list[str]]]], path: Path) -> None:
    """JSON Lines get a line for each user, and a table gets a row for each place."""
    is_nested = format_of(path) == "json"

    def table(users: list[str], windows: list[list[str]]) -> pa.Table:
        ids, items = pa.array(users, pa.string()), pa.array(windows, pa.list_(pa.string()))
        if is_nested:
            return pa.table({"user": ids, "items": items})
        owners = pc.list_parent_indices(items).to_numpy()
        positions = np.arange(len(owners)) - items.offsets.to_numpy()[owners] + 1
        return pa.table({"user": ids.take(owners), "position": positions, "item": items.flatten()})

    write_tables((table(*batch) for batch in batches), table([], []), path)
