"""Names the rules that cannot hold together, before their time comes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import msgspec

from ..records.catalogue_changes import examples
from ..records.fields import field_key
from ..records.rules import MAX_PLACES, Campaign
from ..records.shelves import DEFAULT_SHELF
from ..records.times import iso
from ..selection.publication import build_snapshot
from ..selection.scoring import build_problems
from ..selection.selector import choose
from ..selection.shelves import Evidence
from ..selection.shop import Shelf, Shop
from ..selection.window_rules import owed_shares
from ..settings import MAX_WINDOW_ENTRIES

MOMENTS_TRIED = 24  # now, and the next starts and ends of campaigns, against the catalogue

_OWN = ("name", "shelves", "start", "end", "pinned", "banned")  # a campaign's keys that no other contradicts


def refuse_clashes(shop: Shop) -> None:
    """Raise ValueError for rules that no catalogue could satisfy, now or later."""
    for first, second in combinations(shop.merchandising.rules.campaigns, 2):
        start, end = max(first.span[0], second.span[0], shop.now), min(first.span[1], second.span[1])
        shared = [name for name in first.shelves if name in second.shelves]
        if start < end and shared and (key := _contradiction(first, second)):
            raise ValueError(
                f"the campaigns {first.name!r} and {second.name!r} both run on {shared[0]} at {iso(start)}, "
                f"and disagree on {key}: change one, or their times"
            )
    largest: dict[str, int] = {}
    for time, shelves in _moments(shop):
        for shelf in shelves:
            largest[shelf.name] = max(largest.get(shelf.name, 0), shelf.settings.shelf.k)
            if sum(largest.values()) > MAX_PLACES:
                raise ValueError(f"the shelves' k add up to over {MAX_PLACES:,}: lower some")
            if shop.knows_shape(shelf) and (clash := _misfit(shelf)):
                raise ValueError(f"{_where(shop, shelf, time)}{clash}")


def foreseen_clashes(shop: Shop) -> list[str]:
    """Choose each shelf, with no model, for now and for each campaign's start and end. Say what fails."""
    found, nothing = dict[tuple[str, str], str](), Evidence.none()
    for time, shelves in list(_moments(replace(shop, live={})))[:MOMENTS_TRIED]:
        if not (shelves := list(filter(shop.knows_shape, shelves))):
            continue
        problems = build_problems(nothing.aggregates, nothing.sample, None, shelves)
        for shelf, problem in zip(shelves, problems, strict=True):
            kset = build_snapshot(problem, choose(problem, shelf), shelf).kset
            clashes = [*filter(None, [kset.unmet]), *barred(shelf, time > shop.now)]
            if not kset.items and shop.catalogue:
                clashes.append("no item is eligible")
            for clash in clashes:
                found.setdefault((shelf.name, clash), _where(shop, shelf, time) + clash)
    return list(found.values())


def _moments(shop: Shop) -> Iterator[tuple[float, list[Shelf]]]:
    """Now with every shelf, and each later start or end of a campaign with the shelves that it changes."""
    rules = shop.merchandising.rules
    yield shop.now, shop.shelves()
    for time in rules.changes_after(shop.now):
        names = {name for each in rules.campaigns if time in each.span for name in each.shelves}
        yield time, [replace(shop, now=time).shelf(name) for name in rules.names if name in names]


def _where(shop: Shop, shelf: Shelf, time: float) -> str:
    place = [f"on the shelf {shelf.name}"] * (
        shelf.name != DEFAULT_SHELF or bool(shop.merchandising.rules.shelves)
    )
    words = " ".join([*place, *[f"from {iso(time)}"] * (time > shop.now)])
    return f"{words}, " if words else ""


def _contradiction(first: Campaign, second: Campaign) -> str | None:
    places = {item: place for place, item in first.window.slots.items()}
    for place, item in second.window.slots.items():
        if places.get(item, place) != place:
            return f"the slot of {item!r}"
    ours, theirs = (dict(_leaves(msgspec.to_builtins(each, str_keys=True))) for each in (first, second))
    return next(
        (key for key, value in ours.items() if key not in _OWN and theirs.get(key, value) != value), None
    )


def _leaves(table: dict[str, Any], path: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        name = path + (key if path in ("", "window.", "window.shares.") else field_key(key))
        if isinstance(value, dict) and path != "where.":
            yield from _leaves(value, name + ".")
        else:
            yield name, value


def _misfit(shelf: Shelf) -> str | None:
    """What the shelf's K and W leave no room for."""
    rules, k, w = shelf.rules, shelf.settings.shelf.k, shelf.settings.shelf.w
    banned, slots = set(rules.banned), rules.window.slots
    if rules.w and shelf.settings.model.groups * w > MAX_WINDOW_ENTRIES:
        return f"w = {w} is too wide: groups times w is at most {MAX_WINDOW_ENTRIES:,}"
    if (last := max(slots, default=0)) > w:
        return f"slot {last} lies beyond a window of w = {w}"
    if (count := len(set(rules.placed) - banned)) > k:
        return f"these rules cannot hold together: k = {k}, and {count} items pinned or in slots or shares"
    owed = sum(share for item, share in owed_shares(rules, k, w).items() if item not in banned)
    if owed > (places := w - len(set(slots.values()) - banned)) + 1e-9:
        return f"pins and shares are owed {owed:.3g} places of each window, and the slots leave {places}"
    return None


def barred(shelf: Shelf, is_later: bool) -> Iterator[str]:
    """An item that has not started yet is no clash, unless a campaign comes before it."""
    reasons = shelf.eligibility.reasons(filter(shelf.eligibility.catalogue.__contains__, shelf.rules.placed))
    for reason in dict.fromkeys(reasons.values()):
        if reason != "not started" or is_later:
            items = [item for item in reasons if reasons[item] == reason]
            yield f"{examples(items)} cannot be pinned or placed, being {reason}"
