"""The constants of a training. `TrainingParams` holds them all, with the network's and the forecast's."""

from dataclasses import dataclass, field

from ..forecast.params import ForecastParams
from ..gnn.params import NetworkParams


@dataclass(frozen=True)
class SnapshotParams:
    """Where the point-in-time snapshots are taken, and which items they hold."""

    # Spans to forecast. A short log gets shorter spans, so that some train and the last validates.
    min_snapshots: int = 3
    max_snapshots: int = 8
    # Each snapshot is a pass over the sample. Past this many entries in all, a large sample gets fewer.
    max_entries: int = 12_000_000
    # Spans grow beyond a period until together they hold this many clicks, or half of the sample's.
    target_clicks: int = 10_000
    # Share of the clicks that stays before the first snapshot, for the network and the features to start on.
    warm_up_share: float = 0.3
    # A snapshot holds the top trending items and an even sample of the rest, which bounds the pairs to score.
    trending_items: int = 1000
    other_items: int = 200


@dataclass(frozen=True)
class EvaluationParams:
    """How a model is evaluated, and when it is rejected."""

    # Users and events sampled, which bounds the cost.
    max_users: int = 2000
    max_events: int = 20_000
    # A model is rejected only if it trails the current one by this many standard errors, and by this much
    # log-likelihood per click: neither noise nor a negligible loss should keep a stale model in place.
    standard_errors: float = 3
    margin: float = 0.02
    # A current model older than this many periods is too stale to keep a new one out.
    max_model_age: float = 3


@dataclass(frozen=True)
class TrainingParams:
    # A smaller sample is rejected, and the current model or the trending fallback stays.
    min_clicks: int = 50
    # The network's steps in all: this many epochs plus the extra steps, up to the limit. Effort is counted
    # in steps and not in seconds, so that the same sample gives the same model.
    epochs: int = 5
    extra_steps: int = 20
    max_steps: int = 900
    # The first stage has this many times the steps of a later one, which adds only one span of events.
    first_stage_factor: int = 3

    snapshots: SnapshotParams = SnapshotParams()
    network: NetworkParams = field(default_factory=NetworkParams)
    forecast: ForecastParams = field(default_factory=ForecastParams)
    evaluation: EvaluationParams = EvaluationParams()


DEFAULT_PARAMS = TrainingParams()
# Where nothing is ranked by the forecast: one span measures the network, and the forecast is its prior.
GROUPS_ONLY_PARAMS = TrainingParams(
    snapshots=SnapshotParams(max_snapshots=1), evaluation=EvaluationParams(max_model_age=0)
)
