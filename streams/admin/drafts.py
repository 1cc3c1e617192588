"""A draft of the rules: small changes that are laid over whatever the rules are when it is published."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import xxhash
from msgspec import structs

from ..records.rules import MAX_RULES_BYTES, ShopRules, rules_of
from ..records.shelves import DEFAULT_SHELF
from ..selection.shop import Shop
from ..state.revisions import RevisionLog
from .clashes import refuse_clashes
from .edits import Load, RulesFile
from .revising import Draft, Edit

# The rules as nested tables. Lists become tables too, so that each entry has a path of its own, such as
# ("campaigns", "Winter", "pinned", "sku7").
Tree = dict[str, Any]
Path = tuple[str, ...]

_NAMED = ("campaigns", "experiments")  # lists of tables that have names
_SCOPES = ("shelves", *_NAMED)
_SETS = ("pinned", "banned")
_OWN = ("start", "end", "shelves", "shelf", "arms")  # what a campaign or an experiment is, beside its rules
_SHOP_WIDE = ("banned", "uncatalogued")  # the top level's keys that hold on every shelf


class Change(msgspec.Struct, frozen=True):
    """One value, as its editor found it and as they left it. None is no value."""

    path: Path
    before: Any = None
    after: Any = None

    @property
    def scope(self) -> Path:
        """The shelf, campaign or experiment that it lies in. The top level is ()."""
        return self.path[:2] if self.path[0] in _SCOPES else ()

    @property
    def rule(self) -> Path:
        """The rest of the path, which is empty where a whole scope is added or removed."""
        return self.path[len(self.scope) :]


@dataclass(frozen=True)
class Conflict:
    """Someone else has changed the same value, or removed what it lies in."""

    change: Change
    theirs: Any
    is_orphan: bool = False


@dataclass(frozen=True)
class Replay:
    """A draft, laid over the rules."""

    tree: Tree
    conflicts: list[Conflict]

    @property
    def rules(self) -> ShopRules:
        """Raises ValueError if the result is no valid document."""
        plain = _plain(self.tree)
        if len(msgspec.json.encode(plain)) > MAX_RULES_BYTES:
            raise ValueError(f"the rules would exceed {MAX_RULES_BYTES:,} bytes: remove some")
        return rules_of(plain)


class RulesDraft(msgspec.Struct, frozen=True):
    changes: tuple[Change, ...] = ()

    @property
    def digest(self) -> str:
        """Names these changes, so that what is published is what was reviewed."""
        return xxhash.xxh3_64_hexdigest(msgspec.json.encode(self))

    def over(self, rules: ShopRules) -> Replay:
        tree, conflicts = tree_of(rules), []
        for change in self.changes:
            if change.rule and value_at(tree, change.scope) is None:
                conflicts.append(Conflict(change, None, is_orphan=True))
                continue
            if (theirs := value_at(tree, change.path)) not in (change.before, change.after):
                conflicts.append(Conflict(change, theirs))
            tree = _with_value(tree, change.path, change.after)
        return Replay(tree, conflicts)

    def setting(self, values: Mapping[Path, Any], rules: ShopRules) -> "RulesDraft":
        """The draft with these values too. A value that the rules already have is no change."""
        draft = self
        for path, value in values.items():
            earlier = next((each for each in draft.changes if each.path == path), None)
            draft = draft.without(path)
            if value != (current := value_at(draft.over(rules).tree, path)):
                draft = RulesDraft(
                    (*draft.changes, Change(path, earlier.before if earlier else current, value))
                )
        return draft

    def without(self, path: Path) -> "RulesDraft":
        """Drop the change at that path, and those within it."""
        return RulesDraft(tuple(each for each in self.changes if each.path[: len(path)] != path))

    def insisting(self, path: Path, rules: ShopRules) -> "RulesDraft":
        """Settle a conflict in the draft's favour."""
        seen = {
            each.change.path: Change(path, each.theirs, each.change.after)
            for each in self.over(rules).conflicts
            if each.change.path == path
        }
        return RulesDraft(tuple(seen.get(each.path, each) for each in self.changes))

    def shelves(self, before: ShopRules, after: ShopRules) -> list[str]:
        """The shelves whose items it may change."""
        touched: set[str] = set()
        for change in self.changes:
            match change.path:
                case ("shelves", name, *_):
                    touched.add(name)
                case ("campaigns", name, *_):
                    campaigns = (*before.campaigns, *after.campaigns)
                    touched.update(shelf for each in campaigns if each.name == name for shelf in each.shelves)
                case (key, *_) if key not in ("experiments", "time_zone"):
                    touched.update(after.names if key in _SHOP_WIDE else [DEFAULT_SHELF])
        return [name for name in after.names if name in touched]

    def first_effect(self, after: ShopRules, now: float) -> float | None:
        """When it first acts, if that is later than now: it then changes only campaigns that lie ahead."""
        starts: dict[Path, float] = {("campaigns", each.name): each.span[0] for each in after.campaigns}
        first = min((starts.get(each.scope, now) for each in self.changes), default=now)
        return first if first > now else None

    @property
    def unschedulable(self) -> list[Change]:
        """The changes that no campaign can hold: one only adds rules to shelves."""
        return [
            each
            for each in self.changes
            if each.after is None or not each.rule or each.path[0] in (*_NAMED, "time_zone")
        ]

    def scheduled(self, name: str, span: Tree, rules: ShopRules) -> "RulesDraft":
        """The same changes as campaigns over a `start` and an `end`: one for each set of shelves."""
        if self.unschedulable:
            raise ValueError("a campaign can only add rules to a shelf, and this draft does more")
        groups: dict[tuple[str, ...], list[Change]] = {}
        for change in self.changes:
            shelves = rules.names if change.path[0] in _SHOP_WIDE else [*change.scope[1:]] or [DEFAULT_SHELF]
            groups.setdefault(tuple(shelves), []).append(change)
        values: dict[Path, Any] = {}
        for number, (names, changes) in enumerate(groups.items(), 1):
            scope = ("campaigns", name if number == 1 else f"{name} ({number})")
            if any(each.name == scope[1] for each in rules.campaigns):
                raise ValueError(f"there is already a campaign called {scope[1]!r}: choose another name")
            values[scope] = span | {"shelves": list(names)}
            values |= {scope + each.rule: each.after for each in changes}
        return RulesDraft().setting(values, rules)


def drafted(shop: Shop, draft: RulesDraft) -> Shop:
    """The shop under the draft. Raises ValueError for rules that no catalogue could satisfy."""
    rules = draft.over(shop.merchandising.rules).rules
    shop = replace(shop, merchandising=replace(shop.merchandising, rules=rules))
    refuse_clashes(shop)
    return shop


def without_ended(rules: ShopRules, now: float) -> ShopRules:
    """For a review: a timeline keeps its past campaigns on purpose, so they are no mistake."""
    return structs.replace(rules, campaigns=tuple(each for each in rules.campaigns if each.span[1] > now))


def publishing(draft: RulesDraft, action: str, author: str) -> Edit:
    """Others' changes stay. One to a value that the draft changes too stops it."""

    def edit(shop: Shop, log: RevisionLog) -> Draft:
        replay = draft.over(shop.merchandising.rules)
        if replay.conflicts:
            raise ValueError("someone has changed the same rules since: look at the draft again")
        file = RulesFile(replay.rules, "a draft")
        return Load(action=action, author=author, rules=file, force=True)(shop, log)

    return edit


def unless_revised(edit: Edit, latest: int) -> Edit:
    """The edit, if `latest` is still the latest revision."""

    def checked(shop: Shop, log: RevisionLog) -> Draft:
        if log.latest != latest:
            raise ValueError("there has been another change since: look at the history again")
        return edit(shop, log)

    return checked


def tree_of(rules: ShopRules) -> Tree:
    def keyed(part: Tree) -> Tree:
        return part | {key: dict.fromkeys(part[key], True) for key in _SETS if key in part}

    tree = keyed(msgspec.json.decode(msgspec.json.encode(rules)))
    tree["shelves"] = {name: keyed(part) for name, part in tree.get("shelves", {}).items()}
    return tree | {key: {part.pop("name"): keyed(part) for part in tree.get(key, ())} for key in _NAMED}


def value_at(tree: Tree, path: Path) -> Any:
    value: Any = tree
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def changes_between(before: Tree, after: Tree, path: Path = ()) -> Iterator[Change]:
    """Every value that differs. A scope that is added comes before the rules in it."""
    for key in before | after:
        change = Change((*path, key), before.get(key), after.get(key))
        old, new = change.before, change.after
        if old == new:
            continue
        if len(change.path) == 2 and not change.rule and None in (old, new):
            yield change
            if new:
                yield from changes_between({own: new[own] for own in _OWN if own in new}, new, change.path)
        elif _is_table(change.rule, old, new):
            yield from changes_between(old or {}, new or {}, change.path)
        else:
            yield change


def _is_table(rule: Path, *values: object) -> bool:
    """Bounds and arms are tables in the document, but single values to an editor."""
    is_whole = rule[:-1] == ("where",) or rule == ("arms",)
    return not is_whole and all(isinstance(each, dict | None) for each in values)


def _with_value(tree: Tree, path: Path, value: Any) -> Tree:
    """A copy. It shares all that is unchanged."""
    key, rest = path[0], path[1:]
    value = _with_value(tree.get(key) or {}, rest, value) if rest else value
    return {name: each for name, each in (tree | {key: value}).items() if each is not None}


def _plain(tree: Tree) -> Tree:
    def listed(part: Tree) -> Tree:
        boost = {field: factors for field, factors in part.get("boost", {}).items() if factors}
        return (
            part
            | {key: list(part[key]) for key in _SETS if key in part}
            | ({"boost": boost} if "boost" in part else {})
        )

    plain = {key: value for key, value in listed(tree).items() if key not in _SCOPES}
    plain["shelves"] = {name: listed(part) for name, part in tree["shelves"].items()}
    return plain | {
        key: [listed(part) | {"name": name} for name, part in tree[key].items()]
        for key in _NAMED
        if tree[key]
    }
