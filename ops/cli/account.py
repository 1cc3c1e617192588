"""Shows how a command's files were understood."""

from collections.abc import Iterable

import click


def show_account(lines: Iterable[str]) -> None:
    """Write to standard error, since standard output holds the command's result."""
    for line in lines:
        click.echo(line, err=True)
