"""A worker's metrics. They are read from committed state, so a crash or a rebalance counts nothing twice."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..records.events import REASONS, TYPES

_ADJUSTMENTS = ("ahead", "framed", "rekeyed", "position", "empty", "unnamed")
_OUTCOMES = ("folded", "ahead", "forgotten")
_ARMS = ("combk", "trending")


class _Counted(NamedTuple):
    metric: str
    counter: str  # its name in the aggregates, where a label's value follows a slash
    help: str
    label: str | None = None
    values: tuple[str, ...] = ()


_COUNTED = (
    _Counted("events_total", "events", "The shop's events folded.", "type", TYPES),
    _Counted("events_rejected_total", "rejected", "Records sent to dead letters.", "reason", REASONS),
    _Counted("events_adjusted_total", "adjusted", "Events kept after a change.", "reason", _ADJUSTMENTS),
    _Counted("events_ignored_total", "adjusted/ignored", "Records whose type is left out on purpose."),
    _Counted(
        "events_forgotten_total", "forgotten", "Events left out because their user was forgotten since."
    ),
    _Counted("sign_ins_total", "sign_ins", "Ids that have been linked to a user."),
    _Counted("served_impressions_total", "served", "Items of the API's windows.", "outcome", _OUTCOMES),
    _Counted("impressions_merged_total", "merged", "Impressions that were both served and reported."),
    _Counted("offsets_missing_total", "missing", "Offsets that Kafka dropped before they were folded."),
    _Counted("users_expired_total", "expired", "Users dropped for being idle."),
    _Counted("kset_clicks_total", "kset_clicks", "Clicks on the K-set in force: TC."),
    _Counted("delivered_clicks_total", "delivered", "Audited users' clicks in their window.", "shelf", _ARMS),
    _Counted("clicks_total", "clicks", "All clicks while there has been a K-set."),
    _Counted("users", "users", "Users who have a history."),
)


class PartitionMetrics(NamedTuple):
    counters: Mapping[str, int]
    lag: int


class WorkerCollector(Collector):
    """A partition's series move with it from worker to worker, and go on from where they were."""

    def __init__(
        self, partitions: Callable[[], Mapping[int, PartitionMetrics]], model_version: Callable[[], int]
    ) -> None:
        self._partitions, self._model_version = partitions, model_version

    def collect(self) -> Iterator[Metric]:
        partitions = sorted(self._partitions().items())
        for each in _COUNTED:
            kind = CounterMetricFamily if each.metric.endswith("_total") else GaugeMetricFamily
            family = kind(
                f"combk_{each.metric}", each.help, labels=["partition", *filter(None, [each.label])]
            )
            for number, (counters, _) in partitions:
                for labels in [[value] for value in each.values] or [[]]:
                    family.add_metric(
                        [str(number), *labels], counters.get("/".join([each.counter, *labels]), 0)
                    )
            yield family
        lags = GaugeMetricFamily("combk_lag_events", "Offsets not yet in a checkpoint.", labels=["partition"])
        for number, (_, lag) in partitions:
            lags.add_metric([str(number)], lag)
        yield lags
        yield GaugeMetricFamily(
            "combk_worker_model_version", "The model that assigns users; 0 if none.", self._model_version()
        )
