"""The running experiments, as the selector exports them to Prometheus."""

import math
from collections.abc import Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .experiments import ExperimentReport
from .verdicts import Comparison

_ARM = ["experiment", "arm"]
_BOUNDS = ("estimate", "low", "high")


class ExperimentCollector(Collector):
    def __init__(self) -> None:
        self.reports: Sequence[ExperimentReport] = ()

    def collect(self) -> Iterator[Metric]:
        users = GaugeMetricFamily("combk_arm_users", "Users who have entered each arm.", labels=_ARM)
        clicks = CounterMetricFamily("combk_arm_clicks_total", "Their clicks since, site-wide.", labels=_ARM)
        lifts = GaugeMetricFamily(
            "combk_experiment_lift_ratio",
            "An arm's lift over the control, and the bounds of its interval.",
            labels=[*_ARM, "measure", "bound"],
        )
        mismatch = GaugeMetricFamily(
            "combk_experiment_mismatch", "1 while the arms' sizes are off their shares.", labels=_ARM[:1]
        )
        for report in (each for each in self.reports if each.state == "running"):
            mismatch.add_metric([report.name], report.status == "mismatch")
            for arm in report.arms:
                users.add_metric(labels := [report.name, arm.name], arm.users)
                clicks.add_metric(labels, arm.figures["clicks"].total)
                for measure, figure in arm.figures.items() if arm.name != report.control else ():
                    for bound, value in zip(_BOUNDS, _lift(figure.against_control), strict=True):
                        lifts.add_metric([*labels, measure, bound], value)
        yield from (users, clicks, lifts, mismatch)


def _lift(found: Comparison | None) -> tuple[float, float, float]:
    """A lift is never shown without its interval."""
    if found is None or found.low is None:
        return math.nan, math.nan, math.nan
    return found.lift, found.low, math.inf if found.high is None else found.high
