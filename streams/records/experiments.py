"""Experiments, as the rules declare them."""

import math
from datetime import datetime
from typing import Annotated, Literal

import msgspec
import xxhash
from msgspec import Meta

from .catalogue import span_of
from .shelves import DEFAULT_SHELF

# The arms that are not the name of a shelf.
COMBK, TRENDING, OWN_FIRST, EXTERNAL = POLICIES = ("combk", "trending", "own-first", "external")
HOLDOUT = "holdout"  # the name of the experiment that the setting stands for

MAX_EXPERIMENTS = 50
_ROUNDING = 0.011  # in the shares' sum, so that three arms may have 0.33 each

Measure = Literal["clicks", "orders", "revenue"]


class Experiment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Splits a shelf's shoppers between arms, from `start` until `end`."""

    name: Annotated[str, Meta(min_length=1, max_length=200)]
    arms: dict[str, Annotated[float, Meta(ge=0, le=1)]]  # a policy or another shelf, with its share
    shelf: str = DEFAULT_SHELF
    start: datetime | None = None
    end: datetime | None = None
    control: str | None = None  # the arm that the others are compared with
    measure: Measure | None = None  # what the verdict is on. By default it follows the shelf's objective

    @classmethod
    def holdout(cls, share: float) -> "Experiment":
        """It runs on every shelf."""
        return cls(name=HOLDOUT, arms={COMBK: 1 - share, TRENDING: share})

    def check(self) -> None:
        what = f"the experiment {self.name!r}"
        if self.name == HOLDOUT:
            raise ValueError(f"{what} has the name that --holdout uses: give it another")
        if len(self.arms) < 2 or not all(self.arms.values()):
            raise ValueError(f"{what} needs two arms or more, as in arms = {{combk = 0.9, trending = 0.1}}")
        if abs((total := sum(self.arms.values())) - 1) > _ROUNDING:
            raise ValueError(f"{what}: the arms' shares add up to {total:g}, and should add up to 1")
        if self.shelf in self.arms:
            raise ValueError(f"{what} runs on {self.shelf}, so call that arm {COMBK}")
        if self.control not in (None, *self.arms):
            raise ValueError(f"{what}: its control {self.control!r:.80} is not one of {', '.join(self.arms)}")
        if self.span[0] >= self.span[1]:
            raise ValueError(f"{what} ends before it starts")

    @property
    def span(self) -> tuple[float, float]:
        return span_of(self.start, self.end)

    @property
    def key(self) -> int:
        """Stands for all that decides a user's arm. Under another key, the counts start afresh."""
        return xxhash.xxh3_64_intdigest(msgspec.json.encode([self.name, self.shelf, self.shares]))

    @property
    def shares(self) -> dict[str, float]:
        """The arms, in an order that does not depend on how they were written. Stored counts follow it."""
        total = math.fsum(self.arms.values())
        return {arm: self.arms[arm] / total for arm in sorted(self.arms, reverse=True)}

    @property
    def baseline(self) -> str:
        """The `control`, or else the arm that has least of combk in it."""
        return self.control or min(self.arms, key=[EXTERNAL, TRENDING, OWN_FIRST, COMBK, *self.shares].index)

    def covers(self, shelf: str) -> bool:
        """Whether an arm's windows may be of this shelf."""
        return self.name == HOLDOUT or shelf == self.shelf or shelf in self.arms


def shelf_of_arm(arm: str, asked: str) -> str:
    """The shelf whose window a user of this arm gets. The shop's own goes by the name EXTERNAL."""
    return asked if arm in (COMBK, TRENDING, OWN_FIRST) else arm
