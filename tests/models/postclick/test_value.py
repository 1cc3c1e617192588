import numpy as np
import pytest

from combk.models.codec import pack, unpack
from combk.models.hashing import keys_of
from combk.models.postclick.training import train_value_model
from combk.models.postclick.value import ValueModel
from tests.models.postclick.planted import HOUR, ITEMS, sample_of, visits, without

CONVERSION = np.array([keen / 2 for _, keen, _ in ITEMS.values()])
PRICES = np.array([price for _, _, price in ITEMS.values()])


def values_of(rows, objective, items=tuple(ITEMS), categories=None, prices=np.nan, **sample):
    model = unpack(pack(train_value_model(sample_of(rows, **sample), objective, HOUR, 0)), ValueModel)
    return model.per_click(
        keys_of(items), None, categories or [None] * len(items), np.full(len(items), prices)
    )


@pytest.mark.parametrize("objective", ["engagement", "orders"])
def test_value_is_the_planted_conversion(objective):
    np.testing.assert_allclose(values_of(visits(), objective), CONVERSION, atol=0.04)


def test_revenue_comes_from_amounts_or_else_from_prices():
    conversion = values_of(visits(), "orders")
    np.testing.assert_allclose(values_of(visits(), "revenue"), conversion * PRICES, rtol=0.02)
    unpriced, catalogue = [row[:5] for row in visits()], {"dear": {"price": "90"}, "dull": {"price": "low"}}
    listed = values_of(unpriced, "revenue", prices=[1, 2, 3, np.nan], features=catalogue)
    np.testing.assert_allclose(listed, conversion * [1, 2, 3, 90])


def test_an_order_with_no_amount_brings_the_price_of_its_units():
    rows = [(*row[:5], np.nan, 4) if row[1::2][:2] == ("cheap", "order") else row[:5] for row in visits()]
    listed = values_of(rows, "revenue", prices=PRICES, features={"dear": {"price": "90"}})
    np.testing.assert_allclose(listed, values_of(visits(), "orders") * PRICES * [1, 4, 1, 1], rtol=0.03)


def test_refunds_come_off_conversion_and_revenue():
    orders = [row for row in visits() if row[3] == "order"]
    returns = [(user, item, at + 1, "refund") for user, item, at, *_ in orders[::2] if item == "cheap"]
    rebates = [(user, item, at + 1, "refund", None, 30) for user, item, at, *_ in orders if item == "dear"]
    rows = sorted([*visits(), *returns, *rebates], key=lambda row: row[2])
    for objective, shares in (("orders", [0.5, 1]), ("revenue", [0.5, 2 / 3])):
        kept = values_of(rows, objective) / values_of(visits(), objective)
        np.testing.assert_allclose(kept[1:3], shares, atol=0.07)


def test_a_log_of_orders_alone_has_a_revenue():
    orders = [row for row in visits() if row[3] == "order"]
    np.testing.assert_allclose(values_of(orders, "revenue"), PRICES, rtol=0.02)


@pytest.mark.parametrize("objective", ["engagement", "orders", "revenue"])
def test_training_is_deterministic(objective):
    first, second = (pack(train_value_model(sample_of(visits()), objective, HOUR, 3)) for _ in range(2))
    assert first == second


@pytest.mark.parametrize("objective", ["engagement", "orders"])
def test_a_click_is_a_negative_only_once_its_window_has_closed(objective):
    rush = [*visits(), *((f"v{n}", "cheap", 8 * HOUR, "click") for n in range(2000))]
    before = values_of(visits(), objective, now=8.9 * HOUR)
    assert values_of(rush, objective, now=8.9 * HOUR).tolist() == before.tolist()
    assert values_of(rush, objective, now=9 * HOUR)[1] < before[1] / 3


def test_open_clicks_are_labelled_but_not_learnt_from():
    keen = [(f"v{n}", "new", 8 * HOUR, "click", {"dwell": 60, "noise": 0.5}) for n in range(2000)]
    assert values_of([*visits(), *keen], "engagement", ["new"])[0] == pytest.approx(0.5, abs=0.1)


def test_few_clicks_shrink_to_the_category_and_then_to_the_overall_mean():
    rng, rows, features = np.random.default_rng(0), [], {"lucky": {"category": "phones"}}
    for category, rate in {"food": 0.4, "phones": 0.05}.items():
        for item in (f"{category}{n}" for n in range(10)):
            features[item] = {"category": category}
            rows += [(f"u{n}", item, 0, "click") for n in range(100)]
            rows += [(f"u{n}", item, 9, "order") for n in range(rng.binomial(100, rate))]
    rows += [("u0", "lucky", 0, "click"), ("u0", "lucky", 9, "order")]
    items, categories = ["lucky", "a", "b", "c", "d"], ["phones", "phones", "food", "toys", None]
    values = values_of(rows, "orders", items, categories, now=HOUR, features=features)
    np.testing.assert_allclose(values, [0.05, 0.05, 0.4, 0.225, 0.225], atol=0.03)
    assert values[0] > values[1]


def test_a_behaviour_that_most_clicks_lack_still_tells_items_apart():
    carts = [
        (*row[:4], {"cart": 1}) if row[3] == "behaviour" else row
        for row in visits()
        if row[3] != "behaviour" or row[4]["dwell"] > 12
    ]
    np.testing.assert_allclose(values_of(carts, "engagement"), CONVERSION, atol=0.04)


def test_clicks_whose_features_were_evicted_do_not_count_as_featureless():
    old = [("bot", "cheap", n, "click", {"dwell": 60, "noise": 0.5}) for n in range(1500)]
    crowd = [("bot", "dull", 2000 + n, "behaviour") for n in range(1100)]
    with_bot = values_of([*old, *crowd, *visits()], "engagement")
    np.testing.assert_allclose(with_bot, values_of(visits(), "engagement"))


@pytest.mark.parametrize("objective", ["engagement", "orders", "revenue"])
def test_one_click_and_its_order_are_enough(objective):
    rows = [("u", "a", 0, "click", {"dwell": 3}), ("u", "a", 9, "order", None, 1.0)]
    np.testing.assert_allclose(values_of(rows, objective, ["a", "b"], now=HOUR), 1)


@pytest.mark.parametrize(
    ("objective", "rows", "missing"),
    [
        ("engagement", without("behaviour", visits()), "needs post-click behaviours"),
        ("engagement", without("order", visits()), "needs orders, and no click"),
        ("orders", without("order", visits()), "needs orders, and no click"),
        ("orders", [("u", "a", 0, "impression")], "needs orders, and no click"),
        ("engagement", [("u", "a", 0, "impression")], "needs post-click behaviours"),
        ("orders", visits()[:300], "still open"),
        ("revenue", [row[:5] for row in visits()], "no amounts or prices"),
    ],
    ids=range(7),
)
def test_the_error_says_what_is_missing(objective, rows, missing):
    with pytest.raises(
        ValueError, match=f"objective={objective} .*{missing}|objective={objective} {missing}"
    ):
        train_value_model(sample_of(rows), objective, HOUR, 0)


def purchases(item, amount, users):
    return [(user, item, HOUR, "order", None, amount) for user in users]


def test_an_amount_counts_in_full_only_if_a_price_or_several_buyers_vouch_for_it():
    rows = [
        *(row for n in range(20) for row in purchases(f"i{n}", 10.0 + n, [f"u{n}-{m}" for m in range(40)])),
        *purchases("bulk", 1e6, ["whale"]),
        *purchases("i0", 1e6, ["other whale"]),
        *purchases("sofa", 900.0, "abc"),
        *purchases("piano", 5000.0, "d"),
    ]
    items, prices = ["bulk", "i0", "sofa", "piano"], [np.nan, np.nan, np.nan, 5000]
    catalogue = {"piano": {"price": "5000"}}
    bulk, staple, *dear = values_of(rows, "revenue", items, prices=prices, now=3 * HOUR, features=catalogue)
    assert bulk < 100
    assert staple < 15
    np.testing.assert_allclose(dear, [900, 5000], rtol=0.05)


def test_one_loyal_buyer_does_not_set_an_items_conversion():
    loyal = [
        ("fan", "bait", -n * HOUR + delay, kind)
        for n in range(300)
        for delay, kind in ((0, "click"), (9, "order"))
    ]
    assert values_of([*loyal, *visits()], "orders")[0] < values_of(visits(), "orders")[0] + 0.003
