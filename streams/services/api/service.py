"""Delivery over HTTP: the current K-set and any user's window, from the API's own views of the topics."""

import asyncio
import logging
import secrets
import time
from pathlib import Path

import msgspec
import numpy as np
from aiohttp import web
from prometheus_client import Histogram

from ....solver import top_windows
from ...kafka.topics import TopicMonitor
from ...records.events import MAX_ID_LENGTH
from ...records.served import DEFAULT_SHELF, ServedWindow
from ...records.topics import SERVED
from ...serving.broadcast import Broadcast
from ...serving.policies import Users, held_out, window_items
from ..view_runner import ViewRunner
from ..views import BroadcastView, CatalogueView
from .access import Access
from .openapi import Refusal, Window, description
from .recorder import Recorder
from .users import UsersView

log = logging.getLogger(__name__)

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1)
_REQUEST_BYTES = 12  # random, so that replicas need not agree on anything
_RECHECK_SECONDS = 0.1  # how late an item's end time can take effect
# After the process was paused, a ban may be waiting unread. So requests wait for rules that are this old,
_UNCONFIRMED_SECONDS = 3.0
_WAIT_SECONDS = 1.5  # but only for this long at the start of an outage


class ApiService:
    def __init__(self, monitor: TopicMonitor, state: Path, access: Access) -> None:
        self._users, self._broadcast_view, self._catalogue = (
            UsersView(state),
            BroadcastView(),
            CatalogueView(),
        )
        self._views = ViewRunner(monitor, self._users, self._broadcast_view, self._catalogue)
        self._recorder = Recorder(monitor.broker, monitor.states[SERVED].partitions)
        self._source = Broadcast()  # the latest broadcast state
        self._served = self._source  # and that less its ineligible items
        self._dropped: set[str] = set()
        self._checked, self._wait_until = (0, 0.0), 0.0
        self._latency = Histogram("combk_window_duration_seconds", "Making one window.", buckets=_BUCKETS)
        # numba takes a tenth of a second to start, and no request should wait for that.
        top_windows(np.zeros((1, 1), np.float32), 1)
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
                        self._views.rebuild(self._users)
                    if self._views.age(self._catalogue) < _UNCONFIRMED_SECONDS:
                        self._wait_until = 0.0
        finally:
            self._users.delete()

    def problems(self) -> list[str]:
        return self._views.problems()

    async def _describe(self, _: web.Request) -> web.Response:
        return _json(description())

    async def _kset(self, request: web.Request) -> web.Response:
        if refusal := _refuse_unknown(request):
            return refusal
        snapshot = (await self._current()).snapshot
        return _json(snapshot.kset) if snapshot else _not_yet()

    async def _window(self, request: web.Request) -> web.Response:
        if refusal := _refuse_unknown(request, "user", "preview"):
            return refusal
        user, preview = request.query.get("user", ""), request.query.get("preview", "false").lower()
        if preview not in ("true", "false"):
            return _json(Refusal("give ?preview= true or false"), 400)
        if not 0 < len(user) <= MAX_ID_LENGTH:
            return _json(Refusal(f"give ?user= an id of 1 to {MAX_ID_LENGTH} characters"), 400)
        if not (broadcast := await self._current()).snapshot:
            return _not_yet()
        with self._latency.time():
            # An incomplete copy may hold a user who has since been forgotten.
            stored = self._users.get(user) if self._views.complete(self._users) else None
            users = Users.of([user], [stored])
            [items] = window_items(broadcast.policy, users)
        held, version = held_out(users.keys, broadcast.policy.share)[0], broadcast.snapshot.kset.version
        window = Window(user, items, version, bool(stored), "trending" if held else "combk", DEFAULT_SHELF)
        if preview == "false" and request.method != "HEAD":  # nobody sees the answer to a HEAD
            window.request, now = secrets.token_hex(_REQUEST_BYTES), round(time.time(), 3)
            self._recorder.add(
                ServedWindow(
                    user=user, time=now, items=items, request=window.request, version=version, arm=window.arm
                )
            )
        return _json(window)

    async def _current(self) -> Broadcast:
        """The broadcast state less what is ineligible now, whether or not a selector is running."""
        if self._views.age(self._catalogue) > _UNCONFIRMED_SECONDS and self._views.caught_up(self._catalogue):
            self._wait_until = self._wait_until or time.monotonic() + _WAIT_SECONDS
            patience = self._wait_until - time.monotonic()
            await self._views.wait_until_current(self._catalogue, _UNCONFIRMED_SECONDS, patience)
        latest, now = self._broadcast_view.broadcast, time.time()
        if not (latest.snapshot and self._views.caught_up(self._broadcast_view, self._catalogue)):
            return Broadcast()
        checked = self._catalogue.revision, now // _RECHECK_SECONDS
        if latest is not self._source or checked != self._checked:
            snapshot = latest.snapshot
            dropped = self._catalogue.eligibility(now, snapshot).ineligible_among(snapshot.kset.items)
            if latest is not self._source or dropped != self._dropped:
                self._served = latest.apply(snapshot.without(dropped))
            self._source, self._dropped, self._checked = latest, dropped, checked
        return self._served


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def _refuse_unknown(request: web.Request, *known: str) -> web.Response | None:
    """A misspelt `preview` must not be recorded as a window that was shown."""
    for name in request.query:
        if name not in known:
            takes = " and ".join(known) or "none"
            return _json(Refusal(f"unknown parameter {name!a:.80}: {request.path} takes {takes}"), 400)
    return None


def _not_yet() -> web.Response:
    return _json(Refusal("there is no K-set yet"), 503)
