"""What the simulated shop's merchandisers did before the console opened, and what they have planned."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from ....streams.admin.edits import Load, RulesFile
from ....streams.records.catalogue import Catalogue
from ....streams.records.rules import rules_of

ZONE = ZoneInfo("Europe/Berlin")
AUTHORS = "demo-buyer", "demo-marketer"


@dataclass(frozen=True)
class Decision:
    day: int  # from the day on which the console opens, so never above 0
    edit: Load


def decisions(catalogue: Catalogue, opening: float) -> Iterator[Decision]:
    today = datetime.fromtimestamp(opening, ZONE).replace(hour=0, minute=0, second=0, microsecond=0)
    (buyer, marketer), rules = AUTHORS, dict[str, Any]()

    def at(day: int, hour: int = 0) -> str:
        return (today + timedelta(days=day, hours=hour)).isoformat()

    def some(*kinds: str) -> list[str]:
        """A well-stocked item of each kind."""
        stocked = sorted(catalogue.values(), key=lambda each: -(each.stock or 0))
        return [next(each.item for each in stocked if each.features["type"] == kind) for kind in kinds]

    def decide(day: int, author: str, action: str, **changes: Any) -> Decision:
        rules.update(changes, campaigns=[*rules.get("campaigns", ()), *changes.get("campaigns", ())])
        file = RulesFile(rules_of(rules), "the console")
        return Decision(day, Load(action=action, author=author, rules=file, force=True))

    def campaign(name: str, start: str, end: str, **own: Any) -> list[dict[str, Any]]:
        return [{"name": name, "start": start, "end": end, **own}]

    yield decide(
        -14,
        buyer,
        "set up the shelves",
        time_zone=ZONE.key,
        maximum_per={"brand": 6},
        window={"hide_bought": "14d"},
        shelves={"gifts": {"k": 16, "w": 4, "where": {"price": {"max": 30}}}},
    )
    cooking = campaign("Cook at home", at(-10, 8), at(-6), boost={"category": {"Kitchen": 2}})
    yield decide(-11, marketer, "schedule Cook at home", campaigns=cooking)
    test = {"name": "Personal or trending", "start": at(-8), "arms": {"combk": 0.7, "trending": 0.3}}
    yield decide(-9, marketer, "start an experiment", experiments=[test])
    yield decide(-5, buyer, "ban a recalled item", banned=some("hair dryer"))
    active = campaign("Get moving", at(-2, 8), at(6), pinned=some("running shoes", "bike helmet"))
    yield decide(-3, marketer, "schedule Get moving", campaigns=active)
    slots, boost = {"slots": {"1": some("headphones")[0]}}, {"category": {"Electronics": 1.5}}
    sound = campaign("Sound and vision", at(8, 8), at(12), window=slots, boost=boost)
    yield decide(-1, marketer, "schedule Sound and vision", campaigns=sound)
