"""What the shelves earned over any dates, and the same as a file."""

import codecs
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aiohttp import web

from ....streams.admin.results import Question, results_of
from ....streams.results.earnings import ItemRow, Results
from ...files.writing import write_columns
from ..charts import Scale
from ..routing import Routes
from ..visit import Visit
from ..wording import shelf_label

routes = Routes()

_MEASURES = {"revenue": "Revenue", "orders": "Orders", "clicks": "Clicks", "showings": "Times shown"}
_PRESETS = {1: "Today", 7: "7 days", 14: "14 days", 30: "30 days", 90: "90 days"}
_CAMPAIGN = "campaign:"  # before its name, as the subject of the page
_USUAL_DAYS = 14
_RANKED = 8  # items in each list


@routes.page("/results")
def results(visit: Visit) -> web.Response:
    question, admin = _question(visit), visit.office.admin
    found = results_of(admin, **question)
    measure = visit.query.choice("measure", _MEASURES, "revenue" if found.total.revenue else "clicks")
    best = sorted(found.items, key=lambda each: -getattr(each, measure))[
        : min(_RANKED, (len(found.items) + 1) // 2)
    ]
    selling_out = (each for each in found.items if each.selling_out)
    lists = {
        "best": best,
        "worst": _worst(found, "clicks" if measure == "showings" else measure, best),
        "selling_out": sorted(selling_out, key=lambda each: each.days_of_stock or 0)[:_RANKED],
    }
    items = [row.item for rows in lists.values() for row in rows]
    today = visit.words.today
    return visit.page(
        "results",
        results=found,
        measure=measure,
        measures=_MEASURES,
        scale=Scale.over((getattr(each, measure) for each in found.days), smallest_step=1),
        dates=[date.fromisoformat(each.name) for each in found.days],
        presets={label: (today - timedelta(days - 1), today) for days, label in _PRESETS.items()},
        subjects=_subjects(visit),
        cards=dict(zip(items, visit.office.cards(items, visit.live_shelf), strict=True)),
        **lists,
    )


@routes.page("/results.csv")
def download(visit: Visit) -> web.Response:
    """With a byte-order mark, without which Excel misreads the names."""
    table = Question(*visit.office.admin.books(), **_question(visit)).statement.columns()
    with TemporaryDirectory(prefix="combk-") as scratch:
        write_columns(table, path := Path(scratch, "results.csv"))
        body = codecs.BOM_UTF8 + path.read_bytes()
    headers = {"Content-Disposition": 'attachment; filename="combk-results.csv"'}
    return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=headers)


def _worst(found: Results, measure: str, best: list[ItemRow]) -> list[ItemRow]:
    """Duds, and then those furthest behind what an average item would have brought in the same places."""
    rate = getattr(found.total, measure) / (sum(each.expected_clicks for each in found.items) or 1)
    behind = {each.item: rate * each.expected_clicks - getattr(each, measure) for each in found.items}
    worst = (each for each in found.items if (each.dud or behind[each.item] > 0) and each not in best)
    return sorted(worst, key=lambda each: (not each.dud, -behind[each.item]))[:_RANKED]


def _subjects(visit: Visit) -> dict[str, str]:
    rules = visit.live_rules
    begun = [each.name for each in rules.campaigns if each.span[0] <= visit.shop.now]
    subjects = {"": shelf_label(visit.live_shelf)} | ({"all": "All shelves"} if rules.shelves else {})
    chosen = [visit.query.exact("of").removeprefix(_CAMPAIGN)] * visit.query.exact("of").startswith(_CAMPAIGN)
    return subjects | {_CAMPAIGN + name: f"Campaign: {name}" for name in (*begun, *chosen)}


def _question(visit: Visit) -> dict[str, Any]:
    """With no dates, it is about the last weeks or about all of a campaign."""
    subject, since, until = visit.query.exact("of"), visit.query.day("since"), visit.query.day("until")
    if since and until:
        since, until = sorted((since, until))
    if subject.startswith(_CAMPAIGN):
        return {"campaign": subject.removeprefix(_CAMPAIGN), "since": since, "until": until}
    since = since or (until or visit.words.today) - timedelta(_USUAL_DAYS - 1)
    return {"shelf": None if subject == "all" else visit.live_shelf, "since": since, "until": until}
