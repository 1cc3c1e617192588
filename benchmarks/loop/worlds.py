"""The benchmark's worlds. They were fixed to cover the kinds of log and of shopper, before any policy ran.

    world = make_world("plain", seed=0)
    events = world.warm_up()
    for _ in range(PERIODS):
        events = world.serve(windows)  # one for each of `world.visitors()`
        clicks.append(world.expected_clicks)
    score(clicks)

`World`, in world.py, describes the interface.
"""

from benchmarks.loop.sardine_world import SardinePlan
from benchmarks.loop.shop_world import ShopPlan
from benchmarks.loop.world import ShelfSettings, World
from combk.ops.simulator.effects import ShelfEffects
from combk.ops.simulator.settings import ShopSettings

SEEDS = (0, 1, 2)
KAFKA_WORLD = "served"
LONG_WORLD = "plain"  # without fatigue, satiety or drift, so nothing but the policy can lower its clicks
VISITS = 0.5  # the median shopper comes six times in a run, and about 45% of all come in a period
POSITION_BIAS = 0.7  # the tenth place is seen a fifth as often as the first
POSITION = ShelfEffects(position_bias=POSITION_BIAS)
RIVALS = ShelfEffects(position_bias=POSITION_BIAS, single_choice=True, fatigue=0.2)
SATIETY = ShelfEffects(position_bias=POSITION_BIAS, fatigue=0.1, click_satiety=0.3, order_satiety=0.8)


def _steady(users: int, items: int, visits: float = VISITS) -> ShopSettings:
    return ShopSettings(users=users, items=items, visits=visits, drift=0, new_items=0)


WORLDS: dict[str, ShopPlan | SardinePlan] = {
    "small": ShopPlan(shop=_steady(230, 300), shelf=ShelfSettings(k=40, w=5), effects=POSITION),
    "plain": ShopPlan(shop=_steady(1500, 500)),
    "drift": ShopPlan(
        shop=ShopSettings(users=1500, items=500, visits=VISITS, drift=0.05, new_items=10), effects=RIVALS
    ),
    "busy": ShopPlan(shop=_steady(6600, 1500), effects=RIVALS, site_wide=True),
    # The simulator's default visit rate: most shoppers come two or three times in a run.
    "backfill": ShopPlan(shop=_steady(3000, 1000, visits=0.15), effects=SATIETY, backfill=24),
    "served": ShopPlan(shop=_steady(1000, 500), effects=POSITION, site_wide=True, served=True),
    "retail": ShopPlan(shop=_steady(1000, 500), shelf=ShelfSettings(k=150, w=12), retail=True),
    "retail-site": ShopPlan(shop=_steady(2000, 1000), effects=SATIETY, retail=True, site_wide=True),
    "sardine-bored": SardinePlan(environment="SlateTopK-Bored-v0", users=500, visits=1.0),
    "sardine-uncertain": SardinePlan(environment="SlateTopK-Uncertain-v0", users=500, visits=1.0),
}


def make_world(name: str, seed: int) -> World:
    if name not in WORLDS:
        raise ValueError(f"there is no world {name!r}: choose from {', '.join(WORLDS)}")
    return WORLDS[name].make(seed)
