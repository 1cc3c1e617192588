"""`combk check`."""

import click
import msgspec

from ....streams.settings import Settings
from ...files.reading import ReadOptions, SideFiles
from ..options import options


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@options(Settings, "settings", only=("period", "k", "w"))
@options(SideFiles, "files")
@options(ReadOptions, "reading")
def command(
    logs: tuple[str, ...], as_json: bool, settings: Settings, files: SideFiles, reading: ReadOptions
) -> None:
    """Say what a log and its side files hold, and what would be ignored or rejected.

    Nothing is trained or stored. It fails where `combk run` would refuse the files.
    """
    from ....streams.admin.review import review
    from ...files.inputs import read_inputs
    from ...files.log.reader import read_log_unchecked
    from ...files.log.summary import summarise
    from ...running import fresh_shop
    from ..output import warnings
    from ..progress import progress_bars

    with (
        progress_bars() as progress,
        read_log_unchecked(logs, reading, settings.ingest.period, progress) as log,
    ):
        inputs = read_inputs(files, reading, log)
        summary = summarise(log, settings.ingest.period, progress)
        if inputs.rules and len(log):
            inputs.account["rules"] += warnings(review(fresh_shop(settings, inputs, log), log.items))
    if as_json:
        headlines = {name: lines[0] for name, lines in inputs.account.items()}
        account = {"merchant": headlines, "account": inputs.account}
        click.echo(msgspec.json.encode(msgspec.to_builtins(summary) | account))
    else:
        click.echo("\n".join((*summary.lines(), *inputs.lines())))
    log.check()
