"""One temporal train-test split: every method's policy, fitted on the events up to a time."""

from collections.abc import Iterator
from functools import cached_property

from ...streams.embedded import Engine
from ...streams.selection.problem import SelectionProblem
from ...streams.serving.policies import Policy
from . import paper
from .baselines import Baseline, Hyperparameters, TrainingData, baselines
from .interactions import Interactions
from .measures import measure_of
from .scoring import Recommendations, user_batches
from .top_k import ShelfConstraints


class Split:
    def __init__(
        self, engine: Engine, history: Interactions, time: float, measure: str | None = None
    ) -> None:
        """Select as `combk run` does. The engine has folded and trained on `history`, up to `time`.

        Baselines are tuned for `measure`, which by default is the history's.
        """
        self.engine, self.history, self.time = engine, history, time
        self.settings, self.kset = engine.shelf.settings, engine.select()
        self.measure = measure or measure_of(self.settings, history)
        self.policy = engine.broadcast.policy

    @cached_property
    def problem(self) -> SelectionProblem:
        """The scores from which `kset` was selected."""
        return self.engine.problem(self.kset.items)

    @cached_property
    def training_data(self) -> TrainingData:
        period = self.settings.ingest.period
        return TrainingData(self.history, self.time, period, ShelfConstraints.of(self.engine))

    @cached_property
    def baselines(self) -> dict[str, Baseline]:
        return baselines(self.measure, self.history.total("impressions") > 0)

    @cached_property
    def tuned(self) -> dict[str, Hyperparameters]:
        """Each baseline's best hyperparameters, with the last period before the split for validation."""
        period = self.settings.ingest.period
        earlier = TrainingData(self.history, self.time - period, period, self.training_data.constraints)
        validation = self.history.between(self.time - period, self.time)
        return {name: baseline.tune(earlier, validation) for name, baseline in self.baselines.items()}

    def policies(self) -> Iterator[tuple[str, Policy]]:
        """Every method that can run here, by its name in `results.METHODS`."""
        yield "combk", self.policy
        yield "top-k", paper.forecast_policy(self.engine, self.problem, self.settings, top_k=True)
        for name, baseline in self.baselines.items():
            yield name, baseline.fit(self.training_data, **self.tuned[name])
        yield from paper.paper_methods(self.engine, self.problem)

    def recommend(self, policy: Policy, test: Interactions) -> Recommendations:
        """Serve the test period's users from their states at the split."""
        return Recommendations.of(policy, user_batches(test, self.engine))
