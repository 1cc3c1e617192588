"""The benchmark's jobs. Each plays one policy in one world, and returns a run for each seed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.loop.drivers.command_line import CommandLine
from benchmarks.loop.drivers.embedded import Embedded
from benchmarks.loop.play import play
from benchmarks.loop.world import PERIODS, Windows, World
from benchmarks.loop.worlds import make_world
from combk.streams.embedded import Engine

LONG_PERIODS = 50


@dataclass(frozen=True)
class Job:
    policy: str  # a peer's name, or that of a part that drives combk
    world: str
    seeds: tuple[int, ...]

    def run(self) -> dict[int, dict]:
        """Each run has `clicks`, the expected clicks of each period, and its share of the job's CPU time."""
        began = _cpu_seconds()
        if self.policy in DRIVERS:
            runs = {seed: self._drive(seed) for seed in self.seeds}
        else:
            from benchmarks.loop.tuning import tuned_runs  # the other parts need no Vowpal Wabbit

            runs = tuned_runs(self.policy, self.world, self.seeds)
        spent = (_cpu_seconds() - began) / len(runs)
        return {seed: run | {"cpu_seconds": spent} for seed, run in runs.items()}

    def _drive(self, seed: int) -> dict:
        with TemporaryDirectory(prefix="combk-") as folder:
            return DRIVERS[self.policy](make_world(self.world, seed), Path(folder))


def embedded(world: World, folder: Path, periods: int = PERIODS) -> dict:
    with Engine(folder) as engine:
        driver = Embedded(engine, world.settings)
        clicks, learnt = play(world, driver, periods), driver.position_weights()
    return {
        "clicks": clicks,
        "position_weights": None if learnt is None else learnt.tolist(),
        "true_position_weights": world.position_weights().tolist(),
    }


def command_line(world: World, folder: Path, periods: int = PERIODS) -> dict:
    return {"clicks": play(world, CommandLine(folder, world.settings), periods)}


def kafka(world: World, folder: Path, periods: int = PERIODS) -> dict:
    from benchmarks.loop.drivers.live import live_shop

    with live_shop(folder, world.settings) as driver:
        return {"clicks": play(world, driver, periods, one_kset=False), **driver.figures}


def long_run(world: World, folder: Path, periods: int = LONG_PERIODS) -> dict:
    """Also records what each visitor's own best W would bring, since who visits varies by period."""
    ceilings = []

    class Watched(Embedded):
        def windows(self, users: Sequence[str]) -> Windows:
            best = np.sort(world.click_chances(users), axis=1)[:, : -world.settings.w - 1 : -1]
            ceilings.append(float(best.sum(axis=0) @ world.position_weights()))
            return super().windows(users)

    with Engine(folder) as engine:
        return {"clicks": play(world, Watched(engine, world.settings), periods), "ceilings": ceilings}


DRIVERS = {"embedded": embedded, "command-line": command_line, "kafka": kafka, "long": long_run}


def _cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])
