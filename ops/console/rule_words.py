"""Rules, and changes to them, in words."""

from typing import Any

from ...streams.admin.drafts import Change, Path
from ...streams.records.catalogue_changes import counted
from ...streams.records.shelves import DEFAULT_SHELF
from ...streams.records.times import duration
from .wording import OBJECTIVES, Words, arm_label, listed, shelf_label, span

_KINDS = {"shelves": "shelf", "campaigns": "campaign", "experiments": "experiment"}


def item_of(rule: Path, value: Any) -> str | None:
    """The item that a rule is about, if it is about one."""
    match rule:
        case ("pinned" | "banned", item) | ("window", "shares", item):
            return item
        case ("window", "slots", _):
            return str(value)
    return None


def scope_words(scope: Path) -> str:
    return f"{_KINDS[scope[0]].capitalize()} “{scope[1]}”" if scope else shelf_label(DEFAULT_SHELF)


def place_words(change: Change) -> str:
    """Where a change applies. Nothing where its own words say so."""
    if change.path[0] in ("banned", "uncatalogued", "time_zone"):
        return "Every shelf"
    return scope_words(change.scope) if change.rule else ""


def rule_words(rule: Path, value: Any, words: Words) -> str:
    match rule:
        case ("pinned", item):
            return f"Pin {words.item(item)}"
        case ("banned", item):
            return f"Ban {words.item(item)}"
        case ("window", "slots", place):
            return f"Put {words.item(value)} in place {place}"
        case ("window", "shares", item):
            return f"Show {words.item(item)} to at least {value * 100:.4g}% of shoppers"
        case ("boost", field, text):
            subject = words.item(text) if field == "item" else f"items whose {field} is {text}"
            return f"{'Boost' if value >= 1 else 'Bury'} {subject} by {abs(value - 1) * 100:,.4g}%"
        case ("minimum" | "maximum" as bound, category):
            return f"At {'least' if bound == 'minimum' else 'most'} {counted(value, 'item')} from {category}"
        case ("maximum_per", field):
            return f"At most {counted(value, 'item')} per {field} on the shelf"
        case ("window", "maximum_per", field):
            return f"At most {counted(value, 'item')} per {field} for each shopper"
        case ("where", field):
            return f"Only items whose {field} is {_condition(value)}"
    return _setting_words(rule[-1], value, words)


def change_words(change: Change, words: Words) -> str:
    if not change.rule:
        name = f"the {_KINDS[change.path[0]]} “{change.path[1]}”"
        if change.after is None:
            return f"Remove {name}"
        ends = (("from", change.after.get("start")), ("until", change.after.get("end")))
        return " ".join([f"Add {name}", *(f"{word} {words.time(time)}" for word, time in ends if time)])
    if change.after is not None:
        return rule_words(change.rule, change.after, words)
    match change.rule:
        case ("pinned", item):
            return f"Unpin {words.item(item)}"
        case ("banned", item):
            return f"Lift the ban on {words.item(item)}"
    return f"Remove the rule “{rule_words(change.rule, change.before, words)}”"


def _setting_words(key: str, value: Any, words: Words) -> str:
    match key:
        case "k":
            return f"Hold {counted(value, 'item')} on the shelf"
        case "w":
            return f"Show each shopper {counted(value, 'item')}"
        case "objective":
            return f"Aim for {OBJECTIVES[value]}"
        case "budget":
            return f"Keep the items' costs within {words.money(value)}"
        case "max_changes":
            return f"Bring in at most {counted(value, 'new item')} {words.per_period}"
        case "hide_bought":
            return f"Hide what a shopper has bought for {span(duration(value))}"
        case "uncatalogued":
            return f"{'Allow' if value else 'Leave out'} items that are not in the catalogue"
        case "time_zone":
            return f"Use the time zone {value}"
        case "start" | "end":
            return f"{key.capitalize()} on {words.time(value)}"
        case "shelves" | "shelf":
            return f"Run on {listed([shelf_label(each) for each in ([value] if key == 'shelf' else value)])}"
        case "arms":
            return f"Compare {listed([f'{arm_label(name)} ({share:.0%})' for name, share in value.items()])}"
    return f"Set {key} to {value}"


def _condition(value: Any) -> str:
    match value:
        case {"min": low, "max": high}:
            return f"from {low:,.15g} to {high:,.15g}"
        case {"min": low}:
            return f"at least {low:,.15g}"
        case {"max": high}:
            return f"at most {high:,.15g}"
        case dict():
            return "a number"
        case list():
            return " or ".join(map(_condition, value))
        case bool():
            return "yes" if value else "no"
    return str(value)
