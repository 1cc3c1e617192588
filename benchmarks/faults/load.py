"""A steady stream of simulated clicks."""

import itertools
import json
import random
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from aiokafka.partitioner import DefaultPartitioner

from benchmarks.faults.probe import Probe

PARTITIONS = range(4)
USERS = 50_000  # enough that no history reaches its cap, where old clicks would look lost
TASTES = 8
# Two for each taste, and so far ahead of the rest that only a ban takes one out of the K-set.
BESTSELLERS = tuple(f"sku{number}" for number in range(2 * TASTES))

_ITEMS, _PER_SECOND, _BATCH_SECONDS = 200, 200, 0.2


def some_user(rng: random.Random) -> int:
    return int(USERS * rng.random() ** 1.5)


def _clicks(rng: random.Random) -> Iterator[dict[str, object]]:
    """Clicks without ids, so that nothing but the checkpoints keeps them from counting twice.

    They carry the wall clock, as a live shop's do, so that the windows served are folded too.
    """
    while True:
        user = some_user(rng)
        rank = rng.randrange(2 if rng.random() < 0.6 else _ITEMS // TASTES)
        yield {"user": f"u{user}", "item": f"sku{rank * TASTES + user % TASTES}", "time": time.time()}


def send_clicks(probe: Probe, seed: int, stop: threading.Event, *, redeliver: bool) -> None:
    """A third of the records go to any partition, and one in 200 is broken. The log says what got through.

    With `redeliver`, some clicks also reach the workers a second time, on `rekeyed`.
    """
    rng, home_of = random.Random(seed), DefaultPartitioner()
    clicks = _clicks(rng)
    while not stop.wait(_BATCH_SECONDS):
        batches = defaultdict(list)
        for click in itertools.islice(clicks, round(_PER_SECOND * _BATCH_SECONDS)):
            key, value = click["user"].encode(), json.dumps(click).encode()
            record = key, value[:-1] if rng.random() < 0.005 else value
            home = home_of(key, PARTITIONS, PARTITIONS)
            batches["events", rng.choice(PARTITIONS) if rng.random() < 1 / 3 else home].append(record)
            if redeliver and rng.random() < 0.01:
                batches["rekeyed", home].append(record)
        for (topic, partition), records in batches.items():
            with suppress(OSError):
                probe.write(topic, partition, records)
