"""The draft: its changes, what they would move and cost, and publishing or scheduling them."""

from aiohttp import web

from ....streams.admin.drafts import RulesDraft, Tree, publishing, without_ended
from ....streams.admin.office import Assessment
from ..forms import Refusal
from ..routing import Routes
from ..rule_words import item_of
from ..visit import Visit

routes = Routes()

_ASSESSED = 4  # shelves whose cost is shown unasked: each takes a solve


def read_span(visit: Visit) -> Tree:
    """The form's `start` and `end`, as the rules hold them. One that is left empty is None."""
    start, end = (visit.form.moment(name, visit.words.zone) for name in ("start", "end"))
    if start and end and end.timestamp() <= start.timestamp():
        raise Refusal("The end must come after the start.", "end")
    if end and end.timestamp() <= visit.shop.now and visit.form.changed("end"):
        raise Refusal(f"That end has already passed: it is now {visit.words.time(visit.shop.now)}.", "end")
    return {"start": start and start.isoformat(), "end": end and end.isoformat()}


@routes.page("/draft")
def draft(visit: Visit) -> web.Response:
    changes = visit.draft.changes
    items = {each.path: item for each in changes if (item := item_of(each.rule, each.after or each.before))}
    return visit.page(
        "draft",
        cards=dict(zip(items, visit.office.cards(list(items.values()), visit.live_shelf), strict=True)),
        conflicts={each.change.path: each for each in visit.replay.conflicts},
        shelves=visit.draft.shelves(visit.live_rules, visit.rules),
        assessed=_ASSESSED,
        at=_moment(visit),
    )


@routes.page("/draft/cost", solves=True)
def cost(visit: Visit) -> web.Response:
    return visit.fragment("draft_cost", assessment=_assessment(visit))


@routes.page("/draft/brief", solves=True)
def brief(visit: Visit) -> web.Response:
    """The cost in a few words, for the bar that follows an editor."""
    return visit.fragment("draft_brief", assessment=_assessment(visit))


@routes.action("/draft/drop")
def drop(visit: Visit) -> web.Response:
    path = visit.form.path("path")
    loses_shelf = path == visit.shelf_scope and not visit.is_live
    visit.keep(visit.draft.without(path))
    return visit.done("Taken out of your draft.", "/draft" if loses_shelf else None)


@routes.action("/draft/insist")
def insist(visit: Visit) -> web.Response:
    visit.keep(visit.draft.insisting(visit.form.path("path"), visit.live_rules))
    return visit.done("Your change will replace theirs.")


@routes.action("/draft/discard")
def discard(visit: Visit) -> web.Response:
    _reviewed(visit)
    visit.keep(RulesDraft())
    return visit.done("Your draft is discarded.", visit.url("/", shelf=visit.live_shelf))


@routes.action("/draft/publish")
def publish(visit: Visit) -> web.Response:
    shelf = visit.shelf_name if visit.shelf_name in visit.rules.names else None
    note = visit.form.text("note", longest=200)
    is_new = _publish(visit, _reviewed(visit), f"publish “{note}”" if note else "publish a draft")
    return visit.done(
        "Published." if is_new else "The rules already said all that.", visit.url("/", shelf=shelf)
    )


@routes.action("/draft/schedule")
def schedule(visit: Visit) -> web.Response:
    name, span = visit.form.text("name", "Give the campaign a name.", longest=190), read_span(visit)
    if not any(span.values()):
        raise Refusal("Say when it starts, or when it ends.", "start")
    given = {key: value for key, value in span.items() if value}
    _publish(visit, _reviewed(visit).scheduled(name, given, visit.live_rules), f"schedule “{name}”")
    return visit.done(f"“{name}” is scheduled. It starts and ends by itself.", visit.url("/campaigns"))


def _moment(visit: Visit) -> float | None:
    if moment := visit.query.moment("at", visit.words.zone):
        return max(moment.timestamp(), visit.shop.now)
    return visit.draft.first_effect(visit.rules, visit.shop.now)


def _assessment(visit: Visit) -> Assessment:
    rules = without_ended(visit.replay.rules, visit.shop.now)
    return visit.office.assess(rules, visit.shelf_name, _moment(visit))


def _reviewed(visit: Visit) -> RulesDraft:
    if visit.form.exact("digest") != visit.draft.digest:
        raise Refusal(
            "Your draft has changed in another tab. Load this page again, and look it over.", status=409
        )
    return visit.draft


def _publish(visit: Visit, draft: RulesDraft, action: str) -> bool:
    revision = visit.office.admin.revise(publishing(draft, action, visit.user.name), visit.user.name)
    visit.keep(RulesDraft())
    return revision is not None
