"""`combk worker`."""

from pathlib import Path
from typing import Annotated

import click
import msgspec
from msgspec import Meta

from ....streams.kafka.broker import Broker
from ....streams.settings import Duration, Settings
from ..options import options
from ..shared_options import EventFormat, Listen, state_option


class Checkpointing(msgspec.Struct, frozen=True, kw_only=True):
    checkpoint: Annotated[Duration, Meta(description="How often a partition commits what it has folded.")] = 2
    session_timeout: Annotated[
        Duration, Meta(description="How long a silent worker keeps its partitions.")
    ] = 10

    def __post_init__(self) -> None:
        if not 1 <= self.session_timeout <= 90:
            raise ValueError(f"--session-timeout {self.session_timeout:g}s is not between 1s and 90s")


@click.command()
@state_option
@options(Checkpointing, "timing")
@options(EventFormat, "names")
@options(Settings, "settings")
@options(Broker, "broker")
@options(Listen, "listen")
def command(
    state: Path, timing: Checkpointing, names: EventFormat, settings: Settings, broker: Broker, listen: Listen
) -> None:
    """Fold the events topic into users, groups and preferences.

    Start more workers to share the partitions. The state is a copy of a topic, and may be thrown away.
    """
    from prometheus_client import REGISTRY

    from ....streams.metrics.worker import WorkerCollector
    from ....streams.services.runner import run_service
    from ....streams.services.worker.service import Worker
    from ....streams.state.stored_settings import INGEST
    from ..drivers import start_on_kafka

    monitor = start_on_kafka(broker, settings, names, owns=INGEST, reads=["audit"])
    worker = Worker(
        monitor, settings, state, checkpoint_seconds=timing.checkpoint, session_timeout=timing.session_timeout
    )
    REGISTRY.register(WorkerCollector(worker.partition_metrics, worker.model_version))
    run_service(worker, monitor, listen.host, listen.port)
