"""Adding and removing shelves."""

from aiohttp import web

from ....streams.admin.drafts import Path
from ....streams.records.rules import MAX_SHELVES
from ....streams.records.shelves import SHELF_NAME
from ....streams.settings import MAX_K
from ..forms import Refusal
from ..routing import Routes
from ..visit import Visit
from ..wording import OBJECTIVES, listed

routes = Routes()


@routes.page("/shelves")
def shelves(visit: Visit) -> web.Response:
    return visit.page("shelves")


@routes.action("/shelves/add")
def add(visit: Visit) -> web.Response:
    form = visit.form
    name = "-".join(form.text("name", "Give the shelf a name.").split())
    if not SHELF_NAME.fullmatch(name):
        raise Refusal(
            "Use up to 64 plain letters, digits and dashes: the shop's site asks for it by this name.", "name"
        )
    if name in visit.shelves:
        raise Refusal("There is already a shelf with that name.", "name")
    if len(visit.rules.names) >= MAX_SHELVES:
        raise Refusal(f"A shop can have {MAX_SHELVES} shelves. Remove one first.")
    k = form.count("k", 1, MAX_K)
    shelf = {"k": k, "w": form.count("w", 1, k), "objective": form.choice("objective", OBJECTIVES)}
    return visit.edit(
        {("shelves", name): shelf}, "Give it some rules, or publish it.", visit.url("/rules", shelf=name)
    )


@routes.action("/shelves/remove")
def remove(visit: Visit) -> web.Response:
    name = visit.form.exact("name")
    if campaigns := [f"“{each.name}”" for each in visit.rules.campaigns if name in each.shelves]:
        raise Refusal(f"Take it out of these campaigns first: {listed(campaigns)}.")
    experiments = [each for each in visit.rules.experiments if each.covers(name)]
    if running := [f"“{each.name}”" for each in experiments if each.span[1] > visit.shop.now]:
        raise Refusal(f"Stop these experiments first: {listed(running)}.")
    ended: list[Path] = [("experiments", each.name) for each in experiments]  # the books keep their reports
    return visit.edit(dict.fromkeys([*ended, ("shelves", name)]), location="/shelves")
