"""combk under `combk serve`, for a shop that only calls `GET /v1/window` and sends clicks to Kafka.

Event time is the wall clock. A period's visitors come together, just after a training. The trainer then rests
for as long as the period lasts, so its next training has all their clicks, as in the other drivers.
"""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.loop.drivers.command_line import combk, shelf_flags
from benchmarks.loop.world import ShelfSettings, Windows
from combk.ops.files.writing import write_catalogue
from combk.streams.kafka.broker import Broker
from combk.streams.records.catalogue import Catalogue
from combk.streams.records.events import TYPES, Events
from tests.support import wire
from tests.support.broker import Kafka
from tests.support.services import Service

PERIOD = 30.0  # seconds: the default of `--rest`
CLICK_DELAY = 0.05  # seconds from a window's reply to its user's clicks
PATIENCE = 180.0  # seconds for what must happen: a start, a fold or a K-set
TRAINING_PATIENCE = 3 * PERIOD  # after which the visitors come anyway
CLICK = TYPES.index("click")


class Live:
    def __init__(self, folder: Path, broker: Broker, shelf: ShelfSettings, stack: ExitStack) -> None:
        self._folder, self._broker, self._shelf, self._stack = folder, broker, shelf, stack
        self._replies: dict[str, float] = {}  # when each of the last visitors got their window
        self._clicks_sent = self._trainings = 0
        # Either is above 0 only where the services did not keep step with the periods.
        self.figures = {"periods_without_training": 0, "periods_with_two_ksets": 0}

    def learn(self, events: Events, catalogue: Catalogue) -> None:
        if self._replies:
            clicks = events[events.type == CLICK]  # the API has recorded the showings itself
            time.sleep(CLICK_DELAY)
            self._send(clicks, np.array([self._replies[user] for user in clicks.user]) + CLICK_DELAY)
        else:
            self._start(events, catalogue)
        service = self._service
        service.wait(
            lambda: service.metric("combk_events_total", type="click") >= self._clicks_sent, PATIENCE
        )
        self._wait_for_training()
        service.wait(lambda: service.ready() and service.get("/v1/kset")[0] == 200, PATIENCE)
        version = service.metric("combk_model_version")
        service.wait(lambda: (self._get("/v1/kset")["model_version"] or 0) >= version, PATIENCE)

    def windows(self, users: Sequence[str]) -> Windows:
        self._replies, windows = {}, []
        for user in users:
            windows.append(self._get(f"/v1/window?user={user}")["items"])
            self._replies[user] = time.time()
        self.figures["periods_with_two_ksets"] += len(set().union(*windows)) > self._shelf.k
        return windows

    def _start(self, history: Events, catalogue: Catalogue) -> None:
        """The API serves nothing before there are events, so the random windows come as an earlier log."""
        write_catalogue(catalogue, self._folder / "items.csv")
        combk("load", "--catalogue", self._folder / "items.csv", "--broker", self._broker.broker)
        periods_ago = (history.time.max() - history.time) / self._shelf.period
        self._send(history, time.time() - PERIOD * (1 + periods_ago))
        flags = shelf_flags(replace(self._shelf, period=PERIOD))
        places = "--broker", self._broker.broker, "--state", self._folder / "state"
        self._service = self._stack.enter_context(Service(self._folder / "log", "serve", *places, *flags))
        self._stack.callback(self._service.stop)  # so that it ends its worker, selector and trainer

    def _send(self, events: Events, times: np.ndarray) -> None:
        events = replace(events, time=times)[np.argsort(times, kind="stable")]
        pairs = zip(events.user, events.encode(), strict=True)
        wire.send(self._broker, "events", [{"key": user.encode(), "value": value} for user, value in pairs])
        self._clicks_sent += int(np.count_nonzero(events.type == CLICK))

    def _wait_for_training(self) -> None:
        """It may publish a model or decline to."""
        ended = partial(self._service.metric, "combk_trainings_total")
        deadline = time.monotonic() + TRAINING_PATIENCE
        self._service.wait(lambda: ended() > self._trainings or time.monotonic() > deadline, PATIENCE)
        self.figures["periods_without_training"] += ended() == self._trainings
        self._trainings = ended()

    def _get(self, path: str) -> dict:
        status, body = self._service.get(path)
        if status != 200:
            raise RuntimeError(f"{path} answered {status}: {body}")
        return json.loads(body)


@contextmanager
def live_shop(folder: Path, shelf: ShelfSettings) -> Iterator[Live]:
    """Start a broker on loopback. `combk serve` starts with the first events."""
    with Kafka(folder / "kafka") as kafka, ExitStack() as stack:
        yield Live(folder, Broker(broker=kafka.address), shelf, stack)
