"""`combk window`."""

from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import click
import msgspec

from ..shared_options import state_option

_BATCH = 5000


@click.command()
@click.argument("names", nargs=-1, metavar="[USER...]")
@click.option(
    "--users",
    type=click.File(encoding="utf-8-sig"),
    help="A file with one user id a line, or - for standard input.",
)
@state_option
def command(names: tuple[str, ...], users: TextIO | None, state: Path) -> None:
    """Print each user's personal window, as JSON Lines.

    An unknown user gets the default window, varied by exploration.
    """
    from ....streams.embedded import Engine

    if not names and users is None:
        raise click.UsageError("name some users, or give --users FILE")
    remaining = chain(names, filter(None, map(str.strip, users or ())))
    encoder = msgspec.json.Encoder()
    with Engine(state, read_only=True) as engine:
        while batch := list(islice(remaining, _BATCH)):
            lines = [
                {"user": u, "items": items} for u, items in zip(batch, engine.windows(batch), strict=True)
            ]
            click.echo(encoder.encode_lines(lines), nl=False)
