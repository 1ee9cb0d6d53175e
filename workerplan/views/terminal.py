"""Results in a terminal. Everything is printed as plain text, so a user's name is never read as markup."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from workerplan import words
from workerplan.prediction.intervals import Interval, Intervals
from workerplan.prediction.prediction import Prediction
from workerplan.views.settings import Setting, changes_from_today, plan_settings

if TYPE_CHECKING:
    from workerplan.experiments.measuring import Watcher
    from workerplan.experiments.verifying import Verification
    from workerplan.fitting import Fit
    from workerplan.planning.checking import Check
    from workerplan.planning.findings import Finding
    from workerplan.planning.plans import Plan
    from workerplan.runs import Run

FLEETS_PER_TABLE = 3
CLASS_METRICS = ("drain_s", "wait_p95_s", "failed_share")
DRILL_METRICS = (
    "throttled_share", "jobs_interrupted", "jobs_lost", "jobs_run_twice", "calls_repeated",
    "rerun_delay_s", "recovery_s",
)  # fmt: skip


def _text(text: object, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text)), style)


def _say(text: object, style: str = "", indent: int = 0, wrap: bool = True) -> None:
    console = Console(width=min(Console().width, 110) if sys.stdout.isatty() else 110)
    if isinstance(text, Table):
        console.print(text)
    elif wrap and indent:
        console.print(Padding(_text(text, style), (0, 0, 0, indent), expand=False))
    else:
        console.print(_text(" " * indent + str(text), style), soft_wrap=not wrap)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*(Column(_text(name)) for name in header), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(_text, row))
    _say(table)


def heading(text: str) -> None:
    _say(f"\n{text}", "bold cyan")


def _interval(metric: str, value: Interval | None) -> str:
    if value is None:
        return "–"
    mean, low, high = (words.metric(metric, each) for each in (value.mean, value.low, value.high))
    unit = mean.lstrip("0123456789.,")
    return (
        mean
        if low == high
        else f"{mean} ({low.removesuffix(unit) if low.lstrip('0123456789.,') == unit else low} to {high})"
    )


def _metric_rows(columns: list[Intervals], names: Iterable[str], prefix: str = "") -> Iterator[list[str]]:
    for name in names:
        if any(column.get(name) for column in columns):
            label = words.METRIC_LABELS[name]
            yield [
                f"{prefix}: {label.lower()}" if prefix else label,
                *(_interval(name, c.get(name)) for c in columns),
            ]


def show_predictions(predictions: Sequence[Prediction]) -> None:
    for start in range(0, len(predictions), FLEETS_PER_TABLE):
        some = predictions[start : start + FLEETS_PER_TABLE]
        first = some[0]
        avoidable = any(p.mean("avoidable_failed_share") != p.mean("failed_share") for p in some)
        names = [name for name in words.METRIC_LABELS if avoidable or name != "avoidable_failed_share"]
        rows = [
            ["Meets the goal", *("yes" if p.meets_goal else "no" for p in some)],
            ["Bottleneck", *(p.bottleneck for p in some)],
            *_metric_rows([p.metrics for p in some], names),
        ]
        for job in list(first.classes)[:12] if len(first.classes) > 1 else ():
            rows += _metric_rows([p.classes[job] for p in some], CLASS_METRICS, job)
        for drill in first.drills:
            rows += _metric_rows([p.drills[drill].metrics for p in some], DRILL_METRICS, drill.capitalize())
        rows += [
            [f"Use of {_resource(first, key)}", *(words.percent(p.utilisation[key]) for p in some)]
            for key in first.utilisation
        ]
        _table(["Mean (90% interval)", *(str(p.fleet) for p in some)], rows)
    for prediction in predictions:
        if prediction.misses:
            _say(f"{prediction.fleet}: {prediction.why_not}.")
    for note in dict.fromkeys(note for prediction in predictions for note in prediction.notes):
        _say(note, "dim")


def _resource(prediction: Prediction, key: str) -> str:
    name, is_limit, index = key.rpartition(".limits.")
    if is_limit and index.isdigit():
        return f"{name}, {prediction.scenario.downstream[name].limits[int(index)]}"
    return "CPU" if key == "cpu" else key.replace(".connections", " connections")


def _show_findings(findings: "list[Finding]") -> None:
    if findings:
        heading("Findings")
    for finding in findings:
        _say(f"[{finding.severity}] {finding.text} {finding.advice}".strip(), indent=2)


def show_settings(found: Sequence[Setting]) -> None:
    """Each text to paste, and then what differs from today."""
    texts = [(setting.where, setting.text) for setting in found]
    if changes := changes_from_today(found):
        texts.append(("Changes from today", changes))
    for where, text in texts:
        heading(where)
        for line in text.splitlines():
            _say(line, indent=2, wrap=False)


def show_plan(plan: "Plan") -> None:
    for topic, sentence in plan.sentences.items():
        _say(sentence, "bold" if topic == "answer" else "", indent=0 if topic == "answer" else 2)
    if plan.pick:
        show_predictions([plan.pick])
    _show_findings(plan.findings)
    if plan.changes:
        heading("The changes, as options")
        _say(
            " ".join(
                f"--set {key}={str(value).lower() if isinstance(value, bool) else value}"
                for key, value in plan.changes.items()
            ),
            indent=2,
            wrap=False,
        )
    show_settings(plan_settings(plan))
    by_source: dict[str, list[str]] = {}
    for each in plan.inputs:
        by_source.setdefault(each.source, []).append(
            f"{each.key} = {each.value}" if each.source == "assumed" else each.key
        )
    heading("Inputs")
    for source, keys in by_source.items():
        more = f", and {len(keys) - 12} more" if len(keys) > 12 else ""
        _say(f"{source.capitalize()}: {', '.join(keys[:12])}{more}.", "dim", indent=2)


def show_check(check: "Check") -> None:
    _say(check.reason, "bold")
    show_predictions([check.prediction])
    _show_findings(check.findings)


def _show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        _say(note, "dim", indent=2)


def show_run(run: "Run") -> None:
    metrics = run.metrics()
    marks = [
        mark
        for mark, applies in (
            ("incomplete", not run.info.complete),
            ("machine saturated", run.info.saturated),
        )
        if applies
    ]
    _say(f"{run.path}{''.join(f' [{mark}]' for mark in marks)}", "bold", wrap=False)
    counts = [
        f"{metrics[key]:,.0f} {key.replace('_', ' ')}"
        for key in ("jobs", "succeeded", "failed", "lost", "unfinished", "interrupted", "run_again")
        if metrics.get(key)
    ]
    known = [
        f"{label.lower()} {words.metric(name, value)}"
        for name, label in words.METRIC_LABELS.items()
        if (value := metrics.get(name)) is not None
    ]
    for line in filter(None, (", ".join(counts), "; ".join(known))):
        _say(line, indent=2)
    _show_notes(run.info.notes)


def show_fit(fit: "Fit", path: Path) -> None:
    from workerplan.planning.inputs import inputs

    _say(path, "bold", wrap=False)
    rows = [
        [each.key, each.value, each.source]
        for each in inputs(fit.scenario)
        if each.key.startswith(("job.", "worker.", "downstream.", "work.arr"))
    ]
    _table(["Input", "Value", "Source"], rows)
    _show_notes(fit.notes)


def show_verification(found: "Verification") -> None:
    _say(found, "bold")
    _table(
        ["", "Predicted (90% interval)", "Measured", "Inside"],
        (
            [
                words.METRIC_LABELS[c.metric],
                _interval(c.metric, c.predicted),
                words.metric(c.metric, c.measured),
                "yes" if c.inside else "NO",
            ]
            for c in found.comparisons
        ),
    )
    _show_notes([*found.run.info.notes, f"The run is in {found.run.path}."])


def show_contrast(pick: "Verification", oversized: "Verification") -> None:
    """What the two real runs say of the larger fleet, and of the prediction."""
    small, large = pick.run.metrics(), oversized.run.metrics()
    _say(
        f"\nFor real, {oversized.fleet} had {words.percent(large['throttled_share'] or 0)} of its "
        "calls throttled and failed "
        f"{words.percent(large['failed_share'] or 0)} of its jobs. It completed "
        f"{words.rate(large['throughput_per_s'] or 0, 'jobs')}, "
        f"against {words.rate(small['throughput_per_s'] or 0)} for {pick.fleet}.",
        "bold",
    )
    for comparison in pick.comparisons:
        if comparison.metric == "drain_s":
            _say(
                f"The pick's drain time was predicted within {words.percent(abs(comparison.error))}.", "bold"
            )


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
