"""Campaigns on a timeline, and each one's times and rules."""

from zoneinfo import available_timezones

from aiohttp import web

from ....streams.admin.drafts import Path, value_at
from ....streams.admin.review import nearest
from ..forms import Refusal
from ..routing import Routes
from ..timeline import Timeline
from ..visit import Visit
from .draft import read_span
from .rules import editor, scope_of

routes = Routes()

_ZONES = sorted({"UTC", *(name for name in available_timezones() if "/" in name and name[:4] != "Etc/")})


@routes.page("/campaigns")
def campaigns(visit: Visit) -> web.Response:
    words = visit.words
    timeline = Timeline.around(visit.query.day("from"), words.today, words.zone)
    in_order = sorted(visit.rules.campaigns, key=lambda each: (each.span[1] <= visit.shop.now, each.span))
    drafted = {each.scope[1] for each in visit.draft.changes if each.scope[:1] == ("campaigns",)}
    return visit.page("campaigns", timeline=timeline, campaigns=in_order, drafted=drafted, zones=_ZONES)


@routes.page("/campaign")
def campaign(visit: Visit) -> web.Response:
    name = visit.query.text("campaign", "Choose a campaign.")
    context = editor(visit, scope_of(visit))
    if not (
        found := next((each for each in visit.rules.campaigns if each.name == context["campaign"]), None)
    ):
        raise Refusal(f"“{name:.80}” cannot be shown until your draft's clash is settled.", status=409)
    return visit.page("campaign", found=found, **context)


@routes.action("/campaigns/add")
def add(visit: Visit) -> web.Response:
    name = visit.form.text("name", "Give the campaign a name.", longest=200)
    if value_at(visit.replay.tree, ("campaigns", name)) is not None:
        raise Refusal("There is already a campaign with that name.", "name")
    span = {key: value for key, value in read_span(visit).items() if value}
    values: dict[Path, object] = {("campaigns", name): span | {"shelves": _shelves(visit)}}
    return visit.edit(values, "Now give it some rules.", visit.url("/campaign", campaign=name))


@routes.action("/campaign/times")
def move(visit: Visit) -> web.Response:
    scope, form = scope_of(visit), visit.form
    values: dict[Path, object] = {
        (*scope, key): value for key, value in read_span(visit).items() if form.changed(key)
    }
    if set(form.all("shelves")) != set(form.all("was-shelves")):
        values[(*scope, "shelves")] = _shelves(visit)
    return visit.edit(values)


@routes.action("/campaign/remove")
def remove(visit: Visit) -> web.Response:
    return visit.edit({("campaigns", visit.query.exact("campaign")): None}, location=visit.url("/campaigns"))


@routes.action("/campaigns/zone")
def zone(visit: Visit) -> web.Response:
    name = visit.form.text("zone", "Name a time zone, such as Europe/Berlin.")
    wanted = name.casefold().replace(" ", "_")
    if not (
        found := [each for each in _ZONES if wanted in (each.casefold(), each.casefold().rpartition("/")[2])]
    ):
        raise Refusal(visit.words.sentence(f"there is no such time zone{nearest(name, _ZONES)}"), "zone")
    return visit.edit({("time_zone",): found[0]})


def _shelves(visit: Visit) -> list[str]:
    if not (chosen := [name for name in visit.rules.names if name in visit.form.all("shelves")]):
        raise Refusal("Choose at least one shelf.", "shelves")
    return chosen
