"""Five weeks of the shop's calendar, as positions from 0 to 100."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

DAYS = 35


@dataclass(frozen=True)
class Timeline:
    first: date
    zone: tzinfo

    @classmethod
    def around(cls, first: date | None, today: date, zone: tzinfo) -> "Timeline":
        """By default it begins on last week's Monday."""
        return cls(first or today - timedelta(today.weekday() + 7), zone)

    @property
    def days(self) -> list[date]:
        return [self.first + timedelta(number) for number in range(DAYS)]

    def moved(self, weeks: int) -> date:
        return self.first + timedelta(weeks=weeks)

    def position(self, moment: float) -> float:
        """Days have equal widths, even those on which the clocks change. Other times lie at the edges."""
        start = datetime.combine(self.first, time(), self.zone)
        within = min(max(moment, start.timestamp()), (start + timedelta(DAYS)).timestamp())
        return round(100 * ((datetime.fromtimestamp(within, self.zone) - start) / timedelta(DAYS)), 3)
