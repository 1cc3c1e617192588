"""Writes shoppers' windows to a file, as for a mailing."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...streams.admin.windows import Windows
from .writing import format_of, write_tables


def write_windows(batches: Iterable[Windows], path: Path) -> None:
    """JSON Lines get a line for each user, and a table gets a row for each place.

    Under an experiment each row names its arm, and a user without a window has one row, with no item.
    """
    is_nested = format_of(path) == "json"

    def table(windows: Windows) -> pa.Table:
        ids, items = pa.array(windows.ids, pa.string()), pa.array(windows.items, pa.list_(pa.string()))
        labels = {name: pa.array(column) for name, column in windows.labels().items()}
        if is_nested:
            return pa.table({"user": ids, "items": items, **labels})
        if "arm" in labels:
            items = pc.if_else(pc.equal(pc.list_value_length(items), 0), pa.scalar([None], items.type), items)
        owners = pc.list_parent_indices(items).to_numpy()
        positions = np.arange(len(owners)) - items.offsets.to_numpy()[owners] + 1
        places = {"user": ids.take(owners), "position": positions, "item": items.flatten()}
        return pa.table(places | {name: column.take(owners) for name, column in labels.items()})

    write_tables(map(table, batches), table(Windows([], [], [])), path)
