"""Trains the models on the user sample."""

import logging
from collections.abc import Mapping

import msgspec

from ...models.data.sample import Progress, SideFeatures, TrainingSample, no_progress
from ...models.hashing import keys_of
from ..records.catalogue import Catalogue
from ..settings import Settings
from ..state.aggregates import Aggregates
from ..state.models import Models
from ..state.user_sample import FrozenUserSample

log = logging.getLogger(__name__)

UserFeatures = Mapping[str, Mapping[str, str]]


class ObjectiveError(ValueError):
    """The events lack what the objective needs."""


def sample_of(
    users_sampled: FrozenUserSample,
    aggregates: Aggregates,
    catalogue: Catalogue,
    user_features: UserFeatures,
    period: float,
) -> TrainingSample:
    users, states = users_sampled.read()
    clock = aggregates.clock
    return TrainingSample(
        users=users,
        histories=clock.histories(states.histories),
        share=users_sampled.share,
        now=clock.now,
        clock=clock,
        real_time=(states.histories, aggregates.time),
        period=period,
        item_features=_item_features(aggregates, catalogue),
        user_features=dict(zip(keys_of(user_features).tolist(), user_features.values(), strict=True)),
    )


def fit(
    sample: TrainingSample,
    previous: Models | None,
    events: int,
    settings: Settings,
    progress: Progress = no_progress,
) -> Models | None:
    """Return new models, or None if they would be no improvement.

    Raises ObjectiveError, before the costly part, if the events lack what the objective needs.
    """
    # torch and scikit-learn take seconds to import, and only training needs them.
    from ...models.training.pipeline import ModelRejectedError, train

    model, value = settings.model, None
    if model.objective != "clicks":
        from ...models.postclick.training import train_value_model

        try:
            value = train_value_model(sample, model.objective, settings.ingest.attribution_window, model.seed)
        except ValueError as error:
            raise ObjectiveError(error) from None
    version = previous.version + 1 if previous else 1
    try:
        clicks = train(
            sample,
            groups=model.groups,
            dimension=model.dimension,
            gamma=settings.ingest.gamma,
            strategy=model.strategy,
            device=model.device,
            seed=model.seed,
            previous=previous.click_model if previous else None,
            version=version,
            progress=progress,
        )
    except ModelRejectedError as reason:
        log.info("no new click model: %s", reason)
        if previous is None or not (value or previous.value_model):
            return None
        return msgspec.structs.replace(
            previous, version=version, value_model=value, value_version=version, events=events
        )
    return Models(
        version=version,
        click_model=clicks,
        forecast_version=version,
        value_model=value,
        value_version=version,
        events=events,
    )


def _item_features(aggregates: Aggregates, catalogue: Catalogue) -> SideFeatures:
    features = {key: {"category": category} for key, category in aggregates.categories.items()}
    for key, item in zip(keys_of(catalogue).tolist(), catalogue.values(), strict=True):
        own = {"category": item.category, "price": None if item.price is None else str(item.price)}
        features[key] = features.get(key, {}) | item.features | {n: v for n, v in own.items() if v}
    return features
