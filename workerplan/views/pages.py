"""How each kind of result looks: a list of blocks, each either HTML or a chart."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import plotly.graph_objects as go
from markupsafe import Markup

from workerplan import words
from workerplan.analysis.board.state import WhatIfs
from workerplan.analysis.evidence.formulas import Models
from workerplan.analysis.evidence.replay import Replay
from workerplan.analysis.evidence.study import Study
from workerplan.analysis.evidence.timing import TimeSpent
from workerplan.analysis.gauges import gauges, other_misses
from workerplan.analysis.inputs import all_inputs
from workerplan.analysis.result import Result
from workerplan.analysis.review import Advice, Verifications, fixing_changes
from workerplan.analysis.sizing.alternatives import Alternatives
from workerplan.analysis.sizing.arithmetic import Estimate
from workerplan.analysis.sizing.autoscaling import FixedOrScaled, OverTime
from workerplan.analysis.sizing.costs import CostCurve
from workerplan.analysis.sizing.fleet_map import Grid
from workerplan.analysis.subject import fleet_words, prediction_of
from workerplan.analysis.what_if.drills import Drill, Drills
from workerplan.analysis.what_if.remedies import Remedies
from workerplan.analysis.what_if.sensitivity import Limits, Sensitivity
from workerplan.analysis.what_if.sweeps import Sweep
from workerplan.errors import InputError
from workerplan.experiments.verification import Verification
from workerplan.fitting import Fit
from workerplan.metrics import METRICS, SUMMARY
from workerplan.planning.checking import Check
from workerplan.planning.plans import Plan
from workerplan.planning.wording import bottleneck, cost_words, excused_failures
from workerplan.prediction.prediction import Prediction, Predictions
from workerplan.runs import Run
from workerplan.scenario import Scenario
from workerplan.views import evidence_pages, scenario_words, summaries, tables
from workerplan.views.answers import Answer
from workerplan.views.figures import fleets, sweeps, timelines, whatifs
from workerplan.views.figures.chart import Chart
from workerplan.views.html import NOTHING, Block, folded, notes, paragraph, render, tag, verdict
from workerplan.views.pull_request import Summary
from workerplan.views.settings import plan_settings, settings


@singledispatch
def blocks(result: object) -> list[Block]:
    """The page for a result."""
    return [paragraph(result)]


def figure(result: object) -> "go.Figure":
    """The result's first Plotly figure, to restyle or save."""
    for block in blocks(result):
        if isinstance(block, Chart):
            return block.figure()
    raise InputError(f"This {type(result).__name__} has no figure.")


def _drawn(draw: Callable[[Any], Chart], content: str) -> Callable[[Any], list[Block]]:
    """A chart, titled by the finding, over its detail. With no `content` to draw, the words stand alone."""

    def page(result: Result) -> list[Block]:
        if not len(getattr(result, content)):
            return [paragraph(result.finding, " ", result.detail)]
        return [draw(result), paragraph(f"{result.detail} {result.caveat}".strip())]

    return page


def _lead(result: Result) -> Markup:
    return tag("p", tag("b", result.finding), " ", result.detail)


blocks.register(Grid, _drawn(fleets.grid_figure, "cells"))
blocks.register(CostCurve, _drawn(fleets.cost_figure, "points"))
blocks.register(Sweep, _drawn(sweeps.sweep_figure, "points"))
blocks.register(Sensitivity, _drawn(whatifs.sensitivity_figure, "swings"))
blocks.register(Limits, _drawn(whatifs.limits_figure, "each"))
blocks.register(Remedies, _drawn(whatifs.remedies_figure, "ranked"))
blocks.register(Drill, _drawn(timelines.drill_figure, "timeline"))
blocks.register(OverTime, _drawn(timelines.over_time_figure, "runs"))
blocks.register(FixedOrScaled, _drawn(fleets.fixed_or_scaled_figure, "fixed"))
blocks.register(Study, evidence_pages.study_page)
blocks.register(Estimate, evidence_pages.estimate_page)
blocks.register(Run, evidence_pages.run_page)
blocks.register(TimeSpent, evidence_pages.time_page)
blocks.register(Fit, evidence_pages.fit_page)
blocks.register(Models, evidence_pages.models_page)
blocks.register(Replay, evidence_pages.replay_page)
blocks.register(Verification, evidence_pages.verification_page)
blocks.register(Verifications, evidence_pages.verifications_page)


def plan_body(plan: Plan) -> Markup:
    """All of the decision but its headline, with the figures behind it folded."""
    pick = prediction_of(plan)
    goals = tables.against_goal(pick) + notes(pick.notes) if plan.pick else NOTHING
    return render(summaries.of_plan(plan)) + folded("Each goal", goals) + render([summaries.reasons_of(plan)])


@blocks.register
def _plan(plan: Plan) -> list[Block]:
    return [tag("p.lead", summaries.headline(plan)) + plan_body(plan)]


def _prediction_body(prediction: Prediction) -> Markup:
    title = f"{fleet_words(prediction)}, for {cost_words(prediction)} "
    gauged = [miss.text for miss in prediction.misses if miss not in other_misses(prediction)]
    return (
        tag("p.lead", title, verdict(prediction))
        + tables.against_goal(prediction)
        + paragraph(words.sentence("; ".join(gauged)) if gauged else "")
        + paragraph(excused_failures(prediction))
        + paragraph(bottleneck(prediction))
    )


@blocks.register
def _prediction(prediction: Prediction) -> list[Block]:
    shown = {gauge.metric for gauge in gauges(prediction)}
    others = [
        f"{METRICS[name].label}: {METRICS[name].format(mean)}"
        for name in SUMMARY
        if name not in shown and (mean := prediction.mean(name)) is not None
    ]
    return [
        _prediction_body(prediction)
        + tag("small", f"Over the whole run, with no deploy. {' · '.join(others)}")
        + notes(prediction.notes)
    ]


@blocks.register
def _predictions(predictions: Predictions) -> list[Block]:
    reasons = (f"{fleet_words(each)}: {each.why_not}." for each in predictions if each.misses)
    return [tables.side_by_side(predictions) + notes(reasons)]


@blocks.register
def _check(check: Check) -> list[Block]:
    goals = tables.against_goal(check.prediction) + notes(check.prediction.notes)
    findings = render([summaries.findings_table(check.findings)])
    return [
        render(summaries.of_check(check)) + folded("Each goal", goals) + folded("Every finding", findings)
    ]


@blocks.register
def _alternatives(compared: Alternatives) -> list[Block]:
    return [_lead(compared) + tables.alternatives(compared)]


@blocks.register
def _what_ifs(compared: WhatIfs) -> list[Block]:
    return [_lead(compared) + (tables.what_ifs(compared) if compared.own else NOTHING)]


@blocks.register
def _drills(drilled: Drills) -> list[Block]:
    body = _lead(drilled)
    for system in (drilled, drilled.after):
        if system and system.each:
            body += tables.drills(system)
    return [body]


@blocks.register
def _advice(advice: Advice) -> list[Block]:
    subject = advice.subject
    if isinstance(subject, Plan):
        to_paste = plan_settings(subject)
    else:
        to_paste = settings(
            subject.scenario.set(fixing_changes(subject)), subject.fleet, today=subject.scenario
        )
    findings = render([summaries.findings_table(advice.findings)]) or paragraph(advice.finding)
    return [findings + render(summaries.to_paste(to_paste))]


@blocks.register
def _answer(answer: Answer) -> list[Block]:
    return [tag("div.answer", *map(paragraph, answer.paragraphs))]


@blocks.register
def _summary(summary: Summary) -> list[Block]:
    source = tag("pre.code.copy", str(summary))
    return [tag("details", tag("summary", "The summary in Markdown, to copy into a pull request"), source)]


@blocks.register
def _scenario(scenario: Scenario) -> list[Block]:
    about = tag("p.lead", scenario.name) + paragraph(scenario_words.brief(scenario))
    return [about + tables.inputs(all_inputs(scenario))]
