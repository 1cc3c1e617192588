"""The closed loop: a policy's windows cause the events from which it learns next."""

from collections.abc import Sequence
from typing import Protocol

from benchmarks.loop.world import PERIODS, Windows, World
from combk.streams.records.catalogue import Catalogue
from combk.streams.records.events import Events


class Policy(Protocol):
    def learn(self, events: Events, catalogue: Catalogue) -> None:
        """Take the events since the last call, and choose the K-set. Who visits next is not yet known."""

    def windows(self, users: Sequence[str]) -> Windows:
        """Each user's W items of that K-set, in the order shown."""


def play(world: World, policy: Policy, periods: int = PERIODS, *, one_kset: bool = True) -> list[float]:
    """Return the expected clicks of each period that the policy serves.

    A period's windows must come from one K-set, unless the policy solves on a timer of its own.
    """
    events, clicks, shelf = world.warm_up(), [], world.settings
    for _ in range(periods):
        policy.learn(events, world.catalogue())
        windows = policy.windows(world.visitors())
        shown, longest = len(set().union(*windows)), max(map(len, windows))
        if (one_kset and shown > shelf.k) or longest > shelf.w:
            raise ValueError(f"the windows hold {shown} items, and up to {longest} each: keep to {shelf}")
        events = world.serve(windows)
        clicks.append(world.expected_clicks)
    return clicks
