"""Histories as the response model reads them: showings, clicks on them, other clicks, and orders."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from ..arrays import Floats, Indices, Mask, Records, kernel
from ..data.history import (
    CLICKED,
    EXCESS,
    IMPRESSION,
    ON_SHELF,
    ORDER,
    PAIRED,
    SHELF,
    UNSURE,
    Histories,
)
from ..data.join import MAX_SKEW
from .params import FEATURE_PARAMS
from .positions import Examination

# Roles. A RESPONSE is a click on a SHOWING, and any other click is ORGANIC.
SHOWING, RESPONSE, ORGANIC, PURCHASE = range(4)

SIGNAL = np.dtype(
    [
        ("item", np.uint64),
        ("time", np.float64),
        ("pair", np.int32),  # numbers the user's distinct items, in the order of their keys
        ("seen", np.float32),  # the chance that it was examined. A response has its showing's, or 0
        ("weight", np.float32),  # as evidence for other users and items: less for each repeat, 0 for excess
        ("role", np.uint8),
        ("position", np.uint8),
        ("clicked", np.bool_),  # of a showing
        ("excess", np.bool_),
    ],
    align=True,
)

# An argument of the kernel, because numba's cache would not notice a change to a global from another file.
_REPEATS = (
    FEATURE_PARAMS.repeats_per_showing,
    FEATURE_PARAMS.repeats_per_click,
    FEATURE_PARAMS.half_lives[-1],
)
_NEARBY = 256  # entries: a click and its window arrive close together


class Attribution(msgspec.Struct, frozen=True):
    """Which impressions are showings, and which clicks are responses to them."""

    shelf_only: bool  # or else impressions anywhere stand in for the shelf's
    trusts_unmarked: bool  # a click that does not say where it came from, but follows a shelf showing


@dataclass(frozen=True)
class Signals:
    """User `u` owns `records[offsets[u]:offsets[u + 1]]`, in order of time."""

    offsets: Indices
    records: Records

    @classmethod
    def of(
        cls, histories: Histories, attribution: Attribution, examination: Examination, period: float
    ) -> "Signals":
        entries, owners = histories.entries, histories.owners
        times = _times(entries, histories.offsets)
        # Where times are equal, the showing comes before its click.
        order = np.lexsort((entries["kind"] != IMPRESSION, times, owners))
        records = np.zeros(len(entries) + np.count_nonzero(entries["kind"] == ORDER), SIGNAL)
        rules = attribution.shelf_only, attribution.trusts_unmarked
        offsets = _read(entries, times, order, histories.offsets, records, rules, examination.places)
        signals = cls(offsets, records[: offsets[-1]])
        _discount_unclicked(signals.records, signals.owners, examination.unclicked_attention)
        by_pair = np.lexsort((signals.records["item"], signals.owners))
        _weigh(signals.records, by_pair, signals.owners, float(period), _REPEATS)
        return signals

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def owners(self) -> Indices:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @cached_property
    def showings(self) -> Mask:
        """Marks the showings, less those of a flood."""
        mask: Mask = (self.records["role"] == SHOWING) & ~self.records["excess"]
        return mask


@kernel
def _times(entries: Records, offsets: Indices) -> Floats:
    """A shop's clock may be behind the API's. A click before its own window would leak into its features."""
    times = np.empty(len(entries))
    for user in range(len(offsets) - 1):
        for index in range(offsets[user], offsets[user + 1]):
            click = entries[index]
            times[index] = click["time"]
            if not (click["flags"] & PAIRED and click["kind"] != IMPRESSION):
                continue
            if not (click["origin"] & SHELF or click["value"] == click["value"]):  # it names no request
                continue
            nearest = np.inf  # from the click to the closest clicked impression of its item
            for other in range(max(index - _NEARBY, offsets[user]), min(index + _NEARBY, offsets[user + 1])):
                entry = entries[other]
                if entry["item"] == click["item"] and entry["kind"] == IMPRESSION and entry["flags"] & PAIRED:
                    gap = entry["time"] - click["time"]
                    if entry["value"] == click["value"]:
                        nearest = gap
                        break
                    if abs(gap) < abs(nearest) and gap <= MAX_SKEW:
                        nearest = gap
            if 0 < nearest < np.inf:
                times[index] += nearest
    return times


@kernel
def _read(
    entries: Records,
    times: Floats,
    order: Indices,
    offsets: Indices,
    records: Records,
    rules: tuple[bool, bool],
    places: Floats,
) -> Indices:
    shelf_only, trusts_unmarked = rules
    ends, size = np.zeros(len(offsets), np.int64), 0
    for user in range(len(offsets) - 1):
        for index in range(offsets[user], offsets[user + 1]):
            entry = entries[order[index]]
            flags = entry["flags"]
            in_scope, click = flags & ON_SHELF > 0 or not shelf_only, flags & CLICKED > 0
            joined = in_scope and flags & PAIRED > 0 and (trusts_unmarked or not flags & UNSURE)
            for role, applies in (
                (SHOWING, entry["kind"] == IMPRESSION and in_scope),
                (RESPONSE, click and joined),
                (ORGANIC, click and not joined),
                (PURCHASE, entry["kind"] == ORDER),  # it may have stood in for a click as well
            ):
                if applies:
                    record = records[size]
                    record["item"], record["time"], record["role"] = entry["item"], times[order[index]], role
                    record["position"], record["seen"] = entry["position"], places[entry["position"]]
                    record["excess"], record["clicked"] = flags & EXCESS > 0, role == SHOWING and joined
                    size += 1
        ends[user + 1] = size
    return ends


@kernel
def _discount_unclicked(records: Records, owners: Indices, attention: float) -> None:
    """A window is a user's showings of one time. If it has no click, it may not have been looked at."""
    start, clicked = 0, False
    for end in range(1, len(records) + 1):
        clicked |= records[end - 1]["clicked"]
        if (
            end == len(records)
            or owners[end] != owners[start]
            or records[end]["time"] != records[start]["time"]
        ):
            for index in range(start, start if clicked else end):
                records[index]["seen"] *= attention
            start, clicked = end, False


@kernel
def _weigh(
    records: Records, order: Indices, owners: Indices, period: float, params: tuple[float, float, float]
) -> None:
    """Number each user's pairs, and discount each signal by its pair's earlier ones. `order` is by pair."""
    per_showing, per_click, half_life = params
    pair, repeats, time, showing = -1, 0.0, 0.0, -1
    for rank in range(len(order)):
        record, new_user = records[order[rank]], rank == 0 or owners[rank] != owners[rank - 1]
        if new_user or record["item"] != records[order[rank - 1]]["item"]:
            pair, repeats, time, showing = 0 if new_user else pair + 1, 0.0, record["time"], -1
        repeats, time = repeats * np.exp2((time - record["time"]) / (half_life * period)), record["time"]
        record["pair"], record["weight"] = pair, (not record["excess"]) / (1 + repeats)
        if record["role"] == SHOWING:
            repeats, showing = repeats + per_showing * record["seen"], order[rank]
        elif record["role"] != PURCHASE:
            repeats += per_click
        if record["role"] == RESPONSE and showing < 0:  # the history has let its showing go
            record["weight"], record["seen"] = 0, 0
        elif record["role"] == RESPONSE:
            records[showing]["weight"] *= not record["excess"]
            record["weight"], record["seen"] = records[showing]["weight"], records[showing]["seen"]
