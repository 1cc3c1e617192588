"""`combk preview`."""

from dataclasses import replace
from pathlib import Path

import click
import msgspec

from ....streams.kafka.broker import Broker
from ....streams.records.times import iso
from ..options import options
from ..shared_options import state_option
from ..shelf_options import TimeType, json_option, shelf_option


@click.command()
@click.option("--at", type=TimeType(), help="In ISO 8601 (UTC unless it has a zone). [default: now]")
@click.option("--rules", metavar="FILE", help="A draft, in place of the shop's rules.")
@click.option("--user", metavar="ID", help="Also show this shopper's window.")
@click.option("--propose", is_flag=True, help="Keep the set under a name, for `combk shelf approve`.")
@shelf_option
@json_option
@state_option
@options(Broker, "broker")
def command(
    at: float | None,
    rules: str | None,
    user: str | None,
    propose: bool,
    shelf: str,
    as_json: bool,
    state: Path,
    broker: Broker,
) -> None:
    """Solve a shelf for a time or for draft rules, and publish nothing.

    It takes today's shoppers and stock, with the campaigns and the deals' dates of that time.
    """
    from ....streams.admin.preview import preview, showing
    from ....streams.admin.review import review
    from ....streams.admin.status import difference
    from ....streams.admin.windows import windows_of
    from ....streams.selection.kset_history import proposal_id
    from ...files.rules import read_rules
    from ..account import show_account
    from ..drivers import admin_of
    from ..output import show_preview, warnings

    draft, window = read_rules(rules).rules if rules else None, None
    with admin_of(broker, state, read_only=not propose) as admin:
        shop, evidence = admin.evidence()
        result = preview(shop, evidence, shelf, at, draft)
        kset = result.snapshot.kset
        show_account(
            warnings(review(replace(result.shop, now=shop.now), evidence.aggregates.item_ids.values()))
        )
        if user:
            with admin.serving() as serving:
                shown = showing(serving, result.shop, result.snapshot, evidence)
                [(_, [window], _)] = windows_of(shown, shelf, [user], split=False)
        if propose:
            admin.plan(shelf, kset.items)
    added, dropped = difference(result.shop.shelf(shelf).items, kset.items)
    name = proposal_id(kset.items) if propose else None
    if as_json:
        summary = {
            "at": iso(result.shop.now),
            "kset": kset,
            "added": added,
            "dropped": dropped,
            "cost": result.cost,
        }
        click.echo(msgspec.json.encode(summary | {"window": window, "proposal": name}))
    else:
        show_preview(result, added, dropped, window, name)
