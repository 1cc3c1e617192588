"""combk in this process."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from benchmarks.loop.world import ShelfSettings, Windows
from combk.streams.embedded import Engine
from combk.streams.records.catalogue import Catalogue
from combk.streams.records.events import Events
from combk.streams.settings import Settings
from combk.streams.state.setup import Setup


class Embedded:
    def __init__(self, engine: Engine, shelf: ShelfSettings) -> None:
        self._engine, self._shelf = engine, shelf

    def learn(self, events: Events, catalogue: Catalogue) -> None:
        if catalogue != self._engine.setup.catalogue:
            self._engine.configure(Setup(Settings.of(**asdict(self._shelf)), dict(catalogue)))
        self._engine.fold(events)
        self._engine.train()
        self._engine.select()

    def windows(self, users: Sequence[str]) -> Windows:
        return self._engine.windows(users)

    def position_weights(self) -> np.ndarray | None:
        """As combk has learnt them, or None if it has no model of them."""
        kset = self._engine.live
        return np.array(kset.position_weights) if kset and kset.position_weights else None
