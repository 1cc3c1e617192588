"""What one shopper, a group or a stranger sees: now or later, live or under the draft."""

from aiohttp import web

from ..forms import Refusal
from ..routing import Routes
from ..visit import Visit

routes = Routes()

_WHO = ("stranger", "group", "user")


@routes.page("/shopper")
def shopper(visit: Visit) -> web.Response:
    return visit.page(
        "shopper",
        who=visit.query.choice("who", _WHO, "stranger"),
        groups=_groups(visit),
        shoppers=visit.office.shoppers(),
        is_drafted=_is_drafted(visit),
    )


@routes.page("/shopper/window", solves=True)
def window(visit: Visit) -> web.Response:
    query, office, name = visit.query, visit.office, visit.shelf_name
    who, moment = query.choice("who", _WHO, "stranger"), query.moment("at", visit.words.zone)
    subject: str | int | None = None
    if who == "user":
        subject = query.text("user", "Give a shopper's id.")
    elif who == "group" and (subject := _groups(visit).get(query.exact("group"), (None,))[0]) is None:
        raise Refusal("The groups have changed since. Choose one again.")
    if moment and moment.timestamp() < visit.shop.now - 60:
        raise Refusal(f"That time has passed: it is now {visit.words.time(visit.shop.now)}.")
    at, is_drafted = moment.timestamp() if moment else None, _is_drafted(visit)
    seen = office.window(name, subject, at, visit.replay.rules if is_drafted else None)
    is_compared = visit.is_live and visit.shelf.kset and (is_drafted or at)
    today = {
        card.item.item for card in (office.window(name, subject, None, None) if is_compared else seen).cards
    }
    return visit.fragment("window", window=seen, today=today, who=who, at=at, is_drafted=is_drafted)


def _is_drafted(visit: Visit) -> bool:
    return not visit.is_live or (visit.query.exact("rules") == "draft" and bool(visit.draft.changes))


def _groups(visit: Visit) -> dict[str, tuple[int, float]]:
    """For each name, the largest group that has it, and the size of them all. A name outlasts a training."""
    groups: dict[str, tuple[int, float]] = {}
    for each in sorted(visit.office.groups(visit.live_shelf), key=lambda group: -group.size):
        number, size = groups.get(each.name, (each.number, 0))
        groups[each.name] = number, size + each.size
    return dict(sorted(groups.items(), key=lambda pair: -pair[1][1]))
