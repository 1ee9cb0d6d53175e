"""Results in a terminal. Everything is printed as plain text, so a user's name is never read as markup."""

import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from workerplan import words
from workerplan.metrics import DISRUPTION, METRICS, SUMMARY
from workerplan.models.intervals import Interval, Intervals
from workerplan.planning.wording import busiest, excused_failures
from workerplan.prediction.prediction import Prediction
from workerplan.scenario.changes import changes_since
from workerplan.scenario.edits import as_options
from workerplan.views import document
from workerplan.views.document import Code, Details, Paragraph

if TYPE_CHECKING:
    from workerplan.experiments.measuring import Watcher
    from workerplan.experiments.verification import Verification
    from workerplan.fitting import Fit
    from workerplan.planning.checking import Check
    from workerplan.planning.plans import Plan
    from workerplan.project import Project
    from workerplan.runs import Run

FLEETS_PER_TABLE = 3
CLASSES_SHOWN = 12
CLASS_METRICS = ("drain_s", "wait_p95_s", "finish_p95_s", "failed_share")
TENANT_METRICS = ("drain_s", "wait_p95_s", "throttled_share", "failed_share")
TENANT_GROUPS = {"largest": "Largest tenant", "rest": "Other tenants"}
SCALING_METRICS = ("instances_mean", "instances_peak", "instances_billed")


def _text(text: object, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text)), style)


def _width() -> int:
    return min(Console().width, 110) if sys.stdout.isatty() else 110


def _say(text: object, style: str = "", indent: int = 0, wrap: bool = True) -> None:
    console = Console(width=_width())
    if isinstance(text, Table):
        console.print(text)
    elif wrap and indent:
        console.print(Padding(_text(text, style), (0, 0, 0, indent), expand=False))
    else:
        console.print(_text(" " * indent + str(text), style), soft_wrap=not wrap)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (Column(_text(name), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(_text, row))
    _say(table)


def show(blocks: Iterable[document.Block]) -> None:
    """Print a document."""
    for block in blocks:
        match block:
            case _ if document.is_empty(block):
                continue
            case document.Paragraph(style="warning"):
                _hanging("! ", block.text, "yellow")
            case document.Paragraph():
                _say(block.text, {"lead": "bold", "soft": "dim"}.get(block.style, ""))
            case document.Steps():
                _say(block.title)
                for number, item in enumerate(block.items, 1):
                    _hanging(f"  {number}. ", item)
            case document.Table():
                shown = [name not in block.optional for name in block.header]
                _table(
                    list(compress(block.header, shown)), (list(compress(row, shown)) for row in block.rows)
                )
            case document.Code():
                heading(block.title)
                for line in block.text.splitlines():
                    _say(line, indent=2, wrap=False)
            case document.Details():
                heading(block.title)
                show(block.blocks)


def _hanging(marker: str, text: str, style: str = "") -> None:
    lines = textwrap.wrap(text, _width(), initial_indent=marker, subsequent_indent=" " * len(marker))
    _say("\n".join(lines), style, wrap=False)


def heading(text: str) -> None:
    """The title of a section."""
    _say(f"\n{text}", "bold cyan")


def _interval(metric: str, value: Interval | None) -> str:
    if value is None:
        return "–"
    mean, low, high = map(METRICS[metric].format, (value.mean, value.low, value.high))
    return mean if low == high else f"{mean} ({low} to {high})"


def _metric_rows(columns: list[Intervals], names: Iterable[str], prefix: str = "") -> Iterator[list[str]]:
    for name in names:
        if any(column.get(name) for column in columns):
            label = METRICS[name].label
            if prefix:
                label = f"{prefix}: {label[0].lower()}{label[1:]}"
            yield [label, *(_interval(name, column.get(name)) for column in columns)]


def _column_title(prediction: Prediction) -> str:
    is_scaled = any(fleet.autoscale for fleet in prediction.fleets.values())
    return f"scaled from {prediction.fleet}" if is_scaled else str(prediction.fleet)


def _verdict(prediction: Prediction) -> str:
    if prediction.confirmed and prediction.too_close:
        return "no: too close to call"
    verdict = "yes" if prediction.meets_goal else "no"
    return verdict if prediction.confirmed else f"{verdict}, by estimate"


def _prediction_rows(some: Sequence[Prediction]) -> Iterator[list[str]]:
    first = some[0]
    yield ["Meets the goal", *map(_verdict, some)]
    yield ["Busiest resource", *(use.ceiling.resource if (use := busiest(each)) else "none" for each in some)]
    names = list(SUMMARY)
    if all(each.mean("avoidable_failed_share") == each.mean("failed_share") for each in some):
        names.remove("avoidable_failed_share")
    if first.scenario.event:
        names += DISRUPTION
    yield from _metric_rows([each.metrics for each in some], names)
    for name, fleet in first.fleets.items():
        if fleet.autoscale:
            columns = [each.fleets[name].metrics for each in some]
            yield from _metric_rows(columns, SCALING_METRICS, name if len(first.fleets) > 1 else "")
    for job in list(first.classes)[:CLASSES_SHOWN] * (len(first.classes) > 1):
        yield from _metric_rows([each.classes[job] for each in some], CLASS_METRICS, job)
    for group, label in TENANT_GROUPS.items():
        yield from _metric_rows([each.tenants.get(group, {}) for each in some], TENANT_METRICS, label)
    for drill in first.drills:
        columns = [each.drills[drill].metrics if drill in each.drills else {} for each in some]
        yield from _metric_rows(columns, ("throttled_share", *DISRUPTION), drill.capitalize())
    over = ""
    if first.horizon.window_s < 0.99 * first.horizon.measured_s:
        over = " in its busiest window"
    for key, label in _resources(first).items():
        yield [
            f"Use of {label}{over * (key != 'memory')}",
            *(_use(each, key) for each in some),
        ]


def _use(prediction: Prediction, key: str) -> str:
    text = words.percent(prediction.utilisation.get(key, 0.0))
    for use in prediction.uses:
        if use.ceiling.key == key and use.while_draining:
            text += f" (about {words.percent(use.while_draining)} in a batch)"
    return text


def _resources(prediction: Prediction) -> dict[str, str]:
    """The label of each key of `utilisation`, without the counts that differ between deployments."""
    labels = {}
    for ceiling in sorted((use.ceiling for use in prediction.uses), key=lambda each: each.fleet is None):
        whose = f"{ceiling.fleet}'s " if len(prediction.fleets) > 1 else ""
        short = {
            "slots": f"{whose}slots",
            "cpu": f"{whose}CPU",
            "connections": f"{ceiling.resource}'s connections",
        }
        labels[ceiling.key] = short.get(ceiling.kind, ceiling.label)
    return labels | {"memory": "memory"}


def show_predictions(predictions: Sequence[Prediction], with_notes: bool = True) -> None:
    """A table with a column for each deployment, and then why any misses the goal."""
    for start in range(0, len(predictions), FLEETS_PER_TABLE):
        some = predictions[start : start + FLEETS_PER_TABLE]
        _table(["Mean (90% interval)", *map(_column_title, some)], _prediction_rows(some))
    if not with_notes:
        return
    for prediction in predictions:
        if prediction.misses:
            _say(f"{prediction.fleet}: {prediction.why_not}.")
    notes = [note for each in predictions for note in (excused_failures(each), *each.notes) if note]
    for note in dict.fromkeys(notes):
        _say(note, "dim")


def show_plan(plan: "Plan", details: bool = False) -> None:
    """One screen. The details are the reasons, the pick's figures, the findings, the settings and the inputs."""
    from workerplan.views import summaries
    from workerplan.views.settings import plan_settings

    show([Paragraph(summaries.headline(plan), "lead"), *summaries.of_plan(plan)])
    if not details:
        settings = "Settings: --write DIR    " * bool(plan.to_paste)
        _say(f"\n{settings}Every figure: --details    For a review: workerplan report", "dim")
        return
    show([summaries.reasons_of(plan)])
    if plan.pick:
        show_predictions([plan.pick], with_notes=False)
    options = {
        f"Advice {place}, as options for --fleet {each.fleet}": each.changes
        for place, each in enumerate(plan.advice, 1)
    }
    if plan.to_paste:
        options[f"The settings to paste, as options for --fleet {plan.to_paste.fleet}"] = changes_since(
            plan.scenario, plan.to_paste.scenario
        )
    inputs = [[each.key, each.value, each.source] for each in plan.inputs]
    show(
        [
            Details("Findings", [summaries.findings_table(plan.all_findings)]),
            *(Code(title, as_options(changes)) for title, changes in options.items()),
            *summaries.to_paste(plan_settings(plan)),
            Details("Inputs", [document.Table(["Input", "Value", "Source"], inputs)]),
        ]
    )


def show_check(check: "Check", details: bool = False) -> None:
    """One screen. The details are every miss, figure and finding."""
    from workerplan.views import summaries

    show(summaries.of_check(check))
    if not details:
        _say("Every figure: --details", "dim")
        return
    show_predictions([check.prediction])
    show([Details("Findings", [summaries.findings_table(check.findings)])])


def _show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        _say(note, "dim", indent=2)


def show_run(run: "Run") -> None:
    """Where a run is, what became of its jobs, and its notes."""
    metrics = run.metrics()
    title = str(run.path)
    if not run.info.complete:
        title += " [incomplete]"
    if run.info.saturated:
        title += " [machine saturated]"
    _say(title, "bold", wrap=False)
    counts = [
        f"{metrics[key]:,.0f} {key.replace('_', ' ')}"
        for key in ("jobs", "succeeded", "failed", "lost", "unfinished", "interrupted", "run_again")
        if metrics.get(key)
    ]
    figures = [
        f"{METRICS[name].label.lower()} {METRICS[name].format(value)}"
        for name in (*SUMMARY, "instances_mean", "instances_peak")
        if (value := metrics.get(name)) is not None
    ]
    for line in filter(None, (", ".join(counts), "; ".join(figures))):
        _say(line, indent=2)
    _show_notes(run.info.notes)


def show_fit(fit: "Fit", path: Path) -> None:
    """What was fitted, what was assumed, and whether the result reproduces its evidence."""
    from workerplan.planning.inputs import inputs

    _say(path, "bold", wrap=False)
    rows = [
        [each.key, each.value, each.source]
        for each in inputs(fit.scenario)
        if each.key.startswith(("job.", "downstream.", "work.arr", "work.batches", "tenants"))
        or each.key.endswith((".overhead", ".pickup"))
    ]
    _table(["Input", "Value", "Source"], rows)
    _show_notes(fit.notes)
    _say(f"\n{fit.replay.sentence}", "bold")
    for advice in fit.replay.advice:
        _say(advice, indent=2)


def show_project(project: "Project") -> None:
    """The runs and the fit behind a new scenario, and what it still asks."""
    for run in project.runs:
        show_run(run)
    show_fit(project.fit, project.scenario_path)
    _say(f"\nAnswer these in {project.scenario_path}, where each is marked TODO:", "bold")
    for question in project.questions:
        _say(f"[{question.key}] {question.text}", indent=2)
    _say(f"\nThen run `workerplan plan {project.scenario_path}`.", wrap=False)


def show_verification(verification: "Verification") -> None:
    """The verdict, and each measurement beside its prediction."""
    _say(verification, "bold")
    rows = [
        [
            each.label,
            _interval(each.metric, each.predicted),
            METRICS[each.metric].format(each.measured),
            "yes" if each.inside else "NO",
        ]
        for each in verification.comparisons
    ]
    _table(["", "Predicted (interval)", "Measured", "Inside"], rows)
    _show_notes([*verification.run.info.notes, f"The run is in {verification.run.path}."])


def show_contrast(pick: "Verification", oversized: "Verification") -> None:
    """What the two real runs say of the larger fleet, and of the prediction."""
    small = pick.run.metrics()
    large = oversized.run.metrics()
    _say(
        f"\nFor real, {oversized.fleet} had {words.percent(large['throttled_share'] or 0)} of its calls throttled "
        f"and failed {words.percent(large['failed_share'] or 0)} of its jobs. It completed "
        f"{words.rate(large['throughput_per_s'] or 0, 'jobs')}, "
        f"against {words.rate(small['throughput_per_s'] or 0)} for {pick.fleet}.",
        "bold",
    )
    for each in pick.comparisons:
        if each.metric == "drain_s" and each.job is None:
            _say(f"The pick's drain time was predicted within {words.percent(abs(each.error))}.", "bold")


@contextmanager
def progress() -> "Iterator[Watcher]":
    """A bar per real run, on standard error."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    counts = TextColumn(
        "{task.completed:,.0f}/{task.total:,.0f} done, {task.fields[throttled]:,} throttled, "
        "{task.fields[failed]:,} failed"
    )
    tasks: dict[Any, Any] = {}
    columns = (TextColumn("{task.description}"), BarColumn(), counts, TimeElapsedColumn())
    bars = Progress(*columns, console=Console(stderr=True), refresh_per_second=4)

    def watch(fleet: Any, now: Any) -> None:
        if fleet not in tasks:
            tasks[fleet] = bars.add_task(str(fleet), total=now.total, throttled=0, failed=0)
            bars.start()
        bars.update(
            tasks[fleet], total=now.total, completed=now.done, throttled=now.throttled, failed=now.failed
        )

    try:
        yield watch
    finally:
        if tasks:
            bars.stop()
