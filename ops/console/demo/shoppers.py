"""The simulator's shoppers, on a real calendar, shown what the shop's shelves would serve them."""

from collections.abc import Mapping
from datetime import datetime, tzinfo

import numpy as np

from ....streams.admin.interface import Serving
from ....streams.admin.windows import windows_of
from ....streams.records.catalogue import Catalogue
from ....streams.records.events import BEHAVIOUR, IMPRESSION, ORDER, Events
from ....streams.records.shelves import DEFAULT_SHELF
from ...simulator.effects import ShelfEffects
from ...simulator.settings import START, ShopSettings
from ...simulator.shop import Shop
from .products import RANGE, Article, articles

ITEMS = 400
SPARE_ITEMS = 100  # hidden until a merchandiser loads a new id, whose appeal is then one of theirs

_SETTINGS = ShopSettings(
    users=1500,
    items=ITEMS + SPARE_ITEMS,
    categories=len(RANGE.categories),
    tastes=10,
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
        self._shop, self._shift, self._zone = Shop(_SETTINGS, _EFFECTS), start - START, zone
        self._rng, world = np.random.default_rng(_SETTINGS.seed), self._shop.world
        ids = list(self._shop.catalogue())
        self._spare = ids[ITEMS:]
        self._stand_ins = {item: item for item in ids[:ITEMS]}  # the simulator's item for each of the shop's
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
        users, catalogue = self._shop.visitors(), serving.shop.catalogue
        shown, shelves, recorded = self._serve(serving, users)
        windows = [list(filter(None, map(self._stand_in, shown.get(user, ())))) for user in users]
        events = self._shop.serve(lambda _: windows, browse=True)
        events = Events.concat([*recorded, self._as_sent(events, shelves, catalogue, serving)])
        return events[np.argsort(events.time, kind="stable")]

    def _serve(
        self, serving: Serving, users: list[str]
    ) -> tuple[dict[str, list[str]], dict[str, str], list[Events]]:
        """Each visitor's window and its shelf, and the records of them."""
        others = [name for name in serving.shop.live if name != DEFAULT_SHELF]
        asked = np.full(len(users), DEFAULT_SHELF, object)
        if others:
            elsewhere = self._rng.random(len(users)) < _OTHER_SHELVES
            asked[elsewhere] = self._rng.choice(others, elsewhere.sum()).tolist()
        shown, shelves, recorded = dict[str, list[str]](), dict[str, str](), list[Events]()
        times = dict(zip(users, (self._shop.arrivals() + self._shift).tolist(), strict=True))
        for name in serving.shop.live:
            ids = [user for user, shelf in zip(users, asked, strict=True) if shelf == name]
            for batch, windows, _ in windows_of(serving, name, ids):
                shown |= zip(batch, windows, strict=True)
                shelves |= dict.fromkeys(batch, name)
                rows = [
                    (u, i, times[u], p + 1)
                    for u, w in zip(batch, windows, strict=True)
                    for p, i in enumerate(w)
                ]
                if rows:
                    u, i, t, p = zip(*rows, strict=True)
                    n = len(u)
                    recorded.append(
                        Events.of(
                            user=u,
                            item=i,
                            time=t,
                            position=p,
                            type=[IMPRESSION] * n,
                            source=["shelf"] * n,
                            shelf=[name] * n,
                        )
                    )
        return shown, shelves, recorded

    def _stand_in(self, item: str) -> str | None:
        if item not in self._stand_ins and self._spare:
            self._stand_ins[item] = self._spare.pop()
        return self._stand_ins.get(item)

    def _as_sent(
        self, events: Events, shelves: Mapping[str, str], catalogue: Catalogue, serving: Serving
    ) -> Events:
        """Under the shop's own ids, prices and clock, and without the orders that it could not fill."""
        ids = {stand_in: item for item, stand_in in self._stand_ins.items() if item in catalogue}
        events = events[np.array([each in ids for each in events.item], bool) & (events.type != BEHAVIOUR)]
        items, ordered = [ids[each] for each in events.item], events.type == ORDER
        off_sale = serving.shop.shelf().eligibility.unavailable(list(set(items)))
        events = Events.of(
            user=events.user,
            item=items,
            time=events.time + self._shift,
            type=events.type,
            amount=np.where(ordered, np.array([catalogue[item].price for item in items], float), np.nan),
            source=events.source,
            shelf=[
                source and shelves.get(user) for user, source in zip(events.user, events.source, strict=True)
            ],
        )
        return events[~(ordered & np.array([item in off_sale for item in items], bool))]
