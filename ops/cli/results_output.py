"""Shows earnings and experiments to a person."""

from collections.abc import Iterable, Sequence

import click

from ...streams.results.earnings import Figures, ItemRow, Results
from ...streams.results.experiments import ExperimentReport
from ...streams.results.verdicts import Arm
from ..text import printable

_HEADINGS = ("Showings", "Clicks", "Click rate", "Orders", "Revenue")
_LABEL_WIDTH = 48
_LISTED = 10  # duds, and items that are selling out


def show_results(results: Results, experiments: Sequence[ExperimentReport], top: int) -> None:
    scope = "".join(
        f", {kind} {printable(name)}"
        for kind, name in (("shelf", results.shelf), ("campaign", results.campaign))
        if name
    )
    click.echo(f"{results.since} to {results.until} ({results.time_zone}){scope}")
    if results.shelves:
        total = [("all", results.total)] * (len(results.shelves) > 1)
        _show_figures("Shelf", [*((row.name, row) for row in results.shelves), *total])
        _show_figures("Campaign", [(row.name, row) for row in results.campaigns])
        _show_figures("Day", [(row.name, row) for row in results.days])
        _show_figures("Item", [(_label(row), row) for row in results.items[:top]])
        _show_outliers(results)
    else:
        click.echo("Nothing was shown on a shelf. A window counts once the API serves it, or you report it.")
    for each in experiments:
        if results.shelf is None or each.shelf in (None, results.shelf):
            click.echo(f"\nExperiment {printable(each.name)} ({each.state}): {printable(each.verdict)}")


def show_experiment(report: ExperimentReport) -> None:
    dates = (("first entry", report.first_entry), ("end", report.end))
    about = [
        report.state,
        f"on {report.shelf or 'every shelf'}",
        *(f"{name} {time}" for name, time in dates if time),
    ]
    click.echo(f"{printable(report.name)}: {', '.join(about)}\n{printable(report.verdict)}")
    if not report.first_entry:
        return
    users = sum(arm.users for arm in report.arms)
    sizes = [
        (
            arm.name,
            f"{arm.users:,}",
            f"{arm.users / max(users, 1):.1%}",
            f"{arm.share:.1%}",
            f"{arm.crossed:,}",
        )
        for arm in report.arms
    ]
    _show_table(("Arm", "Shoppers", "Share", "Planned", "Saw another arm"), sizes)
    rows = [_arm_row(outcome, arm) for outcome in report.arms[0].figures for arm in report.arms]
    _show_table(
        ("Per shopper", "Total", "Mean", "Adjusted", f"Lift over {report.control} (95%)", "Noise removed"),
        rows,
    )
    click.echo(
        "\nThe intervals hold however often you look. `Adjusted` allows for the time before the start."
    )


def _arm_row(outcome: str, arm: Arm) -> tuple[str, ...]:
    figure, where = arm.figures[outcome], "on the shelf" if outcome.startswith("shelf_") else "site-wide"
    found, decimals = figure.against_control, 2 * outcome.endswith("revenue")
    compared = (
        (str(found), f"{max(found.variance_removed, 0):.0%}")
        if found and found.low is not None
        else ("too early" if found else "", "")
    )
    label = f"{outcome.removeprefix('shelf_')} {where}, {arm.name}"
    return (
        label,
        f"{figure.total:,.{decimals}f}",
        f"{figure.per_user:,.3f}",
        f"{figure.adjusted:,.3f}",
        *compared,
    )


def _show_outliers(results: Results) -> None:
    duds = sorted((row for row in results.items if row.dud), key=lambda row: row.clicks - row.expected_clicks)
    _show_list(
        "Duds: under half the clicks of the shelf's average item in the same places, beyond chance",
        [f"{_label(row)}: {row.clicks:,} clicks, where {row.expected_clicks:,.0f} were due" for row in duds],
    )
    scarce = sorted((row for row in results.items if row.selling_out), key=lambda row: row.days_of_stock or 0)
    _show_list(
        "Likely to sell out within two days",
        [
            f"{_label(row)}: {row.stock:,g} left, for {_hours(24 * (row.days_of_stock or 0))}"
            for row in scarce
        ],
    )
    _show_list("Sold out", [_label(row) for row in results.items if row.stock == 0])
    if not results.knows_positions:
        click.echo("\nDuds are named once the model has learnt how much each place is seen.")


def _hours(hours: float) -> str:
    return f"about {hours:.0f} hours" if hours >= 1.5 else "an hour or less"


def _show_list(title: str, lines: list[str]) -> None:
    if lines:
        more = [f"and {len(lines) - _LISTED:,} more: see --json"] * (len(lines) > _LISTED)
        click.echo("\n  ".join([f"\n{title}", *map(printable, lines[:_LISTED]), *more]))


def _label(row: ItemRow) -> str:
    return f"{row.item}  {row.name}" if row.name else row.item


def _show_figures(title: str, rows: Iterable[tuple[str, Figures]]) -> None:
    def cells(name: str, row: Figures) -> tuple[str, ...]:
        rate = f"{row.clicks / row.showings:.2%}" if row.showings else ""
        return name, f"{row.showings:,}", f"{row.clicks:,}", rate, f"{row.orders:,}", f"{row.revenue:,.2f}"

    _show_table((title, *_HEADINGS), [cells(*each) for each in rows])


def _show_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if not rows:
        return
    table = [[printable(row[0])[:_LABEL_WIDTH], *row[1:]] for row in (headings, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    click.echo()
    for label, *cells in table:
        click.echo("  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip())
