"""`combk tail`."""

import click

from ....streams.kafka.broker import Broker
from ..options import options
from ..shelf_options import shelf_option


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print each K-set whole, as a line of JSON.")
@click.option("--once", is_flag=True, help="Stop after one K-set: the current one, or else the first.")
@shelf_option
@options(Broker, "broker")
def command(as_json: bool, once: bool, shelf: str, broker: Broker) -> None:
    """Print the current K-set, and then each new one."""
    import msgspec

    from ....streams.client import follow
    from ..output import show_kset

    for kset in follow(broker, shelf=shelf):
        if as_json:
            click.echo(msgspec.json.encode(kset))
        else:
            show_kset(kset, {}, limit=10)
        if once:
            return
