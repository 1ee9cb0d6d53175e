"""The report for a design review: the decision first, then what a sceptic would ask.

Its figures are coarse, so that it simulates no more than its plan did.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from markupsafe import Markup

from workerplan import analysis, words
from workerplan.analysis.board.state import WhatIfs
from workerplan.analysis.evidence.replay import as_runs, fitted_runs
from workerplan.analysis.inputs import all_inputs
from workerplan.analysis.resolution import COARSE
from workerplan.analysis.review import Verifications, standing
from workerplan.analysis.sizing.alternatives import Alternatives
from workerplan.analysis.sizing.autoscaling import scaled_fleets
from workerplan.analysis.subject import assumed_changes, prediction_of
from workerplan.errors import InputError
from workerplan.experiments.verification import Verification
from workerplan.files import PathLike, check_output, write_text
from workerplan.planning.planner import plan as make_plan
from workerplan.planning.plans import Plan
from workerplan.runs import Run
from workerplan.scenario import Scenario, dumps, shareable
from workerplan.spelling import given_by
from workerplan.version import __version__
from workerplan.views import scenario_words, summaries, tables
from workerplan.views.html import Block, Tone, badge, folded, notes, paragraph, render, tag
from workerplan.views.offline import write_page
from workerplan.views.pages import blocks, plan_body
from workerplan.views.pull_request import summary
from workerplan.views.settings import plan_settings

STATES: dict[str, tuple[str, Tone]] = {
    "verified": ("✓ Verified by a real run", "good"),
    "contradicted": ("✕ Contradicted by a real run", "bad"),
    "not verified": ("Not verified", "warn"),
    "no pick": ("No pick to verify", "quiet"),
}
LONG_TITLE = 70
MAXIMUMS_TRIED = 5
MARKDOWN = (".md", ".markdown")
HTML = (".html", ".htm")


def check_report_path(path: PathLike, scenario: Scenario) -> None:
    """Refuse a path that would replace an input, or whose ending names no format."""
    with given_by("REPORT"):
        check_output(path, scenario.input_files)
        if Path(path).suffix.lower() not in (*HTML, *MARKDOWN):
            raise InputError(
                f"{path}: a report ends in .html, or in .md for a summary. For a PDF, print the HTML."
            )


def report(
    plan_or_scenario: Plan | Scenario,
    path: PathLike,
    *,
    verifications: Iterable[Verification] | None = None,
    runs: Iterable[Run | PathLike] = (),
    options: Alternatives | None = None,
    what_ifs: WhatIfs | None = None,
    seed: int = 0,
) -> Path:
    """Write one HTML file that opens offline, or the Markdown summary if `path` ends in `.md`.

    `verifications` default to those that can be found, and `runs` to those that the scenario was fitted to.
    `options` come from `alternatives`, and `what_ifs` from the board. `seed` is for planning a scenario; a plan
    keeps its own.
    """
    if isinstance(plan_or_scenario, Plan):
        plan = plan_or_scenario
        check_report_path(path, plan.scenario)
    else:
        check_report_path(path, plan_or_scenario)
        plan = make_plan(plan_or_scenario, seed=seed)
    if verifications is None:
        verifications = analysis.verifications(plan)
    checked = standing(plan, list(verifications))
    inputs = plan.scenario.input_files
    if Path(path).suffix.lower() in MARKDOWN:
        return write_text(path, summary(plan, checked, options=options, what_ifs=what_ifs), inputs=inputs)

    sections = {
        "Settings and findings": _settings(plan),
        "Alternatives": _alternatives(plan, options or analysis.alternatives(plan)),
        "Fixed or autoscaled": _autoscaling(plan),
        "Evidence": _evidence(plan, checked, as_runs(runs) or fitted_runs(plan.scenario)),
        "Deploys and crashes": _deploys(plan),
        "What if": _what_ifs(plan, what_ifs),
        "Assumptions": _assumptions(plan),
        "Reproduce": _reproduce(plan),
    }
    body: list[Block] = []
    links = []
    for title, section in sections.items():
        if content := [block for block in section if block]:
            anchor = title.split()[0].lower()
            body += [tag("h2", title, id=anchor), *content]
            links.append(tag("a", title, href=f"#{anchor}"))
    return write_page(
        path, f"{plan.scenario.name}: capacity plan", [_decision(plan, checked, links), *body], inputs
    )


def _decision(plan: Plan, checked: Verifications, links: list[Markup]) -> Markup:
    title = summaries.headline(plan)
    name = tag("span", tag("b", plan.scenario.name), " · capacity plan")
    return tag(
        "header",
        tag("div.top", name, badge(*STATES[checked.state])),
        tag("h1.long" if len(title) > LONG_TITLE else "h1", title.removesuffix(".")),
        plan_body(plan),
        tag("p.soft", scenario_words.brief(plan.scenario), " ", scenario_words.notation(plan.scenario)),
        tag("p.soft", checked.answer, " ", scenario_words.provenance(plan)),
        tag("nav", *links),
    )


def _settings(plan: Plan) -> Iterator[Block]:
    findings = render([summaries.findings_table(plan.all_findings)])
    yield folded(words.count(len(plan.all_findings), "finding"), findings)
    yield folded("The settings to paste", render(summaries.to_paste(plan_settings(plan))))


def _alternatives(plan: Plan, options: Alternatives) -> Iterator[Block]:
    yield from blocks(options)
    yield folded("The settings that the charts assume", tables.assumes(assumed_changes(plan)))
    if plan.pick and not scaled_fleets(plan):
        yield from blocks(analysis.grid(plan, shape=COARSE.map_shape))
        yield from blocks(analysis.cliff(plan, points=COARSE.cliff_points))


def _autoscaling(plan: Plan) -> Iterator[Block]:
    if scaled_fleets(plan):
        yield from blocks(analysis.fixed_or_scaled(plan))
        yield from blocks(analysis.over_time(plan))
        yield from blocks(analysis.max_sweep(plan, points=MAXIMUMS_TRIED))


def _evidence(plan: Plan, checked: Verifications, runs: list[Run]) -> Iterator[Block]:
    yield from blocks(checked)
    if not runs:
        return
    replay = analysis.replay(plan.scenario, runs, afresh=False, seed=plan.closest.seed)
    yield tag("h3", "Recorded runs, beside the model")
    yield from blocks(replay)
    if replay.fits_well:
        yield paragraph("Agreeing with these runs shows a good fit. It does not test the pick.", soft=True)
    elif replay.fits_well is not None:
        yield tag("p.missed", "The model does not describe these runs well, so treat the plan with care.")


def _deploys(plan: Plan) -> Iterator[Block]:
    drilled = analysis.drills(plan)
    yield paragraph(drilled.finding, " ", drilled.after.finding if drilled.after else "")
    yield folded(
        "What each event does",
        *(tables.drills(each) for each in (drilled, drilled.after) if each and each.each),
    )
    if any(spec.has_instances and spec.worker.host is None for spec in plan.scenario.fleets.values()):
        yield paragraph(
            "No host is named, so these drills assume how instances are stopped and replaced.", soft=True
        )
    worst = max(drilled.each.values(), key=lambda drill: drill.jobs_failed, default=None)
    for kind, drill in drilled.each.items():
        if kind == "rollout" or drill is worst:
            yield from blocks(drill)


def _what_ifs(plan: Plan, from_board: WhatIfs | None) -> Iterator[Block]:
    if from_board and (from_board.own or from_board.detail):
        yield from blocks(from_board)
    if plan.pick:
        yield from blocks(analysis.latency_sweep(plan, points=COARSE.latency_points))
        yield from blocks(analysis.growth(plan, points=COARSE.growth_points))
        yield from blocks(analysis.next_limits(plan))
    if plan.today and plan.today.misses:
        yield from blocks(analysis.remedies(plan))


def _assumptions(plan: Plan) -> Iterator[Block]:
    pick = plan.to_paste or prediction_of(plan)
    yield paragraph(
        "Stated values are taken as given. A latency that the mock only replayed is still stated. "
        "Nine real runs in ten should fall inside each interval. A goal is met when 19 runs in 20 would meet it."
    )
    fit = plan.scenario.fit
    yield folded(
        "Every input",
        tables.inputs(all_inputs(plan.scenario, pick.scenario)),
        notes(fit.notes if fit else ()),
    )


def _reproduce(plan: Plan) -> Iterator[Block]:
    scenario = shareable(plan.scenario)
    steps = "Save the scenario below as scenario.toml"
    if scenario.work.arrivals and scenario.work.arrivals.trace:
        steps += f", with {scenario.work.arrivals.trace} beside it"
    yield paragraph(f"Made by workerplan {__version__}. {steps}, and run:")
    options = plan.search.options
    flags = f"--seed {options.seed}"
    if options.replications:
        flags += f" --replications {options.replications}"
    elif options.exhaustive:
        flags += " --exhaustive"
    yield tag("pre.code", f"workerplan report scenario.toml {flags} -o report.html")
    yield paragraph(
        "That leaves out proposed fleets and pinned what-ifs, which need --fleet and --board.", soft=True
    )
    yield folded("The scenario", tag("pre.code", dumps(scenario), id="scenario"))
