"""The quality benchmark in the simulated shop, where users click only on what their window shows."""

import numpy as np
from msgspec import structs

from benchmarks.results import show
from combk.ops.simulator.loop import LoopResult, Plan, closed_loop, comb_k, comb_k_with
from combk.ops.simulator.settings import ShopSettings
from combk.ops.simulator.shop import Shop
from combk.streams.settings import Settings

SETTINGS = Settings.of(k=100, w=10)
# Exploration is measured in a small shop, since it trains in every period of every run.
SMALL_SHOP = ShopSettings(users=500, items=150, tastes=6, visits=0.7, new_items=1)
SMALL_SHELF = Settings.of(k=30, w=5, groups=6, dimension=16, members=200)
SEEDS, PERIODS = (0, 1, 2), 12


def exploration() -> list[dict]:
    """Whether exploring pays for itself, in a shop that sends only shelf events and retrains every period."""
    rows = []
    for impressions, first in ((True, "random"), (True, "best sellers"), (False, "random")):
        runs = [_explore(seed, impressions, first) for seed in SEEDS]
        default, never = ([run[name] for run in runs] for name in ("default", "explore_0"))
        rows.append(
            {
                "impressions": impressions,
                "first_kset": first,
                "default": round(sum(each.actual.clicks for each in default)),
                "explore_0": round(sum(each.actual.clicks for each in never)),
                "expected_lift": round(_expected(default) / _expected(never) - 1, 4),
                "by_seed": [_lift(*pair)["expected_lift"] for pair in zip(default, never, strict=True)],
                "last_period": round(_expected(default, -1) / _expected(never, -1) - 1, 4),
                "pays": _expected(default) > _expected(never),
            }
        )
    show("Simulated clicks with exploration, and without", rows)
    return rows


def _explore(seed: int, impressions: bool, first: str) -> dict[str, LoopResult]:
    shop, k = Shop(structs.replace(SMALL_SHOP, seed=seed)), SMALL_SHELF.shelf.k
    drawn = np.random.default_rng(seed).choice(list(shop.catalogue()), k, replace=False).tolist()
    first_kset = drawn if first == "random" else shop.best_sellers(k)
    plan = Plan(warm_up=2, periods=PERIODS, retrain=1, impressions=impressions, first_kset=first_kset)
    strategies = {"default": comb_k, "explore_0": comb_k_with(explore=0.0)}
    return closed_loop(shop, SMALL_SHELF.updated(seed=seed), plan, strategies)


def _expected(results: list[LoopResult], start: int = 0) -> float:
    return sum(period.clicks for each in results for period in each.periods[start:])


def drift() -> list[dict]:
    """Tastes drift five times as fast as usual, and the model is not retrained."""
    shop, plan = ShopSettings(items=500, drift=0.05), Plan(warm_up=48, periods=24, site_wide=True)
    gammas, selections = (SETTINGS.ingest.gamma, 0.0), ("members", "groups")
    strategies = {
        f"{way} {gamma}": comb_k_with(selection=way, gamma=gamma) for way in selections for gamma in gammas
    }
    results, rows = closed_loop(shop, SETTINGS, plan, strategies), []
    for selection in selections:
        moving, frozen = (results[f"{selection} {gamma}"] for gamma in gammas)
        clicks = {"moving": round(moving.actual.clicks), "frozen": round(frozen.actual.clicks)}
        rows.append({"selection": selection} | clicks | _lift(moving, frozen))
    show("Simulated clicks with the moving average, and with it frozen", rows)
    return rows


def _lift(ours: LoopResult, theirs: LoopResult) -> dict[str, float]:
    return {
        "lift": round(ours.actual.clicks / theirs.actual.clicks - 1, 4),
        "expected_lift": round(ours.expected.clicks / theirs.expected.clicks - 1, 4),
    }
