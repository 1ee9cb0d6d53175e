"""How the evidence looks: the study, the estimate, runs, the fit, the models and verifications."""

import math
from collections.abc import Iterable, Sequence

from markupsafe import Markup

from workerplan import words
from workerplan.analysis.evidence.distributions import shapes
from workerplan.analysis.evidence.formulas import PURPOSES, THROUGHPUT, WAIT, Models, worst_errors
from workerplan.analysis.evidence.replay import Replay, name_of
from workerplan.analysis.evidence.study import Study
from workerplan.analysis.evidence.timing import TimeSpent, length_s
from workerplan.analysis.review import Verifications
from workerplan.analysis.sizing.arithmetic import Estimate
from workerplan.experiments.comparing import Comparison
from workerplan.experiments.verification import Verification
from workerplan.fitting import Fit
from workerplan.metrics import METRICS
from workerplan.planning.inputs import SOURCES
from workerplan.runs import Run
from workerplan.scenario import fitted
from workerplan.scenario.changes import in_words
from workerplan.views import scenario_words, tables
from workerplan.views.figures import measured
from workerplan.views.html import (
    Block,
    Tone,
    badge,
    file_link,
    interval,
    notes,
    paragraph,
    span,
    stacked,
    table,
    tag,
)

RUN_METRICS = ("throughput_per_s", "wait_mean_s", "throttled_share", "failed_share", "attempts_per_job")
VERDICTS: dict[str, tuple[str, Tone]] = {
    "confirmed": ("confirmed the prediction", "good"),
    "contradicted": ("contradicted the prediction", "bad"),
    "not exercised": ("did not put the prediction to the test", "warn"),
}
MOST_CLASSES = 20
MOST_FIGURES = 16


def study_page(study: Study) -> list[Block]:
    """The scenario in a line, with its file, its runs and its changes."""
    names = words.listed(name_of(run) for run in study.runs)
    lines: list[object] = []
    if file := study.stated.file:
        lines += ["From ", file_link(file, file.name), ". "]
    if study.own_runs:
        lines.append(f"The jobs are fitted to {names}.")
    elif study.runs:
        lines.append(f"Recorded runs: {names}.")
    else:
        lines.append("No run is recorded.")
    if study.changes:
        lines.append(f" Changed: {'; '.join(in_words(study.changes))}.")
    about = [tag("b", study.stated.name, ". "), scenario_words.brief(study.stated), tag("small", *lines)]
    return [tag("div.card", *about, tag("small", scenario_words.notation(study.stated)))]


def estimate_page(estimate: Estimate) -> list[Block]:
    """Each step of the arithmetic, and the floor and ceiling drawn."""
    page: list[Block] = []
    for name, fleet in estimate.fleets.items():
        step = f"Step ({name})" if len(estimate.fleets) > 1 else "Step"
        rows = ([tag("b", line.step), line.arithmetic, tag("b.main", line.result)] for line in fleet.lines)
        page.append(table([step, "Arithmetic", "Result"], rows))
    if any(fleet.job_s for fleet in estimate.fleets.values()):
        return [*page, measured.estimate_figure(estimate), paragraph(estimate.detail)]
    return [*page, paragraph(estimate.answer)]


def run_page(run: Run) -> list[Block]:
    """A run's figures, and all that its import or its recording noted."""
    lines = list(run.info.notes)
    if run.info.imported and (ignored := run.info.imported.ignored_columns):
        lines.append(f"These columns were ignored: {words.listed(ignored)}.")
    return [runs_table([run]) + notes(lines)]


def runs_table(runs: Sequence[Run]) -> Markup:
    """A row for each run."""
    measurements = [run.metrics() for run in runs]
    known = [name for name in RUN_METRICS if any(each[name] is not None for each in measurements)]
    rows = []
    for run, values in zip(runs, measurements, strict=True):
        lasted = words.duration(length_s(run)) if length_s(run) >= 0 else "–"
        figures = ("–" if (value := values[name]) is None else METRICS[name].format(value) for name in known)
        rows.append([_run_name(run), f"{values['jobs'] or 0:,.0f}", lasted, *figures])
    return table(["Run", "Jobs", "Lasted", *(METRICS[name].label for name in known)], rows)


def _run_name(run: Run) -> Markup:
    origin = ["in production"]
    if run.info.origin == "simulation":
        origin = ["simulated"]
    elif run.info.source == "mock":
        origin = ["against the mock"]
    if not run.info.complete:
        origin.append("incomplete")
    if run.info.saturated:
        origin.append("machine saturated")
    return stacked(tag("b", name_of(run)), ", ".join(origin))


def time_page(spent: TimeSpent) -> list[Block]:
    """The runs, the time that each class takes, and where the time went."""
    if spent.classes.empty:
        return [paragraph(spent.answer)]
    rows = (
        [
            name,
            f"{row.attempts:,.0f}",
            words.duration(row.mean_s),
            "–" if math.isnan(row.p95_s) else words.duration(row.p95_s),
            words.percent(row.share),
        ]
        for name, row in spent.classes.head(MOST_CLASSES).iterrows()
    )
    by_class = table(["Class of job", "Attempts", "Mean time", "p95", "Share of slot time"], rows, "tight")
    if len(spent.classes) > MOST_CLASSES:
        by_class += paragraph(
            f"These are the {MOST_CLASSES} largest of {len(spent.classes)} classes.", soft=True
        )
    if not spent.runs:
        return [by_class + paragraph(spent.answer)]
    figures: list[Block] = [
        measured.time_figure(spent),
        paragraph(spent.detail),
        measured.progress_figure(spent),
    ]
    return [runs_table(spent.runs) + by_class, *figures]


def fit_page(fit: Fit) -> list[Block]:
    """Each fitted step, and its distribution beside the data."""
    rows = []
    for step in fit.frame().itertuples():
        if not step.mean_s:
            continue
        name = "CPU" if step.step == "cpu" else step.step
        if step.times != 1:
            name += f" × {words.number(step.times)}"
        mean = words.duration(step.mean_s)
        if step.uncertainty:
            mean += f" ± {words.percent(step.uncertainty)}"
        rows.append(
            [
                step.job,
                name,
                mean,
                words.duration(step.p95_s),
                step.family,
                tables.source(SOURCES[step.source]),
            ]
        )
    steps = table(["Job", "Step", "Mean", "p95", "Shape", "Source"], rows, "tight") + notes(fit.notes)
    if fit.replay and fit.replay.verdict == "differs":
        steps += tag("p.missed", fit.replay.sentence)
    compared = shapes(fit)
    return [steps, measured.shapes_figure(compared) if compared.each else paragraph(compared.finding)]


def models_page(models: Models) -> list[Block]:
    """Each model beside the runs, and what each is for."""
    if not models.cases:
        return [paragraph(models.answer)]
    drawn: list[Block] = []
    rows = []
    for metric in (THROUGHPUT, WAIT):
        cases = [case for case in models.cases if case.metric == metric]
        if not cases:
            continue
        drawn.append(measured.models_figure(cases))
        for model, (error, case) in worst_errors(cases).items():
            against = case.name if case.measured is not None else f"{case.name}, simulated"
            what = METRICS[metric].label.lower()
            rows.append([stacked(tag("b", model), what), stacked(_signed(error), against), PURPOSES[model]])
    return [*drawn, table(["Model", "Worst error here", "What it is for"], rows)]


def _signed(error: float) -> str:
    if math.isinf(error):
        return "says that the queue keeps growing"
    return f"{'+' if error > 0 else '−'}{words.percent(abs(error))}"


def replay_page(replay: Replay) -> list[Block]:
    """Each measurement, with the model's interval beneath."""
    compared = [each for each in replay.each if each.comparisons]
    metrics = [
        name for name in METRICS if any(c.metric == name for each in compared for c in each.comparisons)
    ]
    rows = []
    for each in compared:
        by_metric = {comparison.metric: comparison for comparison in each.comparisons}
        rows.append([_run_name(each.run), *(_beside_model(by_metric.get(name)) for name in metrics)])
    body = tag("p", tag("b", replay.finding), " ", replay.detail)
    if rows:
        body += table(["Run", *(METRICS[name].label for name in metrics)], rows)
    if replay.when_fitted and replay.when_fitted.figures:
        body += _when_fitted(replay.when_fitted)
    if others := [each.run for each in replay.each if not each.comparisons]:
        body += runs_table(others)
    return [body]


def _when_fitted(record: fitted.Replay) -> Markup:
    rows = []
    for figure in sorted(record.figures, key=lambda figure: figure.agrees)[:MOST_FIGURES]:
        mark = badge("✓ agrees", "good") if figure.agrees else badge("✕ differs", "bad")
        rows.append(
            [
                figure.run,
                words.capitalised(figure.label),
                figure.format(figure.measured),
                figure.format(figure.predicted),
                mark,
            ]
        )
    return table(["Run", "", "Recorded", "The model, when it was fitted", ""], rows, "tight")


def _beside_model(comparison: Comparison | None) -> object:
    if comparison is None:
        return "–"
    metric = METRICS[comparison.metric]
    model = span(comparison.metric, comparison.predicted) or metric.format(comparison.predicted.mean)
    measurement = Markup.escape(metric.format(comparison.measured))
    if not comparison.inside:
        measurement += " " + badge("✕ outside", "bad")
    return stacked(measurement, f"model: {model}")


def verification_page(verification: Verification) -> list[Block]:
    """The verdict of one real run, and each measurement beside its prediction."""
    title = tag("b", f"A real run of {verification.fleet} ") + badge(*VERDICTS[verification.verdict])
    body = tag("p", title, " ", verification.reason) + _comparisons(verification.comparisons)
    return [body + notes(verification.run.info.notes)]


def _comparisons(comparisons: Iterable[Comparison]) -> Markup:
    rows = (
        [
            each.label,
            interval(each.metric, each.predicted),
            tag("b", METRICS[each.metric].format(each.measured)),
            badge("✓ inside", "good") if each.inside else badge("✕ outside", "bad"),
        ]
        for each in comparisons
    )
    return table(["", "Predicted, with its interval", "Measured", ""], rows)


def verifications_page(verifications: Verifications) -> list[Block]:
    """What the real runs say of the pick, and then each of them."""
    lead = [tag("b", verifications.finding)]
    if verifications.state == "not verified":
        lead.append(
            " "
            + tag("code", "workerplan verify")
            + " runs a sample of it against the mock, in about a minute."
        )
    return [tag("p", *lead), *(block for each in verifications for block in verification_page(each))]
