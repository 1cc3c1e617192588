"""The records of the `stock` topic."""

import math
from collections.abc import Mapping

import msgspec

from .times import seconds


class StockRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """One record on the `stock` topic, keyed by item."""

    stock: float | None  # null where there is no limit
    time: str | float | None = None  # when it was counted: the record's timestamp where absent


class StockFigure(msgspec.Struct, frozen=True, gc=False):
    """A count of an item's stock. Orders and refunds after its time change what is left."""

    stock: float | None  # None where there is no limit
    time: float  # epoch seconds


Figures = Mapping[str, StockFigure]

_decode = msgspec.json.Decoder(StockRecord, strict=False).decode  # stock systems often quote their numbers


def read_figure(value: bytes, written_at: float) -> StockFigure:
    """Decode a record with this timestamp, or raise ValueError.

    Nothing is counted after it is written. A later `time`, as from a wrong time zone, would hide the orders
    up to then, so it gives way to the timestamp.
    """
    record = _decode(value)
    if record.stock is not None and not math.isfinite(record.stock):
        raise ValueError(f"`stock` is {record.stock}: give a number, or null for no limit")
    try:
        time = written_at if record.time is None else seconds(record.time)
    except ValueError:
        time = math.nan
    if not time > 0:
        raise ValueError(f"`time` is {record.time!r:.80}: give ISO 8601, or epoch seconds or milliseconds")
    return StockFigure(record.stock, min(time, written_at))
