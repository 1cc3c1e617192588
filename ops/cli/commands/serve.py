"""`combk serve`."""

from pathlib import Path

import click

from ....streams.kafka.broker import Broker
from ....streams.settings import Settings
from ...files.reading import ReadOptions, SideFiles
from ...files.side_options import flags_of
from ..options import as_variables, given, options
from ..shared_options import API_PORT, EventFormat, Listen, Schedule, Token, state_option


@click.command()
@options(Broker, "broker")
@options(Listen, "listen", port=API_PORT)
@options(Token, "secret")
@state_option
@options(Schedule, "schedule")
@options(Settings, "settings")
@options(SideFiles, "files", only=flags_of("user_features"))
@options(ReadOptions, "reading")
@options(EventFormat, "source", only=("events_topic",))
def command(
    broker: Broker,
    listen: Listen,
    secret: Token,
    state: Path,
    schedule: Schedule,
    settings: Settings,
    files: SideFiles,
    reading: ReadOptions,
    source: EventFormat,
) -> None:
    """Run a worker, the selector, the trainer and the API together.

    One port serves the API, and the metrics and health of all four. If one fails, all stop.
    The catalogue and the rules come from their topics: see `combk load`.
    """
    from ....streams.services.api.access import Access
    from ....streams.services.api.service import ApiService
    from ....streams.services.runner import run_service
    from ....streams.state.stored_settings import INGEST, MODEL
    from ..drivers import start_on_kafka
    from ..supervisor import Supervisor

    access = Access(listen.host, secret.token, secret.token_file)
    names = EventFormat(reading.event_name, reading.format, reading.column, source.events_topic)
    monitor = start_on_kafka(broker, settings, names, owns=INGEST | MODEL, reads=settings.flat())
    config = click.get_current_context().meta.get("config", "")  # it may hold settings for one service alone
    variables = as_variables(
        given(broker, schedule, settings, files, reading, names) | {"state": state, "config": config}
    )
    api = ApiService(monitor, state, access)
    supervisor = Supervisor(("worker", "selector", "trainer"), variables, beside=api)
    run_service(supervisor, monitor, listen.host, listen.port, api.routes)
