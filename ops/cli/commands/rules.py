"""`combk rules`."""

from pathlib import Path

import click

from ....streams.kafka.broker import Broker
from ..options import options
from ..shared_options import state_option


@click.command()
@state_option
@options(Broker, "broker")
def command(state: Path, broker: Broker) -> None:
    """Print the shop's rules as TOML, to edit and give to `combk load --rules`."""
    from ...files.rules import write_rules
    from ..drivers import admin_of

    with admin_of(broker, state, read_only=True) as admin:
        revisions = admin.revisions()
    click.echo(write_rules(revisions.rules, revisions.latest), nl=False)
