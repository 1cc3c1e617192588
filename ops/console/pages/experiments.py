"""Reading experiments, and starting and stopping them at once, outside any draft."""

import re
from collections.abc import Mapping
from typing import get_args

from aiohttp import web

from ....streams.admin.drafts import Path, RulesDraft, publishing
from ....streams.admin.results import experiments_of
from ....streams.records.experiments import COMBK, HOLDOUT, MAX_EXPERIMENTS, POLICIES, Measure
from ....streams.records.times import iso, seconds
from ....streams.results.experiments import ExperimentReport
from ..charts import Scale
from ..forms import Refusal
from ..routing import Routes
from ..visit import Visit
from ..wording import Words, arm_label
from .draft import read_span

routes = Routes()

_WIDEST_LIFT = 2.0  # that the chart has room for


@routes.page("/experiments")
def experiments(visit: Visit) -> web.Response:
    reports = experiments_of(visit.office.admin)
    reports.sort(key=lambda each: each.state == "ended")
    running = {each.name for each in visit.live_rules.experiments if each.span[1] > visit.shop.now}
    return visit.page(
        "experiments",
        reports=[(each, _verdict(each, visit.words), _scale(each)) for each in reports],
        stoppable=running,
        rivals=_rivals(visit),
        measures=get_args(Measure),
    )


@routes.action("/experiments/start")
def start(visit: Visit) -> web.Response:
    form, now, declared = visit.form, visit.shop.now, visit.live_rules.experiments
    name = form.text("name", "Give the experiment a name.", longest=200)
    if name in (HOLDOUT, *(each.name for each in experiments_of(visit.office.admin))):
        raise Refusal("That name is taken. Choose another.", "name")
    rival, percent = form.choice("rival", _rivals(visit)), form.count("percent", 1, 99)
    span = read_span(visit)
    if (moment := form.moment("start", visit.words.zone)) is None or moment.timestamp() < now:
        span["start"] = iso(now)
    experiment = {key: value for key, value in span.items() if value} | {
        "shelf": visit.live_shelf,
        "arms": {COMBK: (100 - percent) / 100, rival: percent / 100},
        "control": rival,
        "measure": form.choice("measure", get_args(Measure)),
    }
    values: dict[Path, object] = {("experiments", name): experiment}
    if (
        len(declared) >= MAX_EXPERIMENTS
        and (oldest := min(declared, key=lambda each: each.span[1])).span[1] <= now
    ):
        values["experiments", oldest.name] = None  # the books keep its report
    _publish(visit, values, f"start the experiment “{name}”")
    return visit.done(f"“{name}” is {'running' if span['start'] == iso(now) else 'scheduled'}.")


@routes.action("/experiments/stop")
def stop(visit: Visit) -> web.Response:
    name, now = visit.form.exact("name"), visit.shop.now
    found = next(
        (each for each in visit.live_rules.experiments if each.name == name and each.span[1] > now), None
    )
    if found is None:
        raise Refusal("That experiment has already ended.")
    has_begun = found.span[0] < seconds(iso(now))
    values: dict[Path, object] = (
        {("experiments", name, "end"): iso(now)} if has_begun else {("experiments", name): None}
    )
    _publish(visit, values, f"stop the experiment “{name}”")
    outcome = "stopped" if has_begun else "removed, as it had not begun"
    return visit.done(f"“{name}” is {outcome}. Everyone sees the usual shelf.")


def _rivals(visit: Visit) -> dict[str, str]:
    arms = (*POLICIES, *visit.live_rules.names)
    return {arm: arm_label(arm) for arm in arms if arm not in (COMBK, visit.live_shelf)}


def _verdict(report: ExperimentReport, words: Words) -> str:
    """With the arms called as the page calls them."""
    arms = "|".join(re.escape(arm.name) for arm in report.arms)
    text = re.sub(rf"(?<![\w-])({arms})(?![\w-])", lambda arm: f"“{arm_label(arm[0])}”", report.verdict)
    return words.sentence(text.removeprefix("No winner so far. "))  # the headline says that


def _scale(report: ExperimentReport) -> Scale:
    found = (arm.figures[name].against_control for arm in report.arms for name in get_args(Measure))
    ends = [end for each in found if each for end in (each.lift, each.low, each.high) if end is not None]
    return Scale.over((min(max(end, -1), _WIDEST_LIFT) for end in (*ends, -0.01, 0.01)), smallest_step=0.01)


def _publish(visit: Visit, values: Mapping[Path, object], action: str) -> None:
    draft = RulesDraft().setting(values, visit.live_rules)
    visit.office.admin.revise(publishing(draft, action, visit.user.name), visit.user.name)
