"""Scales for the SVG charts, in percentages: a chart fills any width, and its text keeps its size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_TICKS = 4  # at most, between 0 and the far end


@dataclass(frozen=True)
class Scale:
    """From one round number to another, with 0 among its ticks."""

    step: float
    first: int  # in steps
    last: int

    @classmethod
    def over(cls, values: Iterable[float], smallest_step: float) -> "Scale":
        known = [0.0, *values]
        rough = max((max(known) - min(known)) / _TICKS, smallest_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
        first = math.floor(min(known) / step)
        return cls(step, first, max(math.ceil(max(known) / step), first + 1))

    @property
    def ticks(self) -> list[float]:
        return [round(number * self.step, 12) for number in range(self.first, self.last + 1)]

    def position(self, value: float) -> float:
        """From 0 to 100. A value beyond the scale lies at its end."""
        return round(100 * min(max((value / self.step - self.first) / (self.last - self.first), 0), 1), 2)
