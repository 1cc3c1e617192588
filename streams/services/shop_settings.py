"""Reads and writes the `settings` topic. A transactional id serves as the lock."""

import asyncio
import random
from collections.abc import Callable, Collection, Mapping
from typing import Any

from aiokafka.errors import KafkaError

from ...models.codec import pack
from ..kafka.admin import with_admin
from ..kafka.broker import Broker
from ..kafka.errors import is_fatal, plain_errors
from ..kafka.producer import TransactionalProducer
from ..kafka.reader import TopicReader
from ..records.topics import CHANGELOG, SETTINGS
from ..settings import MAX_WINDOW_ENTRIES, Settings, ShelfSettings
from ..state import store
from ..state.aggregate_log import AggregateLog
from ..state.stored_settings import INGEST, StoredSettings, as_flags, to_store
from .view_runner import catch_up
from .views import BroadcastView, SettingsView

_ATTEMPTS = 20  # services that start together fence one another


def register_settings(
    broker: Broker, given: Mapping[str, Any], owned: Collection[str] = (), *, selects: bool = False
) -> None:
    """Store what a starting service was given, and the defaults of what it owns. Refuse a conflict."""
    shelf = {name: value for name, value in given.items() if name in ShelfSettings.__struct_fields__}
    given = to_store(given)
    defaults = {name: value for name, value in Settings().flat().items() if name in owned}
    _update(
        broker,
        lambda stored: stored.merged(given, defaults, broker.flags),
        Settings.of(**shelf) if selects else None,
    )


def change_settings(broker: Broker, values: Mapping[str, Any]) -> None:
    """Change stored settings on purpose. Running services follow."""
    with plain_errors(broker):
        if "period" in values:
            _check_period(broker, values["period"])
        live = asyncio.run(catch_up(broker, BroadcastView())).broadcast.snapshot
    _update(
        broker, lambda stored: StoredSettings(stored.values | dict(values)), live.settings if live else None
    )


async def read_settings(broker: Broker) -> StoredSettings:
    stored = (await catch_up(broker, SettingsView(), missing_ok=True)).stored
    return stored if stored.values else await _inferred(broker)


def _update(
    broker: Broker, change: Callable[[StoredSettings], StoredSettings], selector: Settings | None
) -> None:
    """Store the changed settings, if they go together with the `selector`'s own."""

    async def changed() -> StoredSettings:
        stored = change(await read_settings(broker))
        if selector:
            _check_size(stored.applied_to(selector))
        return stored

    async def attempt() -> None:
        if await changed() != (await catch_up(broker, SettingsView())).stored:
            async with TransactionalProducer(broker, "settings") as producer:
                await producer.publish({SETTINGS: {store.SETTINGS: pack(await changed())}})
                await producer.wait_until_readable()

    async def persist() -> None:
        for left in reversed(range(_ATTEMPTS)):
            try:
                await attempt()
                return
            except KafkaError as error:
                if is_fatal(error) or not left:
                    raise
                await asyncio.sleep(random.random())

    with plain_errors(broker):
        asyncio.run(persist())


async def _inferred(broker: Broker) -> StoredSettings:
    """What a state without stored settings was folded under. Release 0.1.0 left such states."""
    if (period := await _folded_period(broker)) is None:
        return StoredSettings()
    snapshot = (await catch_up(broker, BroadcastView(), missing_ok=True)).broadcast.snapshot
    settings = snapshot.settings.flat() if snapshot else {}
    return StoredSettings({name: settings[name] for name in INGEST & settings.keys()} | {"period": period})


async def _folded_period(broker: Broker) -> float | None:
    async with TopicReader(broker, CHANGELOG, missing_ok=True) as reader:
        logs = {place.partition: AggregateLog() for place in reader.ends}
        async for batch in reader.backlog():
            for record in batch.records:
                if record.key and record.key.startswith(store.AGGREGATES) and record.value:
                    logs[batch.partition].follow(record.key, record.value)
            if period := logs[batch.partition].period:
                return period
    return None


def _check_period(broker: Broker, period: float) -> None:
    """Every decayed count is in units of the period, so it can change only before any is made."""
    if (folded := asyncio.run(_folded_period(broker))) not in (None, period):
        raise ValueError(
            f"the state was folded under {as_flags({'period': folded})}, which it keeps for life: choose a "
            "new --topic-prefix, or fold the events afresh as docs/operating.md describes"
        )
    group = broker.topic("combk-worker")
    if folded is None and with_admin(broker, lambda admin: admin.describe_groups([group])[group]["members"]):
        raise ValueError("stop the workers before you change --period")


def _check_size(settings: Settings) -> None:
    if (entries := settings.model.groups * settings.shelf.w) > MAX_WINDOW_ENTRIES:
        raise ValueError(
            f"groups × w is {entries:,}, and a K-set on Kafka holds {MAX_WINDOW_ENTRIES:,} at most: "
            "lower --groups or --w"
        )
