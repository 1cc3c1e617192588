"""Pacing alone: the selector's prices, with the true click rates in place of the model's."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec import structs
from scipy.optimize import linprog
from scipy.sparse import coo_array, vstack

from combk.ops.simulator.settings import START, ShopSettings
from combk.ops.simulator.shop import Shop
from combk.streams.embedded import Engine
from combk.streams.records.catalogue import Item
from combk.streams.records.events import CLICK, ORDER, Events
from combk.streams.selection.pacing import Pacing, expecting, reprice
from combk.streams.settings import HOUR, Settings
from combk.streams.state.setup import Setup

USERS, ITEMS, W = 600, 50, 4
POSITIONS = np.arange(1, W + 1) ** -0.7
PERIODS, SOLVES = 48, 6  # solves in a period
VISITS = 2000  # in an average period
CASES = {
    "steady traffic": (0.0, 0.4),
    "a daily cycle": (0.6, 0.4),
    "scarcer stock": (0.0, 0.15),
}  # swing, stock


@dataclass(frozen=True)
class Deal:
    """Half of the items have only `supply` times what they would sell without a limit."""

    chances: np.ndarray  # (users, items) of a click in the first place
    conversion: np.ndarray
    prices: np.ndarray
    activity: np.ndarray  # each user's share of the visits
    traffic: np.ndarray  # the expected visits from each solve to the next
    visitors: list[np.ndarray]
    stock: np.ndarray

    @classmethod
    def drawn(cls, seed: int, swing: float, supply: float) -> "Deal":
        rng, shop = (
            np.random.default_rng(seed),
            Shop(ShopSettings(users=USERS, items=ITEMS, new_items=0, seed=seed)),
        )
        chances = shop.click_chances([f"u{n}" for n in range(USERS)])
        conversion, prices = (
            rng.uniform(0.1, 0.3, ITEMS),
            np.array([each.price for each in shop.catalogue().values()]),
        )
        activity = rng.dirichlet(np.ones(USERS))
        hours = np.arange(PERIODS * SOLVES) / SOLVES
        traffic = VISITS / SOLVES * (1 + swing * np.sin(2 * np.pi * (hours / 24 + rng.random())))
        visitors = [rng.choice(USERS, count, p=activity) for count in rng.poisson(traffic)]
        windows = np.argsort(-chances * conversion * prices, axis=1)[:, :W]
        units = (
            np.take_along_axis(chances * conversion, windows, 1)
            * POSITIONS
            * activity[:, None]
            * traffic.sum()
        )
        stock = np.ceil(supply * np.bincount(windows.ravel(), units.ravel(), ITEMS)) + 1
        return cls(
            chances,
            conversion,
            prices,
            activity,
            traffic,
            visitors,
            np.where(rng.permutation(ITEMS) % 2, stock, np.inf),
        )

    def best_plan(self) -> float:
        """The LP over every user, item and place, knowing who came."""
        visits = np.bincount(np.concatenate(self.visitors), minlength=USERS)
        units = ((visits[:, None] * self.chances * self.conversion)[:, :, None] * POSITIONS).ravel()
        user, item, place = (each.ravel() for each in np.indices((USERS, ITEMS, W)))
        columns, ones, scarce = (
            np.arange(len(units)),
            np.ones(len(units)),
            np.flatnonzero(np.isfinite(self.stock)),
        )
        once = [
            coo_array((ones, (user * W + place, columns))),
            coo_array((ones, (user * ITEMS + item, columns))),
        ]
        rows = vstack([*once, coo_array((units, (item, columns))).tocsr()[scarce]])
        limits = np.append(np.ones(USERS * (W + ITEMS)), self.stock[scarce])
        return -linprog(-units * self.prices[item], rows, limits, method="highs-ipm").fun


def play(deal: Deal, seed: int, engine: Engine | None) -> float:
    """Return the expected revenue of the windows shown. Without an engine, nothing is paced."""
    rng, names = np.random.default_rng([seed, 1]), np.array([f"sku{n}" for n in range(ITEMS)], object)
    left, factors, pacing, revenue = deal.stock.copy(), np.ones(ITEMS), Pacing(), 0.0
    worth = deal.chances * deal.conversion * deal.prices
    for step, visitors in enumerate(deal.visitors):
        rows = []
        for number, user in enumerate(visitors):
            window = np.argsort(-worth[user] * factors * (left > 0))[:W]
            revenue += worth[user, window] @ POSITIONS
            time = START + (step + (number + 1) / len(visitors)) * HOUR / SOLVES
            for item in window[rng.random(W) < deal.chances[user, window] * POSITIONS]:
                ordered = rng.random() < deal.conversion[item]
                rows += [
                    (f"u{user}-{step}", names[item], time, kind) for kind in (CLICK, ORDER)[: 1 + ordered]
                ]
                left[item] -= ordered
        if engine:
            engine.fold(
                Events.of(**dict(zip(("user", "item", "time", "type"), zip(*rows, strict=True), strict=True)))
            )
            pacing = _repriced(engine, pacing, deal, deal.traffic[step] * SOLVES)
            factors = np.array([pacing.items[name].factor if name in pacing.items else 1 for name in names])
    return revenue


def measure() -> list[dict]:
    rows = []
    for case, given in CASES.items():
        shares = []
        for seed in range(3):
            deal = Deal.drawn(seed, *given)
            with TemporaryDirectory() as scratch, Engine(Path(scratch, "state")) as engine:
                engine.configure(Setup(Settings.of(k=ITEMS, w=W), _catalogue(deal)))
                shares.append(np.array([play(deal, seed, engine), play(deal, seed, None)]) / deal.best_plan())
        (paced, unpaced), worst = np.mean(shares, axis=0).tolist(), float(np.min(shares, axis=0)[0])
        rows.append({"case": case, "paced": paced, "its worst seed": worst, "until sold out": unpaced})
    return rows


def _catalogue(deal: Deal) -> dict[str, Item]:
    end = datetime.fromtimestamp(START + PERIODS * HOUR, UTC)
    stocks = (None if np.isinf(stock) else stock for stock in deal.stock.tolist())
    return {f"sku{n}": Item(f"sku{n}", stock=stock, end=end) for n, stock in enumerate(stocks)}


def _repriced(engine: Engine, pacing: Pacing, deal: Deal, visits: float) -> Pacing:
    """How many units a click sells is still learnt, and the traffic to come is not known."""
    shop, problem = engine.shop(), engine.problem()
    columns = [int(item.removeprefix("sku")) for item in problem.items]
    weights = (deal.conversion * deal.prices)[columns].astype(np.float32)
    problem = replace(
        problem,
        scored=structs.replace(problem.scored, weights=weights, positions=POSITIONS),
        preferences=(deal.chances[:, columns] * weights).astype(np.float32),
        sizes=deal.activity * visits,
        groups=np.arange(USERS),
    )
    pacing = reprice(pacing, shop, shop.shelves(), [problem])
    return expecting(pacing, shop.shelves(), [pacing.steer(problem)], [problem.items])
