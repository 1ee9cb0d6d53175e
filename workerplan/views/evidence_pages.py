"""How the results that come before a plan look: the study, the estimate, runs, the fit and the models."""

from workerplan import words
from workerplan.analysis.estimating import Estimate
from workerplan.analysis.evidence import name_of
from workerplan.analysis.formulas import THROUGHPUT, TRUST, WAIT, Models, worst_errors
from workerplan.analysis.shapes import shapes
from workerplan.analysis.study import Study
from workerplan.analysis.timing import TimeSpent
from workerplan.fitting import Fit
from workerplan.planning.inputs import SOURCES
from workerplan.views import parts
from workerplan.views.figures import measured
from workerplan.views.html import Block, badge, notes, stacked, table, tag


def study_page(study: Study) -> list[Block]:
    names = words.listed(name_of(run) for run in study.runs)
    recorded = f"{'The jobs are fitted to' if study.own_runs else 'Recorded runs:'} {names}."
    changed = [
        key
        if key.strip().lower().startswith("app")
        else f"{key} = {value}"
        if value is not None
        else f"{key} removed"
        for key, value in study.changes.items()
    ]
    lines = [
        recorded if study.runs else "No run is recorded.",
        f" Changed: {', '.join(changed)}." if changed else "",
    ]
    about = tag("b", study.stated.name, ". "), parts.brief(study.stated), tag("small", *lines)
    return [tag("div.card", *about)]


def estimate_page(found: Estimate) -> list[Block]:
    rows = ([tag("b.main", line.step), line.arithmetic, tag("b.main", line.result)] for line in found.lines)
    drawn = [measured.estimate_figure(found)] if found.job_s else [tag("p", found.finding)]
    return [table(["Step", "Arithmetic", "Result"], rows), *drawn, tag("p", found.detail)]


def time_page(found: TimeSpent) -> list[Block]:
    if not found.runs:
        return [tag("p", found.answer)]
    figures = [measured.time_figure(found), tag("p", found.detail), measured.progress_figure(found)]
    return [parts.runs(found.runs), *figures]


def fit_page(fit: Fit) -> list[Block]:
    rows = (
        [
            step.job,
            step.step.replace("cpu", "CPU", step.step == "cpu")
            + (f" × {words.number(step.times)}" if step.times != 1 else ""),
            words.duration(step.mean_s)
            + (f" ± {words.percent(step.uncertainty)}" if step.uncertainty else ""),
            words.duration(step.p95_s),
            step.family,
            badge(SOURCES[step.source], parts.SOURCE_TONES.get(SOURCES[step.source], "quiet")),
        ]
        for step in fit.frame().itertuples()
        if step.mean_s
    )
    found = shapes(fit)
    drawn = measured.shapes_figure(found) if found.each else tag("p", found.finding)
    return [table(["Job", "Step", "Mean", "p95", "Shape", "Source"], rows, "tight") + notes(fit.notes), drawn]


def models_page(found: Models) -> list[Block]:
    if not found.cases:
        return [tag("p", found.answer)]
    groups = ([case for case in found.cases if case.metric == metric] for metric in (THROUGHPUT, WAIT))
    drawn: list[Block] = []
    rows = []
    for cases in filter(None, groups):
        drawn.append(measured.models_figure(cases))
        worst = worst_errors(cases)
        for model in (model for model in TRUST if model in worst):
            error, case = worst[model]
            size = f"{'+' if error > 0 else '−'}{words.percent(abs(error))}".replace(
                "+unbounded%", "unstable"
            )
            against = f"{case.name}{', simulated' if case.measured is None else ''}"
            what = "throughput" if case.metric == THROUGHPUT else "mean wait"
            rows.append([stacked(tag("b", model), what), stacked(size, against), TRUST[model]])
    return [*drawn, table(["Model", "Worst error here", "When to trust it"], rows)]
