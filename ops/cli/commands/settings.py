"""`combk settings`."""

import logging
from pathlib import Path

import click
import msgspec
from click.core import ParameterSource

from ....streams.kafka.broker import Broker
from ....streams.settings import Settings
from ....streams.state.stored_settings import EVENTS_TOPIC, INGEST, MODEL, as_flags, to_store
from ..options import given, options
from ..shared_options import EventFormat, state_option

log = logging.getLogger(__name__)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
@options(Settings, "settings", only=tuple(sorted(INGEST | MODEL)))
@options(EventFormat, "names")
@state_option
@options(Broker, "broker")
def command(as_json: bool, settings: Settings, names: EventFormat, state: Path, broker: Broker) -> None:
    """Show the settings that are stored with a shop's state, or change them on purpose.

    Only flags change a setting here: variables and --config do not. Running services follow at once.
    A shorter --idle deletes, for good, the users who have been silent for longer.
    """
    from ....streams.services.topics import check_events_topic
    from ..drivers import admin_of

    changes = given(settings, names, source=ParameterSource.COMMANDLINE)
    with admin_of(broker, state, read_only=not changes) as admin:
        stored = admin.stored_settings()
        if unstored := {name: to for name, to in changes.items() if name not in stored}:
            raise ValueError(f"{as_flags(unstored)} is not stored in a state folder: give it with each log")
        if unused := {name: to for name, to in changes.items() if to_store(changes).get(name) != to}:
            raise ValueError(f"{as_flags(unused)} is for files alone: give it with each of them")
        if changes.get(EVENTS_TOPIC):
            check_events_topic(broker, changes[EVENTS_TOPIC])
        if changes:
            admin.change_settings(changes)
            before = as_flags({name: stored[name] for name in changes}) or "none"
            log.info("Changed %s to %s", before, as_flags(changes))
            stored = admin.stored_settings()
    lines = filter(None, (as_flags({name: value}) for name, value in stored.items()))
    click.echo(msgspec.json.encode(stored) if as_json else "\n".join(lines))
