"""The edits that a merchandiser can make."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import structs

from ..records.catalogue import Catalogue, Item
from ..records.catalogue_changes import CatalogueChanges
from ..records.control import Control, Mode
from ..records.rules import ShopRules
from ..records.times import iso
from ..selection.shop import Shelf, Shop
from ..state.revisions import RevisionLog
from .clashes import refuse_clashes
from .revising import Draft, Edit


@dataclass(frozen=True)
class RulesFile:
    rules: ShopRules
    source: str  # its path
    revision: int | None = None  # the one that it was exported at


@dataclass(frozen=True, kw_only=True)
class Load:
    """Changes the catalogue, replaces the rules, or both."""

    action: str
    author: str
    catalogue: CatalogueChanges | None = None
    rules: RulesFile | None = None
    replace: bool = False  # remove the items that are not given
    recount: bool = False  # a stock figure that has not changed is a new count too
    force: bool = False  # overwrite others' changes to the rules
    counted_at: float = 0.0  # of the stock figures, if that is later than now

    def __call__(self, shop: Shop, log: RevisionLog) -> Draft:
        after = before = shop.merchandising
        if self.catalogue:
            items = self.catalogue.applied_to(
                before.catalogue, replace=self.replace, now=max(self.counted_at, shop.now)
            )
            for name in self.unchanged_stock(before.catalogue):
                items[name] = structs.replace(items[name], stock_time=before.catalogue[name].stock_time)
            after = replace(after, catalogue=items, is_range=True)
        if self.rules:
            if self.rules.rules != before.rules and not self.force:
                self._refuse_overwriting(self.rules, log)
            controls = {
                name: each for name, each in before.controls.items() if name in self.rules.rules.names
            }
            after = replace(after, rules=self.rules.rules, controls=controls)
            refuse_clashes(replace(shop, merchandising=after))
        return Draft(after, self.action, self.rules.source if self.rules else "")

    def unchanged_stock(self, catalogue: Catalogue) -> list[str]:
        """The items whose figure is the one already held. A sheet that is loaded again puts no sale back."""
        given = {} if self.recount or not self.catalogue else self.catalogue.items
        return [
            name
            for name, fields in given.items()
            if fields.get("stock") is not None
            and not fields.get("stock_time")
            and fields["stock"] == (catalogue.get(name) or Item(name)).stock
        ]

    def _refuse_overwriting(self, file: RulesFile, log: RevisionLog) -> None:
        """A file knows of the revision that it was exported at, and of its own loads. Without that number,
        it knows of all that its author has done."""
        edits = [each for each in log.revisions if each.rules_from is not None]
        own = (each for each in edits if each.author == self.author)
        if file.revision is not None:
            own = (each for each in own if each.rules_from == file.source or each.restores is not None)
        seen = max((each.number for each in own), default=0)
        if unseen := [each for each in edits if each.number > max(seen, file.revision or 0)]:
            last = unseen[-1]
            raise ValueError(
                f"{last.author} changed the rules at {iso(round(last.time))}, in revision {last.number} "
                f"({'; '.join(last.changes[:3])}), and {file.source} would overwrite that: "
                "edit a fresh copy from `combk rules`, or give `combk load --force`"
            )


def controlling(name: str, action: str, change: Callable[[Shelf], Control]) -> Edit:
    """An edit of one shelf's control."""

    def edit(shop: Shop, _: RevisionLog) -> Draft:
        controls = {**shop.merchandising.controls, name: change(shop.shelf(name))}
        same = shop.merchandising.control(name) == controls[name]
        return Draft(shop.merchandising if same else replace(shop.merchandising, controls=controls), action)

    return edit


def switching(name: str, mode: Mode) -> Edit:
    return controlling(
        name, f"set {mode} mode", lambda it: it.control.switched(mode, it.items, it.eligibility.now)
    )


def rolling_back(name: str, version: int, items: list[str]) -> Edit:
    return controlling(
        name, f"roll back to version {version}", lambda it: it.control.rolled_back(items, it.eligibility.now)
    )


def undoing(to: int | None, author: str) -> Edit:
    """Go back to how things stood after the revision `to`, or else before the latest that still stands."""

    def edit(shop: Shop, log: RevisionLog) -> Draft:
        target = _before_standing(log) if to is None else to
        if not max(log.latest - len(log.revisions), 0) <= target < log.latest:
            known = (
                f"give {log.latest - len(log.revisions)} to {log.latest - 1}"
                if log.latest
                else "there are no revisions"
            )
            raise ValueError(
                "there is nothing to undo" if to is None else f"cannot go back to revision {to}: {known}"
            )
        if to is None and (last := log.revisions[target - log.latest]).author != author:
            raise ValueError(
                f"the latest change is revision {last.number}, by {last.author} ({last.action}): "
                f"to take back another's change, give --to {target}"
            )
        restored = shop.merchandising
        for number in range(log.latest, target, -1):
            if (inverse := log.inverse(number)) is None:
                raise ValueError(
                    f"revision {number} is too old to undo: the earliest to go back to is {number}"
                )
            restored, live = inverse.applied_to(restored), inverse.live
        controls = {
            name: restored.control(name).undone(live.get(name, []), log.latest + 1)
            for name in restored.rules.names
        }
        return Draft(replace(restored, controls=controls), f"undo to revision {target}", restores=target)

    return edit


def _before_standing(log: RevisionLog) -> int:
    restores, number = {each.number: each.restores for each in log.revisions}, log.latest
    while (earlier := restores.get(number)) is not None:
        number = earlier
    return number - 1
