"""The merchandiser's rules: one document for the shop, from which each shelf's rules at any time follow."""

import math
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import combinations
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, structs

from .catalogue import Amount, span_of
from .experiments import MAX_EXPERIMENTS, POLICIES, Experiment
from .fields import Condition, field_key
from .shelves import DEFAULT_SHELF, SHELF_NAME, no_such_shelf
from .times import duration

RULES_KEY = b"rules"

MAX_SHELVES = 32
MAX_CAMPAIGNS = 100
MAX_PLACES = 20_000  # the sum of the shelves' K, which the selector's memory follows
MAX_FIELDS = 16  # in one `where`, `maximum_per` or `boost`
MAX_RULES_BYTES = 900_000  # as JSON, so that they fit one Kafka record

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Size = Annotated[int, Meta(ge=1, le=10_000)]
Factor = Annotated[float, Meta(ge=0.001, le=1000)]
_FEW = Meta(max_length=MAX_FIELDS)


class WindowRules(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What every window obeys."""

    slots: dict[Size, str] = {}  # the item in each fixed place, from 1
    shares: dict[str, Annotated[float, Meta(gt=0, le=1)]] = {}  # of the windows that hold an item, at least
    maximum_per: Annotated[dict[str, Size], _FEW] = {}  # items with the same value of a field
    hide_bought: str | None = None  # for how long, such as "30d"

    def __post_init__(self) -> None:
        if self.hide_bought is not None and duration(self.hide_bought) and not self.hide_bought[-1].isalpha():
            raise ValueError(f"hide_bought = {self.hide_bought!r} needs a unit, as in 30d")
        if len(set(self.slots.values())) < len(self.slots):
            raise ValueError("`slots` gives one item two places")


class ShelfRules(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The rules of one shelf."""

    pinned: tuple[str, ...] = ()
    banned: tuple[str, ...] = ()
    minimum: dict[str, Count] = {}  # items per category
    maximum: dict[str, Count] = {}
    budget: Amount | None = None  # over the catalogue's costs
    max_changes: Count | None = None  # new items in one period
    where: Annotated[dict[str, Condition], _FEW] = {}  # what an item's catalogue fields must match
    uncatalogued: bool | None = None  # whether items outside a loaded catalogue are eligible
    maximum_per: Annotated[dict[str, Size], _FEW] = {}  # items with the same value of a field
    boost: Annotated[dict[str, dict[str, Factor]], _FEW] = {}  # by field and value
    k: Size | None = None
    w: Size | None = None
    objective: Literal["clicks", "engagement", "orders", "revenue"] | None = None
    window: WindowRules = WindowRules()

    def __post_init__(self) -> None:
        if self.k and self.w and self.w > self.k:
            raise ValueError(f"w = {self.w} is more than k = {self.k}: a window is part of the K-set")

    @property
    def placed(self) -> list[str]:
        """The items that the K-set must hold: pins, and those with a slot or a share."""
        return list(dict.fromkeys([*self.window.slots.values(), *self.window.shares, *self.pinned]))


class Campaign(ShelfRules, frozen=True, kw_only=True):
    """Rules that are laid over some shelves for a time."""

    name: Annotated[str, Meta(min_length=1, max_length=200)]
    shelves: Annotated[tuple[str, ...], Meta(min_length=1)] = (DEFAULT_SHELF,)
    start: datetime | None = None  # in the shop's time zone, where it has none
    end: datetime | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.span[0] >= self.span[1]:
            raise ValueError(f"the campaign {self.name!r} ends before it starts")

    @property
    def span(self) -> tuple[float, float]:
        return span_of(self.start, self.end)


class ShopRules(ShelfRules, frozen=True, kw_only=True):
    """The record under the key `rules` on the `rules` topic, and the keys of a rules file.

    The top level is the shelf `default`. Its bans and `uncatalogued` hold on every shelf.
    """

    shelves: Annotated[dict[str, ShelfRules], Meta(max_length=MAX_SHELVES - 1)] = {}
    campaigns: Annotated[tuple[Campaign, ...], Meta(max_length=MAX_CAMPAIGNS)] = ()
    experiments: Annotated[tuple[Experiment, ...], Meta(max_length=MAX_EXPERIMENTS)] = ()
    time_zone: str | None = None  # such as Europe/Berlin: that of the results' days. UTC if absent

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.shelves:
            if name == DEFAULT_SHELF:
                raise ValueError("the top level is the shelf `default`: move [shelves.default] there")
            if name in POLICIES:
                raise ValueError(f"{name} is the name of an experiment's arm: give the shelf another")
            if not SHELF_NAME.fullmatch(name):
                raise ValueError(f"the shelf {name!r:.80} needs a name of up to 64 letters, digits, - and _")
        if len({campaign.name for campaign in self.campaigns}) < len(self.campaigns):
            raise ValueError("two campaigns have the same name")
        for campaign in self.campaigns:
            for name in campaign.shelves:
                if name not in self.names:
                    raise ValueError(f"the campaign {campaign.name!r}: {no_such_shelf(name, self.names)}")
        zone_of(self.time_zone)
        self._check_experiments()

    def _check_experiments(self) -> None:
        for each in self.experiments:
            each.check()
            if each.shelf not in self.names:
                raise ValueError(f"the experiment {each.name!r}: {no_such_shelf(each.shelf, self.names)}")
            if unknown := sorted(each.arms.keys() - {*POLICIES, *self.names}):
                raise ValueError(
                    f"the experiment {each.name!r} has the arm {unknown[0]!r:.80}: "
                    f"an arm is {', '.join(POLICIES)}, or the name of another shelf"
                )
        for one, other in combinations(self.experiments, 2):
            if one.name == other.name:
                raise ValueError("two experiments have the same name")
            if one.shelf == other.shelf and one.span[0] < other.span[1] and other.span[0] < one.span[1]:
                raise ValueError(
                    f"the experiments {one.name!r} and {other.name!r} would both run on {one.shelf}: "
                    "give the first an `end`, and the second a `start` from then on"
                )

    @property
    def zone(self) -> tzinfo:
        return zone_of(self.time_zone)

    @property
    def names(self) -> list[str]:
        return [DEFAULT_SHELF, *self.shelves]

    @property
    def parts(self) -> list[ShelfRules]:
        return [self, *self.shelves.values(), *self.campaigns]

    @property
    def objectives(self) -> tuple[str, ...]:
        """Those that any shelf has at any time, where it is not left to the settings."""
        return tuple(sorted({part.objective for part in self.parts if part.objective}))

    def running(self, shelf: str, now: float) -> list[Campaign]:
        return [
            each for each in self.campaigns if shelf in each.shelves and each.span[0] <= now < each.span[1]
        ]

    def experiments_at(self, now: float) -> list[Experiment]:
        return [each for each in self.experiments if each.span[0] <= now < each.span[1]]

    def changes_after(self, now: float) -> list[float]:
        """The times at which campaigns will start or end."""
        return sorted({time for each in self.campaigns for time in each.span if now < time < math.inf})

    def of(self, shelf: str, now: float) -> ShelfRules:
        """A shelf's rules, with the campaigns that are running laid over them."""
        if shelf not in self.names:
            raise ValueError(no_such_shelf(shelf, self.names))
        rules = ShelfRules(banned=self.banned, uncatalogued=self.uncatalogued)
        for layer in (self.shelves.get(shelf, self), *self.running(shelf, now)):
            rules = _overlaid(rules, layer)
        return rules


def zone_of(name: str | None) -> tzinfo:
    try:
        return UTC if name is None else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"time_zone = {name!r:.80} is unknown: write it as Europe/Berlin") from None


def rules_of(plain: dict[str, Any]) -> ShopRules:
    """Check rules as JSON or TOML gave them.

    A whole number is the same id as its digits, and a time without a zone is in the shop's.
    """
    name = plain.get("time_zone")
    zone = zone_of(name if isinstance(name, str) else None)

    def zoned(time: object) -> object:
        with suppress(msgspec.ValidationError):  # it is raised again below, with its place
            moment = msgspec.convert(time, datetime, strict=False)
            return (
                moment if moment.tzinfo else datetime.fromisoformat(moment.replace(tzinfo=zone).isoformat())
            )
        return time

    def as_text(ids: object) -> object:
        if isinstance(ids, list):
            return [as_text(each) for each in ids]
        return str(ids) if type(ids) is int else ids

    def with_text(part: object) -> object:
        if not isinstance(part, dict):
            return part
        changed = {name: as_text(part[name]) for name in part.keys() & {"pinned", "banned"}}
        if isinstance(window := part.get("window"), dict) and isinstance(slots := window.get("slots"), dict):
            changed["window"] = window | {"slots": {place: as_text(item) for place, item in slots.items()}}
        if isinstance(shelves := part.get("shelves"), dict):
            changed["shelves"] = {name: with_text(each) for name, each in shelves.items()}
        changed |= {name: zoned(part[name]) for name in part.keys() & {"start", "end"}}
        for name in ("campaigns", "experiments"):
            if isinstance(tables := part.get(name), list):
                changed[name] = [with_text(each) for each in tables]
        return part | changed

    return msgspec.convert(with_text(plain), ShopRules, strict=False, str_keys=True)


def _overlaid(under: ShelfRules, over: ShelfRules) -> ShelfRules:
    """Lists add up. Otherwise the upper layer wins, key by key."""
    below, above = under.window, over.window
    moved = set(above.slots.values())
    window = WindowRules(
        slots={place: item for place, item in below.slots.items() if item not in moved} | above.slots,
        shares=below.shares | above.shares,
        maximum_per=_merged(below.maximum_per, above.maximum_per),
        hide_bought=above.hide_bought or below.hide_bought,
    )
    fields: dict[str, Any] = {"window": window}
    for name in ShelfRules.__struct_fields__[:-1]:
        old, new = getattr(under, name), getattr(over, name)
        if isinstance(new, tuple):
            fields[name] = tuple(dict.fromkeys(old + new))
        else:
            fields[name] = _merged(old, new) if isinstance(new, dict) else old if new is None else new
    if fields["k"] and fields["w"]:
        fields["w"] = min(fields["k"], fields["w"])
    return structs.replace(under, **fields)


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Keys match in any letter case."""
    merged, spelt = dict(under), {field_key(key): key for key in under}
    for key, value in over.items():
        old = merged.pop(spelt.get(field_key(key), key), None)
        merged[key] = _merged(old, value) if isinstance(old, dict) else value
    return merged
