"""Reads the files that come with a log, once each, and gives one account of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...streams.admin.edits import RulesFile
from ...streams.records.paths import alternatives
from ..text import printable
from .catalogue.layouts import FIELDS, stem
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
    """Read the side files, and compare their ids with the log's. Show the log's account only afterwards."""
    _refuse_unused(files, reading, log)
    catalogue, rules, users, account = None, None, None, {}
    uses: dict[str, str] = {}
    if files.catalogue:
        catalogue = _read_catalogue(files, reading, log)
        account["catalogue"], uses = catalogue.account.lines(), catalogue.account.uses
    if files.user_features:
        key, users = read_user_features(files.user_features, reading, files)
        account["user_features"] = [
            f"{len(users):,} users, {len(log.users & users.keys()):,} of them in the log"
        ]
        uses = uses | {key: "user"}
    read = {(name, stem(column)) for column, name in uses.items()}
    for name in list(log.unmatched):
        if any((name, stem(each)) in read for each in alternatives(reading.column[name])):
            log.matched_elsewhere(name)
    if files.rules:
        rules = read_rules(files.rules)
        account["rules"] = rules_account(rules.rules)
    return Inputs(catalogue, rules, users, account)


def _read_catalogue(files: SideFiles, reading: ReadOptions, log: Log) -> CatalogueFile:
    try:
        return read_catalogue(files, reading, known=log.items, log=log.columns)
    except ValueError as error:
        for name, problem in log.unmatched.items():
            if str(error).startswith(f"--column {name}="):  # either file may have been meant
                raise ValueError(f"{error}, and {problem.partition(': ')[2]}") from None
        raise


def _refuse_unused(files: SideFiles, reading: ReadOptions, log: Log) -> None:
    for file, *options in (flags_of("catalogue"), flags_of("user_features")):
        for option in options:
            if getattr(files, option) and not getattr(files, file):
                raise ValueError(f"--{option} has no effect without --{file} FILE".replace("_", "-"))
    for name, theirs in reading.column.items() if log.columns.found and not files.catalogue else ():
        if theirs and name in FIELDS and name not in log.columns.found:
            problem = log.unmatched.get(name, f"--column {name}={theirs}: the log has no such field")
            raise ValueError(f"{problem}, and no --catalogue is given")
