"""Turns events into history entries."""

import numpy as np

from ...models.arrays import Indices, Keys, Mask, Records, offsets_of
from ...models.data.history import (
    BEHAVIOUR_VALUE,
    ELSEWHERE,
    ENTRY,
    IMPRESSION,
    MAX_POSITION,
    ORDER,
    REFUND,
    REQUEST_BITS,
    SERVED,
    SHELF,
)
from ...models.data.sales import set_units
from ...models.hashing import keys_of
from ..records.events import Events

_ORIGINS = {"shelf": SHELF, "served": SHELF | SERVED}  # by `source`. Any other is elsewhere


def entries_of(events: Events, items: Keys) -> tuple[Records, Indices]:
    """Return an entry for each event, then one for each of its behaviours, and each entry's event."""
    entries = np.zeros(len(events), ENTRY)
    entries["item"], entries["time"], entries["kind"] = items, events.time, events.type
    sales = (events.type == ORDER) | (events.type == REFUND)
    entries["value"] = np.where(sales, events.amount, np.nan)
    requested = np.flatnonzero(events.request.astype(bool) & ~sales)
    entries["value"][requested] = keys_of(events.request[requested]) >> np.uint64(64 - REQUEST_BITS)
    entries["origin"] = _origins(events)
    entries["position"] = np.nan_to_num(events.position).clip(0, MAX_POSITION)
    named = np.flatnonzero(events.id)
    entries["tag"][named] = keys_of(events.id[named])
    set_units(entries, np.flatnonzero(sales), events.quantity[sales])
    described = np.flatnonzero(events.behaviour)
    if not len(described):
        return entries, np.arange(len(events))
    behaviours = events.behaviour[described].tolist()
    names = [name for behaviour in behaviours for name in behaviour]
    values = np.array([value for behaviour in behaviours for value in behaviour.values()], np.float32)
    lengths = np.ones(len(events), np.int64)
    lengths[described] += list(map(len, behaviours))
    entries, sources = entries.repeat(lengths), np.arange(len(events)).repeat(lengths)
    places = np.delete(np.arange(len(entries)), offsets_of(lengths)[:-1])
    entries["kind"][places], entries["tag"][places], entries["value"][places] = (
        BEHAVIOUR_VALUE,
        keys_of(names),
        values,
    )
    gaps = places[np.isnan(values)]
    return np.delete(entries, gaps), np.delete(sources, gaps)


def served_impressions(events: Events) -> Mask:
    """Mark the impressions that are the API's record of a window, and not the shop's."""
    served: Mask = events.type == IMPRESSION
    return _origins(events) & SERVED > 0 if served.any() else served


def _origins(events: Events) -> Indices:
    origins, given = np.zeros(len(events), np.int64), np.flatnonzero(events.source)
    sources = events.source[given].tolist()
    codes = {source: _ORIGINS.get(source.strip().lower(), ELSEWHERE) for source in set(sources)}
    origins[given] = list(map(codes.__getitem__, sources))
    origins[events.type != IMPRESSION] &= ~SERVED
    return np.where(events.shelf.astype(bool), origins & SERVED | SHELF, origins)
