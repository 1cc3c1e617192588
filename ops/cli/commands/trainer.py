"""`combk trainer`."""

import click

from ....streams.kafka.broker import Broker
from ....streams.settings import Settings
from ...files.reading import ReadOptions, SideFiles
from ...files.side_options import flags_of
from ..options import options
from ..shared_options import EventNames, Listen, Schedule


@click.command()
@options(Broker, "broker")
@options(Listen, "listen")
@options(Schedule, "schedule", only=("rest",))
@options(Settings, "settings")
@options(SideFiles, "files", only=flags_of("user_features"))
@options(ReadOptions, "reading")
def command(
    broker: Broker,
    listen: Listen,
    schedule: Schedule,
    settings: Settings,
    files: SideFiles,
    reading: ReadOptions,
) -> None:
    """Train models on the stream, and ship them to the other services.

    The first comes as soon as there are enough clicks, and another whenever the events have doubled or a
    period has passed.
    """
    from ....streams.services.runner import run_service
    from ....streams.services.trainer import TrainerService
    from ....streams.state.stored_settings import MODEL
    from ...files.side_files import read_user_features
    from ..drivers import start_on_kafka

    features = read_user_features(files.user_features, reading, files).users if files.user_features else {}
    monitor = start_on_kafka(broker, settings, EventNames(reading.event_name), owns=MODEL, reads=["device"])
    run_service(TrainerService(monitor, settings, features, schedule.rest), monitor, listen.host, listen.port)
