"""The serving snapshot: a K-set, with all that is needed to turn it into personal windows."""

from collections.abc import Collection
from typing import ClassVar

import msgspec
import numpy as np
from msgspec import structs

from ...models.arrays import Floats, Indices
from ...models.codec import Migrations
from ...models.data.clock import TrafficClock
from ...models.data.counters import RealtimeFeatures
from ..records.kset import KSet
from ..records.rules import ShelfRules
from ..settings import Settings
from ..state import migrations
from .windows import group_windows


class ScoredItems(msgspec.Struct, frozen=True):
    """N items with their features and scores for P groups, at the time of a solve."""

    items: list[str]
    features: RealtimeFeatures
    weights: Floats  # (N,) turn an item's expected clicks into the objective
    scores: Floats  # (P + 1, N) the weighted group-item preferences; the last row is an unknown user's
    clock: TrafficClock = TrafficClock()  # puts a history in the traffic time of `features`
    watermark: float | None = None  # release 0.1 stored none: there it is `features.now`

    def take(self, columns: Indices) -> "ScoredItems":
        items = [self.items[column] for column in columns]
        features, weights, scores = (
            self.features.take(columns),
            self.weights[columns],
            self.scores[:, columns],
        )
        return structs.replace(self, items=items, features=features, weights=weights, scores=scores)


class ServingSnapshot(msgspec.Struct, frozen=True, kw_only=True):
    MIGRATIONS: ClassVar[Migrations] = (migrations.snapshot_1_to_2,)

    kset: KSet
    scored: ScoredItems  # the K-set's items, in its order
    trending: list[str]  # the same items, from the most trending down
    forecast_version: int | None  # of the forecast that scored them; None in the fallback
    settings: Settings  # those in force
    rules: ShelfRules

    def without(self, dropped: Collection[str]) -> "ServingSnapshot":
        """The same version less some items. The K-set is then short, and its windows close the gaps."""
        if not dropped:
            return self
        old = self.kset
        kept = [index for index, item in enumerate(old.items) if item not in dropped]
        scored, explored = self.scored.take(np.array(kept, np.int64)), set(old.exploring)
        exploring = [new for new, index in enumerate(kept) if index in explored]
        groups, default = group_windows(scored.scores, scored.features.sizes, old.w, exploring, old.version)
        changes = {"groups": groups, "default_window": default, "exploring": exploring}
        kset = structs.replace(old, items=scored.items, short=len(kept) < old.k, **changes)
        trending = [item for item in self.trending if item not in dropped]
        return structs.replace(self, kset=kset, scored=scored, trending=trending)
