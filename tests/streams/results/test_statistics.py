import numpy as np
import pytest
from scipy import linalg, stats

from benchmarks.experiments import peeking
from combk.streams.records.experiments import Experiment
from combk.streams.results import outliers
from combk.streams.results.experiments import report
from combk.streams.settings import DAY
from combk.streams.state.arm_sums import ArmSums
from combk.streams.state.ledgers import ENROLMENT

ARMS = {"combk": 0.7, "trending": 0.3}  # the control is stored first


def shoppers(count=4000, lift=0.0, treated=0.7, seed=0):
    rng, users = np.random.default_rng(seed), np.zeros(count, ENROLMENT)
    users["arm"], rates = rng.random(count) < treated, rng.lognormal(0, 1, count)
    users["covariates"][:, :2] = rng.poisson(4 * rates, (2, count)).T
    users["outcomes"][:, 0] = rng.poisson(2 * rates * (1 + lift * users["arm"]))
    return users


def read(users, measure="clicks", now=7 * DAY, **keys):
    experiment = Experiment(name="test", arms=ARMS, **keys)
    return report(experiment, ArmSums.of(experiment, users, np.ones(len(users)), now), measure, now)


def test_fixed_horizon_figures_are_scipys():
    users = shoppers(lift=0.1)
    clicks, treated = users["outcomes"][:, 0], users["arm"] == 1
    design = np.column_stack((np.ones(len(users)), users["covariates"][:, :2]))
    residuals = clicks - design @ linalg.lstsq(design, clicks)[0]
    own, control = (arm.figures["clicks"] for arm in read(users).arms)
    found = own.against_control
    assert (own.per_user, control.total) == pytest.approx((clicks[treated].mean(), clicks[~treated].sum()))
    for values, statistic in (
        (clicks, (own.per_user - control.per_user) / found.plain_standard_error),
        (residuals, found.difference / found.standard_error),
    ):
        assert statistic == pytest.approx(
            stats.ttest_ind(values[treated], values[~treated], equal_var=False)[0]
        )
    assert found.variance_removed > 0.7


def test_constant_looking_fools_a_t_test_and_not_the_verdict():
    shop = peeking.Shop(1500, {"combk": 0.8, "trending": 0.2}, "pareto")
    tests = np.array([peeking.play(shop, 0, np.random.default_rng(seed)) for seed in range(40)])
    assert tests[:, 0].mean() <= 0.05 < tests[:, 1].mean()


@pytest.mark.parametrize(
    ("options", "status", "winner", "words"),
    [
        ({"lift": 0.3}, "decided", "combk", "combk did better than trending"),
        ({"lift": 200, "count": 200}, "decided", "combk", "or more)"),
        ({"lift": -0.3}, "decided", "trending", "trending did better than combk"),
        ({"lift": 0.05}, "undecided", None, "a verdict is likely in"),
        ({"count": 40}, "waiting", None, "too few"),
        ({"lift": 0.3, "treated": 0.76}, "mismatch", None, "Do not trust it"),
    ],
)
def test_the_verdict(options, status, winner, words):
    said = read(shoppers(**options))
    assert (said.status, said.winner) == (status, winner)
    assert words in said.verdict


def test_the_time_that_it_foretells_is_about_enough():
    said = read(users := shoppers(lift=0.05))
    times = 1 + said.seconds_left / (7 * DAY)
    assert times > 1.5
    assert read(np.tile(users, int(times) + 1)).status == "decided"


def test_orders_without_amounts_are_named():
    users = shoppers()
    users["outcomes"][:, 1] = 1
    assert "orders need an `amount`" in read(users, "revenue").verdict


def test_a_dud_is_named_beyond_chance_and_a_low_place_is_not_one():
    rng, weights = np.random.default_rng(0), outliers.band_weights([place**-0.7 for place in range(1, 41)])
    showings = np.zeros((300, len(weights)))
    showings[np.arange(300), rng.integers(1, 8, 300)] = rng.choice([30, 3000, 30_000], 300)
    expected, is_dud = showings @ weights * 0.05, np.arange(300) < 30
    named = outliers.duds(rng.poisson(expected * np.where(is_dud, 0.1, rng.uniform(0.5, 1.5, 300))), expected)
    assert not (named & ~is_dud).any()
    assert named[is_dud & (expected > 60)].all()
    assert not named[expected < 5].any()
