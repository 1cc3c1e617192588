"""Reads the files that come with a log, once each, and gives one account of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...streams.admin.edits import RulesFile
from ..text import printable
from .catalogue.layouts import FIELDS
from .catalogue.reader import CatalogueFile, read_catalogue
from .log.reader import Log
from .reading import ReadOptions, SideFiles
from .rules import read_rules, rules_account
from .side_files import read_user_features
from .side_options import flags_of


@dataclass(frozen=True)
class Inputs:
    """What each side file holds, or None where it was not given."""

    catalogue: CatalogueFile | None = None
    rules: RulesFile | None = None
    user_features: dict[str, dict[str, str]] | None = None
    account: dict[str, list[str]] = field(default_factory=dict)  # for each file, a headline and details

    def lines(self) -> Iterator[str]:
        for name, (headline, *details) in self.account.items():
            yield f"{name.replace('_', ' ').capitalize():15}{printable(headline)}"
            yield from (f"  {printable(line)}" for line in details)


def read_inputs(files: SideFiles, reading: ReadOptions, log: Log) -> Inputs:
    """Read the side files, and compare their ids with the log's."""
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
        account["rules"] = rules_account(rules.rules)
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
