"""`combk label`."""

from pathlib import Path

import click
import msgspec

from ....streams.settings import Settings
from ...files.reading import ReadOptions, SideFiles
from ...files.side_options import flags_of
from ..options import options
from ..shared_options import check_output


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option(
    "--analysis",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write conversion by behaviour and category, and the importances, to this JSON file.",
)
@options(Settings, "settings", only=("period", "attribution", "seed"))
@options(SideFiles, "files", only=flags_of("catalogue"))
@options(ReadOptions, "reading")
def command(
    logs: tuple[str, ...], analysis: Path | None, settings: Settings, files: SideFiles, reading: ReadOptions
) -> None:
    """Print each click, as a line of JSON, with the probability that it ends in an order.

    The label comes from the click's behaviours and category, by trees that never saw its user.
    """
    from ...files.inputs import read_inputs
    from ...files.log.reader import read_log
    from ...labelling import label_events
    from ..account import show_account
    from ..progress import progress_bars

    check_output("--analysis", analysis, ".json")
    with progress_bars() as progress, read_log(logs, reading, settings.ingest.period, progress) as log:
        inputs = read_inputs(files, reading, log)
        show_account((*log.account.lines(), *inputs.lines()))
        catalogue = inputs.catalogue.items(log.end) if inputs.catalogue else {}
        batches = (events for events, _ in log.batches())
        labelled = label_events(batches, catalogue, settings.ingest.attribution_window, settings.model.seed)
    if analysis:
        analysis.write_bytes(msgspec.json.encode(labelled.analysis()))
    for lines in labelled.lines():
        click.echo(lines, nl=False)
