"""The simulator's shoppers, on a real calendar, shown what the shop's shelves would serve them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, tzinfo
from itertools import chain, compress

import numpy as np

from ....streams.admin.interface import Serving
from ....streams.admin.windows import Windows, windows_of
from ....streams.records.events import BEHAVIOUR, CLICK, ORDER, Events
from ....streams.records.experiments import EXTERNAL
from ....streams.records.shelves import DEFAULT_SHELF
from ....streams.selection.shop import Shop
from ...simulator.effects import ShelfEffects
from ...simulator.serving import served_events
from ...simulator.settings import START, ShopSettings
from ...simulator.shop import Shop as Simulator
from .products import RANGE, Article, articles

ITEMS, K, W = 400, 48, 8
SPARE_ITEMS = 100  # hidden until a merchandiser loads a new id, whose appeal is then one of theirs

_SETTINGS = ShopSettings(
    users=1500,
    items=ITEMS + SPARE_ITEMS,
    categories=len(RANGE.categories),
    tastes=8,
    alike=0,
    long_tail=0.5,
    clickbait=0.03,
    drift=0.002,
    new_items=0,
    visits=0.04,
    price=30,
    seed=7,
)
_EFFECTS = ShelfEffects(position_bias=0.5, fatigue=0.05, click_satiety=0.2, order_satiety=0.8)
_BUSY_HOURS = (0, 4, 9, 13, 16, 20, 24), (0.3, 0.08, 0.6, 0.75, 0.65, 1.0, 0.3)  # hours, and their traffic
_BUSY_DAYS = (0.8, 0.75, 0.75, 0.8, 0.85, 0.95, 1.0)  # from Monday
_OTHER_SHELVES = 0.25  # the share of the visits that see one of them, in place of `default`


class Shoppers:
    """Each call of `visit` is an hour. A visitor browses the site, and sees one shelf if there is any."""

    def __init__(self, start: float, zone: tzinfo) -> None:
        self._shop, self._shift, self._zone = Simulator(_SETTINGS, _EFFECTS), start - START, zone
        self._rng, world = np.random.default_rng(_SETTINGS.seed), self._shop.world
        ids = list(self._shop.catalogue())
        self._spare = ids[ITEMS:]
        self._stand_ins = {item: item for item in ids[:ITEMS]}  # the simulator's item for each of the shop's
        self._own_shelf = [each for each in self._shop.best_sellers(ITEMS) if each in self._stand_ins][:W]
        self.articles: dict[str, Article] = articles(ids[:ITEMS], world.items["category"][:ITEMS], start, 0)
        world.items["price"][:ITEMS] = [each.item.price for each in self.articles.values()]

    @property
    def now(self) -> float:
        """The start of the coming hour."""
        return self._shop.now + self._shift

    def visit(self, serving: Serving) -> Events:
        """Return the windows as the API would record them, and the clicks and orders that the shop sends."""
        local, world = datetime.fromtimestamp(self.now, self._zone), self._shop.world
        traffic = np.interp(local.hour, *_BUSY_HOURS) * _BUSY_DAYS[local.weekday()]
        world.visitors = world.visitors[self._rng.random(len(world.visitors)) < traffic]
        users, now = self._shop.visitors(), self.now
        shop = replace(serving.shop, now=now)
        batches = list(self._windows(replace(serving, shop=shop), users))
        shown, shelves = dict[str, list[str]](), dict[str, str]()
        for user, items, given in chain.from_iterable(zip(*each, strict=True) for each in batches):
            if given.shelf == EXTERNAL:
                shown[user] = self._own_shelf
            else:
                shown[user], shelves[user] = list(filter(None, map(self._stand_in, items))), given.shelf
        events = self._shop.serve(lambda _: [shown.get(user, []) for user in users], browse=True)
        served = (served_events(each, now) for each in batches)
        return Events.concat([*served, self._as_sent(events, shelves, shop)])

    def _windows(self, serving: Serving, users: list[str]) -> Iterator[Windows]:
        others = [name for name in serving.shop.live if name != DEFAULT_SHELF]
        asked = np.full(len(users), DEFAULT_SHELF, object)
        if others:
            elsewhere = self._rng.random(len(users)) < _OTHER_SHELVES
            asked[elsewhere] = self._rng.choice(others, elsewhere.sum()).tolist()
        for name in serving.shop.live:
            yield from windows_of(serving, name, compress(users, asked == name))

    def _stand_in(self, item: str) -> str | None:
        if item not in self._stand_ins and self._spare:
            self._stand_ins[item] = self._spare.pop()
        return self._stand_ins.get(item)

    def _as_sent(self, events: Events, shelves: Mapping[str, str], shop: Shop) -> Events:
        """Under the shop's own ids, prices and clock, and without the orders that it could not fill."""
        ids = {stand_in: item for item, stand_in in self._stand_ins.items() if item in shop.catalogue}
        events = events[np.array([each in ids for each in events.item], bool) & (events.type != BEHAVIOUR)]
        items, ordered = [ids[each] for each in events.item], events.type == ORDER
        off_sale = shop.shelf().eligibility.unavailable(list(set(items)))
        from_shelf = (events.source == "shelf") & (events.type == CLICK)
        shelf = [
            shelves.get(user) if marked else None
            for user, marked in zip(events.user, from_shelf, strict=True)
        ]
        events = Events.of(
            user=events.user,
            item=items,
            time=events.time + self._shift,
            type=events.type,
            amount=np.where(ordered, np.array([shop.catalogue[item].price for item in items], float), np.nan),
            shelf=shelf,
            request=[name and f"{user}@{shop.now}" for user, name in zip(events.user, shelf, strict=True)],
        )
        return events[~(ordered & np.array([item in off_sale for item in items], bool))]
