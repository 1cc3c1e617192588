"""Turns an edit into a revision, and says in words what it changes."""

import getpass
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from ..records.catalogue_changes import counted, describe_difference, examples
from ..records.control import Control
from ..records.rules import ShopRules
from ..records.times import iso
from ..selection.shop import Shop
from ..state.merchandising import Merchandising
from ..state.revisions import Inverse, Revision, RevisionLog

UNKNOWN_AUTHOR = "(unknown)"
MAX_AUTHOR = 200  # characters

_LINES = 30  # of one revision's changes
_LISTS = ("pinned", "banned")  # which are compared item by item
_NAMED = ("campaigns", "experiments")  # and these by name
_KINDS = {"shelves.": "shelf", "campaigns.": "campaign", "experiments.": "experiment"}


@dataclass(frozen=True)
class Draft:
    """What an edit would leave."""

    merchandising: Merchandising
    action: str
    rules_from: str | None = ""  # None where a later load need not know of the change
    restores: int | None = None


Edit = Callable[[Shop, RevisionLog], Draft]


def default_author() -> str:
    try:
        return os.environ.get("COMBK_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return UNKNOWN_AUTHOR


def revised(shop: Shop, log: RevisionLog, edit: Edit, author: str) -> tuple[Merchandising, Revision | None]:
    """Return what the edit leaves, and append its revision to the log."""
    if not 0 < len(author) <= MAX_AUTHOR:
        raise ValueError(f"--author needs 1 to {MAX_AUTHOR} characters")
    draft = edit(shop, log)
    if draft.restores is None:
        _refuse_new_terms(shop, draft.merchandising.rules)
    return draft.merchandising, _record(log, shop, shop.merchandising, draft, author, time.time())


def with_outside_change(log: RevisionLog, shop: Shop, written_at: float) -> RevisionLog:
    """Add a revision for rules that were written to their topic, or stored before there was a log."""
    draft = Draft(shop.merchandising, "write the rules", rules_from="" if log.latest else None)
    before = replace(shop.merchandising, rules=log.rules)
    _record(log, shop, before, draft, UNKNOWN_AUTHOR, written_at)
    return log


def describe_changes(before: Merchandising, after: Merchandising) -> list[str]:
    lines = (
        [] if before.catalogue is after.catalogue else describe_difference(before.catalogue, after.catalogue)
    )
    if not lines and before.catalogue != after.catalogue:
        lines.append("stock counted afresh")
    if before.is_range != after.is_range:
        lines.append(
            "the catalogue is now the range" if after.is_range else "the catalogue is no longer the range"
        )
    lines += _rule_changes(_plain(before.rules), _plain(after.rules))
    for shelf in sorted({*before.controls, *after.controls}):
        lines += (
            f"{shelf}: {line}" for line in _control_changes(before.control(shelf), after.control(shelf))
        )
    return lines if len(lines) <= _LINES else [*lines[:_LINES], f"and {len(lines) - _LINES:,} more"]


def _refuse_new_terms(shop: Shop, rules: ShopRules) -> None:
    """Other arms would move its shoppers, and another measure could be picked to suit the figures."""
    begun = {each.name: each for each in shop.merchandising.rules.experiments if each.span[0] <= shop.now}
    for new in rules.experiments:
        old = begun.get(new.name, new)
        if (old.key, old.measure, old.baseline) != (new.key, new.measure, new.baseline):
            raise ValueError(
                f"the experiment {new.name!r} has begun, so its shelf, arms, control and measure are fixed: "
                "give it an `end`, and add one with a new name"
            )


def _record(
    log: RevisionLog, shop: Shop, before: Merchandising, draft: Draft, author: str, at: float
) -> Revision | None:
    after = draft.merchandising
    if after == before and draft.restores is None:
        return None
    revision = Revision(
        number=log.latest + 1,
        time=at,
        author=author,
        action=draft.action,
        changes=describe_changes(before, after),
        rules_from=draft.rules_from if before.rules != after.rules else None,
        restores=draft.restores,
    )
    live = {name: snapshot.kset.items for name, snapshot in shop.live.items()}
    log.append(revision, Inverse.of(before, after, live), after.rules)
    return revision


def _plain(rules: ShopRules) -> dict[str, Any]:
    plain: dict[str, Any] = msgspec.to_builtins(rules, str_keys=True)
    return plain | {key: {each.pop("name"): each for each in plain.get(key, ())} for key in _NAMED}


def _rule_changes(before: dict[str, Any], after: dict[str, Any], path: str = "") -> Iterator[str]:
    for key in before | after:
        old, new, name = before.get(key), after.get(key), path + key
        if old == new:
            continue
        if path in _KINDS and None in (old, new):
            yield f"{_KINDS[path]} {key!r} {'added' if old is None else 'removed'}"
        elif isinstance(old, dict | None) and isinstance(new, dict | None):
            yield from _rule_changes(old or {}, new or {}, name + ".")
        elif key in _LISTS and isinstance(old or new, tuple | list):
            for verb, these, others in (("added", new, old), ("removed", old, new)):
                if items := sorted(set(these or ()).difference(others or ())):
                    yield f"{name}: {verb} {examples(items)}"
        else:
            yield f"{name}: {_spelt(old)} to {_spelt(new)}"


def _spelt(value: object) -> str:
    return "nothing" if value is None else f"{msgspec.json.encode(value).decode():.80}"


def _control_changes(before: Control, after: Control) -> Iterator[str]:
    if before.mode != after.mode:
        yield f"mode {before.mode} to {after.mode}"
    if (
        after.items != before.items
        and after.items
        and all(after.items != each.items for each in before.approvals)
    ):
        yield f"holds {counted(len(after.items), 'item')}"
    for each in after.approvals:
        if each not in before.approvals:
            yield f"{counted(len(each.items), 'item')} approved for {iso(each.start)}"
    for each in before.approvals:
        if each not in after.approvals and each.items != after.items:
            yield f"the approval for {iso(each.start)} is dropped"
