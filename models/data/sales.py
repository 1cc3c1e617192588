"""Orders and refunds in histories: their units, and how a refund takes an order back.

A refund changes its order in place, so that all who read a history see only what the shopper has kept. The
refund's own entry stays, to recognise a repeat, and to wait for an order that has not arrived yet.
"""

import numpy as np

from ..arrays import Floats, Indices, Keys, Records, kernel
from ..hashing import keys_of
from .history import HAS_UNITS, ORDER, REFUND, RETURNED, Histories

# A view of ENTRY for orders and refunds, whose `tag` is in two halves.
SALE = np.dtype(
    [
        ("item", np.uint64),
        ("time", np.float64),
        # With HAS_UNITS: what is left of an order, or what a refund asks for (NaN if it does not say, and 0
        # once it has been applied). An order without HAS_UNITS is of one unit.
        ("units", np.float32),
        ("order", np.uint32),  # half the key of the order's id: enough within one history. 0 if it has none
        ("amount", np.float32),
        ("kind", np.uint8),
        ("flags", np.uint8),
        ("origin", np.uint8),
        ("position", np.uint8),
    ],
    align=True,
)

WHOLE_ORDER = keys_of([""])[0]  # in place of the item, in the refund of all that was ordered under an id

_ROUNDING = 1e-5  # the share of an order's units that single precision may leave over


def set_units(entries: Records, places: Indices, quantities: Floats) -> None:
    """Give the orders and refunds at these places their quantities, which are NaN where absent."""
    one = np.isnan(quantities) & (entries["kind"][places] == ORDER)
    entries.view(SALE)["units"][places] = np.where(one, 1, quantities)
    entries["origin"][places] |= HAS_UNITS


def units_of(orders: Records) -> Floats:
    """The units of each order that have not been refunded."""
    return np.where(orders["origin"] & HAS_UNITS, orders.view(SALE)["units"], np.float32(1))


def settle(histories: Histories, old_lengths: Indices) -> tuple[Keys, Indices, Floats]:
    """Apply, in place, the refunds that have orders to take back. Entries past `old_lengths` are new.

    Return what goes back into stock: the items, their refunds' positions in the entries, and the units. A new
    refund that finds no order is believed, and is corrected if the order comes.
    """
    entries = histories.entries
    refunds = np.flatnonzero(entries["kind"] == REFUND)
    refunds = refunds[entries.view(SALE)["units"][refunds] != 0]
    if not len(refunds):
        return np.zeros(0, np.uint64), refunds, np.zeros(0, np.float32)
    lines, causes, units = _settle(entries.view(SALE), histories.offsets, old_lengths, refunds)
    return entries["item"][lines], causes, units


@kernel
def is_order(entry: np.void) -> bool:
    """Whether it is an order, refunded or not."""
    return bool(entry["kind"] == ORDER or entry["kind"] == RETURNED)


@kernel
def _settle(
    sales: Records, offsets: Indices, old_lengths: Indices, refunds: Indices
) -> tuple[Indices, Indices, Floats]:
    """Return, for each change of stock, an entry with its item, its refund, and the units."""
    lines, causes, units = [0][:0], [0][:0], [0.0][:0]
    for place in refunds:
        user = np.searchsorted(offsets, place, side="right") - 1
        start, refund = offsets[user], sales[place]
        history, is_new = sales[start : offsets[user + 1]], place >= start + old_lengths[user]
        if refund["item"] == WHOLE_ORDER:
            for line in _lines_refunded(history, refund):
                lines.append(start + line)
                causes.append(place)
                units.append(_take(history[line], np.inf, np.nan))
            continue
        believed = 1.0 if np.isnan(refund["units"]) else np.float64(refund["units"])
        orders = _orders_refunded(history, refund)
        if len(orders) or is_new:
            returned = _refund_item(history, orders, refund) if len(orders) else believed
            lines.append(place)
            causes.append(place)
            units.append(returned if is_new else returned - believed)
    return np.array(lines, np.int64), np.array(causes, np.int64), np.array(units, np.float32)


@kernel
def _lines_refunded(history: Records, refund: np.void) -> list[int]:
    """The lines that the refund of a whole order takes back. It stays open for those yet to arrive.

    A refund of less than half of what was paid, such as of the postage, takes back only money.
    """
    lines, paid = [0][:0], 0.0
    for line in range(len(history)):
        if history[line]["kind"] == ORDER and history[line]["order"] == refund["order"] != 0:
            lines.append(line)
            paid += history[line]["amount"]
    if 0 < refund["amount"] < paid / 2:
        for line in lines:
            history[line]["amount"] *= 1 - refund["amount"] / paid
        refund["units"] = 0
        return lines[:0]
    if lines:
        refund["amount"] = np.nan
    return lines


@kernel
def _orders_refunded(history: Records, refund: np.void) -> Indices:
    """The order that a refund names, or else those of its item up to its time, the latest first."""
    orders, times = [0][:0], [0.0][:0]
    for place in range(len(history)):
        entry = history[place]
        if entry["item"] == refund["item"] and is_order(entry):
            if entry["order"] == refund["order"] != 0:
                return np.full(1, place)
            if entry["time"] <= refund["time"]:
                orders.append(place)
                times.append(-entry["time"])
    return np.array(orders, np.int64)[np.argsort(np.array(times), kind="mergesort")]


@kernel
def _refund_item(history: Records, orders: Indices, refund: np.void) -> float:
    """Take a refund from these orders in turn, and return the units that they had to give."""
    wanted, amount, returned = np.float64(refund["units"]), np.float64(refund["amount"]), 0.0
    refund["units"] = 0
    for place in orders:
        order = history[place]
        if order["kind"] == RETURNED:
            continue
        if np.isnan(
            wanted
        ):  # the amount says how many, where there is one. It may be none: a goodwill refund
            priced = amount > 0 and order["amount"] > 0
            wanted = np.rint(_units(order) * amount / order["amount"]) if priced else np.float64(1)
        share = min(_units(order) / wanted, 1.0) if wanted else 1.0
        taken = _take(order, wanted, amount * share)
        wanted, amount, returned = wanted - taken, amount * (1 - share), returned + taken
        if wanted <= _ROUNDING * returned:
            break
    return returned


@kernel
def _take(order: np.void, units: float, amount: float) -> float:
    """Take up to so many units from an order, with this amount or else their share. Return the units."""
    had = _units(order)
    order["origin"] |= HAS_UNITS
    if units >= had * (1 - _ROUNDING):
        order["kind"], order["units"], order["amount"] = RETURNED, 0, np.nan
        return had
    order["units"] = had - units
    order["amount"] -= min(amount, order["amount"]) if amount > 0 else order["amount"] * units / had
    return units


@kernel
def _units(order: np.void) -> float:
    return np.float64(order["units"]) if order["origin"] & HAS_UNITS else 1.0
