"""Trains the click model on a sample, and rejects one that should not be published."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ..arrays import all_finite
from ..data.clock import TrafficClock
from ..data.history import counted_clicks
from ..data.sample import Progress, TrainingSample, no_progress
from ..forecast.forecaster import FeatureNames
from ..gnn.train import NetworkSettings, NetworkTrainer, Strategy
from ..model import ClickModel, Quality
from . import evaluation
from .examples import build_examples, estimate_repeat_rate, newcomer_rates
from .forecast import fit_forecaster
from .params import DEFAULT_PARAMS, TrainingParams
from .snapshots import TrainingSnapshot, assign_and_pool, choose_spans


class ModelRejectedError(Exception):
    """There is no model to publish. The message says why."""


def train(
    sample: TrainingSample,
    *,
    groups: int,
    dimension: int,
    gamma: float,
    strategy: Strategy,
    device: str,
    seed: int,
    previous: ClickModel | None,
    version: int | None = None,
    params: TrainingParams = DEFAULT_PARAMS,
    progress: Progress = no_progress,
) -> ClickModel:
    """Return the model that follows `previous`. The same arguments give the same model.

    `version` numbers the new model's encoder. It defaults to the previous one's plus 1.
    Raises ModelRejectedError if the sample is too small, or the model is not finite or is worse than before.
    """
    clicks = np.count_nonzero(counted_clicks(sample.histories.entries))
    if clicks < params.min_clicks:
        raise ModelRejectedError(f"{clicks} clicks are too few to learn from: it takes {params.min_clicks}")
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={device} is not available to torch here: use --device cpu")
    if version is None:
        version = previous.encoder.version + 1 if previous else 1
    settings = NetworkSettings(min(groups, len(sample.users)), dimension, gamma, strategy, device)
    if previous and (previous.encoder.table.shape[1], previous.period) != (dimension, sample.period):
        previous = None
    previous = previous and _on_clock(previous, sample.clock)
    try:
        with _deterministic(seed):
            model = _train(sample, settings, version, previous, params, np.random.default_rng(seed), progress)
    except FloatingPointError:
        raise ModelRejectedError("the network's weights are not finite") from None
    if not all_finite(model):
        raise ModelRejectedError("the forecast's weights are not finite")
    return model


def _on_clock(model: ClickModel, clock: TrafficClock) -> ClickModel:
    """Move a model's times past the stretches that the clock has skipped since its training."""
    shift, checkpoint = max(clock.moment(model.time) - model.time, 0), model.checkpoint
    checkpoint = checkpoint and msgspec.structs.replace(checkpoint, time=checkpoint.time + shift)
    return msgspec.structs.replace(model, time=model.time + shift, checkpoint=checkpoint)


def _train(
    sample: TrainingSample,
    settings: NetworkSettings,
    version: int,
    previous: ClickModel | None,
    params: TrainingParams,
    rng: np.random.Generator,
    progress: Progress,
) -> ClickModel:
    names = FeatureNames.current(without=params.forecast.disabled_features)
    spans = choose_spans(sample, params.snapshots)
    starts = [start for start, _ in spans] or [sample.now]
    warm_start = previous.checkpoint if previous else None
    if warm_start and warm_start.time > starts[0]:  # it has seen the first span's labels
        warm_start = None
    trainer = NetworkTrainer(sample, settings, warm_start, params.network, params.forecast.item_item, rng)
    repeat_rate = estimate_repeat_rate(sample, starts[-1], params.forecast)
    steps = _stage_steps(sample, len(spans), params)

    # 1. Train the network up to each span in turn, and take the span's examples before it has seen them.
    examples, checkpoint = [], None
    for stage, span in enumerate(spans):
        progress("training the network", stage / (len(spans) + 1))
        earlier = trainer.train_until(span[0], steps[stage], version)
        checkpoint = checkpoint or trainer.checkpoint
        snapshot = TrainingSnapshot.of(sample, span, earlier[0], settings.gamma, params.snapshots)
        examples.append(build_examples(snapshot, *earlier, repeat_rate, names, params.forecast, rng))
    encoder, heads = trainer.train_until(
        sample.now, steps[-1], version, previous.encoder if previous else None
    )
    progress("training the network", 1)

    # 2. Fit the forecast to the examples.
    progress("fitting the forecast", 0)
    earlier_forecaster, forecaster = fit_forecaster(examples, repeat_rate, names, params.forecast)
    model = ClickModel(
        encoder=encoder,
        time=float(sample.now),
        period=float(sample.period),
        pooled=assign_and_pool(sample.histories, encoder, sample, settings.gamma)[1],
        newcomers=newcomer_rates(examples, params.forecast)[0] / sample.share,
        quality=Quality(),
        heads=heads,
        forecaster=forecaster,
        checkpoint=checkpoint,
    )

    # 3. Evaluate the version of the model that was not fitted to the last span.
    if spans:
        candidate = msgspec.structs.replace(
            model, encoder=earlier[0], heads=earlier[1], forecaster=earlier_forecaster
        )
        if previous and len(previous.encoder.centres) == settings.groups:  # else the groups have to change
            _reject_if_worse(candidate, previous, sample, starts[-1], settings.gamma, params, rng)
        quality = evaluation.quality(candidate, sample, snapshot, params, rng)
        model = msgspec.structs.replace(model, quality=quality)
    progress("fitting the forecast", 1)
    return model


def _stage_steps(sample: TrainingSample, spans: int, params: TrainingParams) -> list[int]:
    """Divide the network's steps among its stages: one before each span, and one after the last."""
    epoch_steps = params.epochs * len(sample.histories.entries) // params.network.graph.batch_size
    steps = min(epoch_steps + params.extra_steps, params.max_steps) // (spans + params.first_stage_factor)
    return [params.first_stage_factor * steps] + [steps] * spans


def _reject_if_worse(
    candidate: ClickModel,
    current: ClickModel,
    sample: TrainingSample,
    trained_until: float,
    gamma: float,
    params: TrainingParams,
    rng: np.random.Generator,
) -> None:
    """Raise if `candidate` trails `current` on the events that neither was trained on."""
    start = max(trained_until, current.time)
    if start >= sample.now or sample.now - current.time > params.evaluation.max_model_age * sample.period:
        return
    new, old = (
        (model, TrainingSnapshot.of(sample, (start, sample.now), model.encoder, gamma, params.snapshots))
        for model in (candidate, current)
    )
    if loss := evaluation.significant_loss(new, old, params.evaluation, rng):
        raise ModelRejectedError(
            f"it is worse than model {current.encoder.version} on recent events,"
            f" by {loss:.3f} in log-likelihood per click"
        )


@contextmanager
def _deterministic(seed: int) -> Iterator[None]:
    """Seed torch, and keep to one thread: sums then round alike, and the stream keeps its cores."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng(devices=[]), threadpool_limits(1):
        torch.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
