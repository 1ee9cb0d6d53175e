"""How each kind of result looks: a list of blocks, each either HTML or a figure."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import plotly.graph_objects as go
from markupsafe import Markup

from workerplan import words
from workerplan.analysis.base import Result, focus, gauges, sentence
from workerplan.analysis.costs import CostCurve
from workerplan.analysis.drilling import Drill, Drills
from workerplan.analysis.estimating import Estimate
from workerplan.analysis.evidence import Replay
from workerplan.analysis.fleets import Alternatives, Grid
from workerplan.analysis.formulas import Models
from workerplan.analysis.influence import Limits, Sensitivity
from workerplan.analysis.remedying import Remedies
from workerplan.analysis.review import Advice, Verifications
from workerplan.analysis.study import Study
from workerplan.analysis.sweeps import Sweep
from workerplan.analysis.timing import TimeSpent
from workerplan.errors import InputError
from workerplan.experiments.verifying import Verification
from workerplan.fitting import Fit
from workerplan.planning import reasons
from workerplan.planning.checking import Check
from workerplan.planning.inputs import inputs
from workerplan.planning.plans import Plan
from workerplan.prediction.prediction import Prediction, Predictions
from workerplan.runs import Run
from workerplan.scenario import Scenario
from workerplan.views import decision, evidence_pages, parts
from workerplan.views.answers import Answer
from workerplan.views.figures import fleets, whatifs
from workerplan.views.html import NOTHING, Block, badge, notes, tag, verdict
from workerplan.views.settings import plan_settings, settings

VERDICT_TONES = {"confirmed": "good", "contradicted": "bad", "not exercised": "warn"}


@singledispatch
def blocks(result: object) -> list[Block]:
    return [tag("p", result)]


def figure(result: object) -> go.Figure:
    """The result's Plotly figure, to restyle or save."""
    for block in blocks(result):
        if isinstance(block, go.Figure):
            return block
    raise InputError(f"This {type(result).__name__} has no figure.")


def _drawn(draw: Callable[[Any], go.Figure], content: str) -> Callable[[Any], list[Block]]:
    """A figure, titled by the finding, over its detail. With no `content` to draw, the words stand alone."""

    def page(result: Result) -> list[Block]:
        if not len(getattr(result, content)):
            return [tag("p", result.answer)]
        return [draw(result), *([tag("p", result.detail)] if result.detail else [])]

    return page


def _tabled(write: Callable[[Any], Markup], content: str) -> Callable[[Any], list[Block]]:
    def page(result: Result) -> list[Block]:
        body = write(result) if getattr(result, content) else NOTHING
        return [tag("p", tag("b", result.finding), " ", result.detail) + body]

    return page


for _kind, _page in {
    Grid: _drawn(fleets.grid_figure, "cells"),
    Sweep: _drawn(fleets.sweep_figure, "points"),
    CostCurve: _drawn(fleets.cost_figure, "points"),
    Sensitivity: _drawn(whatifs.sensitivity_figure, "swings"),
    Limits: _drawn(whatifs.limits_figure, "ceilings"),
    Remedies: _drawn(whatifs.remedies_figure, "ranked"),
    Drill: _drawn(whatifs.drill_figure, "timeline"),
    Alternatives: _tabled(parts.alternatives, "options"),
    Replay: _tabled(parts.replayed, "each"),
    Drills: _tabled(parts.drills, "each"),
    Study: evidence_pages.study_page,
    Estimate: evidence_pages.estimate_page,
    TimeSpent: evidence_pages.time_page,
    Fit: evidence_pages.fit_page,
    Models: evidence_pages.models_page,
}.items():
    blocks.register(_kind, _page)


def plan_body(plan: Plan) -> Markup:
    more = decision.headline(plan)[1]
    shown = parts.cards(decision.cards(plan), decision.main_risk(plan))
    return (tag("p", more) if more else NOTHING) + shown + parts.against_goal(focus(plan))


@blocks.register
def _plan(plan: Plan) -> list[Block]:
    return [tag("p.lead", decision.headline(plan)[0]) + plan_body(plan)]


def prediction_body(found: Prediction) -> Markup:
    price = "" if found.cost_per_month is None else f", for {reasons.cost_words(found)}"
    title = f"{reasons.fleet_words(found)}{price} "
    why = f"{sentence(found.why_not)} " if found.misses else ""
    return (
        tag("p.lead", title[0].upper() + title[1:], verdict(found.meets_goal))
        + parts.against_goal(found)
        + tag("p", why, reasons.what_binds(found))
    )


@blocks.register
def _prediction(found: Prediction) -> list[Block]:
    shown = {gauge.metric for gauge in gauges(found)} | {"failed_share"}
    others = [
        f"{label}: {words.metric(name, mean)}"
        for name, label in words.METRIC_LABELS.items()
        if name not in shown and (mean := found.mean(name)) is not None
    ]
    return [prediction_body(found) + tag("small", " · ".join(others)) + notes(found.notes)]


@blocks.register
def _predictions(found: Predictions) -> list[Block]:
    return [parts.side_by_side(found) + notes(f"{p.fleet}: {p.why_not}." for p in found if p.misses)]


@blocks.register
def _check(check: Check) -> list[Block]:
    return [prediction_body(check.prediction) + parts.findings(check.findings)]


@blocks.register
def _verification(found: Verification) -> list[Block]:
    title = tag("b", f"A real run of {found.fleet} "), badge(found.verdict, VERDICT_TONES[found.verdict])
    return [
        tag("p", *title, " ", found.reason)
        + parts.comparisons(found.comparisons)
        + notes(found.run.info.notes)
    ]


@blocks.register
def _answer(found: Answer) -> list[Block]:
    return [tag("div.answer", *(tag("p", paragraph) for paragraph in found.paragraphs))]


@blocks.register
def _verifications(found: Verifications) -> list[Block]:
    how = tag("code", "workerplan verify") + " runs a sample of it against the mock, in about a minute."
    lead = tag("p", tag("b", found.finding), " ", how if found.state == "not verified" else "")
    return [lead, *(block for verification in found for block in blocks(verification))]


@blocks.register
def _advice(found: Advice) -> list[Block]:
    if isinstance(found.subject, Plan):
        to_paste = plan_settings(found.subject)
    else:
        to_paste = settings(found.subject.scenario, found.subject.fleet)
    return [(parts.findings(found.findings) or tag("p", found.finding)) + parts.settings(to_paste)]


@blocks.register
def _run(run: Run) -> list[Block]:
    return [parts.runs([run]) + notes(run.info.notes)]


@blocks.register
def _scenario(scenario: Scenario) -> list[Block]:
    return [tag("p.lead", scenario.name) + tag("p", parts.brief(scenario)) + parts.inputs(inputs(scenario))]
