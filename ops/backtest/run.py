"""Runs a rolling-origin backtest: each of a log's last periods is scored after training on all before it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from ...models.data.sample import Progress, no_progress
from ...models.postclick.analysis import Analysis
from ...streams.embedded import Engine
from ...streams.records.events import Events
from ...streams.records.times import iso, spell
from ...streams.settings import Settings
from ...streams.state.setup import Setup
from ..files.inputs import Inputs
from ..files.log.reader import Log
from ..labelling import label_events
from ..running import fold_log, fresh_setup
from .comparison import Comparison
from .interactions import Interactions
from .measures import counted, measure_of
from .results import Backtest, GroupsPoint
from .scoring import Score, measured_rate
from .split import Split

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    """A log, with the settings and files that `combk run` would be given. It splits the log by time."""

    log: Log
    settings: Settings
    inputs: Inputs = field(default_factory=Inputs)

    @cached_property
    def interactions(self) -> Interactions:
        return Interactions.of(self._events(), self.settings.ingest.attribution_window, self._setup().items)

    def post_click(self) -> Analysis | None:
        """Conversion by behaviour and category over the whole log, if it has behaviours and orders."""
        if not self.interactions.total("orders") or not any(
            events.behaviour.any() for events in self._events()
        ):
            return None
        window, seed = self.settings.ingest.attribution_window, self.settings.model.seed
        try:
            return label_events(self._events(), self._setup().items, window, seed).analysis()
        except ValueError as reason:
            logger.warning("the report has no post-click analysis: %s", reason)
            return None

    def split_times(self, folds: int) -> list[float]:
        """Where each test period starts, from the earliest on. They count back from the last event."""
        log, period = self.log, self.settings.ingest.period
        if log.end - folds * period < log.start:
            raise ValueError(
                f"--folds {folds} of --period {spell(period)} leave nothing to learn from, for the log runs "
                f"from {iso(log.start)} to {iso(log.end)}: give fewer folds or a shorter period"
            )
        times = [log.end - fold * period for fold in range(folds, 0, -1)]
        measure = counted(self.measure_after(times[0]))
        if not self.interactions.between(times[0], log.end).total(measure):
            raise ValueError(
                f"the log has no {measure} after {iso(times[0])}, so there is nothing to score: "
                "give more --folds, a longer --period or another --objective"
            )
        return times

    def measure_after(self, time: float) -> str:
        """The one measure of all the test periods after `time`."""
        return measure_of(self.settings, self.interactions.between(time, self.log.end))

    def period_after(self, time: float) -> Interactions:
        periods_left = round((self.log.end - time) / self.settings.ingest.period) - 1
        return self.interactions.between(time, self.log.end - periods_left * self.settings.ingest.period)

    def train(self, engine: Engine, time: float, progress: Progress = no_progress, **changes: object) -> None:
        """Run the log up to `time` as `combk run` does, short of selecting. `changes` are to settings."""
        engine.configure(self._setup(time, **changes))
        fold_log(engine, self.log, progress, until=time)
        engine.train(progress)

    @contextmanager
    def split_at(
        self, time: float, progress: Progress = no_progress, measure: str | None = None, **changes: object
    ) -> Iterator[Split]:
        """Train in a new state: a warm start from an earlier split would give another model."""
        with TemporaryDirectory(prefix="combk-") as scratch, Engine(Path(scratch, "state")) as engine:
            self.train(engine, time, progress, **changes)
            yield Split(engine, self.interactions.until(time), time, measure)

    def _setup(self, until: float | None = None, **changes: object) -> Setup:
        # A holdout would lower combk's score and no other.
        settings = self.settings.updated(holdout=0.0, **changes)
        return fresh_setup(settings, self.inputs, self.log, until)

    def _events(self) -> Iterator[Events]:
        return (events for events, _ in self.log.batches())


def backtest(
    experiment: Experiment,
    folds: int,
    widths: Sequence[int] = (),
    groups: Sequence[int] = (),
    progress: Progress = no_progress,
) -> Backtest:
    """Compare the methods. Sweep W over `widths` in every period, and the number of `groups` in the last."""
    k = experiment.settings.shelf.k
    if wide := [w for w in widths if w > k]:
        raise ValueError(f"--sweep-w {wide[0]} is more than --k {k}: a window is part of the K-set")
    times = experiment.split_times(folds)
    measure = experiment.measure_after(times[0])
    comparison = Comparison(experiment.settings, measure, widths)
    for number, time in enumerate(times, 1):
        logger.info("period %d of %d: learning from the events up to %s", number, folds, iso(time))
        with experiment.split_at(time, progress, measure) as split:
            progress("Scoring", 0)
            comparison.add(split, experiment.period_after(time))
            progress("Scoring", 1)
    sweep = [with_groups(experiment, count, times[-1], progress) for count in sorted(set(groups))]
    return msgspec.structs.replace(comparison.result(), groups_sweep=sweep)


def with_groups(
    experiment: Experiment, groups: int, time: float, progress: Progress = no_progress
) -> GroupsPoint:
    """Train afresh with another number of groups, and score the period after `time`."""
    logger.info("learning again with %d groups", groups)
    test = experiment.period_after(time)
    with experiment.split_at(time, progress, groups=groups) as split:
        score, models = Score.of(split.recommend(split.policy, test), test), split.engine.broadcast.models
    return GroupsPoint(
        groups=groups,
        delivered_clicks=float(score.delivered["clicks"].sum()),
        click_rate=measured_rate([score]),
        auc_user=models.click_model.quality.auc_user if models else None,
        auc_group=models.click_model.quality.auc_group if models else None,
    )
