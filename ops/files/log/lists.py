"""Turns staged rows that hold `items` into a row for each item."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....streams.records.events import Behaviour
from ....streams.records.lists import Lines, ListError

EMPTY = "empty list"


def expand(rows: pa.Table, encode: Callable[[Behaviour], bytes | None]) -> pa.Table:
    """Take rows with the staging table's columns and `items`. One that gives no event stays, and says why."""
    lines, lengths = Lines(), np.zeros(len(rows), np.int64)
    errors, skipped, zeros = (rows[name].to_pylist() for name in ("error", "skipped", "from_zero"))
    records = zip(*(rows[name].to_pylist() for name in ("items", "type", "position", "amount")), strict=True)
    for at, (text, kind, first, total) in enumerate(records):
        if errors[at] is None:
            try:
                lengths[at], zeros[at] = lines.add(text, kind, 0 if zeros[at] else first, total)
            except ListError as error:
                errors[at] = " ".join(error.args)
            else:
                skipped[at] = skipped[at] or (None if lengths[at] else EMPTY)
    rows = _with(rows.drop_columns("items"), error=errors, skipped=skipped, from_zero=zeros)
    events = rows.take(np.arange(len(rows)).repeat(lengths))
    behaviours = [encode(each) if each else None for each in lines.behaviour]
    events = _with(
        events,
        item=lines.item,
        category=pc.coalesce(
            pa.array([each or None for each in lines.category], pa.string()), events["category"]
        ),
        behaviour=pc.coalesce(pa.array(behaviours, pa.string()), events["behaviour"]),
        amount=lines.amount,
        position=lines.position,
    )
    return pa.concat_tables([events, rows.filter(lengths == 0)])


def _with(table: pa.Table, **columns: object) -> pa.Table:
    for name, values in columns.items():
        at = table.column_names.index(name)
        if isinstance(values, list):
            values = pa.array(values, table[name].type, from_pandas=True)
        table = table.set_column(at, table.field(at), values)
    return table
