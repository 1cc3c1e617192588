import pytest

from combk.ops.simulator.baseline_loop import best_baselines
from combk.ops.simulator.effects import ShelfEffects
from combk.ops.simulator.loop import Plan, closed_loop, play_period, trending
from combk.ops.simulator.settings import ShopSettings
from combk.ops.simulator.shop import Shop
from combk.streams.records.events import TYPES
from combk.streams.selection.exploration import shelf_share
from combk.streams.serving.policies import FixedPolicy
from combk.streams.settings import Settings

SHOP, SETTINGS = ShopSettings(users=40, items=30, visits=0.3), Settings.of(k=10, w=5)  # too small for a model


@pytest.mark.parametrize("site_wide", [False, True])
def test_strategies_get_the_same_shoppers_and_fold_their_own_events(site_wide):
    from_shelf = []

    def recording(engine):
        from_shelf.append(shelf_share(engine.aggregates()))
        return trending(engine)

    plan = Plan(warm_up=1, periods=20, site_wide=site_wide)
    results = closed_loop(SHOP, SETTINGS, plan, {"first": trending, "second": recording})
    assert results["first"] == results["second"]
    assert results["first"].actual.clicks == pytest.approx(results["first"].expected.clicks, rel=0.2)
    assert (from_shelf[0], from_shelf[-1] > 0) == (0, not site_wide)


def test_the_engine_and_the_shop_must_share_a_period():
    with pytest.raises(ValueError, match="give both the same"):
        closed_loop(SHOP, Settings.of(period=60), Plan())


@pytest.mark.parametrize("events", [{}, {"site_wide": True}, {"browse": True}])
def test_a_given_shop_tires_whichever_events_the_engine_gets(events):
    def clicks(fatigue):
        shop = Shop(SHOP, ShelfEffects(fatigue=fatigue))
        plan = Plan(warm_up=1, periods=12, **events)
        result = closed_loop(shop, SETTINGS, plan, {"trending": trending})["trending"]
        assert (shop.world.step, len(shop.memory)) == (0, 0)
        return result.expected.clicks

    assert clicks(1) < 0.8 * clicks(0)


def test_the_shelfs_events_cannot_be_both_sent_and_withheld():
    with pytest.raises(ValueError, match="set one of them"):
        Plan(site_wide=True, browse=True)


@pytest.mark.parametrize(("site_impressions", "sources"), [(True, {"shelf", None}), (False, {"shelf"})])
def test_a_shop_may_send_the_impressions_of_its_shelf_alone(site_impressions, sources):
    plan = Plan(impressions=True, site_impressions=site_impressions, browse=True)
    events = play_period(Shop(SHOP), plan, lambda users: [["sku1"]] * len(users)).events
    assert set(events.source[events.type == TYPES.index("impression")]) == sources
    assert None in set(events.source[events.type == TYPES.index("click")])


def test_the_baselines_meet_the_shoppers_that_the_engine_meets():
    shop = Shop(ShopSettings(users=40, items=5, new_items=0, visits=0.5), ShelfEffects(fatigue=0.3))
    plan, items = Plan(warm_up=1, periods=2, impressions=True), list(shop.catalogue())
    (ours,) = closed_loop(
        shop, SETTINGS, plan, {"all": lambda _: FixedPolicy(items, list(range(5)))}
    ).values()
    theirs = best_baselines(shop, SETTINGS, plan)  # every window holds all five items
    assert {"trending", "own-first", "own-last", "ctr"} <= set(theirs)
    assert {result.actual.clicks for result in theirs.values()} == {ours.actual.clicks} != {0}
