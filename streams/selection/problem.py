"""Builds the selection problem: from aggregates, models and sampled users to the solver's matrices."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...models.arrays import Floats, Indices
from ...models.data.counters import RealtimeFeatures
from ...models.gnn import pooling
from ...models.gnn.encoder import unit
from ...models.model import ClickModel
from ...solver import objective
from ..serving.snapshot import ScoredItems, ServingSnapshot
from ..settings import Settings
from ..state.aggregates import Aggregates, add
from ..state.models import Centres, Models
from ..state.user_sample import FrozenUserSample
from . import exploration
from .candidates import EligibleItems, catalogue_column, choose_candidates
from .eligibility import Eligibility
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class SelectionProblem:
    """The solver's input. A row is a sampled user, a whole group, or the users not seen yet."""

    scored: ScoredItems  # the candidates, from the most trending down
    preferences: Floats  # (rows, candidates) in units of the objective
    sizes: Floats  # (rows,) users that each row stands for
    groups: Indices  # (rows,) the group of each row; P for users not seen yet
    categories: list[str | None]
    exploring: list[str]  # candidates for the exploration slots
    objective: str
    model_version: int | None
    forecast_version: int | None
    centres: Centres | None
    events: int

    @classmethod
    def of(cls, snapshot: ServingSnapshot) -> "SelectionProblem":
        """The problem that a snapshot alone can give: its own items, for whole groups."""
        kset = snapshot.kset
        columns = {item: column for column, item in enumerate(kset.items)}
        scored = snapshot.scored.take(np.array([columns[item] for item in snapshot.trending], np.int64))
        return cls(
            scored=scored,
            preferences=scored.scores[:-1],
            sizes=np.maximum(scored.features.sizes, 1),
            groups=np.arange(len(kset.groups)),
            categories=[None] * len(kset.items),
            exploring=[kset.items[index] for index in kset.exploring],
            objective=kset.objective,
            model_version=kset.model_version,
            forecast_version=snapshot.forecast_version,
            centres=None,
            events=kset.events,
        )

    @property
    def items(self) -> list[str]:
        return self.scored.items

    def value(self, columns: Indices, w: int) -> float:
        """What the windows deliver from these candidates."""
        if not (width := min(w, len(columns))):
            return 0.0
        positions = self.scored.position_weights(width)
        return objective(self.preferences, columns, width, self.sizes, positions=positions)


def build_problem(
    aggregates: Aggregates,
    sample: FrozenUserSample,
    models: Models | None,
    eligibility: Eligibility,
    wanted: Collection[str],
    settings: Settings,
) -> SelectionProblem:
    """Score the candidates, among which are the `wanted` and pinned items unless they are ineligible."""
    shelf, wanted = settings.shelf, {*wanted, *eligibility.rules.pinned}
    if not aggregates.has_items:  # a new shop starts from its catalogue
        aggregates = Aggregates.blank(eligibility.now, settings.ingest.period)
    eligible = EligibleItems.of(aggregates, eligibility, wanted)
    weights, clock = _value_per_click(eligible, aggregates, models, eligibility), aggregates.clock
    counts, response = aggregates.item_counts.at(clock.now), models.response_model if models else None
    listed = np.array([item in eligibility.catalogue for item in eligible.items], bool)
    showings = aggregates.showing_counts
    rates = response.item_rates(eligible.keys, counts, showings, clock, listed) if response else None
    if rates and models and models.trust >= exploration.LEADING_TRUST:
        uncertain = exploration.uncertain_items(eligible, rates, weights, shelf)
        appeal, spread = exploration.optimistic_rates(rates), exploration.spread(rates, uncertain, shelf)
        exploring = [eligible.items[place] for place in uncertain]
    else:
        appeal, spread = eligible.trend, None
        exploring = exploration.untried_items(eligible, aggregates, settings)
    wanted |= {*exploring, *eligible.items[: shelf.k]}
    chosen = choose_candidates(eligible, appeal * weights, wanted, shelf.k, eligibility)

    means = _group_means(aggregates, models.click_model) if models else np.zeros((1, 1), np.float32)
    sizes, weights = aggregates.group_sizes(len(means)), weights[chosen].astype(np.float32)
    features = RealtimeFeatures.of(
        eligible.keys[chosen], counts, aggregates.group_item_counts, sizes, means, settings.ingest.period
    )
    rates = rates and rates.take(chosen)
    if models and len(chosen):
        expected = Rows(models, features, rates, sample, clock, shelf)
        clicks, users, groups = expected.for_solver()
        scores, rows = expected.by_group * weights, (clicks * weights, users, groups)
    else:  # the fallback: a count with a half-life of one period holds 1 / ln 2 periods of clicks
        trend = eligible.trend[chosen] * weights * np.log(2) / max(sizes.sum(), 1)
        scores = np.tile(trend.astype(np.float32), (len(sizes) + 1, 1))
        rows = scores[:-1], np.maximum(sizes, 1), np.arange(len(sizes))
    return SelectionProblem(
        scored=ScoredItems(
            items=[eligible.items[place] for place in chosen],
            features=features,
            weights=weights,
            scores=scores,
            clock=clock,
            watermark=aggregates.time,
            rates=rates,
            positions=models.position_weights(shelf.w) if models else None,
            spread=None if spread is None else spread[chosen],
        ),
        preferences=rows[0],
        sizes=rows[1],
        groups=rows[2],
        categories=[eligible.categories[place] for place in chosen],
        exploring=exploring,
        objective=models.objective if models else "clicks",
        model_version=models.version if models else None,
        forecast_version=models.forecast_version if models else None,
        centres=Centres(models.click_model.encoder.version, unit(means)) if models else None,
        events=aggregates.events,
    )


def _value_per_click(
    eligible: EligibleItems, aggregates: Aggregates, models: Models | None, eligibility: Eligibility
) -> Floats:
    """What a click on each item adds to the objective."""
    weights = catalogue_column(eligible.items, eligibility.catalogue, "value", 1)
    if models is None or models.value_model is None:
        return weights
    current = aggregates.value_version == models.value_version and len(aggregates.label_sums.keys)
    labels = aggregates.label_sums if current else None
    prices = catalogue_column(eligible.items, eligibility.catalogue, "price", np.nan)
    value_model = models.value_model.on_clock(aggregates.clock)
    return weights * value_model.per_click(eligible.keys, labels, eligible.categories, prices)


def _group_means(aggregates: Aggregates, model: ClickModel) -> Floats:
    """The moving average: where training left it, and what the folds have added under the same encoder."""
    current = aggregates.encoder_version == model.encoder.version
    tick = model.period / pooling.TICKS
    pooled = add([model.pooled, aggregates.pooled], aggregates.clock, tick) if current else model.pooled
    return pooling.means(pooled, model.encoder.centres)
