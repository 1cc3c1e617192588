"""Non-personalised top-K under the rules. The backtest's and the simulator's trending are both this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...models.arrays import Floats, Indices
from ...solver import Rules, solve
from ...streams.embedded import Engine
from ...streams.selection.candidates import EligibleItems
from ...streams.selection.eligibility import Eligibility
from ...streams.selection.selector import feasible_k, solver_rules
from ...streams.serving.policies import FixedPolicy


@dataclass(frozen=True)
class TopKPolicy(FixedPolicy):
    """K items, best first, of which everyone sees the first W."""

    columns: Indices  # (K,) positions of `items` among the eligible items


@dataclass(frozen=True)
class ShelfConstraints:
    """What a baseline shares with combk: the eligible items, the rules, K and W."""

    eligible: EligibleItems
    eligibility: Eligibility
    k: int
    w: int

    @classmethod
    def of(cls, engine: Engine) -> "ShelfConstraints":
        """K shrinks to what the eligible items and the category maxima allow, as combk's does."""
        shelf = engine.shelf
        eligible, shape = EligibleItems.of(engine.aggregates(), shelf.eligibility), shelf.settings.shelf
        k = feasible_k(solver_rules(eligible.items, shelf.eligibility), len(eligible.items), shape.k)
        return cls(eligible, shelf.eligibility, k, shape.w)

    def top_k(self, scores: Floats) -> TopKPolicy:
        """Take the feasible K-set with the highest total score. `scores` has one for each eligible item."""
        columns = np.zeros(0, np.int64)
        if self.k:
            columns = solve(scores[None], self.k, self.k, method="topk", rules=self._rules).items
            columns = columns[np.lexsort((self.eligible.keys[columns], -scores[columns]))]
        items = [self.eligible.items[column] for column in columns]
        return TopKPolicy(items, list(range(min(self.w, self.k))), columns)

    @cached_property
    def _rules(self) -> Rules:
        return solver_rules(self.eligible.items, self.eligibility)
