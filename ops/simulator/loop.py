"""Closed-loop evaluation: a policy serves the simulated shop, and the engine folds the resulting events."""

import copy
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec import structs

from ...models.data.sample import Progress, no_progress
from ...streams.embedded import Engine
from ...streams.records.catalogue import Catalogue
from ...streams.records.events import TYPES, Events
from ...streams.records.kset import KSet
from ...streams.serving.policies import Policy, window_items
from ...streams.settings import Settings
from ...streams.state.setup import Setup
from ..backtest.paper import forecast_policy
from ..backtest.top_k import ShelfConstraints
from .settings import ShopSettings
from .shop import Outcome, Shop, Windows

PolicyFactory = Callable[[Engine], Policy]  # selects the coming period's policy


def comb_k(engine: Engine) -> Policy:
    engine.select()
    return engine.broadcast.policy


def comb_k_with(**changes: object) -> PolicyFactory:
    """Comb-K under other settings than the warm-up's, so that two strategies can share one trained model."""

    def strategy(engine: Engine) -> Policy:
        setup = structs.replace(engine.setup, settings=engine.setup.settings.updated(**changes))
        if setup != engine.setup:
            engine.configure(setup)
        return comb_k(engine)

    return strategy


def top_k(engine: Engine) -> Policy:
    """The K highest totals of the same scores, with the same personal windows."""
    engine.select()  # moves the centres, as it does under comb-K
    return forecast_policy(engine, engine.problem(), engine.setup.settings, top_k=True)


def trending(engine: Engine) -> Policy:
    """The K items with the most decayed clicks, under the rules. Everyone sees the first W."""
    constraints = ShelfConstraints.of(engine)
    return constraints.top_k(constraints.eligible.trend)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The schedule of a closed-loop run, and which events the engine gets."""

    warm_up: int = 24  # periods of site-wide browsing, after which the engine trains
    periods: int = 12  # served after that
    retrain: int | None = None  # periods between further trainings
    impressions: bool = False  # whether the shop sends them
    site_impressions: bool = True  # whether it sends those of the rest of the site too, if it sends any
    first_kset: Sequence[str] = ()  # fills the warm-up's windows, so that the shop never sends other events
    site_wide: bool = False  # the engine goes on learning from browsing, and not from its own shelf
    browse: bool = False  # visitors also browse while they are served, and the engine learns from both

    def __post_init__(self) -> None:
        if self.site_wide and self.browse:
            raise ValueError("site_wide withholds the shelf's events and browse sends them: set one of them")


@dataclass(frozen=True)
class LoopResult:
    """One strategy's results."""

    actual: Outcome  # counted from the shelf's events
    periods: list[Outcome]  # expected values, which have no sampling noise
    kset: KSet | None  # the engine's last
    catalogue: Catalogue

    @property
    def expected(self) -> Outcome:
        return sum(self.periods, Outcome())


@dataclass(frozen=True)
class Period:
    """One period on the shelf."""

    actual: Outcome
    expected: Outcome
    events: Events  # what the shop sends


def closed_loop(
    shop_settings: ShopSettings | Shop,
    settings: Settings,
    plan: Plan,
    strategies: Mapping[str, PolicyFactory] | None = None,
    progress: Progress = no_progress,
) -> dict[str, LoopResult]:
    """Run each strategy, by default "comb-k" alone, from one warm-up and against the same shoppers.

    For shelf effects or a matrix's tastes, give a `Shop` in place of its settings. It is left unchanged.
    """
    shop = copy.deepcopy(shop_settings) if isinstance(shop_settings, Shop) else Shop(shop_settings)
    if settings.ingest.period != shop.settings.period:
        raise ValueError(
            f"period={settings.ingest.period:g}s is not the shop's, {shop.settings.period:g}s: "
            "give both the same"
        )
    results = {}
    with TemporaryDirectory(prefix="combk-") as scratch:
        warm = Path(scratch, "warm")
        with Engine(warm) as engine:
            _warm_up(engine, shop, settings, plan, progress)
        for number, (name, strategy) in enumerate((strategies or {"comb-k": comb_k}).items()):
            with Engine(shutil.copytree(warm, Path(scratch, str(number)))) as engine:
                results[name] = _run(engine, copy.deepcopy(shop), plan, strategy, name, progress)
    return results


def warm_up_events(shop: Shop, settings: Settings, plan: Plan, progress: Progress = no_progress) -> Events:
    """Advance the shop through the warm-up, and return what it sends."""
    rng, periods = np.random.default_rng(settings.model.seed), []
    items = np.array(plan.first_kset)

    def at_random(users: list[str]) -> Windows:
        return [rng.choice(items, min(settings.shelf.w, len(items)), replace=False).tolist() for _ in users]

    for period in range(plan.warm_up):
        progress("Simulating shoppers", period / plan.warm_up)
        periods.append(
            shop.serve(at_random, impressions=plan.impressions, browse=plan.browse)
            if plan.first_kset
            else shop.browse(impressions=plan.impressions)
        )
    return _sent(Events.concat(periods), plan)


def play_period(shop: Shop, plan: Plan, windows: Callable[[list[str]], Windows]) -> Period:
    """Advance the shop by a period in which its visitors get these windows."""
    # The copy shares the shoppers' memory, so that its windows go on tiring them.
    served = copy.deepcopy(shop, {id(shop.memory): shop.memory}) if plan.site_wide else shop
    events = served.serve(windows, impressions=plan.impressions, browse=plan.browse)
    sent = shop.browse(impressions=plan.impressions) if plan.site_wide else events
    return Period(_count(events[events.source == "shelf"]), served.expected, _sent(sent, plan))


def _sent(events: Events, plan: Plan) -> Events:
    if plan.site_impressions:
        return events
    return events[(events.source == "shelf") | (events.type != TYPES.index("impression"))]


def _warm_up(engine: Engine, shop: Shop, settings: Settings, plan: Plan, progress: Progress) -> None:
    events = warm_up_events(shop, settings, plan, progress)
    # The catalogue lists coming items too, as a merchant's does. Their start times keep them off the shelf.
    later = copy.deepcopy(shop)
    for _ in range(plan.periods):
        later.serve(lambda users: [[]] * len(users))
    engine.configure(Setup(settings, later.catalogue()))
    engine.fold(events)
    progress("Simulating shoppers", 1)
    engine.train(progress)


def _run(
    engine: Engine, shop: Shop, plan: Plan, strategy: PolicyFactory, name: str, progress: Progress
) -> LoopResult:
    def windows(users: list[str]) -> Windows:
        return window_items(strategy(engine), engine.users(users))

    actual, periods = Outcome(), []
    for period in range(plan.periods):
        if period and plan.retrain and period % plan.retrain == 0 and strategy is not trending:
            engine.train()
        played = play_period(shop, plan, windows)
        actual += played.actual
        periods.append(played.expected)
        engine.fold(played.events)
        progress(f"Serving {name}", (period + 1) / plan.periods)
    return LoopResult(actual, periods, engine.live, engine.setup.items)


def _count(events: Events) -> Outcome:
    clicks, orders = (events.type == TYPES.index(kind) for kind in ("click", "order"))
    return Outcome(float(clicks.sum()), float(orders.sum()), float(events.amount[orders].sum()))
