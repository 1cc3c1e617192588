"""Fits the forecast's Poisson models in torch. The last snapshot is the validation set."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import Floats
from ..descent import minimise, to_numpy
from ..forecast.forecaster import FeatureNames, Forecaster
from ..forecast.params import FEATURE_PARAMS, ForecastParams, NetworkSize, RegressionParams
from ..forecast.poisson import PoissonModel, ResidualNetwork
from .examples import Examples, SnapshotExamples, newcomer_rates


def fit_forecaster(
    examples: Sequence[SnapshotExamples], repeat_rate: float, names: FeatureNames, params: ForecastParams
) -> tuple[Forecaster, Forecaster]:
    """Return a forecaster fitted to all snapshots but the last, and one fitted to them all."""
    share = _fit([each.share for each in examples], params.share, params)
    activity = _fit([each.activity for each in examples], params.activity, params)
    group_share = _fit([each.group_share for each in examples], params.group_share, params)
    group_activity = _fit([each.group_activity for each in examples], params.group_activity, params)

    def forecaster(which: int, seen: Sequence[SnapshotExamples]) -> Forecaster:
        users, clicks = newcomer_rates(seen, params)
        return Forecaster(
            repeat_rate=repeat_rate,
            share=share[which],
            activity=activity[which],
            group_share=group_share[which],
            group_activity=group_activity[which],
            newcomer_clicks=clicks / users if users else 1.0,
            features=names,
            known_surge=max([params.chance_surge, *(each.max_surge for each in seen)]),
        )

    return forecaster(0, examples[:-1]), forecaster(1, examples)


def _fit(
    snapshots: Sequence[Examples], size: NetworkSize, params: ForecastParams
) -> tuple[PoissonModel, PoissonModel]:
    """Return a model fitted to all snapshots but the last, and one fitted to them all.

    The last snapshot chooses the number of steps. If that is none, the model is the scaled prior.
    """
    if len(snapshots) < 2:
        return PoissonModel(), _scaled(None, snapshots, params)
    regression, validation = params.regression, snapshots[-1]
    training = Examples.join(snapshots[:-1], regression.snapshot_decay)
    epoch_steps = regression.max_epochs * len(training) // regression.batch_size
    max_steps = min(size.max_steps, epoch_steps + regression.extra_steps)
    best, best_steps = None, 0
    for divisor in regression.step_divisors if training.features.size and training.counts.any() else ():
        network = _fit_network(training, size.width, max_steps // divisor, regression)
        if _validation_loss(network, validation) < _validation_loss(best, validation):
            best, best_steps = network, max_steps // divisor
        elif best_steps:  # it has begun to overfit
            break
    final = None
    if best_steps:
        everything = Examples.join(snapshots, regression.snapshot_decay)
        final = _fit_network(everything, size.width, best_steps, regression)
    return _scaled(best, snapshots[:-1], params), _scaled(final, snapshots, params)


def _log_residuals(network: ResidualNetwork | None, examples: Examples) -> Floats:
    return network.on_examples(examples.features) if network else np.zeros(len(examples), np.float32)


def _validation_loss(network: ResidualNetwork | None, examples: Examples) -> float:
    """The Poisson loss at the best scale, so that a period's overall traffic does not affect the choice."""
    logs, counts = _log_residuals(network, examples).astype(np.float64), examples.counts
    return float(counts.sum() * np.log(examples.exposure @ np.exp(logs) + 1e-9) - counts @ logs)


def _scaled(
    network: ResidualNetwork | None, snapshots: Sequence[Examples], params: ForecastParams
) -> PoissonModel:
    """Scale the model so that its expected total matches the observed one in the latest snapshots."""
    observed = expected = 1.0
    for age, examples in enumerate(snapshots[::-1][: params.regression.scale_snapshots]):
        discount = params.level_growth**age
        observed += float(examples.counts.sum()) / discount
        expected += float(examples.exposure @ np.exp(_log_residuals(network, examples))) / discount
    return PoissonModel(observed / expected, network)


def _fit_network(examples: Examples, width: int, steps: int, params: RegressionParams) -> ResidualNetwork:
    """Minimise the Poisson loss on standardised features, then fold the standardising into the weights."""
    mean, std = examples.features.mean(axis=0), examples.features.std(axis=0) + np.float32(params.std_offset)
    features, counts = torch.from_numpy((examples.features - mean) / std), torch.from_numpy(examples.counts)
    exposure = torch.from_numpy(
        examples.exposure * (examples.counts.sum() + 1) / (examples.exposure.sum() + 1)
    )
    first, second, output = nn.Linear(len(mean), width), nn.Linear(width, width), nn.Linear(width, 1)
    nn.init.zeros_(output.weight)  # so that the fit starts at the prior
    nn.init.zeros_(output.bias)
    network = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), output)

    def loss(_: int) -> Tensor:
        batch = torch.randint(len(examples), (min(params.batch_size, len(examples)),))
        logs: Tensor = network(features.index_select(0, batch))[:, 0]
        logs = logs.clamp(max=FEATURE_PARAMS.max_log_residual)
        return (exposure[batch] * logs.exp() - counts[batch] * logs).mean()

    minimise(network.parameters(), loss, steps, params.learning_rate, params.weight_decay)
    weights = to_numpy(first.weight).T / std[:, None]
    return ResidualNetwork(
        low=examples.features.min(axis=0),
        high=examples.features.max(axis=0),
        first=weights,
        first_bias=to_numpy(first.bias) - mean @ weights,
        second=to_numpy(second.weight).T,
        second_bias=to_numpy(second.bias),
        output=to_numpy(output.weight)[0],
    )
