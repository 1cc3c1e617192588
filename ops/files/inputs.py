"""Reads the files that come with a log, once each, and gives one account of them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import msgspec

from ...streams.records.rules import ShelfRules
from ...streams.state.setup import Setup
from ..text import printable
from .catalogue.layouts import FIELDS
from .catalogue.reader import CatalogueFile, read_catalogue
from .log.reader import Log
from .reading import ReadOptions, SideFiles
from .side_files import read_rules, read_user_features
from .side_options import flags_of


@dataclass(frozen=True)
class Inputs:
    """What each side file holds, or None where it was not given."""

    catalogue: CatalogueFile | None = None
    rules: ShelfRules | None = None
    user_features: dict[str, dict[str, str]] | None = None
    account: dict[str, list[str]] = field(default_factory=dict)  # for each file, a headline and details

    def applied_to(self, setup: Setup, now: float) -> Setup:
        """Return the setup with these files in place of its own. Stock counts from `now`."""
        catalogue = self.catalogue and self.catalogue.changes.applied_to(
            setup.catalogue, replace=True, now=now
        )
        given = {"catalogue": catalogue, "rules": self.rules, "user_features": self.user_features}
        return msgspec.structs.replace(
            setup, **{name: each for name, each in given.items() if each is not None}
        )

    def lines(self) -> Iterator[str]:
        for name, (headline, *details) in self.account.items():
            yield f"{name.replace('_', ' ').capitalize():15}{printable(headline)}"
            yield from (f"  {printable(line)}" for line in details)


def read_inputs(files: SideFiles, reading: ReadOptions, log: Log, *, shop: Collection[str] = ()) -> Inputs:
    """Read the side files, and compare their ids with the log's and with the `shop`'s stored items."""
    _refuse_unused(files, reading, log)
    catalogue, rules, users, account = None, None, None, {}
    if files.catalogue:
        catalogue = read_catalogue(files, reading, known=log.items, log=log.columns)
        account["catalogue"] = catalogue.account.lines()
    if files.user_features:
        users = read_user_features(files.user_features, reading, files)
        account["user_features"] = [
            f"{len(users):,} users, {len(log.users & users.keys()):,} of them in the log"
        ]
    if files.rules:
        rules = read_rules(files.rules)
        text = f"{len(rules.pinned):,} pinned, {len(rules.banned):,} banned"
        listed = catalogue.changes.items if catalogue else shop
        if unknown := sorted({*rules.pinned, *rules.banned}.difference(log.items, listed)):
            text += f"; {len(unknown):,} in neither log nor catalogue, such as {unknown[0]!r}"
        account["rules"] = [text]
    return Inputs(catalogue, rules, users, account)


def _refuse_unused(files: SideFiles, reading: ReadOptions, log: Log) -> None:
    for file, *options in (flags_of("catalogue"), flags_of("user_features")):
        for option in options:
            if getattr(files, option) and not getattr(files, file):
                raise ValueError(f"--{option} has no effect without --{file} FILE".replace("_", "-"))
    for name, theirs in reading.column.items() if log.columns.found and not files.catalogue else ():
        if theirs and name in FIELDS and name not in log.columns.found:
            raise ValueError(
                f"--column {name}={theirs}: the log has no such column or field, and no --catalogue is given"
            )
