"""`combk replay`."""

import click

from ....streams.kafka.broker import Broker
from ....streams.settings import Settings
from ...files.reading import ReadOptions
from ..options import DurationType, options


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option(
    "--speed",
    type=click.FloatRange(0.001),
    help="Pace the events: 60 plays a minute of the log each second.  [default: as fast as it goes]",
)
@click.option(
    "--duration",
    type=DurationType(),
    help="Without --speed, pace them so that the whole log takes this long.",
)
@click.option("--append", is_flag=True, help="The log continues one that was sent before.")
@options(Settings, "settings", only=("period",))
@options(ReadOptions, "reading")
@options(Broker, "broker")
def command(
    logs: tuple[str, ...],
    speed: float | None,
    duration: float | None,
    append: bool,
    settings: Settings,
    reading: ReadOptions,
    broker: Broker,
) -> None:
    """Send logs to the events topic, in time order.

    If it is stopped, run it again: no event is sent twice.
    """
    import asyncio

    from ....streams.kafka.errors import plain_errors
    from ....streams.records.topics import EVENTS
    from ....streams.services.topics import ensure_topics
    from ...files.log.reader import read_log
    from ...replay import replay
    from ..account import show_account
    from ..progress import progress_bars

    topics = ensure_topics(broker)  # before a long read
    with progress_bars() as progress, read_log(logs, reading, settings.ingest.period, progress) as log:
        show_account(log.account.lines())
        if duration and not speed:
            speed = (log.end - log.start) / duration
        with plain_errors(broker):
            sent = asyncio.run(replay(log, broker, topics, speed, append, progress))
        before = len(log) - sent
    click.echo(f"Sent {sent:,} events to {broker.topic(EVENTS)}; {before:,} had been sent before.")
