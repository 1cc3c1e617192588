"""The serving snapshot: a K-set, with all that is needed to turn it into personal windows."""

from collections.abc import Collection
from typing import ClassVar

import msgspec
import numpy as np
from msgspec import structs

from ...models.arrays import Floats, Indices, Keys
from ...models.codec import Migrations
from ...models.data.clock import TrafficClock
from ...models.data.counters import RealtimeFeatures
from ...models.response.model import ItemRates
from ..records.kset import Group, KSet
from ..records.rules import ShelfRules
from ..settings import Settings
from ..state import migrations
from .windows import best_windows, perturbed, with_slots


class ScoredItems(msgspec.Struct, frozen=True):
    """N items with their features and scores for P groups, at the time of a solve."""

    items: list[str]
    features: RealtimeFeatures
    weights: Floats  # (N,) turn an item's expected clicks into the objective
    scores: Floats  # (P + 1, N) the weighted group-item preferences; the last row is an unknown user's
    clock: TrafficClock = TrafficClock()  # puts a history in the traffic time of `features`
    watermark: float | None = None  # release 0.1 stored none: there it is `features.now`
    rates: ItemRates | None = None  # for the response model, if there is one
    positions: Floats | None = None  # (W,) how much each place is seen; None where all count alike
    spread: Floats | None = None  # (N,) of the log score, where windows explore by uncertainty

    def take(self, columns: Indices) -> "ScoredItems":
        return structs.replace(
            self,
            items=[self.items[column] for column in columns],
            features=self.features.take(columns),
            weights=self.weights[columns],
            scores=self.scores[:, columns],
            rates=self.rates and self.rates.take(columns),
            spread=None if self.spread is None else self.spread[columns],
        )

    def position_weights(self, width: int) -> Floats | None:
        return None if self.positions is None else self.positions[:width]

    def windows(self, scores: Floats, users: Keys, w: int, exploring: list[int]) -> Indices:
        """Turn users' scores into windows, which explore by uncertainty or else in their last slots."""
        items, time = self.features.items, self.features.now / self.features.period
        if self.spread is not None:
            return best_windows(perturbed(scores, users, items, self.spread, time), w)
        return with_slots(best_windows(scores, w), users, items, exploring, time)

    def group_windows(self, w: int, exploring: list[int]) -> tuple[list[Group], list[int]]:
        """Return the K-set's `groups` and `default_window`."""
        sizes = np.rint(self.features.sizes).astype(np.int64).tolist()
        windows = self.windows(self.scores[:-1], np.arange(len(sizes), dtype=np.uint64), w, exploring)
        return list(map(Group, sizes, windows.tolist())), best_windows(self.scores[-1:], w)[0].tolist()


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
        groups, default = scored.group_windows(old.w, exploring)
        changes = {"groups": groups, "default_window": default, "exploring": exploring}
        kset = structs.replace(old, items=scored.items, short=len(kept) < old.k, **changes)
        trending = [item for item in self.trending if item not in dropped]
        return structs.replace(self, kset=kset, scored=scored, trending=trending)
