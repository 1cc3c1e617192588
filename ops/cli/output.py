"""Shows results to a person."""

import click

from ...streams.records.catalogue import Catalogue
from ...streams.records.kset import KSet
from ...streams.selection.explain import Explanation
from ..text import printable


def named(item: str, catalogue: Catalogue) -> str:
    name = catalogue[item].name if item in catalogue else None
    return f"{printable(item)}  {printable(name)}" if name else printable(item)


def headline(kset: KSet) -> str:
    source = "trending fallback, no model yet" if kset.fallback else f"model {kset.model_version}"
    size = f"only {len(kset.items)} of {kset.k}" if kset.short else kset.k
    text = (
        f"K-set {kset.version}: {size} items, W={kset.w}, {source}, "
        f"{kset.events:,} events to {kset.event_time}\n"
        f"Expected {kset.objective} per period: {kset.value:,.1f}, "
        f"proven within {kset.gap:.3%} of the best"
    )
    if len(kset.position_weights) > 1:
        last = kset.position_weights[-1]
        text += f"\nLearnt from showings: place {kset.w} is seen {last:.0%} as much as place 1"
    return text


def show_kset(kset: KSet, catalogue: Catalogue, limit: int | None = None) -> None:
    click.echo(headline(kset))
    items = kset.items[:limit]
    for rank, item in enumerate(items, 1):
        click.echo(f"{rank:5}  {named(item, catalogue)}")
    if len(items) < len(kset.items):
        click.echo(f"       and {len(kset.items) - len(items)} more")


def show_explanation(about: Explanation, catalogue: Catalogue) -> None:
    click.echo(named(about.item, catalogue))
    click.echo(f"{'In' if about.selected else 'Not in'} the K-set: {about.reason}.")
    if about.removal_cost is not None:
        click.echo(f"It delivers {about.value:,.2f} {about.objective} a period.")
        click.echo(
            f"Dropping it would cost {about.removal_cost:,.2f}, since other items would fill its windows."
        )
    if about.swap_with is not None:
        click.echo(f"The best swap is with {named(about.swap_with, catalogue)}: {about.swap_gain:+,.2f}.")
    for served in about.groups:
        who = "new users" if served.group is None else f"group {served.group}"
        click.echo(f"  {who}: shown to {served.users:,.0f} users, for {served.value:,.2f} {about.objective}")
