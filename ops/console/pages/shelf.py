"""The shelf's items as cards, and one item with the reason that it is in or out."""

from dataclasses import replace
from typing import Literal

from aiohttp import web

from ....streams.admin.results import results_of
from ....streams.admin.search import Query
from ....streams.results.earnings import Figures, ItemRow
from ..forms import Refusal
from ..routing import Routes
from ..visit import Visit

routes = Routes()

PAGE_SIZE = 48
_SUGGESTIONS = 8
_WEEK_SECONDS = 30  # for which the last week's results are shown again
_SHOWN: dict[Literal["all", "on", "off", "barred"], str] = {
    "on": "On the shelf",
    "off": "Not on the shelf",
    "barred": "Cannot be shown",
    "all": "All items",
}
# For each order: its words, its field, and whether it descends.
_SORTS: dict[str, tuple[str, Literal["name", "price", "stock", "reach"], bool]] = {
    "reach": ("Most seen", "reach", True),
    "clicks": ("Most clicks", "reach", True),
    "revenue": ("Most revenue", "reach", True),
    "name": ("Name", "name", False),
    "price": ("Lowest price", "price", False),
    "-price": ("Highest price", "price", True),
    "stock": ("Least stock", "stock", False),
}


@routes.page("/")
def shelf(visit: Visit) -> web.Response:
    if not visit.is_live:
        return visit.page("shelf_drafted")
    query, office = visit.query, visit.office
    show, sort = query.choice("show", _SHOWN, "on"), query.choice("sort", _SORTS, "reach")
    page = query.count("page", 1, 10**6) if query.text("page") else 1
    week, earned = _week(visit)
    asked = Query(
        text=query.text("q"),
        shelf=visit.shelf_name,
        where={"category": category} if (category := query.text("category")) else {},
        show=show,
        sort=_SORTS[sort][1],
        descending=_SORTS[sort][2],
        offset=(page - 1) * PAGE_SIZE,
        limit=PAGE_SIZE,
    )
    found = office.search(asked)
    if sort in ("clicks", "revenue"):  # by reach the shelf's own items come first, and those are ranked anew
        head = office.search(replace(asked, offset=0, limit=max(len(visit.shelf.items), 1))).cards
        head.sort(key=lambda card: -getattr(earned.get(card.item.item), sort, 0))
        ranked = head[asked.offset :][:PAGE_SIZE]
        found = replace(found, cards=ranked + found.cards[len(ranked) :])
    return visit.page(
        "shelf",
        view=office.shelf(visit.shelf_name),
        found=found,
        week=week,
        earned=earned,
        categories=[name for name, _ in office.values("category")],
        show=show,
        shown=_SHOWN,
        sort=sort,
        sorts={key: each[0] for key, each in _SORTS.items()},
        number=page,
        pages=-(-found.total // PAGE_SIZE),
    )


@routes.page("/health")
def health(visit: Visit) -> web.Response:
    return visit.fragment("health")


@routes.page("/item")
def item(visit: Visit) -> web.Response:
    try:
        name = visit.office.find(visit.query.exact("id"))
    except ValueError as error:
        raise Refusal(visit.words.sentence(error), status=404) from None
    [card] = visit.office.cards([name], visit.live_shelf)
    return visit.page("item", card=card, earned=_week(visit)[1].get(name))


@routes.page("/item/why", solves=True)
def why(visit: Visit) -> web.Response:
    about = visit.office.explain(visit.query.exact("id"), visit.shelf_name)
    audiences: dict[str, float] = {}
    for served in about.groups:
        who = (
            f"Shoppers who like {' and '.join(served.likes)}" if served.likes else "Shoppers of broad tastes"
        )
        who = "New visitors" if served.group is None else who
        audiences[who] = audiences.get(who, 0) + served.users
    rival = visit.office.cards([about.swap_with], visit.shelf_name)[0] if about.swap_with else None
    return visit.fragment("item_why", about=about, audiences=audiences, rival=rival)


@routes.page("/suggest/items")
def suggest_items(visit: Visit) -> web.Response:
    query = Query(text=visit.query.text("q"), shelf=visit.live_shelf, show="all", limit=_SUGGESTIONS)
    return visit.fragment("suggestions", cards=visit.office.search(query).cards)


@routes.page("/suggest/values")
def suggest_values(visit: Visit) -> web.Response:
    values = visit.office.values(visit.query.text("field"), visit.query.text("q"))
    return web.json_response([name for name, _ in values])


def _week(visit: Visit) -> tuple[Figures, dict[str, ItemRow]]:
    """The last week's results, in all and by item. The shelf is worth showing without them."""

    def read() -> tuple[Figures, dict[str, ItemRow]]:
        results = results_of(visit.office.admin, visit.live_shelf)
        return results.total, {each.item: each for each in results.items}

    try:
        return visit.console.memo.recall(visit.live_shelf, read, seconds=_WEEK_SECONDS)
    except OSError:
        return Figures(), {}
