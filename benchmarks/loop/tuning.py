"""Plays a peer in a world, with the settings that hindsight finds best there."""

from collections.abc import Sequence

from benchmarks.loop.peers.oracle import Oracle
from benchmarks.loop.peers.peer import Peer
from benchmarks.loop.peers.regression import Regression
from benchmarks.loop.peers.simple import OwnFirst, Random, Trending
from benchmarks.loop.peers.thompson import Thompson
from benchmarks.loop.peers.vowpal import Vowpal
from benchmarks.loop.play import play
from benchmarks.loop.world import score
from benchmarks.loop.worlds import WORLDS, make_world

LEARNERS: dict[str, type[Peer]] = {
    "random": Random,
    "trending": Trending,
    "own-first": OwnFirst,
    "thompson": Thompson,
    "vowpal": Vowpal,
    "regression": Regression,
}
FINALISTS = 2

Setting = tuple[tuple[str, object], ...]


def tuned_runs(peer: str, world: str, seeds: Sequence[int]) -> dict[int, dict]:
    """Search one keyword at a time on the first seed. The best two settings then play every seed."""
    grid = dict(LEARNERS[peer].GRID) if peer in LEARNERS else {}
    if "site" in grid and not WORLDS[world].has_site_clicks:
        grid["site"] = grid["site"][:1]
    played: dict[tuple[Setting, int], list[float]] = {}

    def total(setting: Setting, on: Sequence[int] = seeds[:1]) -> float:
        for seed in on:
            if (setting, seed) not in played:
                played[setting, seed] = _play(peer, dict(setting), world, seed)
        return sum(score(played[setting, seed]) for seed in on)

    best = tuple((name, values[0]) for name, values in grid.items())
    total(best)
    for name, values in grid.items():
        best = max((tuple((dict(best) | {name: value}).items()) for value in values), key=total)
    tried = sorted((setting for setting, _ in played), key=total, reverse=True)
    best = max(tried[:FINALISTS], key=lambda setting: total(setting, seeds))
    runs = {seed: {"clicks": played[best, seed], "setting": _spelled(best)} for seed in seeds}
    runs[seeds[0]]["tried"] = {_spelled(setting): total(setting) for setting in tried}
    return runs


def _play(peer: str, setting: dict, name: str, seed: int) -> list[float]:
    world = make_world(name, seed)
    return play(world, Oracle(world) if peer == "oracle" else LEARNERS[peer](world.settings, seed, **setting))


def _spelled(setting: Setting) -> str:
    return " ".join(f"{name}={value}" for name, value in setting)
