"""The rules of a shelf or of a campaign, and the forms that change them in the draft."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from aiohttp import web

from ....streams.admin.drafts import Path, changes_between, value_at, without_ended
from ....streams.admin.review import nearest
from ....streams.admin.search import Query
from ....streams.records.fields import field_key
from ....streams.records.times import UNITS, duration
from ....streams.settings import MAX_K
from ..forms import Refusal
from ..routing import Routes
from ..rule_words import item_of
from ..visit import Visit
from ..wording import OBJECTIVES

routes = Routes()

_LISTED = 40  # rules of one kind
_MOST = 1e12
_SECTIONS = {
    "pinned": "pins",
    "banned": "bans",
    "slots": "places",
    "shares": "shares",
    "boost": "boosts",
    "where": "filters",
    **dict.fromkeys(("minimum", "maximum", "maximum_per"), "limits"),
}
_LIMITS = {
    "per-shelf": ("maximum_per",),
    "per-shopper": ("window", "maximum_per"),
    "minimum": ("minimum",),
    "maximum": ("maximum",),
}


@dataclass(frozen=True)
class Entry:
    path: Path
    rule: Path
    value: Any
    state: Literal["live", "drafted", "removed"]
    item: str | None


def scope_of(visit: Visit) -> Path:
    """The campaign that the address names, or else its shelf."""
    campaign = visit.query.exact("campaign")
    scope = ("campaigns", campaign) if campaign else visit.shelf_scope
    if value_at(visit.replay.tree, scope) is None:
        raise Refusal(f"“{scope[1]:.80}” has been removed, in your draft or by someone else.", status=404)
    return scope


def editor(visit: Visit, scope: Path) -> dict[str, Any]:
    """What the template `rule_sections` shows."""
    live, part = value_at(visit.live_tree, scope) or {}, value_at(visit.replay.tree, scope)
    entries = {}
    for tree in (live, part):
        for each in changes_between({}, {key: tree[key] for key in tree.keys() & {*_SECTIONS, "window"}}):
            entries[each.path] = each.after
    sections: dict[str, list[Entry]] = defaultdict(list)
    for rule, value in entries.items():
        state: Literal["live", "drafted", "removed"] = (
            "removed"
            if value_at(part, rule) is None
            else "live"
            if value_at(live, rule) == value
            else "drafted"
        )
        if section := _SECTIONS.get(rule[rule[0] == "window"]):
            sections[section].append(Entry(scope + rule, rule, value, state, item_of(rule, value)))
    shown = {
        name: sorted(each, key=lambda entry: entry.state == "live")[:_LISTED]
        for name, each in sections.items()
    }
    items = [entry.item for each in shown.values() for entry in each if entry.item]
    hidden = value_at(part, ("window", "hide_bought"))
    return {
        "sections": shown,
        "counts": {name: len(each) for name, each in sections.items()},
        "cards": dict(zip(items, visit.office.cards(items, visit.live_shelf), strict=True)),
        "fields": [name for name in visit.office.fields() if name not in ("item", "name", "link", "image")],
        "part": part,
        "hidden_days": f"{duration(hidden) / UNITS['d']:.6g}" if hidden else "",
        "campaign": scope[1] if scope[:1] == ("campaigns",) else None,
    }


@routes.page("/rules")
def rules(visit: Visit) -> web.Response:
    return visit.page("rules", **editor(visit, scope_of(visit)))


@routes.page("/rules/review", solves=True)
def review(visit: Visit) -> web.Response:
    return visit.fragment(
        "warnings", warnings=visit.office.review(without_ended(visit.rules, visit.shop.now))
    )


@routes.action("/rules/pin")
def pin(visit: Visit) -> web.Response:
    scope, item = scope_of(visit), _item_to_show(visit)
    return visit.edit({(*scope, "pinned", item): True}, _caution(visit, item))


@routes.action("/rules/ban")
def ban(visit: Visit) -> web.Response:
    """The item's pin, place and share go too: they could no longer be kept."""
    scope, item = scope_of(visit), _item(visit)
    dropped = [(*scope, "pinned", item), (*scope, "window", "shares", item), *_places(visit, scope, item)]
    return visit.edit({**dict.fromkeys(dropped), (*scope, "banned", item): True})


@routes.action("/rules/place")
def place(visit: Visit) -> web.Response:
    scope, item = scope_of(visit), _item_to_show(visit)
    path = (*scope, "window", "slots", str(visit.form.count("place", 1, MAX_K)))
    other = value_at(visit.replay.tree, path)
    note = f"It takes that place from {visit.words.item(other)}. " if other not in (None, item) else ""
    return visit.edit(
        {**dict.fromkeys(_places(visit, scope, item)), path: item}, note + _caution(visit, item)
    )


@routes.action("/rules/share")
def share(visit: Visit) -> web.Response:
    scope, item = scope_of(visit), _item_to_show(visit)
    percent = visit.form.number("percent", 0.1, 100)
    return visit.edit({(*scope, "window", "shares", item): percent / 100}, _caution(visit, item))


@routes.action("/rules/boost")
def boost(visit: Visit) -> web.Response:
    scope, form = scope_of(visit), visit.form
    field, value = (
        ("item", _item(visit))
        if form.exact("item_id")
        else (_field(visit), form.text("value", "Give a value."))
    )
    is_up = form.choice("direction", ("up", "down")) == "up"
    factor = 1 + (form.number("percent", 1, 99_900) if is_up else -form.number("percent", 1, 99)) / 100
    path = _as_spelt(visit, (*_as_spelt(visit, (*scope, "boost", field)), value))
    return visit.edit({path: round(factor, 6)}, _unmatched(visit, field, value))


@routes.action("/rules/limit")
def limit(visit: Visit) -> web.Response:
    scope, kind = scope_of(visit), visit.form.choice("kind", _LIMITS)
    is_category = kind in ("minimum", "maximum")
    name = visit.form.text("value", "Name a category.") if is_category else _field(visit)
    count = visit.form.count("count", 0 if is_category else 1, MAX_K)
    note = _unmatched(visit, "category", name) if is_category else ""
    return visit.edit({_as_spelt(visit, (*scope, *_LIMITS[kind], name)): count}, note)


@routes.action("/rules/filter")
def only(visit: Visit) -> web.Response:
    """Another value for the same field is an alternative, and another bound adds to the one that is there."""
    form, field = visit.form, _field(visit)
    path, test = (
        _as_spelt(visit, (*scope_of(visit), "where", field)),
        form.choice("test", ("is", "min", "max")),
    )
    present = value_at(visit.replay.tree, path)
    if test != "is":
        bounds = (present if isinstance(present, dict) else {}) | {test: form.number("value", -_MOST, _MOST)}
        if bounds.get("min", -_MOST) > bounds.get("max", _MOST):
            raise Refusal(f"No {field} is at least {bounds['min']:g} and at most {bounds['max']:g}.", "value")
        return visit.edit({path: bounds})
    value = form.text("value", "Give a value.")
    others = present if isinstance(present, list) else [] if isinstance(present, dict | None) else [present]
    parts = [each.strip() for each in value.split(",") if each.strip()]
    values = parts if parts[1:] and _unmatched(visit, field, value) else [value]
    condition, hints = (
        list(dict.fromkeys([*others, *values])),
        (_unmatched(visit, field, each) for each in values),
    )
    return visit.edit({path: condition if condition[1:] else condition[0]}, next(filter(None, hints), ""))


@routes.action("/rules/settings")
def settings(visit: Visit) -> web.Response:
    scope, form = scope_of(visit), visit.form
    readers: dict[Path, Any] = {
        ("k",): lambda name: form.count(name, 1, MAX_K),
        ("w",): lambda name: form.count(name, 1, MAX_K),
        ("objective",): lambda name: form.choice(name, OBJECTIVES),
        ("max_changes",): lambda name: form.count(name, 0, MAX_K),
        ("budget",): lambda name: form.number(name, 0, _MOST),
        ("window", "hide_bought"): lambda name: f"{form.number(name, 0.01, 3650):g}d",
    }
    return visit.edit(
        {
            scope + rule: read(rule[-1]) if form.text(rule[-1]) else None
            for rule, read in readers.items()
            if form.changed(rule[-1])
        }
    )


@routes.action("/rules/remove")
def remove(visit: Visit) -> web.Response:
    path = visit.form.path("path")
    if len(path) < 2:
        raise Refusal("That names no rule. Load the page again.")
    return visit.edit({path: None})


def _item(visit: Visit) -> str:
    text = visit.form.exact("item_id") or visit.form.text("item", "Name an item.")
    try:
        return visit.office.find(text)
    except ValueError as error:
        raise Refusal(visit.words.sentence(error), "item") from None


def _item_to_show(visit: Visit) -> str:
    item = _item(visit)
    if any(value_at(visit.replay.tree, (*scope, "banned", item)) for scope in ((), scope_of(visit))):
        raise Refusal(
            f"{visit.words.item(item)} is banned, and a ban beats every other rule. Lift the ban first.",
            "item",
        )
    return item


def _caution(visit: Visit, item: str) -> str:
    reason = visit.office.cards([item], visit.live_shelf)[0].barred
    if reason in (None, "banned") or visit.query.exact("campaign"):  # the draft may lift it, or time may
        return ""
    return f"It cannot be shown for now, being {visit.words.clause(reason)}."


def _places(visit: Visit, scope: Path, item: str) -> list[Path]:
    slots = (*scope, "window", "slots")
    return [
        (*slots, place) for place, each in (value_at(visit.replay.tree, slots) or {}).items() if each == item
    ]


def _field(visit: Visit) -> str:
    return visit.form.choice("field", visit.office.fields())


def _as_spelt(visit: Visit, path: Path) -> Path:
    """Names match in any letter case, so an edit must find the rule that is already there."""
    keys = value_at(visit.replay.tree, path[:-1]) or ()
    is_field = path[-2] in ("boost", "where", "maximum_per")
    folded = field_key if is_field else str.casefold
    return (*path[:-1], next((key for key in keys if folded(key) == folded(path[-1])), path[-1]))


def _unmatched(visit: Visit, field: str, value: str) -> str:
    """A rule may come before its items, so this is no refusal."""
    if visit.office.search(Query(shelf=visit.live_shelf, where={field: value}, show="all", limit=1)).total:
        return ""
    hint = nearest(value, [name for name, _ in visit.office.values(field)])
    return visit.words.sentence(f"no item's {field} is “{value}” yet{hint}")
