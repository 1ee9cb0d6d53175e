"""The report for a design review: the decision first, then what a sceptic would ask."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from markupsafe import Markup

from workerplan import analysis
from workerplan.analysis.base import focus, settled
from workerplan.analysis.evidence import as_runs, fitted_runs
from workerplan.analysis.review import Verifications, standing
from workerplan.experiments.verifying import Verification
from workerplan.files import PathLike
from workerplan.planning.planner import plan as make_plan
from workerplan.planning.plans import Plan
from workerplan.runs import Run
from workerplan.scenario import Scenario, dumps, shareable
from workerplan.version import __version__
from workerplan.views import decision, parts
from workerplan.views.html import Block, badge, notes, tag
from workerplan.views.offline import write_page
from workerplan.views.pages import blocks, plan_body
from workerplan.views.settings import plan_settings

LONG_TITLE = 70


def report(
    plan_or_scenario: Plan | Scenario,
    path: PathLike,
    *,
    verifications: Iterable[Verification] = (),
    runs: Iterable[Run | PathLike] = (),
    seed: int = 0,
) -> Path:
    """Write one HTML file that opens offline. `runs` default to those that the scenario was fitted to.

    `seed` is for planning a scenario. A plan keeps its own, so that the report has only one.
    """
    plan = plan_or_scenario if isinstance(plan_or_scenario, Plan) else make_plan(plan_or_scenario, seed=seed)
    checked = standing(plan, list(verifications))
    sections = {
        "Settings and findings": _settings(plan),
        "Alternatives": _alternatives(plan),
        "Evidence": _evidence(plan, checked, as_runs(runs) or fitted_runs(plan.scenario)),
        "Deploys and crashes": _deploys(plan),
        "What if": _what_ifs(plan),
        "Assumptions": _assumptions(plan),
        "Reproduce": _reproduce(plan),
    }
    body: list[Block] = []
    links = []
    for title, section in sections.items():
        if content := list(section):
            anchor = title.split()[0].lower()
            body += [tag("h2", title, id=anchor), *content]
            links.append(tag("a", title, href=f"#{anchor}"))
    return write_page(path, f"{plan.scenario.name}: capacity plan", [_decision(plan, checked, links), *body])


def _decision(plan: Plan, checked: Verifications, links: list[Markup]) -> Markup:
    label, tone = decision.STATES[checked.state]
    title = decision.headline(plan)[0]
    return tag(
        "header",
        tag("div.top", tag("span", tag("b", plan.scenario.name), " · capacity plan"), badge(label, tone)),
        tag("h1.long" if len(title) > LONG_TITLE else "h1", title.removesuffix(".")),
        tag("p.soft", parts.brief(plan.scenario)),
        plan_body(plan),
        tag("p.soft", checked.answer, " ", decision.provenance(plan)),
        tag("nav", *links),
    )


def _settings(plan: Plan) -> Iterator[Block]:
    if to_paste := plan_settings(plan):
        yield parts.settings(to_paste)
    if plan.findings:
        yield parts.findings(plan.findings)


def _alternatives(plan: Plan) -> Iterator[Block]:
    for ask in (analysis.alternatives, analysis.grid, analysis.cliff):
        yield from blocks(ask(plan))


def _evidence(plan: Plan, checked: Verifications, runs: list[Run]) -> Iterator[Block]:
    yield from blocks(checked)
    if runs:
        yield tag("h3", "Recorded runs, beside the model")
        yield from blocks(analysis.replay(plan.scenario, runs, seed=plan.closest.seed))
        if plan.scenario.fit:
            yield tag(
                "p.soft",
                "Agreeing with the runs that it was fitted to shows a good fit. It does not test the pick.",
            )


def _deploys(plan: Plan) -> Iterator[Block]:
    found = analysis.drills(plan)
    yield from blocks(found)
    if plan.scenario.worker.host is None and not plan.scenario.runtime.pushed:
        yield tag(
            "p.soft", "No host is named, so these drills assume how instances are stopped and replaced."
        )
    worst = max(found.each.values(), key=lambda drill: drill.jobs_failed, default=None)
    for kind, drill in found.each.items():
        if kind == "rollout" or drill is worst:
            yield from blocks(drill)


def _what_ifs(plan: Plan) -> Iterator[Block]:
    for ask in (
        analysis.latency_sweep,
        analysis.growth,
        analysis.sensitivity,
        analysis.next_limits,
        analysis.remedies,
    ):
        yield from blocks(ask(plan))


def _assumptions(plan: Plan) -> Iterator[Block]:
    yield tag(
        "p",
        "Stated values are taken as given. A latency that the mock only replayed is still stated. "
        "Each interval is a 90% prediction interval for one real run, and a goal is met when the "
        "interval’s high end is within it.",
    )
    yield parts.inputs(settled(plan).inputs)
    yield notes([*focus(plan).notes, *(plan.scenario.fit.notes if plan.scenario.fit else ())])


def _reproduce(plan: Plan) -> Iterator[Block]:
    scenario = shareable(plan.scenario)
    trace = scenario.work.arrivals and scenario.work.arrivals.trace
    beside = f", with {trace} beside it" if trace else ""
    yield tag(
        "p", f"Made by workerplan {__version__}. Save the scenario below as scenario.toml{beside}, and run:"
    )
    yield tag("pre.code", f"workerplan report scenario.toml --seed {plan.closest.seed} -o report.html")
    yield tag("pre.code", dumps(scenario), id="scenario")
