"""Connects a command to a shop: on Kafka, or in a state folder."""

import logging
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import click
import msgspec
from click.core import ParameterSource

from ...streams.admin.interface import LastingShopAdmin, ShopAdmin
from ...streams.embedded import Engine
from ...streams.kafka.broker import Broker
from ...streams.kafka.topics import TopicMonitor
from ...streams.state.stored_settings import EVENTS_TOPIC, STORED, as_flags
from .options import given

log = logging.getLogger(__name__)


def start_on_kafka(
    broker: Broker, *records: msgspec.Struct, owns: Collection[str] = (), reads: Collection[str] = ()
) -> TopicMonitor:
    """Make sure of the topics, and agree with the shop's stored settings.

    The service `owns` some stored settings, whose defaults it stores, and `reads` some that are not stored.
    """
    from ...streams.services.shop_settings import register_settings
    from ...streams.services.topics import check_events_topic, ensure_topics

    flags = given(*records, source=ParameterSource.COMMANDLINE)
    if unused := {name: value for name, value in flags.items() if name not in STORED and name not in reads}:
        log.warning("%s has no effect here: give it to the service that owns it", as_flags(unused))
    if events_topic := given(*records).get(EVENTS_TOPIC):
        check_events_topic(broker, events_topic)
    topics = ensure_topics(broker)
    register_settings(broker, given(*records), owns, selects="w" in reads)
    return topics.monitor()


@contextmanager
def admin_of(
    broker: Broker, state: Path, *, read_only: bool, prefer_state: bool = False
) -> Iterator[ShopAdmin]:
    """The state folder if `--state` is on the command line, and otherwise Kafka.

    With `prefer_state`, Kafka is used only if `--broker` is there instead, or if a broker is configured
    and the folder holds no `combk run`.
    """
    source_of = click.get_current_context().get_parameter_source
    embedded = source_of("state") is ParameterSource.COMMANDLINE
    if prefer_state:
        named = source_of("broker") is ParameterSource.COMMANDLINE and not embedded
        embedded = source_of("broker") is ParameterSource.DEFAULT or (not named and Engine.exists(state))
    if not embedded:
        from ...streams.services.admin import KafkaShopAdmin

        yield KafkaShopAdmin(broker)
        return
    with Engine(state, read_only=read_only or not Engine.exists(state)) as engine:
        yield engine


def lasting_admin_of(
    broker: Broker, state: Path, scratch: Path | None = None
) -> AbstractContextManager[LastingShopAdmin]:
    """The same choice, for a process that stays up."""
    if click.get_current_context().get_parameter_source("state") is ParameterSource.COMMANDLINE:
        from ...streams.folder_admin import FolderShopAdmin

        return FolderShopAdmin(state)
    from ...streams.services.live_admin import LiveShopAdmin

    return LiveShopAdmin(broker, scratch)
