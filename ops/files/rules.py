"""Reads and writes a rules file."""

import re
import tomllib
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import msgspec

from ...streams.admin.edits import RulesFile
from ...streams.admin.review import nearest
from ...streams.records.catalogue_changes import counted
from ...streams.records.experiments import Experiment
from ...streams.records.rules import MAX_RULES_BYTES, Campaign, ShopRules, WindowRules, rules_of
from ...streams.records.times import iso
from .columns import plain

_KEYS = {key for part in (ShopRules, Campaign, Experiment, WindowRules) for key in part.__struct_fields__}
_LISTS = ("pinned", "banned")
# What a word processor or a web page puts into text, and the eye misses.
_PASTED = {
    "\u201c\u201d\u2018\u2019": "curly quotes: use straight ones",
    "\u00a0\u202f": "no-break spaces: use plain ones",
}
_EXAMPLES = {
    "shares": "shares = {sku4 = 0.2}",
    "slots": 'slots = {1 = "sku9"}',
    "hide_bought": 'hide_bought = "30d"',
    "maximum_per": "maximum_per = {brand = 3}",
    "boost": "boost = {category = {toys = 1.5}}",
    "where": 'where = {brand = ["Acme"], price = {max = 20}}',
    "campaigns": "[[campaigns]], with two brackets on each side and a name below",
    "experiments": "[[experiments]], with two brackets on each side and a name below",
    "measure": 'measure = "revenue", "orders" or "clicks"',
    "arms": "arms = {combk = 0.9, trending = 0.1}",
    "start": "start = 2027-01-09T08:00:00+01:00",
    "end": "end = 2027-01-10",
}


def read_rules(path: str | Path) -> RulesFile:
    """Read a TOML file with the keys of `ShopRules`, and perhaps the `revision` that it was exported at."""
    with Path(path).open("rb") as file:
        data = file.read(4 * MAX_RULES_BYTES + 1)  # leaves room for comments
    too_large = f"{path} holds over {MAX_RULES_BYTES:,} bytes of rules: put long lists in a catalogue field"
    if len(data) > 4 * MAX_RULES_BYTES:
        raise ValueError(too_large)
    try:
        given = _part(tomllib.loads(data.decode("utf-8-sig")))
        revision = msgspec.convert(given.pop("revision", None), int | None)
        # Through JSON, as they will be stored: it has no place for nan or inf.
        stored = msgspec.json.encode(rules_of(given))
        rules = rules_of(msgspec.json.decode(stored))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8, as TOML must be: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        found = (f", and has {what}" for marks, what in _PASTED.items() if set(marks) & set(data.decode()))
        raise ValueError(f"{path} is not TOML{''.join(found)}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}{_remedy(str(error))}") from None
    if len(stored) > MAX_RULES_BYTES:
        raise ValueError(too_large)
    return RulesFile(rules, str(Path(path).absolute()), revision)


def write_rules(rules: ShopRules, revision: int) -> str:
    header = "# Keep this line: it stops a load from overwriting changes that were made after this copy."
    return f"{header}\nrevision = {revision}\n\n{msgspec.toml.encode(rules).decode()}"


def rules_account(rules: ShopRules) -> list[str]:
    """A headline, and a line for each campaign and experiment."""
    pinned, banned = (sum(len(getattr(part, name)) for part in rules.parts) for name in _LISTS)
    counts = [f"{pinned:,} pinned, {banned:,} banned"]
    counts += [f"{len(rules.names)} shelves"] if rules.shelves else []
    counts += [counted(len(rules.campaigns), "campaign")] if rules.campaigns else []
    lines = [", ".join(counts)]
    lines += [f"{each.name!r} runs on {', '.join(each.shelves)}{_when(each)}" for each in rules.campaigns]
    return lines + [
        f"{each.name!r} compares {', '.join(each.arms)} on {each.shelf}{_when(each)}"
        for each in rules.experiments
    ]


def _when(timed: Campaign | Experiment) -> str:
    start, end = timed.span
    return (f" from {iso(start)}" if timed.start else "") + (f" until {iso(end)}" if timed.end else "")


def _remedy(error: str) -> str:
    if unknown := error.partition("unknown field `")[2].partition("`")[0]:
        hint = "" if unknown in _KEYS else nearest(unknown, _KEYS)
        return f"{hint}. The rules are {', '.join(ShopRules.__struct_fields__)}"
    keys = (
        re.findall(r"\w+", error.partition(" - at `$")[2])
        if error.startswith(("Expected", "Invalid"))
        else ()
    )
    return next((f": write it as {_EXAMPLES[key]}" for key in reversed(keys) if key in _EXAMPLES), "")


def _part(table: Any) -> Any:
    """Spell a table's keys as the rules do, and make a list of a lone id."""
    if not isinstance(table, dict):
        return table
    part: dict[str, Any] = {}
    for key, value in table.items():
        if plain(key) in part:
            raise ValueError(f"`{plain(key)}` is given twice")
        part[plain(key)] = value
    for key, value in part.items():
        if key in _LISTS and not isinstance(value, list):
            part[key] = [value]
        elif key == "window":
            part[key] = _part(value)
        elif key == "shelves" and isinstance(value, dict):
            part[key] = {name: _part(each) for name, each in value.items()}
        elif key == "shelves" and isinstance(value, str):
            part[key] = [value]
        elif key in ("campaigns", "experiments") and isinstance(value, list):
            part[key] = [_part(each) for each in value]
        elif key in ("start", "end"):
            part[key] = _moment(value, is_end=key == "end")
    return part


def _moment(value: object, *, is_end: bool) -> object:
    """A day starts at midnight, and an end includes its day."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
    if isinstance(value, int | float):
        raise ValueError(f"{value} is no time: write it as 2027-01-09T08:00:00+01:00")
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime.combine(value, time()) + timedelta(days=is_end and value < date.max)
    return value
