"""The selector as a service: it solves on a timer, and withdraws an ineligible item at once."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
from aiokafka.errors import KafkaError

from ...models.codec import pack
from ..kafka.errors import is_fatal
from ..kafka.leader import LeaderElection, Publish
from ..kafka.producer import RowsByTopic
from ..kafka.topics import TopicMonitor
from ..metrics.selector import SelectorMetrics
from ..records import kset
from ..records.kset import KSet
from ..records.topics import CONTROL, KSET, PROPOSALS, SHELVES
from ..selection import selector
from ..selection.kset_history import KSetHistory
from ..selection.problem import SelectionProblem, build_problem
from ..selection.publication import Publication, decide, wanted_items
from ..selection.selector import Choice
from ..serving.snapshot import ServingSnapshot
from ..settings import Settings
from ..state import chunks, store
from ..state.aggregates import Aggregates
from ..state.user_sample import SELECTOR_ENTRIES
from .threads import StuckError, in_thread
from .view_runner import ViewRunner, catch_up
from .views import AggregatesView, BroadcastView, CatalogueView, KSetHistoryView, SettingsView

log = logging.getLogger(__name__)


_WATCH_SECONDS = 0.1
_REFILL_SECONDS = 0.5  # past this, an ineligible item leaves a gap until the next solve
_OVERDUE_SECONDS = 60  # past its interval, after which a solve makes the selector not ready
_FRESH_SECONDS = 3.0  # how old the rules may be at a publication
_STUCK_MINUTES = 15


class SelectorService:
    def __init__(self, monitor: TopicMonitor, settings: Settings, interval: float) -> None:
        self._broker, self._own_settings, self._interval = monitor.broker, settings, interval
        self._metrics = SelectorMetrics()
        self._changelog, self._catalogue = (
            AggregatesView(SELECTOR_ENTRIES),
            CatalogueView(self._metrics.ignored.inc),
        )
        self._broadcast_view, self._settings_view = BroadcastView(), SettingsView()
        self._views = ViewRunner(
            monitor, self._changelog, self._catalogue, self._broadcast_view, self._settings_view
        )
        self._election = LeaderElection(self._broker, "selector", CONTROL, self._take_over)
        self._live: ServingSnapshot | None = None
        self._history = KSetHistory()
        self._problem: SelectionProblem | None = None  # the last one built
        self._aggregates = Aggregates()
        self._failure = ""  # of the last solve
        self._solved_at = time.monotonic()  # or when there was last nothing to solve

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._views.run())
            tasks.create_task(self._watch())
            await self._election.run(self._select, self._interval)

    def problems(self) -> list[str]:
        found = self._views.problems() + self._election.problems()
        if self._election.leading and self._failure:
            found.append("the last solve failed")
        if time.monotonic() > self._solved_at + self._interval + _OVERDUE_SECONDS:
            found.append("a K-set is overdue")
        return found

    @property
    def _settings(self) -> Settings:
        return self._settings_view.stored.applied_to(self._own_settings)

    @property
    def _kset(self) -> KSet | None:
        return self._live.kset if self._live else None

    @property
    def _has_items(self) -> bool:
        return bool(self._changelog.time or self._catalogue.catalogue)

    async def _take_over(self) -> None:
        self._live = (await catch_up(self._broker, BroadcastView())).broadcast.snapshot
        self._history = (await catch_up(self._broker, KSetHistoryView())).history
        self._problem = SelectionProblem.of(self._live) if self._live else None

    async def _select(self) -> None:
        if not (self._views.complete() and self._has_items and await self._election.as_leader()):
            return
        with self._surviving_failure():
            await self._solve_and_publish()

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        """Log a failure, and keep the last K-set. New input may mend it, and an exit would stop `serve`."""
        try:
            yield
        except Exception as error:
            if isinstance(error, StuckError) or is_fatal(error):
                raise
            if (failure := str(error) or repr(error)) != self._failure:
                log.error("Keeping the last K-set: %s", failure, exc_info=not isinstance(error, ValueError))
            self._failure = failure

    async def _solve_and_publish(self) -> None:
        live, settings, models = self._kset, self._settings, self._broadcast_view.broadcast.models
        parts, sample, wanted = (
            self._changelog.parts(),
            self._changelog.sample.snapshot(),
            wanted_items(live, self._catalogue.control),
        )
        eligibility = self._catalogue.eligibility(time.time(), self._live, shared=True)
        self._report_watermarks(settings.ingest.period)

        def solve() -> tuple[Aggregates, SelectionProblem, Choice]:
            with self._metrics.score.time():
                aggregates = Aggregates.merge(parts)
                problem = build_problem(aggregates, sample, models, eligibility, wanted, settings)
            with self._metrics.solve.time():
                choice = selector.choose(problem, eligibility, live.items if live else [], settings)
            return aggregates, problem, choice

        aggregates, problem, choice = await in_thread(solve, "a solve", _STUCK_MINUTES)
        if choice.unmet:
            log.error("Keeping what is eligible of the last K-set: %s", choice.unmet)

        async def publish_choice(publish: Publish) -> None:
            self._aggregates = aggregates
            await self._publish(publish, problem, choice)
            self._problem, self._failure, self._solved_at = problem, "", time.monotonic()

        await self._election.as_leader(publish_choice)

    async def _watch(self) -> None:
        """Act on what cannot wait for the timer."""
        last = None
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            active = self._election.leading and self._views.caught_up(self._catalogue, self._settings_view)
            if not (active and self._has_items):
                self._solved_at = time.monotonic()
            if not active:
                self._metrics.standing_by()
                continue
            with self._surviving_failure():
                await self._election.as_leader(self._withdraw)
            models, catalogue = self._broadcast_view.broadcast.models, self._catalogue
            inputs = (
                self._views.complete(),
                self._changelog.time > 0,
                self._has_items,
                models and models.version,
            )
            seen = (
                *inputs,
                catalogue.rules,
                catalogue.control.override(time.time()),
                self._settings_view.stored,
            )
            if seen != last:
                last = seen
                self._election.wake()

    async def _withdraw(self, publish: Publish) -> None:
        eligibility = self._catalogue.eligibility(time.time(), self._live)
        if self._live and self._problem and eligibility.ineligible_among(self._live.kset.items):
            await self._publish(publish, self._problem, None)
            self._election.wake()

    async def _publish(self, publish: Publish, problem: SelectionProblem, choice: Choice | None) -> None:
        # After an outage, a ban or a freeze may be waiting unread.
        if not await self._views.wait_until_current(self._catalogue, _FRESH_SECONDS, timeout=_FRESH_SECONDS):
            raise KafkaError("the rules are not known to be current")
        before = self._kset
        publication = await self._decide(problem, choice)
        recorded = self._history.changes(publication, before)
        await publish({**_tables(publication), PROPOSALS: recorded})
        self._history.apply(recorded)
        if snapshot := publication.snapshot:
            self._live = snapshot
            self._metrics.changes.inc(len(set(snapshot.kset.items) - set(before.items if before else ())))
            self._metrics.published(
                snapshot.kset, self._aggregates, snapshot.settings.ingest.period, time.time()
            )

    async def _decide(self, problem: SelectionProblem, choice: Choice | None) -> Publication:
        """Decide under the rules as they are now, which may be newer than those of the solve."""
        eligibility = self._catalogue.eligibility(time.time(), self._live, shared=True)
        decision = partial(
            decide, self._kset, choice, problem, eligibility, self._catalogue.control, self._settings
        )
        if choice is None or eligibility.ineligible_among(choice.items):
            with suppress(TimeoutError, ValueError, ArithmeticError):  # a ban does not wait on the solver
                return await asyncio.wait_for(asyncio.to_thread(decision), _REFILL_SECONDS)
        return await in_thread(partial(decision, refill=False), "making a K-set's windows", _STUCK_MINUTES)

    def _report_watermarks(self, period: float) -> None:
        """A partition that is idle or lags still counts, decayed to the newest event. These show which."""
        marks = {number: each.watermark.time for number, each in self._changelog.logs.items()}
        self._metrics.behind.set(sum(0 < mark < self._changelog.time - period for mark in marks.values()))
        for number, mark in marks.items():
            self._metrics.watermarks.labels(number).set(mark)


def _tables(publication: Publication) -> RowsByTopic:
    if (snapshot := publication.snapshot) is None:
        return {}
    if len(message := msgspec.json.encode(snapshot.kset)) > chunks.CHUNK_BYTES:
        raise ValueError(f"the K-set takes {len(message):,} bytes, too many for a Kafka record: lower --k")
    version, centres = snapshot.kset.version, publication.centres
    rows = chunks.split(store.CENTRES, version, pack(centres)) if centres else {}
    return {KSET: {kset.KEY: message}, SHELVES: rows | chunks.split(store.SNAPSHOT, version, pack(snapshot))}
