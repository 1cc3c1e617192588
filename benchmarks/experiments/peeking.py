"""Simulated tests that are looked at after every period, through the product's own sums and report.

Shoppers differ in how often they come and in what they spend, enter at their first visit, and keep coming.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from combk.streams.records.experiments import Experiment
from combk.streams.results.experiments import report
from combk.streams.state.arm_sums import ArmSums
from combk.streams.state.ledgers import ENROLMENT, PRE_PERIOD_DAYS

TESTS, PERIODS = 1000, 20
LIFT = 0.15  # in the chance of an order, for every arm but the control
CLICKS_PER_VISIT, ORDERS_PER_VISIT = 2.0, 0.15


@dataclass(frozen=True)
class Shop:
    users: int
    arms: dict[str, float]
    tail: str  # of an order's amount

    def amounts(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The Pareto has no variance."""
        return 20 * (rng.lognormal(0, 1.5, count) if self.tail == "lognormal" else 1 + rng.pareto(1.5, count))


SHOPS = (
    Shop(4000, {"combk": 0.5, "trending": 0.5}, "lognormal"),
    Shop(4000, {"combk": 0.9, "trending": 0.1}, "pareto"),
    Shop(2000, {"combk": 0.8, "own-first": 0.1, "trending": 0.1}, "lognormal"),
)


def measure() -> list[dict]:
    rows = []
    for number, shop in enumerate(SHOPS):
        equal, planted = (
            np.array(
                [play(shop, lift, np.random.default_rng([number, seed, lift > 0])) for seed in range(TESTS)]
            )
            for lift in (0, LIFT)
        )
        rows.append(
            {
                "shoppers": shop.users,
                "arms": "/".join(f"{share:.0%}" for share in shop.arms.values()),
                "amounts": shop.tail,
                "false winners": equal[:, 0].mean(),
                "by a t-test": equal[:, 1].mean(),
                "false mismatches": equal[:, 2].mean(),
                "covered at every look": planted[:, 3].mean(),
                "the same for orders": planted[:, 4].mean(),
                "bounded in the end": planted[:, 5].mean(),
                "lift in orders found": planted[:, 6].mean(),
            }
        )
    return rows


def faults(rows: list[dict]) -> list[str]:
    return [
        f"{row['arms']}: too many false winners, or too little coverage"
        for row in rows
        if row["false winners"] > 0.05 or min(row["covered at every look"], row["the same for orders"]) < 0.95
    ]


def play(shop: Shop, lift: float, rng: np.random.Generator) -> list[bool]:
    """Say what happened at any look: see `measure` for the order."""
    experiment = Experiment(name="test", arms=shop.arms)
    shares, users = experiment.shares, np.zeros(shop.users, ENROLMENT)
    users["arm"] = rng.choice(len(shares), shop.users, p=list(shares.values()))
    rates, spending = 0.25 * rng.lognormal(0, 1, shop.users), rng.lognormal(0, 0.5, shop.users)
    boosts = np.where(users["arm"] == list(shares).index(experiment.baseline), 1, 1 + lift)

    def act(visits: np.ndarray, boost: np.ndarray | float) -> np.ndarray:
        visitors, done = np.flatnonzero(visits), np.zeros((shop.users, 3))
        done[visitors, 0] = rng.poisson(CLICKS_PER_VISIT * visits[visitors])
        done[visitors, 1] = rng.poisson(ORDERS_PER_VISIT * (visits * boost)[visitors])
        buyers = visitors.repeat(done[visitors, 1].astype(int))
        done[:, 2] = np.bincount(buyers, shop.amounts(rng, len(buyers)), shop.users) * spending
        return done

    spans = np.diff([0, *PRE_PERIOD_DAYS])
    users["covariates"] = np.hstack(np.cumsum([act(rng.poisson(rates * days), 1) for days in spans], axis=0))
    entered, ever, missed = np.zeros(shop.users, bool), np.zeros(3, bool), np.zeros(2, bool)
    found_lift = False
    for period in range(PERIODS):
        entered |= (visits := rng.poisson(rates)) > 0
        users["outcomes"][:, :3] += act(visits, boosts)
        sums = ArmSums.of(experiment, users[entered], np.ones(entered.sum()), period)
        said = report(experiment, sums, "revenue", period + 1)
        *arms, control = said.arms
        revenue, orders = (
            [arm.figures[name].against_control for arm in arms] for name in ("revenue", "orders")
        )
        naive = [
            abs(arm.figures["revenue"].per_user - control.figures["revenue"].per_user)
            / each.plain_standard_error
            for arm, each in zip(arms, revenue, strict=True)
            if each
        ]
        decided = any(each and each.sign for each in revenue)  # for the control or against it, in any arm
        ever |= decided, max(naive, default=0) > norm.isf(0.025 / len(arms)), said.status == "mismatch"
        missed |= [
            any(
                each
                and each.low is not None
                and not each.low <= lift <= (np.inf if each.high is None else each.high)
                for each in measure
            )
            for measure in (revenue, orders)
        ]
        found_lift |= any(each and each.sign > 0 for each in orders)
    return [*ever, *~missed, all(each and each.high is not None for each in revenue), found_lift]
