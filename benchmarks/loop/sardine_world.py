"""Worlds in SARDINE (NAVER, MIT licence, github.com/naver/sardine), with its registered parameters unchanged.

One environment is one shopper, and takes one step for each visit. SARDINE has no clock and no traffic,
so who visits when is drawn as in the simulated shop.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from benchmarks.loop.world import ShelfSettings, Windows, World
from combk.ops.simulator.settings import START, ShopSettings
from combk.ops.simulator.world import draw_habits, draw_visitors
from combk.streams.records.catalogue import Item
from combk.streams.records.events import TYPES, Events

CLICK_DELAY = 10.0  # seconds from a window to its clicks


@dataclass(frozen=True, kw_only=True)
class SardinePlan:
    environment: str
    users: int
    visits: float  # the median shopper's rate, per period
    has_site_clicks = False

    def make(self, seed: int) -> World:
        return SardineWorld(self, seed)


class SardineWorld(World):
    def __init__(self, plan: SardinePlan, seed: int) -> None:
        import gymnasium
        from sardine.simulator import Sardine  # the import also registers its environments

        # They name a file of item embeddings. Without one, SARDINE would write into its own package.
        parameters = gymnasium.spec(f"sardine/{plan.environment}").kwargs
        self._shoppers = {f"u{user}": Sardine(**parameters) for user in range(plan.users)}
        for user, shopper in enumerate(self._shoppers.values()):
            shopper.reset(seed=seed * plan.users + user)
        self._model = self._shoppers["u0"]  # for what all shoppers share
        self.settings, self.seed = ShelfSettings(w=self._model.slate_size), seed
        topics = enumerate(self._model.item_comp)
        self._catalogue = {f"sku{at}": Item(f"sku{at}", category=f"topic{topic}") for at, topic in topics}
        self._columns = {item: at for at, item in enumerate(self._catalogue)}
        self._rng, self._step = np.random.default_rng([seed, 0]), 0
        self._rates = draw_habits(ShopSettings(users=plan.users, visits=plan.visits), self._rng)[0]
        self._visitors = draw_visitors(self._rates, self._rng)

    def catalogue(self) -> dict[str, Item]:
        return self._catalogue

    def visitors(self) -> list[str]:
        return [f"u{user}" for user in self._visitors]

    def serve(self, windows: Windows) -> Events:
        users, w = self.visitors(), self.settings.w
        if any(len(set(window)) != w or len(window) != w for window in windows):
            raise ValueError(f"SARDINE takes only full slates: give each visitor {w} different items")
        clicked, self.expected_clicks = [], 0.0
        for user, window in zip(users, windows, strict=True):
            shopper = self._shoppers[user]
            info = shopper.step(np.array([self._columns[item] for item in window]))[-1]
            clicked.append(info["clicks"] > 0)
            # The slate environments' diversity penalty is 1, so these are the chances that it drew from.
            self.expected_clicks += float(shopper.alpha * info["relevances"] @ shopper.propensities)
        events = self._events(users, windows, np.concatenate(clicked))
        self._step += 1
        self._visitors = draw_visitors(self._rates, self._rng)
        return events

    def click_chances(self, users: Sequence[str]) -> np.ndarray:
        model, tastes = self._model, np.array([self._shoppers[user].cur_user_embedd for user in users])
        scores = tastes @ model.item_embedd.T / model.max_score
        return model.alpha * expit((scores - model.offset) * model.slope)

    def position_weights(self) -> np.ndarray:
        return self._model.propensities

    def _events(self, users: list[str], windows: Windows, clicked: np.ndarray) -> Events:
        w, period = self.settings.w, self.settings.period
        arrivals = START + period * (self._step + self._rng.uniform(0.001, 0.9, len(users)))
        items = [item for window in windows for item in window]
        user, time = np.repeat(np.array(users, object), w), np.repeat(arrivals.round(3), w)
        shared = {
            "user": user,
            "item": np.array(items, object),
            "category": np.array([self._catalogue[item].category for item in items], object),
            "request": user + f"-{self._step}",
            "source": np.full(len(items), "shelf", object),
        }
        shown = Events.of(
            **shared,
            time=time,
            type=np.full(len(items), TYPES.index("impression")),
            position=np.tile(np.arange(1, w + 1), len(users)),
        )
        events = Events.concat([shown, Events.of(**shared, time=time + CLICK_DELAY)[clicked]])
        return events[np.argsort(events.time, kind="stable")]
