"""Meters a partition's traffic, and so decides which stretches its traffic clock skips.

A *visit* is an event other than an impression, by another user than the last visit's and at a later time.
Visits earn credit, and passing time spends it. An event further ahead than the credit leaves the clock
where it is, until enough visits there show that the traffic has moved on.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import structs

from ...models.arrays import Floats, Keys, Mask, kernel
from ...models.data.clock import TrafficClock

# A visit earns this many usual gaps, so the clock keeps to event time down to an eighth of the usual traffic.
CREDIT_PER_VISIT = 8
# The most credit, and so the most that a lone event can age the rest: a share of the period, or, in a small
# shop, so many usual gaps that chance alone never leaves one as long.
MAX_CREDIT_PERIODS, MAX_CREDIT_GAPS = 1 / 4, 16
# Fewer visits say too little of what is usual, so until then the clock is event time.
WARM_UP_VISITS = 32
# The usual gap is a mean over this many visits, or this many periods' worth if that is more. A gap enters
# as at most this many usual ones, so that a silence barely moves it while a lasting fall in traffic does.
MEMORY_VISITS, MEMORY_PERIODS, LONGEST_GAP = 1024, 4, 32
# The clock skips to visits ahead of it once there are this many in a row, and they have earned this share
# of a period or make up this share of all visits.
RESUMING_VISITS, RESUMING_SHARE = 8, 1 / 8
# Skips are an eighth of a period apart or more, so what lies before this many has decayed away.
MAX_SKIPS = 512
# A partition with less than this share of the busiest one's visits cannot speak for the shop.
LEADING_SHARE = 1 / 8


class Pace(msgspec.Struct, frozen=True, array_like=True):
    """What the meter carries from one event to the next. Times and gaps are in seconds."""

    visits: int = 0
    usual_gap: float = 0.0
    credit: float = 0.0
    last_visit: float = 0.0  # of those that the clock has reached
    run_start: float = 0.0  # the end of the last skip
    run_credit: float = 0.0  # earned since then
    waiting: int = 0  # visits in a row that lie ahead of the clock
    last_waiting: float = 0.0


class Traffic(msgspec.Struct, frozen=True):
    clock: TrafficClock = TrafficClock()
    period: float = 0.0
    events: int = 0
    pace: Pace = Pace()
    last_user: int = 0

    def advance(self, times: Floats, users: Keys, active: Mask, period: float) -> "Traffic":
        """Meter events in their order of arrival. `active` marks those that are not impressions."""
        state = self.clock.now, np.uint64(self.last_user), structs.astuple(self.pace)
        now, user, pace, skips = _advance(times, users, active, float(period), *state)
        skips = np.concatenate((self.clock.skips, skips))[-MAX_SKIPS:]
        return Traffic(TrafficClock(now, skips), period, self.events + len(times), Pace(*pace), int(user))

    @classmethod
    def merge(cls, parts: Sequence["Traffic"]) -> "Traffic":
        """The shop's traffic, from that of its partitions at any checkpoints. One partition's is its latest.

        Of the busy partitions that have got past the latest silence, it is the one that has skipped least.
        """
        if not parts:
            return cls()
        least = LEADING_SHARE * max(part.pace.visits for part in parts)
        busy = sorted(
            (part for part in parts if part.pace.visits >= least),
            key=lambda part: (part.clock.now, part.events),
            reverse=True,
        )
        latest = busy[0]
        resumed = latest.clock.skips[:, 1].max(initial=0)
        steady = (part for part in busy if part.clock.now >= resumed) if resumed else [latest]
        # The older of two checkpoints of one partition has the same skips, and comes later in this order.
        chosen = min(steady, key=lambda part: part.clock.skips[:, 2].sum())
        reach = latest.clock.now + latest.pace.credit
        now = max(part.clock.now for part in parts if part.clock.now <= reach)
        return structs.replace(chosen, clock=TrafficClock(now, chosen.clock.skips))


@kernel
def _advance(
    times: Floats,
    users: Keys,
    active: Mask,
    period: float,
    now: float,
    last_user: np.uint64,
    pace: tuple[Any, ...],
) -> tuple[float, np.uint64, tuple[Any, ...], Floats]:
    visits, usual_gap, credit, last_visit, run_start, run_credit, waiting, last_waiting = pace
    skips, count = np.empty((len(times) // RESUMING_VISITS + 1, 3)), 0
    for index in range(len(times)):
        # 1. Spend credit to reach the event, if there is enough. Visits that wait have been counted where the
        # clock stands, so windows from the silence, which an API writes late, must not move it past them.
        time = times[index]
        ahead = visits >= WARM_UP_VISITS and time > now + credit
        if not ahead and time > now and (active[index] or not waiting):
            now, credit = time, max(credit - (time - now), 0.0)
        gap = time - (last_waiting if ahead and waiting else last_visit)
        if ahead and active[index]:
            last_waiting = time
        if not active[index] or users[index] == last_user or gap <= 0:
            continue

        # 2. It is a visit: learn from its gap.
        visits, last_user = visits + 1, users[index]
        if visits == 1:
            last_visit = run_start = time
            continue
        usual_gap = usual_gap or min(gap, period)
        weight = 1 / min(visits - 1, max(MEMORY_VISITS, MEMORY_PERIODS * period / usual_gap))
        usual_gap += weight * (min(gap, LONGEST_GAP * usual_gap) - usual_gap)
        earned = CREDIT_PER_VISIT * usual_gap
        limit = max(MAX_CREDIT_PERIODS * period, MAX_CREDIT_GAPS * usual_gap)
        if not ahead:
            credit = limit if visits <= WARM_UP_VISITS else min(credit + earned, limit)
            last_visit, run_credit, waiting = time, run_credit + earned, 0
            continue

        # 3. Skip to it if the traffic has resumed there. A visit far from the one before may be misdated.
        waiting += 1
        enough = waiting * earned >= RESUMING_SHARE * period or waiting >= RESUMING_SHARE * visits
        if waiting >= RESUMING_VISITS and enough and gap <= limit:
            # A short run of traffic stands for up to a whole period: opening hours, or an hourly upload.
            passed = max(min(run_credit, period, time - run_start) - (now - run_start), 0.0)
            skips[count, 0], skips[count, 1], skips[count, 2] = now, time, time - now - passed
            count, usual_gap = count + 1, usual_gap + weight * passed
            credit, run_credit, waiting = min(credit + waiting * earned, limit), waiting * earned, 0
            now = last_visit = run_start = time
    pace = visits, usual_gap, credit, last_visit, run_start, run_credit, waiting, last_waiting
    return now, last_user, pace, skips[:count]
