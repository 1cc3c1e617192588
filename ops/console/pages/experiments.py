"""Reading experiments, and starting and stopping them at once, outside any draft."""

import re
from collections.abc import Mapping
from typing import get_args

from aiohttp import web

from ....streams.admin.drafts import Path, RulesDraft, publishing
from ....streams.admin.results import experiments_of
from ....streams.records.experiments import (
    COMBK,
    EXTERNAL,
    HOLDOUT,
    MAX_EXPERIMENTS,
    OWN_FIRST,
    TRENDING,
    Measure,
)
from ....streams.records.times import iso, seconds
from ....streams.results.experiments import ExperimentReport
from ..charts import Scale
from ..forms import Refusal
from ..routing import Routes
from ..visit import Visit
from ..wording import Words, shelf_label
from .draft import read_span

routes = Routes()

_POLICIES = {
    COMBK: "Personal picks",
    TRENDING: "What is trending",
    OWN_FIRST: "What they clicked before",
    EXTERNAL: "The shop's own shelf",
}
_WIDEST_LIFT = 2.0  # that the chart has room for


@routes.page("/experiments")
def experiments(visit: Visit) -> web.Response:
    reports = experiments_of(visit.office.admin)
    reports.sort(key=lambda each: each.state == "ended")
    labels = _POLICIES | {name: shelf_label(name) for name in visit.live_rules.names}
    running = {each.name for each in visit.live_rules.experiments if each.span[1] > visit.shop.now}
    return visit.page(
        "experiments",
        reports=[(each, _verdict(each, labels, visit.words), _scale(each)) for each in reports],
        stoppable=running,
        labels=labels,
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
    return visit.done(f"“{name}” is stopped. Everyone sees the usual shelf.")


def _rivals(visit: Visit) -> dict[str, str]:
    others = {name: f"The shelf “{name}”" for name in visit.live_rules.names if name != visit.live_shelf}
    return {arm: words for arm, words in _POLICIES.items() if arm != COMBK} | others


def _verdict(report: ExperimentReport, labels: Mapping[str, str], words: Words) -> str:
    """With the arms called as the page calls them."""
    arms = "|".join(re.escape(arm.name) for arm in report.arms)
    text = re.sub(
        rf"(?<![\w-])({arms})(?![\w-])", lambda arm: f"“{labels.get(arm[0], arm[0])}”", report.verdict
    )
    return words.sentence(text)


def _scale(report: ExperimentReport) -> Scale:
    found = (figure.against_control for arm in report.arms for figure in arm.figures.values())
    ends = [end for each in found if each for end in (each.lift, each.low, each.high) if end is not None]
    return Scale.over((min(max(end, -1), _WIDEST_LIFT) for end in (*ends, -0.01, 0.01)), smallest_step=0.01)


def _publish(visit: Visit, values: Mapping[Path, object], action: str) -> None:
    draft = RulesDraft().setting(values, visit.live_rules)
    visit.office.admin.revise(publishing(draft, action, visit.user.name), visit.user.name)
