"""`combk history`."""

from pathlib import Path

import click
import msgspec

from ....streams.kafka.broker import Broker
from ....streams.records.times import iso
from ..options import options
from ..shared_options import state_option
from ..shelf_options import json_option


@click.command()
@click.option("--last", type=click.IntRange(1), default=20, show_default=True, help="How many revisions.")
@json_option
@state_option
@options(Broker, "broker")
def command(last: int, as_json: bool, state: Path, broker: Broker) -> None:
    """Show who changed the catalogue, the rules or a mode, the latest first."""
    from ..drivers import admin_of
    from ..output import show_changes

    with admin_of(broker, state, read_only=True) as admin:
        revisions = admin.revisions().revisions[::-1][:last]
    if as_json:
        fields = ("number", "author", "action", "changes", "restores")
        plain = [
            {name: getattr(each, name) for name in fields} | {"time": iso(each.time)} for each in revisions
        ]
        click.echo(msgspec.json.encode(plain))
        return
    for each in revisions:
        show_changes(f"{each.number}  {iso(round(each.time))}  {each.author}: {each.action}", each.changes)
    if not revisions:
        click.echo("Nothing has been changed yet.")
