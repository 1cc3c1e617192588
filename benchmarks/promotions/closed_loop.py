"""The whole product on the simulated shop: it learns from its own shelf, under stock or under promises."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec import structs

from combk.ops.simulator.effects import ShelfEffects
from combk.ops.simulator.settings import ShopSettings
from combk.ops.simulator.shop import Shop
from combk.streams.embedded import Engine
from combk.streams.records.events import ORDER, Events
from combk.streams.records.rules import ShopRules, rules_of
from combk.streams.settings import HOUR, Settings
from combk.streams.state.setup import Setup

K, W, ITEMS = 100, 10, 200
STEPS = 6  # solves in a period
RANDOM_PERIODS, PERIODS = 3, 12
SEEDS = range(3)
SUPPLY = 0.4  # of what a scarce item sells without a limit
SHARES = (0.05, 0.1, 0.2, 0.5)
PINS = 5


@dataclass
class Outcome:
    revenue: float = 0.0  # expected of the windows shown, less the orders that found no stock
    clicks: float = 0.0
    windows: int = 0
    shown: Counter = field(default_factory=Counter)
    sold: Counter = field(default_factory=Counter)


def play(
    seed: int, objective: str, rules: ShopRules, stock: Mapping[str, int], *, ends: bool = False
) -> Outcome:
    settings = ShopSettings(
        users=4000, items=ITEMS, visits=0.6 / STEPS, period=HOUR / STEPS, drift=0, new_items=0, seed=seed
    )
    shop, outcome = Shop(settings, ShelfEffects(position_bias=0.7)), Outcome()
    rng, catalogue = np.random.default_rng(seed), shop.catalogue()
    items = list(catalogue)

    def at_random(users: list[str]) -> list[list[str]]:
        return [rng.choice(items, W, replace=False).tolist() for _ in users]

    def serve(users: list[str]) -> list[list[str]]:
        windows = engine.windows(users)
        outcome.windows += len(windows)
        outcome.shown.update(item for window in windows for item in window)
        return windows

    events = Events.concat([shop.serve(at_random, impressions=True) for _ in range(RANDOM_PERIODS * STEPS)])
    start, end = (datetime.fromtimestamp(shop.now + periods * HOUR, UTC) for periods in (0, PERIODS))
    for item, units in stock.items():
        catalogue[item] = structs.replace(
            catalogue[item], stock=units, stock_time=start, end=end if ends else None
        )
    with TemporaryDirectory() as scratch, Engine(Path(scratch, "state")) as engine:
        engine.configure(Setup(Settings.of(k=K, w=W, objective=objective), catalogue, rules))
        for step in range(PERIODS * STEPS):
            engine.fold(events)
            if step % STEPS == 0:
                engine.train()
            engine.select()
            events = shop.serve(serve, impressions=True)
            outcome.revenue += shop.expected.revenue
            outcome.clicks += shop.expected.clicks
            kept = np.ones(len(events), bool)
            for row in np.flatnonzero(events.type == ORDER):
                kept[row] = outcome.sold[events.item[row]] < stock.get(events.item[row], np.inf)
                outcome.sold[events.item[row]] += kept[row]
            outcome.revenue -= float(events.amount[~kept].sum())
            events = events[kept]
    return outcome


def pacing() -> list[dict]:
    """An item with no end date is not paced, so the two sides differ in nothing else."""
    rows = []
    for seed in SEEDS:
        free = play(seed, "revenue", ShopRules(), {})
        stock = {f"sku{n}": 1 + int(SUPPLY * free.sold[f"sku{n}"]) for n in range(0, ITEMS, 2)}
        paced, unpaced = (play(seed, "revenue", ShopRules(), stock, ends=ends) for ends in (True, False))
        sold = [sum(each.sold[item] for item in stock) / sum(stock.values()) for each in (paced, unpaced)]
        row = {"seed": seed, "paced": paced.revenue, "until sold out": unpaced.revenue}
        rows.append(
            row | {"ratio": paced.revenue / unpaced.revenue, "stock sold, paced": sold[0], "unpaced": sold[1]}
        )
    return rows


def shares() -> list[dict]:
    """The promised items are drawn from those that a shelf without rules shows least."""
    rows = []
    for seed in SEEDS:
        free = play(seed, "clicks", ShopRules(), {})
        rare = sorted((f"sku{n}" for n in range(ITEMS)), key=free.shown.__getitem__)[: ITEMS // 2]
        items = np.random.default_rng(seed).choice(rare, len(SHARES) + PINS, replace=False).tolist()
        promised, pinned = dict(zip(items, SHARES, strict=False)), items[len(SHARES) :]
        window = {"shares": promised, "maximum_per": {"category": 4}, "hide_bought": "30d"}
        ruled = play(seed, "clicks", rules_of({"pinned": pinned, "window": window}), {})
        met = {f"of {share}": ruled.shown[item] / ruled.windows / share for item, share in promised.items()}
        least = min(ruled.shown[item] for item in pinned) / ruled.windows / (W / K)
        rows.append(
            {"seed": seed, **met, "least pin, of W/K": least, "clicks kept": ruled.clicks / free.clicks}
        )
    return rows
