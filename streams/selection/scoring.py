"""Builds each shelf's problem from aggregates, models and sampled users. The shelves share one scoring."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from ...models.arrays import Floats, Indices
from ...models.data.counters import RealtimeFeatures
from ...models.gnn import pooling
from ...models.gnn.encoder import unit
from ...models.model import ClickModel
from ...models.response.model import ItemRates
from ..records.catalogue import Catalogue
from ..records.fields import Fields
from ..serving.snapshot import ScoredItems
from ..state.aggregates import Aggregates, add
from ..state.models import Centres, Models
from ..state.user_sample import FrozenUserSample
from . import exploration
from .candidates import FEWEST, EligibleItems, catalogue_column, choose_candidates
from .problem import SelectionProblem
from .rows import Rows
from .shop import Shelf

# An item being explored keeps its place for the period, while it ranks within so many times the places.
_EXPLORING_SLACK = 3


@dataclass(frozen=True)
class _Candidates:
    """One shelf's, among all the available items."""

    places: Indices
    weights: Floats  # the value per click, boosted
    boosts: Floats
    spread: Floats | None
    exploring: list[str]


def build_problems(
    aggregates: Aggregates,
    sample: FrozenUserSample,
    models: Models | None,
    shelves: Sequence[Shelf],
    wanted: Collection[str] = (),
) -> list[SelectionProblem]:
    """Score the shelves' candidates, among which are the `wanted` items where they are eligible."""
    first, period = shelves[0], shelves[0].settings.ingest.period
    if not aggregates.has_items:  # a new shop starts from its catalogue
        aggregates = Aggregates.blank(first.eligibility.now, period)
    # A pin alone does not make an item known, or a mistyped one would be published.
    held = set(wanted).union(*(shelf.wanted.difference(shelf.rules.placed) for shelf in shelves))
    catalogue, clock = first.eligibility.catalogue, aggregates.clock
    items = EligibleItems.available(aggregates, first.eligibility, held)
    fields, counts = first.eligibility.fields(items.items), aggregates.item_counts.at(clock.now)
    rates = None
    if models and (response := models.response_model):
        listed = np.array([item in catalogue for item in items.items], bool)
        rates = response.item_rates(items.keys, counts, aggregates.showing_counts, clock, listed)
    objectives = [
        models.objective_for(shelf.settings.model.objective) if models else "clicks" for shelf in shelves
    ]
    worth = {name: _value_per_click(items, aggregates, models, catalogue, name) for name in set(objectives)}
    leading = rates if models and models.trust >= exploration.LEADING_TRUST else None
    chosen = [
        _candidates(items, fields, leading, worth[name], aggregates, shelf, wanted, FEWEST // len(shelves))
        for shelf, name in zip(shelves, objectives, strict=True)
    ]

    union = np.unique(np.concatenate([each.places for each in chosen]))
    means = _group_means(aggregates, models.click_model) if models else np.zeros((1, 1), np.float32)
    sizes = aggregates.group_sizes(len(means))
    features = RealtimeFeatures.of(
        items.keys[union], counts, aggregates.group_item_counts, sizes, means, period
    )
    rates, members = rates and rates.take(union), None
    if models and len(union):
        rows = Rows(models, features, rates, sample, clock, first.settings.shelf)
        (clicks, users, groups), by_group = rows.for_solver(), rows.by_group
        members = rows.members if first.settings.shelf.selection == "members" else None
    else:  # the fallback: a count with a half-life of one period holds 1 / ln 2 periods of clicks
        trend = items.trend[union] * np.log(2) / max(sizes.sum(), 1)
        by_group = np.tile(trend.astype(np.float32), (len(sizes) + 1, 1))
        clicks, users, groups = by_group[:-1], np.maximum(sizes, 1), np.arange(len(sizes))

    def problem(shelf: Shelf, own: _Candidates, objective: str, traffic: float) -> SelectionProblem:
        columns = np.searchsorted(union, own.places)
        return SelectionProblem(
            scored=ScoredItems(
                items=[items.items[place] for place in own.places],
                features=features.take(columns),
                weights=own.weights,
                scores=by_group.take(columns, axis=1) * own.weights,
                clock=clock,
                watermark=aggregates.time,
                rates=rates and rates.take(columns),
                positions=models.position_weights(shelf.settings.shelf.w) if models else None,
                spread=own.spread,
            ),
            preferences=clicks.take(columns, axis=1) * own.weights,
            steering=own.boosts,
            sizes=users * traffic,
            groups=groups,
            members=members,
            exploring=own.exploring,
            objective=objective,
            model_version=models.version if models else None,
            forecast_version=models.forecast_version if models else None,
            centres=Centres(models.click_model.encoder.version, unit(means)) if models else None,
            events=aggregates.events,
            aggregates=aggregates,
        )

    return list(map(problem, shelves, chosen, objectives, _traffic(aggregates, shelves)))


def _candidates(
    items: EligibleItems,
    fields: Fields,
    rates: ItemRates | None,
    worth: Floats,
    aggregates: Aggregates,
    shelf: Shelf,
    wanted: Collection[str],
    fewest: int,
) -> _Candidates:
    """`rates` are given where the response model leads."""
    places, settings = np.flatnonzero(shelf.eligibility.admits(fields)), shelf.settings.shelf
    eligible, boosts = items.take(places), shelf.eligibility.boosts(fields)[places]
    weights, appeal, spread = worth[places] * boosts, eligible.trend, None
    if rates:
        rates = rates.take(places)
        uncertain = _uncertain(eligible, rates, weights, shelf)
        appeal, spread = exploration.optimistic_rates(rates), exploration.spread(rates, uncertain, settings)
        exploring = [eligible.items[place] for place in uncertain]
    else:
        exploring = exploration.untried_items(eligible, aggregates, shelf.settings)
    held = shelf.wanted.union(wanted, shelf.rules.placed, exploring, eligible.items[: settings.k])
    chosen = choose_candidates(fields, places, appeal * weights, held, shelf, fewest)
    return _Candidates(
        places[chosen],
        weights[chosen].astype(np.float32),
        boosts[chosen].astype(np.float32),
        None if spread is None else spread[chosen],
        exploring,
    )


def _uncertain(eligible: EligibleItems, rates: ItemRates, weights: Floats, shelf: Shelf) -> Indices:
    settings, explored = shelf.settings.shelf, set(shelf.explored)
    if not explored:
        return exploration.uncertain_items(eligible, rates, weights, settings)
    wider = structs.replace(settings, explore=_EXPLORING_SLACK * settings.explore)
    hopeful = exploration.uncertain_items(eligible, rates, weights, wider)
    # An item that has never been shown need not wait for the next period.
    waits = [eligible.items[place] not in explored and eligible.showings[place] >= 1 for place in hopeful]
    return hopeful[np.argsort(waits, kind="stable")][: round(settings.explore * settings.k)]


def _traffic(aggregates: Aggregates, shelves: Sequence[Shelf]) -> list[float]:
    """Each shelf's windows, over those of the rows, which take every showing to be on the first shelf.

    A shelf that has not been shown yet is valued as if it were the only one.
    """
    windows = np.array([aggregates.exposure(shelf.name, [])[0] for shelf in shelves])
    widths = np.array([shelf.settings.shelf.w for shelf in shelves])
    return [float(count * widths[0] / (windows @ widths)) if count >= 1 else 1.0 for count in windows]


def _value_per_click(
    items: EligibleItems, aggregates: Aggregates, models: Models | None, catalogue: Catalogue, objective: str
) -> Floats:
    """What a click on each item adds to the objective."""
    weights = catalogue_column(items.items, catalogue, "value", 1)
    if models is None or (value_model := models.value_models.get(objective)) is None:
        return weights
    streamed = objective == models.objective and aggregates.value_version == models.value_version
    labels = aggregates.label_sums if streamed and len(aggregates.label_sums.keys) else None
    prices = catalogue_column(items.items, catalogue, "price", np.nan)
    return weights * value_model.on_clock(aggregates.clock).per_click(
        items.keys, labels, items.categories, prices
    )


def _group_means(aggregates: Aggregates, model: ClickModel) -> Floats:
    """The moving average: where training left it, and what the folds have added under the same encoder."""
    current = aggregates.encoder_version == model.encoder.version
    tick = model.period / pooling.TICKS
    pooled = add([model.pooled, aggregates.pooled], aggregates.clock, tick) if current else model.pooled
    return pooling.means(pooled, model.encoder.centres)
