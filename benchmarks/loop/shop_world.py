"""Worlds in the project's simulated shop."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from benchmarks.loop.retail import retail_matrix
from benchmarks.loop.world import ShelfSettings, Windows, World
from combk.ops.simulator.effects import ShelfEffects
from combk.ops.simulator.settings import ShopSettings
from combk.ops.simulator.shop import Shop
from combk.streams.records.catalogue import Item
from combk.streams.records.events import TYPES, Events

IMPRESSION, CLICK = TYPES.index("impression"), TYPES.index("click")


@dataclass(frozen=True, kw_only=True)
class ShopPlan:
    shop: ShopSettings
    shelf: ShelfSettings = field(default_factory=ShelfSettings)
    effects: ShelfEffects = field(default_factory=ShelfEffects)
    retail: bool = False  # tastes come from Online Retail, cut to the shop's numbers of users and items
    site_wide: bool = False  # visitors also browse the site, which reports no impressions
    backfill: int = 0  # periods of site-wide events, in place of the random windows
    served: bool = False  # the shop sends bare clicks, and showings are known only from the API's record

    @property
    def has_site_clicks(self) -> bool:
        return self.site_wide or self.backfill > 0

    def make(self, seed: int) -> World:
        return ShopWorld(self, seed)


class ShopWorld(World):
    def __init__(self, plan: ShopPlan, seed: int) -> None:
        self.settings, self.seed, self._plan = plan.shelf, seed, plan
        settings = structs.replace(plan.shop, seed=seed, period=plan.shelf.period)
        matrix = retail_matrix(settings.users, settings.items) if plan.retail else None
        self._shop = Shop(settings, plan.effects, matrix=matrix)
        self._catalogue: dict[str, Item] = {}

    def catalogue(self) -> dict[str, Item]:
        if not self._catalogue or self._shop.settings.new_items:
            # An item is listed once it is on sale, so every policy may show it in its first period.
            listed = self._shop.catalogue()
            self._catalogue = {name: structs.replace(item, start=None) for name, item in listed.items()}
        return self._catalogue

    def warm_up(self) -> Events:
        if self._plan.backfill:
            return Events.concat([self._shop.browse() for _ in range(self._plan.backfill)])
        return super().warm_up()

    def visitors(self) -> list[str]:
        return self._shop.visitors()

    def serve(self, windows: Windows) -> Events:
        events = self._shop.serve(lambda _: windows, impressions=True, browse=self._plan.site_wide)
        self.expected_clicks = self._shop.expected.clicks
        if self._plan.site_wide:
            events = events[(events.source == "shelf") | (events.type != IMPRESSION)]
            events = replace(events, request=np.where(events.source == "shelf", events.request, None))
        return _as_served(events) if self._plan.served else events

    def click_chances(self, users: Sequence[str]) -> np.ndarray:
        return self._shop.click_chances(users)

    def position_weights(self) -> np.ndarray:
        return self._plan.effects.examination(self.settings.w)


def _as_served(events: Events) -> Events:
    """Keep the API's record of each window, and clicks that do not say where they were made."""
    events = events[(events.type == IMPRESSION) | (events.type == CLICK)]
    shown, absent = events.type == IMPRESSION, np.full(len(events), None)
    return replace(
        events,
        source=np.where(shown, "served", absent),
        request=np.where(shown, events.request, absent),
        category=absent,
        behaviour=absent,
    )
