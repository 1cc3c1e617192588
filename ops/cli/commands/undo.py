"""`combk undo`."""

from pathlib import Path

import click

from ....streams.kafka.broker import Broker
from ..options import options
from ..shared_options import state_option
from ..shelf_options import author_option


@click.command()
@click.option(
    "--to", type=int, metavar="REVISION", help="Go back to how things stood after it; 0 is the start."
)
@author_option
@state_option
@options(Broker, "broker")
def command(to: int | None, author: str, state: Path, broker: Broker) -> None:
    """Take back the latest change to the catalogue, the rules or a mode.

    Run it again to go further back. An undo is a revision too, so --to can redo what it took back.
    """
    from ....streams.admin.edits import undoing
    from ..drivers import admin_of
    from ..output import show_revised

    with admin_of(broker, state, read_only=False) as admin:
        show_revised(admin.revise(undoing(to, author), author))
