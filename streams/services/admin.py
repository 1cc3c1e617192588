"""The admin client: what commands read from, and write to, a shop on Kafka."""

import asyncio
import logging
import random
import time
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import msgspec
from aiokafka.errors import InvalidProducerEpoch, ProducerFenced
from msgspec import structs

from ..admin.interface import Serving
from ..admin.revising import Edit, revised, with_outside_change
from ..kafka.broker import Broker
from ..kafka.errors import plain_errors
from ..kafka.producer import RowsByTopic, TransactionalProducer
from ..kafka.reader import TopicReader
from ..records.control import CONTROL_KEY, RANGE_KEY
from ..records.rules import RULES_KEY
from ..records.topics import CATALOGUE, CONTROL, PROPOSALS, REVISIONS, RULES
from ..selection.kset_history import KSetHistory, topic_rows
from ..selection.shelves import Evidence
from ..selection.shop import Shop
from ..settings import Settings
from ..state.aggregates import Aggregates
from ..state.merchandising import Merchandising, shelf_key
from ..state.revisions import Revision, RevisionLog
from ..state.stored_settings import STORED, as_flags
from ..state.user_sample import SELECTOR_ENTRIES
from . import shop_settings
from .api.users import UsersView
from .stock_views import SalesView, StockView
from .topics import ensure_topics
from .view_runner import catch_up
from .views import (
    AggregatesView,
    CatalogueView,
    KSetHistoryView,
    RevisionsView,
    SettingsView,
    ShelvesView,
    View,
    WithSales,
)

log = logging.getLogger(__name__)

_ATTEMPTS = 8  # of an edit that another editor's keeps fencing

_T = TypeVar("_T")
_View = TypeVar("_View", bound=View)


class KafkaShopAdmin:
    """Reading creates no topic. Writing makes sure of them all."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    def shop(self) -> Shop:
        self._warn_if_absent()
        return self._run(self._read_shop(SalesView()))[0]

    def aggregates(self) -> Aggregates:
        return Aggregates.merge(self._run(self._read(AggregatesView(1))).parts())

    def evidence(self) -> tuple[Shop, Evidence]:
        changelog = self._run(self._read(WithSales(AggregatesView(SELECTOR_ENTRIES))))
        shop, shelves, _ = self._run(self._read_shop(changelog.sales))
        aggregates, sample = Aggregates.merge(changelog.view.parts()), changelog.view.sample.snapshot()
        return shop.knowing(aggregates), Evidence(
            aggregates, sample, shelves.broadcast.models, shelves.pacing
        )

    @contextmanager
    def serving(self) -> Iterator[Serving]:
        with TemporaryDirectory(prefix="combk-") as scratch:
            users = WithSales(UsersView(Path(scratch)))
            try:
                shop, shelves, _ = self._run(self._read_shop(self._run(self._read(users)).sales))
                yield Serving(shop, shelves.broadcast, users.view)
            finally:
                users.view.delete()

    def kset_history(self, shelf: str) -> KSetHistory:
        return self._run(self._read(KSetHistoryView())).histories[shelf]

    def plan(self, shelf: str, items: list[str]) -> None:
        async def write(tables: RowsByTopic) -> None:
            async with TransactionalProducer(self._broker, "planner") as producer:
                await producer.publish(tables)
                await producer.wait_until_readable()

        self._run(write({PROPOSALS: topic_rows(shelf, self.kset_history(shelf).planning(items))}))

    def revisions(self) -> RevisionLog:
        self._warn_if_absent()
        return self._run(self._read_revised())[1]

    def revise(self, edit: Edit, author: str) -> Revision | None:
        """The editors share one transactional id. Whoever starts later fences the other, who starts again."""

        async def attempt() -> Revision | None:
            async with TransactionalProducer(self._broker, "editor") as producer:
                shop, revisions = await self._read_revised()
                after, revision = revised(shop, revisions, edit, author)
                if revision:
                    await producer.publish(
                        {**_changed(shop.merchandising, after), REVISIONS: revisions.written}
                    )
                    await producer.wait_until_readable()
                return revision

        async def persist() -> Revision | None:
            for number in range(_ATTEMPTS):
                began = time.monotonic()
                try:
                    return await attempt()
                except (ProducerFenced, InvalidProducerEpoch):
                    await asyncio.sleep((time.monotonic() - began) * random.uniform(1, 2 + number))
            raise ConnectionError("others kept editing the shop, and this change was not made: try again")

        ensure_topics(self._broker)
        return self._run(persist())

    def stored_settings(self) -> dict[str, Any]:
        self._warn_if_absent()
        return self._run(shop_settings.read_settings(self._broker)).in_force()

    def change_settings(self, values: Mapping[str, Any]) -> None:
        if own := {name: value for name, value in values.items() if name not in STORED}:
            raise ValueError(f"{as_flags(own)} is not stored on Kafka: give it to the service that owns it")
        ensure_topics(self._broker)
        shop_settings.change_settings(self._broker, values)

    async def _read_shop(self, sales: SalesView) -> tuple[Shop, ShelvesView, CatalogueView]:
        shelves, catalogue, stock, stored = await asyncio.gather(
            self._read(ShelvesView()),
            self._read(CatalogueView()),
            self._read(StockView()),
            self._read(SettingsView()),
        )
        live, settings = shelves.broadcast.snapshots, Settings()
        if latest := max(live.values(), key=lambda snapshot: snapshot.time, default=None):
            settings = structs.replace(settings, shelf=latest.shop_shelf or latest.settings.shelf)
        shop = Shop(
            catalogue.merchandising(live),
            time.time(),
            stored.stored.applied_to(settings),
            live,
            stock.levels(catalogue.catalogue, sales),
            has_settings=bool(live),
        )
        return shop, shelves, catalogue

    async def _read_revised(self) -> tuple[Shop, RevisionLog]:
        (shop, _, catalogue), view = await asyncio.gather(
            self._read_shop(SalesView()), self._read(RevisionsView())
        )
        return shop, with_outside_change(RevisionLog(view.rows), shop, catalogue.rules_written_at or shop.now)

    def _warn_if_absent(self) -> None:
        async def exists() -> bool:
            async with TopicReader(self._broker, CONTROL, missing_ok=True) as reader:
                return bool(reader.ends)

        if not self._run(exists()):
            log.warning("No shop has been started at %s yet: check the prefix", self._broker.flags)

    async def _read(self, view: _View) -> _View:
        return await catch_up(self._broker, view, missing_ok=True)

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        with plain_errors(self._broker):
            return asyncio.run(work)


def _changed(before: Merchandising, after: Merchandising) -> RowsByTopic:
    encode, old, new = msgspec.json.encode, before.catalogue, after.catalogue
    items: dict[bytes, bytes | None] = {
        name.encode(): encode(item) for name, item in new.items() if item != old.get(name)
    }
    items |= {name.encode(): None for name in old if name not in new}
    controls: dict[bytes, bytes | None] = {
        shelf_key(CONTROL_KEY, name): encode(after.control(name))
        for name in {*before.controls, *after.controls}
        if before.control(name) != after.control(name)
    }
    if before.is_range != after.is_range:
        controls[RANGE_KEY] = b"true" if after.is_range else None
    rules = {RULES_KEY: encode(after.rules)} if before.rules != after.rules else {}
    return {CATALOGUE: items, RULES: rules, CONTROL: controls}
