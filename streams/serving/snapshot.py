"""The serving snapshot: a K-set, with all that is needed to turn it into personal windows."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np
from msgspec import structs

from ...models.arrays import Floats, Indices, Keys
from ...models.codec import Migrations
from ...models.data.clock import TrafficClock
from ...models.data.counters import RealtimeFeatures
from ...models.data.history import Histories
from ...models.response.model import ItemRates
from ..records.kset import Group, KSet
from ..records.rules import ShelfRules
from ..settings import Settings, ShelfSettings
from ..state import migrations
from .caps import EMPTY
from .window_plan import ANY, Request, WindowPlan
from .windows import best_windows, lots, perturbed, with_slots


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
    plan: WindowPlan | None = None  # None where no rule reaches the windows

    def take(self, columns: Indices) -> "ScoredItems":
        return structs.replace(
            self,
            items=[self.items[column] for column in columns],
            features=self.features.take(columns),
            weights=self.weights[columns],
            scores=self.scores[:, columns],
            rates=self.rates and self.rates.take(columns),
            spread=None if self.spread is None else self.spread[columns],
            plan=self.plan and self.plan.take(columns),
        )

    def position_weights(self, width: int) -> Floats | None:
        return None if self.positions is None else self.positions[:width]

    @property
    def periods(self) -> float:
        """The time, in the periods for which a user's draws last."""
        return self.features.now / self.features.period

    def drawn(self, scores: Floats, users: Keys) -> Floats:
        """The scores by which these users' windows are ranked."""
        if self.spread is None:
            return scores
        return perturbed(scores, users, self.features.items, self.spread, self.periods)

    def windows(
        self,
        scores: Floats,
        users: Keys,
        w: int,
        exploring: Sequence[int] = (),
        histories: Histories | None = None,
        request: Request = ANY,
        *,
        personal: bool = False,
    ) -> Indices:
        """Turn users' scores into windows, under the plan and the request.

        The `exploring` items get their last slots, unless the scores have been `drawn` instead.
        `personal` says that the scores of a user with a history are their own.
        """
        items, width = self.features.items, min(w, request.n or w, len(self.items))
        explored, ruled = (
            [] if self.spread is not None else list(exploring),
            self.plan or request.allowed is not None,
        )
        best = None
        if explored or not (ruled and width and len(users)):
            best = with_slots(best_windows(scores, width), users, items, explored, self.periods)
            if not (ruled and best.size):
                return best
        plan = self.plan or WindowPlan.free(len(items), w)
        histories = Histories.empty(len(users)) if histories is None else histories
        allowed, lengths = plan.allowed(items, histories, request), histories.lengths * personal
        return plan.windows(scores, allowed, width, lots(users, self.periods), lengths, best)

    def group_windows(self, w: int, exploring: list[int]) -> dict[str, Any]:
        """Return the K-set's `groups`, `default_window` and `short_windows`."""
        sizes = np.rint(self.features.sizes).astype(np.int64).tolist()
        keys = np.arange(len(sizes) + 1, dtype=np.uint64)
        by_group = self.windows(self.drawn(self.scores[:-1], keys[:-1]), keys[:-1], w, exploring)
        windows = np.concatenate((by_group, self.windows(self.scores[-1:], keys[-1:], w)))
        *filled, default = ([index for index in window if index != EMPTY] for window in windows.tolist())
        return {
            "groups": list(map(Group, sizes, filled)),
            "default_window": default,
            "short_windows": bool((windows == EMPTY).any()),
        }


class Arrival(msgspec.Struct, frozen=True):
    """So many items entered the K-set at that time."""

    time: float
    items: int


class Promised(msgspec.Struct, frozen=True):
    """Where an item's exposure stood when its share was promised, since no earlier window owed it a place."""

    share: float
    time: float  # on the traffic clock
    shortfall: float  # of its decayed showings, against that share of the windows


class ServingSnapshot(msgspec.Struct, frozen=True, kw_only=True):
    MIGRATIONS: ClassVar[Migrations] = (migrations.snapshot_1_to_2,)

    kset: KSet
    scored: ScoredItems  # the K-set's items, in its order
    trending: list[str]  # the same items, from the most trending down
    forecast_version: int | None  # of the forecast that scored them; None in the fallback
    settings: Settings  # those in force on this shelf
    rules: ShelfRules  # with the campaigns that were running
    time: float = 0.0  # that of `rules`
    is_range: bool = False  # whether the catalogue was the range then
    shop_shelf: ShelfSettings | None = None  # the selector's own, where the rules have changed `settings`
    categories: dict[str, str] = {}  # of those of its items that only events give one
    arrivals: list[Arrival] = []  # those that still count against `max_changes`
    promised: dict[str, Promised] = {}
    undo: int = 0  # the latest undo that it has followed

    def lapsed(self, rules: ShelfRules) -> "ServingSnapshot":
        """The same version under rules that have lost some of its pins, slots or shares."""
        plan, items = self.scored.plan, self.kset.items
        if plan is None or (rules.pinned, rules.window) == (self.rules.pinned, self.rules.window):
            return self
        places = np.isin(np.arange(len(plan.slots)) + 1, list(rules.window.slots))
        promises, owed = plan.promises, {*rules.pinned, *rules.window.shares}
        if promises:
            kept = np.flatnonzero([items[column] in owed for column in promises.columns])
            promises = promises.take(kept, promises.columns[kept]) if len(kept) else None
        plan = structs.replace(plan, slots=np.where(places, plan.slots, EMPTY), promises=promises)
        scored = structs.replace(self.scored, plan=plan)
        kset = structs.replace(self.kset, **scored.group_windows(self.kset.w, self.kset.exploring))
        return structs.replace(self, kset=kset, scored=scored, rules=rules)

    def without(self, dropped: Collection[str]) -> "ServingSnapshot":
        """The same version less some items. The K-set is then short, and its windows close the gaps."""
        if not dropped:
            return self
        old = self.kset
        kept = [index for index, item in enumerate(old.items) if item not in dropped]
        scored, explored = self.scored.take(np.array(kept, np.int64)), set(old.exploring)
        exploring = [new for new, index in enumerate(kept) if index in explored]
        changes = scored.group_windows(old.w, exploring) | {"exploring": exploring}
        kset = structs.replace(old, items=scored.items, short=len(kept) < old.k, **changes)
        trending = [item for item in self.trending if item not in dropped]
        return structs.replace(self, kset=kset, scored=scored, trending=trending)
