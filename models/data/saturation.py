"""Counts people, not events: flags as EXCESS what one user adds to an item beyond one person's weight.

An EXCESS entry stays in its user's history, and in TC and HR. It is left out of all that reaches other users.
"""

import numpy as np

from ..arrays import Indices, Records, kernel
from .history import CLICKED, EXCESS, IMPRESSION, Histories
from .join import MAX_ENTRIES

# Clicks on one item count once in this many periods. A whole period would drop half the clicks of someone who
# comes back once a period, at no fixed time.
REPEAT_PERIODS = 1 / 2
# Nor is that ever longer than this many seconds: in a long period, a return on another day is real demand.
MAX_REPEAT_SECONDS = 12 * 3600.0
# So many clicks on one item within a period are a flood: none of them counts, the first included. It is also
# the most impressions of an item that count in a period.
FLOOD_CLICKS = 12
# So many clicks on any items within a period are a crawl, and none of them counts. It leaves room for a
# wholesaler's orders, which run to hundreds of lines.
CRAWL_CLICKS = 1000


def saturate(histories: Histories, old_lengths: Indices, period: float) -> None:
    """Flag, in place, the excess among the entries past `old_lengths`, and the floods they complete."""
    _saturate(histories.entries, histories.offsets, old_lengths, float(period))


@kernel
def _saturate(entries: Records, offsets: Indices, old_lengths: Indices, period: float) -> None:
    for user in range(len(old_lengths)):
        start, end = offsets[user], offsets[user + 1]
        items = entries["item"][start:end].copy()  # most entries are of other items, and this scans faster
        for position in range(old_lengths[user], end - start):
            first = max(position - MAX_ENTRIES, 0)  # one batch may hold more of a user than a history keeps
            history, entry = entries[start + first : start + position + 1], entries[start + position]
            if entry["kind"] == IMPRESSION:
                _saturate_impression(history, items[first:], period)
            elif entry["flags"] & CLICKED:
                _saturate_click(history, items[first:], period)
                if len(history) >= CRAWL_CLICKS and _is_crawl(history, period):
                    _flag_clicks(history, period, False)


@kernel
def _saturate_impression(history: Records, items: np.ndarray, period: float) -> None:
    new, impressions = history[-1], 0
    for position in range(len(history) - 2, -1, -1):
        if items[position] == new["item"]:
            entry = history[position]
            if entry["kind"] == IMPRESSION and not entry["flags"] & EXCESS:
                impressions += abs(new["time"] - entry["time"]) < period
    if impressions >= FLOOD_CLICKS:
        new["flags"] |= EXCESS


@kernel
def _saturate_click(history: Records, items: np.ndarray, period: float) -> None:
    new, clicks, repeat = history[-1], 1, False
    span = min(REPEAT_PERIODS * period, MAX_REPEAT_SECONDS)
    for position in range(len(history) - 2, -1, -1):
        if items[position] == new["item"] and history[position]["flags"] & CLICKED:
            entry = history[position]
            distance = abs(new["time"] - entry["time"])
            clicks += distance < period
            repeat |= distance < span and not entry["flags"] & EXCESS
            if clicks > FLOOD_CLICKS and repeat:
                break
    if clicks >= FLOOD_CLICKS:
        _flag_clicks(history, period, True)
    elif repeat:
        new["flags"] |= EXCESS


@kernel
def _is_crawl(history: Records, period: float) -> bool:
    time, clicks = history[-1]["time"], 0
    for entry in history:
        clicks += (entry["flags"] & CLICKED > 0) & (abs(time - entry["time"]) < period)
    return clicks >= CRAWL_CLICKS


@kernel
def _flag_clicks(history: Records, period: float, same_item: bool) -> None:
    """Flag the clicks within a period of the last entry: on its item, or on any."""
    item, time = history[-1]["item"], history[-1]["time"]
    for entry in history:
        concerned = entry["item"] == item or not same_item
        if concerned and entry["flags"] & CLICKED and abs(time - entry["time"]) < period:
            entry["flags"] |= EXCESS
