"""The policy that knows the truth."""

from collections.abc import Sequence

import numpy as np

from benchmarks.loop.peers.peer import choose_kset
from benchmarks.loop.world import Windows, World
from combk.solver import top_windows
from combk.streams.records.catalogue import Catalogue
from combk.streams.records.events import Events


class Oracle:
    """Solves for the coming visitors' true chances. It is greedy, so where shoppers tire it is no bound."""

    def __init__(self, world: World) -> None:
        self._world = world

    def learn(self, events: Events, catalogue: Catalogue) -> None:
        self._items = np.array(list(catalogue), object)

    def windows(self, users: Sequence[str]) -> Windows:
        world, chances = self._world, self._world.click_chances(users)
        kset = choose_kset(chances, world.settings, None, world.position_weights())
        return self._items[kset[top_windows(chances[:, kset], world.settings.w)]].tolist()
