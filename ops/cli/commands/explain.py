"""`combk explain`."""

from pathlib import Path

import click
import msgspec

from ....streams.kafka.broker import Broker
from ..options import options
from ..shared_options import state_option
from ..shelf_options import json_option, shelf_option


@click.command()
@click.argument("item")
@state_option
@shelf_option
@json_option
@options(Broker, "broker")
def command(item: str, state: Path, shelf: str, as_json: bool, broker: Broker) -> None:
    """Say why an item is in the K-set or out of it.

    ITEM is an id, a name, or some words of a name.
    It reads Kafka if --broker is given, or if one is configured and the state folder holds no `combk run`.
    """
    from ....streams.admin.explain import explain
    from ..drivers import admin_of
    from ..output import show_explanation

    with admin_of(broker, state, read_only=True, prefer_state=True) as admin:
        shop, evidence = admin.evidence()
        explanation = explain(item, shop, evidence, shelf)
    if as_json:
        click.echo(msgspec.json.encode(explanation))
    else:
        show_explanation(explanation, shop.catalogue)
