"""All that runs during the faults: the services, their load and their clients."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.faults.bans import Outage
from benchmarks.faults.load import PARTITIONS, send_events
from benchmarks.faults.merchant import Merchant
from benchmarks.faults.probe import Probe
from benchmarks.faults.shopper import Shopper
from benchmarks.faults.stack import Process, Stack
from benchmarks.faults.waiting import cancelled, until
from combk.streams.kafka.broker import Broker
from tests.support.cluster import Network

log = logging.getLogger(__name__)


class System:
    def __init__(self, folder: Path, broker: Broker, network: Network | None, *, unprotected: bool) -> None:
        self.broker, self.probe = broker, Probe(broker)
        self.stack = Stack(folder, broker, network, unprotected=unprotected)
        self.merchant = Merchant(self.probe, withhold=unprotected)
        self.shoppers: dict[Process, Shopper] = {}
        self._unprotected = unprotected
        self._outages: list[Outage] = []
        self._threads = ThreadPoolExecutor(16)
        self._tasks: dict[str, tuple[threading.Event, Future[None]]] = {}

    def start(self, services: Sequence[str], seed: int) -> None:
        """Start the services together on fresh topics, and wait until all of them work."""
        cancelled.clear()
        for name in services:
            self.stack.add(name)
        self._spawn("supervisor", self.stack.supervise)
        self._spawn("load", partial(send_events, self.probe, seed, redeliver=self._unprotected))
        for api in self.stack.named("api"):
            self.shoppers[api] = Shopper(api, self.merchant, self._outages)
        for service in self.stack.services:
            until(service.ready, f"{service.label} to be ready", timeout=300)
        # The first K-set may be chosen from too few items to fill a window.
        for api, shopper in self.shoppers.items():
            until(lambda api=api: '"short":false' in api.get("/v1/kset")[1], "a full K-set")
            self._spawn(api.label, partial(shopper.run, seed))
        until(lambda: len(self.merchant.ksets) == len(self.shoppers), "the APIs to answer")
        self._spawn("merchant", self.merchant.run)

    def finish(self) -> None:
        """End the load, let the services catch up, and stop them."""
        self._join("load")
        for shopper in self.shoppers.values():
            shopper.previewing = True
        calm = deque([False], maxlen=15)  # re-keyed records may still be on their way

        def drained() -> bool:
            workers = self.stack.named("worker")
            lags = [lag.value for worker in workers for lag in worker.samples("combk_lag_events")]
            calm.append(lags == [0] * len(PARTITIONS) and all(worker.ready() for worker in workers))
            return all(calm)

        until(drained, "the workers to catch up")
        self.stack.trap("report", *self.stack.named("selector"))
        for service in self.stack.services:
            until(service.ready, f"{service.label} to be ready")
        for name in list(self._tasks):
            self._join(name)
        for service in self.stack.services:
            self.stack.retire(service)

    def close(self) -> None:
        cancelled.set()
        for stop, _ in self._tasks.values():
            stop.set()
        self._threads.shutdown()
        self.stack.close()

    @contextmanager
    def outage(self, *apis: Process) -> Iterator[Outage]:
        """Pause the bans' grace for these APIs: until the block ends, or until an earlier `end`."""
        outage = Outage([api.label for api in apis], time.monotonic())
        self._outages.append(outage)
        try:
            yield outage
        finally:
            outage.end = min(outage.end, time.monotonic())

    def _spawn(self, name: str, task: Callable[[threading.Event], None]) -> None:
        stop = threading.Event()
        self._tasks[name] = stop, self._threads.submit(task, stop)

    def _join(self, name: str) -> None:
        stop, future = self._tasks.pop(name)
        stop.set()
        future.result()
