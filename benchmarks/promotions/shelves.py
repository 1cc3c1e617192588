"""What more shelves cost the selector: scoring, solving and building the snapshots."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from combk.models.codec import pack
from combk.ops.simulator.effects import ShelfEffects
from combk.ops.simulator.settings import ShopSettings
from combk.ops.simulator.shop import Shop
from combk.streams.embedded import Engine
from combk.streams.records.rules import rules_of
from combk.streams.selection.shelves import Round
from combk.streams.state.setup import Setup

ITEMS, W, REPEATS = 10_000, 40, 5


def cases(categories: list[str], items: list[str]) -> dict[str, list[dict]]:
    """The nine shelves beside `default`, which has K=500 and W=40."""
    promises = {"maximum_per": {"category": 6}, "hide_bought": "30d"}
    return {
        "one shelf": [],
        "nine more of K=50, one for each category": [
            {"k": 50, "w": 6, "where": {"category": name}} for name in categories[:9]
        ],
        "nine more of K=500, each without one category": [
            {"where": {"category": [each for each in categories if each != name]}} for name in categories[:9]
        ],
        "the same, each with pins and window rules": [
            {
                "where": {"category": [each for each in categories if each != name]},
                "pinned": items[:8],
                "window": promises,
            }
            for name in categories[:9]
        ],
        "nine more of K=500, with no item in common": [
            {"where": {"category": name}} for name in categories[:9]
        ],
    }


def measure() -> list[dict]:
    shop = Shop(
        ShopSettings(users=8000, items=ITEMS, visits=0.3, new_items=0), ShelfEffects(position_bias=0.7)
    )
    rng, catalogue = np.random.default_rng(0), shop.catalogue()
    items, categories = shop.best_sellers(3000), sorted({each.category for each in catalogue.values()})
    with TemporaryDirectory() as scratch, Engine(Path(scratch, "state")) as engine:
        engine.configure(Setup(catalogue=catalogue))
        for _ in range(4):
            windows = [[items[n] for n in rng.choice(len(items), W, replace=False)] for _ in shop.visitors()]
            engine.fold(shop.serve(lambda _, windows=windows: windows, impressions=True, browse=True))
        engine.train()
        engine.select()
        state, rows = engine.shop(), []
        for case, shelves in cases(categories, items[-100:]).items():
            rules = rules_of({"shelves": {f"s{number}": each for number, each in enumerate(shelves)}})
            ruled, seconds = replace(state, merchandising=replace(state.merchandising, rules=rules)), []
            for _ in range(1 + REPEATS):  # the first has no live K-sets to start from
                evidence, began = engine.evidence()[1], time.process_time()
                publications = Round.scored(ruled, evidence).solved(ruled).publications(ruled)
                live = {name: each.snapshot for name, each in publications.items()}
                size = sum(map(len, map(pack, live.values())))
                seconds.append(time.process_time() - began)
                ruled = replace(ruled, live=live)
            rows.append({"shelves": case, "seconds": float(np.median(seconds[1:])), "MB": size / 1e6})
    return [row | {"times one": row["seconds"] / rows[0]["seconds"]} for row in rows]
