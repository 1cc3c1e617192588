import copy
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from combk.ops.cli.main import main
from combk.ops.simulator.effects import ShelfEffects
from combk.ops.simulator.matrix import TasteMatrix
from combk.ops.simulator.settings import ShopSettings
from combk.ops.simulator.shop import Outcome, Shop
from combk.streams.records.events import TYPES, Events

SETTINGS = ShopSettings(users=1000, items=60, new_items=0, drift=0, visits=100)  # nearly all come each period
ITEMS = [f"sku{n}" for n in range(60)]
WINDOW = ITEMS[:5]
EVERY_EFFECT = {"position_bias": 1, "fatigue": 0.3, "click_satiety": 0.5, "order_satiety": 0.9}


def shop_with(**effects):
    return Shop(SETTINGS, ShelfEffects(**effects))


def only(events, kind):
    return events[events.type == TYPES.index(kind)]


def pairs(events):
    return list(zip(events.user, events.item, strict=True))


def everyone(window):
    return lambda users: [window] * len(users)


def remaining(shop, users, items):
    """Each pair's chance as a share of its chance in a shop without effects."""
    return shop.click_chances(users, items) / shop_with().click_chances(users, items)


@pytest.mark.parametrize(
    ("effects", "weights"),
    [
        ({}, [1, 1, 1, 1]),
        ({"position_bias": 1}, [1, 1 / 2, 1 / 3, 1 / 4]),
        ({"position_weights": np.array([0.5, 0.9, 0, 0.3, 0.1])}, [0.5, 0.9, 0, 0.3]),
    ],
)
def test_click_rates_by_position_follow_the_weights(effects, weights):
    shop, rng, clicks, due = shop_with(**effects), np.random.default_rng(0), np.zeros(4), 0
    assert shop.effects.examination(4) == pytest.approx(weights)
    for _ in range(15):
        users = shop.visitors()
        due += shop.click_chances(users).mean(axis=1).sum()
        windows = [[ITEMS[at] for at in rng.permutation(60)[:4]] for _ in users]
        events = shop.serve(lambda _, windows=windows: windows, impressions=True)
        shown = {user: [] for user in users}
        for user, item in pairs(only(events, "impression")):
            shown[user].append(item)
        assert list(shown.values()) == windows
        clicks += np.bincount([shown[u].index(i) for u, i in pairs(only(events, "click"))], minlength=4)
    assert clicks / due == pytest.approx(weights, rel=0.12)


def test_a_visit_has_one_click_at_most_and_rivals_share_it_by_their_odds():
    shop, counted, due = shop_with(single_choice=True), Counter(), 0
    alone = everyone(WINDOW[:1])(shop.visitors())
    assert shop.expect(alone).clicks == pytest.approx(shop_with().expect(alone).clicks)
    for _ in range(10):
        chances = shop.click_chances(shop.visitors(), WINDOW)
        odds = chances / (1 - chances)
        due += (odds / (1 + odds.sum(axis=1, keepdims=True))).sum(axis=0)
        clicks = only(shop.serve(everyone(WINDOW)), "click")
        assert len(set(clicks.user)) == len(clicks)
        counted.update(clicks.item)
    assert (abs([counted[item] for item in WINDOW] - due) < 4 * due**0.5).all()
    independent = only(shop_with().serve(everyone(WINDOW)), "click")
    assert len(set(independent.user)) < len(independent)


def test_certain_clicks_still_make_one_choice():
    matrix = TasteMatrix(np.ones((3000, 1)), range(3000), ["only"])
    shop = Shop(ShopSettings(visits=100), ShelfEffects(single_choice=True), matrix=matrix)
    clicks = only(shop.serve(everyone(["only"])), "click")
    assert len(clicks) == pytest.approx(shop.expected.clicks, rel=0.01)


def test_a_fixed_window_wears_out_and_a_rested_one_recovers():
    shop = shop_with(fatigue=0.3, fatigue_half_life=4)
    clicks = [len(only(shop.serve(everyone(WINDOW)), "click")) for _ in range(8)]
    assert clicks[-1] < 0.6 * clicks[0]
    assert len(shop.memory) <= SETTINGS.users * len(WINDOW)
    for _ in range(45):
        shop.serve(everyone([]))
    assert len(shop.memory) == 0
    assert len(only(shop.serve(everyone(WINDOW)), "click")) == pytest.approx(clicks[0], rel=0.15)


def test_only_an_unclicked_showing_tires_and_as_far_as_it_is_seen():
    shop = shop_with(fatigue=0.4, fatigue_half_life=1, position_weights=[1, 0.5, 0])
    users = shop.visitors()
    clicked = set(pairs(only(shop.serve(everyone(ITEMS[:3])), "click")))
    unclicked = np.array([[(user, item) not in clicked for item in ITEMS[:4]] for user in users])
    for decay in (1 / 2, 1 / 4):
        assert remaining(shop, users, ITEMS[:4]) == pytest.approx(1 - decay * unclicked * [0.4, 0.2, 0, 0])
        shop.browse(impressions=True)


@pytest.mark.parametrize("site_wide", [False, True])
def test_clicks_and_orders_sate_and_satiety_passes(site_wide):
    shop = shop_with(click_satiety=0.4, order_satiety=1, satiety_half_life=1)
    users = shop.visitors()
    first = shop.browse() if site_wide else shop.serve(everyone(WINDOW))
    events = Events.concat([first, copy.deepcopy(shop).serve(everyone([]))])  # with the late orders
    clicks, orders = Counter(pairs(only(events, "click"))), set(pairs(only(events, "order")))
    lost = np.array([[1 if (u, i) in orders else 1 - 0.6 ** clicks[u, i] for i in ITEMS] for u in users])
    assert orders
    for decay in (1 / 2, 1 / 4):
        np.testing.assert_allclose(remaining(shop, users, ITEMS), 1 - decay * lost)
        shop.serve(everyone([]))


@pytest.mark.parametrize("single_choice", [False, True])
def test_under_every_effect_what_happens_agrees_with_what_is_expected(single_choice):
    shop, expected, periods = shop_with(**EVERY_EFFECT, single_choice=single_choice), Outcome(), []
    for _ in range(20):
        foreseen = shop.expect(everyone(ITEMS[:10])(shop.visitors()))
        periods.append(shop.serve(everyone(ITEMS[:10]), browse=True))
        assert shop.expected == foreseen
        expected += foreseen
    events = Events.concat([*periods, shop.serve(everyone([]))])
    events = events[events.source == "shelf"]
    assert len(only(events, "click")) == pytest.approx(expected.clicks, abs=3.5 * expected.clicks**0.5)
    assert len(only(events, "order")) == pytest.approx(expected.orders, abs=3.5 * expected.orders**0.5)


def test_the_oracle_leaves_out_position_and_follows_the_shoppers_state():
    shop = shop_with(**EVERY_EFFECT)
    shop.serve(everyone(WINDOW))
    users = shop.visitors()
    due = shop.click_chances(users, WINDOW) @ shop.effects.examination(5)
    assert shop.expect(everyone(WINDOW)(users)).clicks == pytest.approx(due.sum())
    many = shop.click_chances(users * 5)  # more than one block
    assert (many[-len(users) :, :5] == shop.click_chances(users, WINDOW)).all()
    assert shop.click_chances([]).shape == (0, 60)
    for arguments, problem in [((["u"],), "users holds 'u'"), ((users, ["x"]), "items"), (("u1",), "a list")]:
        with pytest.raises(ValueError, match=problem):
            shop.click_chances(*arguments)


def test_a_new_rival_only_takes_clicks_for_itself():
    """Common random numbers: no visitor changes between two items that both policies show."""
    few, more = (
        dict(pairs(only(shop_with(single_choice=True, position_bias=1).serve(everyone(window)), "click")))
        for window in (ITEMS[:5], ITEMS[:8])
    )
    assert few.keys() < more.keys()
    assert all(item == few.get(user) or item in ITEMS[5:8] for user, item in more.items())


def test_a_period_with_both_holds_the_shelfs_clicks_and_the_sites():
    both = shop_with().serve(everyone(WINDOW), impressions=True, browse=True)
    shelf, site = both[both.source == "shelf"], both[both.source != "shelf"]
    assert list(site.encode()) == list(shop_with().browse(impressions=True).encode())
    assert pairs(shelf) == pairs(shop_with().serve(everyone(WINDOW), impressions=True))
    assert set(only(shelf, "click").request) <= set(only(shelf, "impression").request)
    assert set(shelf.request) & set(site.request) == {None}


@pytest.mark.parametrize(
    ("effects", "problem"),
    [
        ({"fatigue": 1.5}, "fatigue=1.5"),
        ({"click_satiety": np.nan}, "click_satiety=nan"),
        ({"position_bias": "steep"}, "position_bias='steep'"),
        ({"position_weights": 0.5}, "not a list"),
        ({"position_weights": [1, 2]}, r"position_weights\[1\]=2"),
        ({"position_weights": [1], "position_bias": 1}, "one of them"),
        ({"position_weights": [1, 1]}, "a weight for each"),
        ({"single_choice": "no"}, "True or False"),
        ({"fatigue": 0.1, "fatigue_half_life": 0}, "fatigue_half_life=0"),
        ({"fatigue_half_life": 3}, "no effect"),
        ({"fatigue": 0.1, "satiety_half_life": 3}, "no effect"),
    ],
)
def test_bad_effects_are_refused(effects, problem):
    with pytest.raises(ValueError, match=problem):
        shop_with(**effects).serve(everyone(WINDOW))


def test_the_command_has_no_shelf_and_so_takes_no_effects():
    result = CliRunner().invoke(main, ["simulate", "--fatigue", "0.2"])
    assert result.exit_code == 2
    assert "No such option" in result.output


def test_only_the_shelfs_impressions_carry_a_position():
    events = shop_with().serve(everyone(["sku3", "sku1", "sku3", "sku2"]), impressions=True, browse=True)
    placed = events[~np.isnan(events.position)]
    assert len(placed) == len(only(events[events.source == "shelf"], "impression"))
    assert set(zip(placed.item, placed.position, strict=True)) == {("sku3", 1), ("sku1", 2), ("sku2", 3)}
