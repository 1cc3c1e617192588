"""Who changed what, and taking it back."""

from dataclasses import dataclass

from aiohttp import web

from ....streams.admin.drafts import Change, changes_between, tree_of, unless_revised
from ....streams.admin.edits import undoing
from ....streams.admin.revising import describe_changes
from ....streams.records.rules import ShopRules
from ....streams.state.merchandising import Merchandising
from ....streams.state.revisions import Revision, RevisionLog
from ..routing import Routes
from ..visit import Visit

routes = Routes()

_PAGE_SIZE = 20


@dataclass(frozen=True)
class Entry:
    revision: Revision
    rules: list[Change]
    lines: list[str]  # all else that it changed


@routes.page("/history")
def history(visit: Visit) -> web.Response:
    log = visit.office.admin.revisions()
    last = visit.query.count("from", 1, 2**53) if visit.query.text("from") else log.latest
    shown = [each for each in reversed(log.revisions) if each.number <= last][:_PAGE_SIZE]
    following = next(
        (each for each in log.revisions if each.number > last and each.rules_from is not None), None
    )
    entries, after = [], _rules_before(log, following) if following else log.rules
    for revision in shown:
        before = after if revision.rules_from is None else _rules_before(log, revision)
        entries.append(_entry(revision, before, after))
        after = before
    older = shown[-1].number - 1 if shown and shown[-1] != log.revisions[0] else None
    return visit.page("history", entries=entries, latest=log.latest, older=older)


@routes.action("/history/undo")
def undo(visit: Visit) -> web.Response:
    to, latest = (visit.form.count(name, 0, 2**53) for name in ("to", "latest"))
    visit.office.admin.revise(unless_revised(undoing(to, visit.user.name), latest), visit.user.name)
    return visit.done("Undone. The undo is in the history too, so it can be taken back.", "/history")


def _rules_before(log: RevisionLog, revision: Revision) -> ShopRules | None:
    inverse = log.inverse(revision.number)
    return inverse.rules if inverse else None


def _entry(revision: Revision, before: ShopRules | None, after: ShopRules | None) -> Entry:
    """Where the rules on both sides are still kept, they say more than the revision's own lines."""
    if before is None or after is None or before is after:
        return Entry(revision, [], revision.changes)
    said = describe_changes(Merchandising(rules=before), Merchandising(rules=after))
    others = [line for line in revision.changes if line not in said]
    return Entry(revision, list(changes_between(tree_of(before), tree_of(after))), others)
