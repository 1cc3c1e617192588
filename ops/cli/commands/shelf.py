"""`combk shelf`."""

from pathlib import Path

import click
import msgspec

from ....streams.kafka.broker import Broker
from ....streams.records.control import Mode
from ....streams.records.times import iso
from ..options import options
from ..shared_options import state_option
from ..shelf_options import TimeType, author_option, json_option, shelf_option


@click.group()
def command() -> None:
    """See the proposed K-set; approve, freeze or roll back.

    They act on Kafka or, with --state, on the state of `combk run`.
    Bans, stock and end times act at once in every mode.
    """


@command.command("list")
@state_option
@options(Broker, "broker")
def list_shelves(state: Path, broker: Broker) -> None:
    """Show every shelf in a line."""
    from ...text import printable
    from ..drivers import admin_of

    with admin_of(broker, state, read_only=True) as admin:
        shelves = admin.shop().shelves()
    for shelf in shelves:
        kset, live = shelf.kset, "no K-set yet"
        if kset:
            live = (
                f"K-set {kset.version}, {len(kset.items)} of {kset.k} items, W={kset.w}, for {kset.objective}"
            )
            live += "".join(f", running {name!r}" for name in kset.campaigns) + ", rules unmet" * bool(
                kset.unmet
            )
        click.echo(printable(f"{shelf.name}: {shelf.control.mode}, {live}"))


@command.command()
@shelf_option
@json_option
@state_option
@options(Broker, "broker")
def status(shelf: str, as_json: bool, state: Path, broker: Broker) -> None:
    """Show the mode, and how the proposal differs from the live K-set."""
    from ....streams.admin.status import ShelfStatus, difference
    from ..drivers import admin_of
    from ..output import amount, headline, show_difference

    with admin_of(broker, state, read_only=True) as admin:
        shop = admin.shop()
        found = ShelfStatus(shop.shelf(shelf), admin.kset_history(shelf))
    live, control, proposal = found.shelf.kset, found.shelf.control, found.history.proposal
    added, dropped = difference(found.shelf.items, proposal.items if proposal else found.shelf.items)
    starts = [iso(each.start) for each in control.waiting(shop.now)]
    if as_json:
        fields = {"mode": control.mode, "version": live and live.version, "start": next(iter(starts), None)}
        click.echo(
            msgspec.json.encode(
                fields
                | {"starts": starts, "added": added, "dropped": dropped, "proposal": found.proposal_name}
            )
        )
        return
    click.echo(
        f"Mode: {control.mode}" + "".join(f"\nAn approved K-set starts at {start}" for start in starts)
    )
    click.echo(headline(live) if live else "No K-set is live.")
    if proposal:
        expected = amount(proposal.delivers, proposal.objective, shop.catalogue)
        click.echo(
            f"Proposal {found.proposal_name}: {len(added)} in, {len(dropped)} out, expected {expected}"
        )
    show_difference(added, dropped, shop.catalogue)


@command.command()
@click.argument("name", type=click.Choice(["auto", "approval", "frozen"]))
@shelf_option
@author_option
@state_option
@options(Broker, "broker")
def mode(name: Mode, shelf: str, author: str, state: Path, broker: Broker) -> None:
    """Publish automatically, on approval, or keep the live items."""
    from ....streams.admin.edits import switching
    from ..drivers import admin_of
    from ..output import show_revised

    with admin_of(broker, state, read_only=False) as admin:
        revision = admin.revise(switching(shelf, name), author)
    click.echo(f"Mode: {name}")
    show_revised(revision)


@command.command()
@click.argument("proposal", required=False)
@click.option(
    "--at", type=TimeType(), help="When it starts, in ISO 8601 (UTC unless it has a zone). [default: now]"
)
@click.option("--force", is_flag=True, help="Replace an approval for the same time.")
@shelf_option
@author_option
@state_option
@options(Broker, "broker")
def approve(
    proposal: str | None, at: float | None, force: bool, shelf: str, author: str, state: Path, broker: Broker
) -> None:
    """Put a proposal live: the one that `status` or `combk preview --propose` named, or else the latest.

    For a later time it is solved for that time. Approvals for different times wait in turn.
    """
    from ....streams.admin.approval import approving, items_to_approve
    from ....streams.admin.status import difference
    from ..drivers import admin_of
    from ..output import show_difference, show_revised

    with admin_of(broker, state, read_only=False) as admin:
        shop = admin.shop()
        shop.shelf(shelf).control.check_approval(at or shop.now, shop.now, replace=force)
        named, items = items_to_approve(admin, shop, shelf, proposal, at)
        revision = admin.revise(approving(shelf, items, at, replace=force), author)
    click.echo(f"Approved {len(items)} items, to start at {iso(at or shop.now)}")
    if named is not None and set(named) != set(items):
        click.echo("For that time, they differ from the proposal:")
        show_difference(*difference(named, items), shop.catalogue)
    show_revised(revision)


@command.command()
@click.option("--to", type=int, metavar="VERSION", help="[default: the last version with other items]")
@shelf_option
@author_option
@state_option
@options(Broker, "broker")
def rollback(to: int | None, shelf: str, author: str, state: Path, broker: Broker) -> None:
    """Put earlier items live again. Auto mode turns into a freeze.

    It changes no rule: to take back a ban or a load, use `combk undo`.
    """
    from ....streams.admin.edits import rolling_back
    from ....streams.admin.status import ShelfStatus
    from ....streams.records.catalogue_changes import examples
    from ..drivers import admin_of

    with admin_of(broker, state, read_only=False) as admin:
        found = ShelfStatus(admin.shop().shelf(shelf), admin.kset_history(shelf))
        version, items = found.earlier(to)
        reasons = found.shelf.standing().eligibility.reasons(items)
        admin.revise(rolling_back(shelf, version, items), author)
    held = found.shelf.control.rolled_back(items, found.shelf.eligibility.now)
    part = f"only {len(items) - len(reasons):,} of the {len(items):,}" if reasons else "the"
    click.echo(f"Rolled back to {part} items of version {version}. Mode: {held.mode}")
    for reason in dict.fromkeys(reasons.values()):
        missing = [item for item in reasons if reasons[item] == reason]
        click.echo(f"  {len(missing):,} stay off, being {reason}: {examples(missing)}")
    if reasons:
        click.echo("`combk undo --to REVISION` takes back a ban or a load: see `combk history`.")
