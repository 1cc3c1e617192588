"""The selection problem: one shelf's candidates, and what each is worth to each row of the solver."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from ...models.arrays import Floats, Indices, Keys
from ...solver import objective
from ..serving.caps import EMPTY
from ..serving.snapshot import ScoredItems, ServingSnapshot
from ..state.aggregates import Aggregates
from ..state.models import Centres
from .rows import Members


@dataclass(frozen=True, kw_only=True)
class SelectionProblem:
    """The solver's input. A row is a sampled user, a whole group, or the users not seen yet."""

    scored: ScoredItems  # the candidates, from the most trending down
    preferences: Floats  # (rows, candidates) in units of the objective, times `steering`
    steering: Floats  # (candidates,) the factors of boosts and pacing
    sizes: Floats  # (rows,) users that each row stands for
    groups: Indices  # (rows,) the group of each row; P for users not seen yet
    members: Members | None = None  # the users of the first rows
    exploring: list[str]  # candidates for the exploration slots
    objective: str
    model_version: int | None
    forecast_version: int | None
    centres: Centres | None
    events: int
    aggregates: Aggregates | None = None  # those that it was built from

    @classmethod
    def of(cls, snapshot: ServingSnapshot) -> "SelectionProblem":
        """The problem that a snapshot alone can give: its own items, for whole groups."""
        kset = snapshot.kset
        columns = {item: column for column, item in enumerate(kset.items)}
        scored = snapshot.scored.take(np.array([columns[item] for item in snapshot.trending], np.int64))
        return cls(
            scored=structs.replace(scored, plan=None),
            preferences=scored.scores[:-1],
            steering=np.ones(len(kset.items), np.float32),
            sizes=np.maximum(scored.features.sizes, 1),
            groups=np.arange(len(kset.groups)),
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

    @property
    def row_keys(self) -> Keys:
        """What each row's draws are hashed from."""
        keys = self.groups.astype(np.uint64)
        if self.members:
            keys[: len(self.members.keys)] = self.members.keys
        return keys

    def steered(self, factors: Floats) -> "SelectionProblem":
        """The same problem with each candidate's scores multiplied."""
        factors, scored = factors.astype(np.float32), self.scored
        return replace(
            self,
            scored=structs.replace(scored, weights=scored.weights * factors, scores=scored.scores * factors),
            preferences=self.preferences * factors,
            steering=self.steering * factors,
        )

    def value(self, columns: Indices, w: int) -> float:
        """The solver's objective for these candidates."""
        if not (width := min(w, len(columns))):
            return 0.0
        positions = self.scored.position_weights(width)
        return objective(self.preferences, columns, width, self.sizes, positions=positions)

    def seen(self, windows: Indices) -> Floats:
        """(rows, W): how many users' looks each place of these windows gets. An empty place gets none."""
        positions = self.scored.position_weights(windows.shape[1])
        seen: Floats = self.sizes[:, None] * (windows != EMPTY) * (1 if positions is None else positions)
        return seen
