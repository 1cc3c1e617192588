"""Delivery over HTTP: the current K-set and any user's window, from the API's own views of the topics."""

import asyncio
import logging
import secrets
import time
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from aiohttp import web
from prometheus_client import Histogram

from ...kafka.topics import TopicMonitor
from ...records.experiments import EXTERNAL
from ...records.served import ServedWindow
from ...records.shelves import DEFAULT_SHELF
from ...records.topics import SERVED
from ...serving.arms import assign, running
from ...serving.window_plan import WindowPlan
from ...serving.windows import best_windows
from ..stock_views import StockView
from ..view_runner import ViewRunner
from ..views import CatalogueView, ShelvesView, WithSales
from .access import Access
from .batcher import WindowBatcher
from .openapi import Refusal, Window, description
from .queries import WindowQuery, refuse_unknown
from .recorder import Recorder
from .shelves import ServedShelf, ServedShelves
from .users import UsersView

log = logging.getLogger(__name__)

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1)
_REQUEST_BYTES = 12  # random, so that replicas need not agree on anything
# After the process was paused, a ban may be waiting unread. So requests wait for rules that are this old,
_UNCONFIRMED_SECONDS = 3.0
_MOVE_SECONDS = 60.0  # within which a sign-in has moved a history, even past a worker's failure
_WAIT_SECONDS = 1.5  # but only for this long at the start of an outage


class ApiService:
    def __init__(self, monitor: TopicMonitor, state: Path, access: Access) -> None:
        self._users, self._catalogue = UsersView(state), CatalogueView()
        self._changelog, broadcast, stock = WithSales(self._users), ShelvesView(), StockView()
        self._views = ViewRunner(monitor, self._changelog, broadcast, self._catalogue, stock)
        self._needed = broadcast, self._catalogue, stock
        self._shelves = ServedShelves(broadcast, self._catalogue, stock, self._changelog.sales)
        self._recorder = Recorder(monitor.broker, monitor.states[SERVED].partitions)
        self._batcher, self._wait_until = WindowBatcher(), 0.0
        self._latency = Histogram(
            "combk_window_duration_seconds", "Making one window.", ["shelf"], buckets=_BUCKETS
        )
        self._latency.labels(DEFAULT_SHELF)
        # numba takes a tenth of a second to start, and no request should wait for that.
        scores, nobody = np.ones((1, 1), np.float32), np.zeros(1, np.int64)
        WindowPlan.free(1, 1).windows(scores, scores > 0, 1, scores[0], nobody, best_windows(scores, 1))
        self.routes = [
            web.get("/openapi.json", self._describe),
            web.get("/v1/kset", access.guard(self._kset)),
            web.get("/v1/window", access.guard(self._window)),
        ]

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._views.run())
                tasks.create_task(self._recorder.run())
                while True:
                    await asyncio.sleep(1)
                    if self._users.damaged:
                        log.warning("The copy of the users is damaged")
                        self._views.rebuild(self._changelog)
                    if self._views.age(self._catalogue) < _UNCONFIRMED_SECONDS:
                        self._wait_until = 0.0
        finally:
            self._users.delete()

    def problems(self) -> list[str]:
        return self._views.problems()

    async def _describe(self, _: web.Request) -> web.Response:
        return _json(description())

    async def _kset(self, request: web.Request) -> web.Response:
        try:
            refuse_unknown(request, "shelf")
        except ValueError as error:
            return _json(Refusal(str(error)), 400)
        shelf = await self._current(request.query.get("shelf", DEFAULT_SHELF))
        return _json(shelf.snapshot.kset) if isinstance(shelf, ServedShelf) else shelf

    async def _window(self, request: web.Request) -> web.Response:
        if "where" in request.query and not self._views.caught_up(self._catalogue):
            return _not_yet()
        try:
            query = WindowQuery.of(request, self._catalogue.features)
        except ValueError as error:
            return _json(Refusal(str(error)), 400)
        if not isinstance(shelf := await self._current(query.shelf), ServedShelf):
            return shelf
        with self._latency.labels(query.shelf).time():
            # An incomplete copy may hold a user who has since been forgotten.
            user, now, complete = query.user, round(time.time(), 3), self._views.complete(self._changelog)
            ids, [state] = self._users.resolve([user]) if complete else ([user], [None])
            experiment = running(shelf.rules, query.shelf, shelf.source.snapshots, now)
            # Just after a sign-in, the anonymous id's enrolment may still be on its way to the user.
            moving = experiment and ids != [user] and self._users.signed_in_since(user, now - _MOVE_SECONDS)
            ledgers = partial(self._users.enrolments, ids)
            [given] = assign(experiment, query.shelf, [user] if moving else ids, ledgers, now)
            items: list[str] = []
            if given.shelf != EXTERNAL:
                shelf = self._shelves.get(given.shelf) or shelf
                alike = id(shelf.snapshot), given.arm, query.n, query.exclude, tuple(query.where.items())
                items = await self._batcher.window(alike, shelf.policy(query, given.arm), ids[0], state)
        version = shelf.snapshot.kset.version
        window = Window(user, items, version, bool(state), given.arm, given.shelf, given.experiment)
        if query.details:
            window.details = shelf.details(items)
        if not query.preview and request.method != "HEAD":  # nobody sees the answer to a HEAD
            window.request = secrets.token_hex(_REQUEST_BYTES)
            record = ServedWindow(
                user=user,
                time=now,
                items=items,
                shelf=given.shelf,
                request=window.request,
                version=version,
                arm=given.arm,
            )
            self._recorder.add(record, given.enrolling_in)
        return _json(window)

    async def _current(self, name: str) -> ServedShelf | web.Response:
        """The shelf less what is ineligible now, even if no selector is running. Or else the refusal."""
        if self._views.age(self._catalogue) > _UNCONFIRMED_SECONDS and self._views.caught_up(self._catalogue):
            self._wait_until = self._wait_until or time.monotonic() + _WAIT_SECONDS
            patience = self._wait_until - time.monotonic()
            await self._views.wait_until_current(self._catalogue, _UNCONFIRMED_SECONDS, patience)
        try:
            shelf = self._shelves.get(name) if self._views.caught_up(*self._needed) else None
        except LookupError as error:
            return _json(Refusal(str(error)), 404)
        return shelf or _not_yet()


def _not_yet() -> web.Response:
    return _json(Refusal("there is no K-set yet"), 503)


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")
