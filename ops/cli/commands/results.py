"""`combk results`."""

from datetime import datetime
from pathlib import Path

import click
import msgspec

from ....streams.kafka.broker import Broker
from ..options import options
from ..shared_options import check_output, state_option
from ..shelf_options import json_option

_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.option("--shelf", help="Only this shelf. [default: all]")
@click.option("--campaign", help="Only the windows that were served under this campaign.")
@click.option("--since", type=_DAY, metavar="DAY", help="The first day, as 2027-01-09. [default: for a week]")
@click.option("--until", type=_DAY, metavar="DAY", help="The last day. [default: today]")
@click.option("--experiment", metavar="NAME", help="Show this experiment's arms instead.")
@click.option("--top", type=click.IntRange(0), default=10, show_default=True, help="Items in the table.")
@json_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write every row to a .csv, .tsv, .jsonl or .parquet file.",
)
@state_option
@options(Broker, "broker")
def command(
    shelf: str | None,
    campaign: str | None,
    since: datetime | None,
    until: datetime | None,
    experiment: str | None,
    top: int,
    as_json: bool,
    out: Path | None,
    state: Path,
    broker: Broker,
) -> None:
    """Show what shelves, campaigns, items and experiments' arms have earned.

    It reads Kafka if --broker is given, or if one is configured and the state folder holds no `combk run`.
    """
    from ....streams.admin.results import Question, experiment_table
    from ...files.writing import format_of, write_columns
    from ..drivers import admin_of
    from ..results_output import show_experiment, show_results

    if experiment is not None and (campaign or since or until):
        raise click.UsageError(
            "an experiment is counted over its own dates: leave out --campaign, --since and --until"
        )
    if out:
        format_of(out)
        check_output("--out", out, out.suffix.lower())
    with admin_of(broker, state, read_only=True, prefer_state=True) as admin:
        question = Question(*admin.books(), shelf, campaign, since and since.date(), until and until.date())
    if experiment is not None:
        report = question.experiment(experiment)
        if out:
            write_columns(experiment_table(report), out)
        if as_json:
            click.echo(msgspec.json.encode(report))
        elif not out:
            show_experiment(report)
        return
    if out:
        write_columns(question.statement.columns(), out)
    if as_json:
        click.echo(
            msgspec.json.encode(
                msgspec.to_builtins(question.results()) | {"experiments": question.experiments()}
            )
        )
    elif not out:
        show_results(question.results(), question.experiments(), top)
