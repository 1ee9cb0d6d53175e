"""The tables and panels that notebooks and the report share."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup

from workerplan import words
from workerplan.analysis.base import Gauge, gauge_like, gauges, headline, through
from workerplan.analysis.drilling import COUNTS, Drills
from workerplan.analysis.evidence import Replay, name_of
from workerplan.analysis.fleets import Alternatives
from workerplan.analysis.knobs import main_downstreams
from workerplan.experiments.verifying import Comparison
from workerplan.planning import reasons
from workerplan.planning.findings import Finding
from workerplan.planning.inputs import Input
from workerplan.prediction import goals
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.runs import Run
from workerplan.scenario import Scenario
from workerplan.views.decision import Card
from workerplan.views.html import NOTHING, badge, interval, span, stacked, table, tag, verdict
from workerplan.views.settings import Setting, changes_from_today

SOURCE_TONES = {"observed in production": "good", "measured against the mock": "good", "assumed": "warn"}
SEVERITY_TONES = {"fault": "bad", "risk": "warn", "note": "quiet"}
AIMS = {"drain_s": "drain it", "wait_p95_s": "a p95 wait", "wait_mean_s": "a mean wait"}
GOAL_AT = 0.7


def brief(scenario: Scenario) -> str:
    """The work, the workers and the goal, in a line."""
    work, worker = scenario.work, scenario.worker
    loads = [f"a backlog of {work.backlog:,} jobs"] if work.backlog else []
    if work.arrivals:
        loads.append(f"arrivals at {work.arrivals.rate}" if work.arrivals.rate else "a trace of arrivals")
    if work.batches:
        loads.append("scheduled batches")
    host = f", host: {worker.host}" if worker.host else ""
    text = f"{words.listed(loads) or 'no work stated'} (runtime: {worker.runtime}{host})."
    aims = [
        f"{AIMS[t.metric]} within {words.duration(t.limit)}"
        for t in goals.targets(scenario)
        if t.cause == "slow" and t.job is None
    ]
    text += f" Goal: {words.listed(aims)}." if aims else ""
    return text[0].upper() + text[1:] + (f" Today’s fleet is {scenario.today}." if scenario.today else "")


def cards(shown: Iterable[Card], risk: Card | None = None) -> Markup:
    def card(each: Card, kind: str = "div.card") -> Markup:
        return tag(kind, tag("div.label", each.label), tag("div.value", each.value), each.detail)

    return tag("div.cards", *map(card, shown)) + (
        tag("div.cards", card(risk, "div.card.risk")) if risk else NOTHING
    )


def _meter(gauge: Gauge) -> Markup:
    def place(value: float) -> float:
        return 100 * min(1.0, GOAL_AT * value / gauge.limit if gauge.limit else float(value > 0))

    mean, high = (place(gauge.value.mean), place(gauge.value.high)) if gauge.value else (100.0, 100.0)
    return tag(
        "div.meter.over" if gauge.ratio > 1 else "div.meter",
        tag("span.band", style=f"width: {high:.1f}%"),
        tag("span", style=f"width: {mean:.1f}%"),
        tag("span.goal", style=f"left: {100 * GOAL_AT:g}%"),
    )


def read_gauge(gauge: Gauge) -> tuple[str, str, str]:
    """Its mean, its interval, and its goal with a tick or a cross."""
    goal = f"{'✕' if gauge.ratio > 1 else '✓'} {words.metric(gauge.metric, gauge.limit)}"
    if gauge.value is None:
        return "unbounded", "", goal
    return words.metric(gauge.metric, gauge.value.mean), span(gauge.metric, gauge.value), goal


def against_goal(found: Prediction) -> Markup:
    def row(gauge: Gauge) -> list[object]:
        mean, spread, goal = read_gauge(gauge)
        cells = (tag("b.main", mean), tag("span.soft.main", spread), tag("span.main", goal))
        return [gauge.label, *cells, _meter(gauge)]

    header = [
        f"{found.fleet}{through(found)}",
        "Predicted",
        "90% interval",
        "Goal",
        "Against the goal (the black mark)",
    ]
    return table(header, map(row, gauges(found)), "gauges.tight")


def side_by_side(found: Sequence[Prediction]) -> Markup:
    metrics = [
        name
        for name in ("drain_s", "wait_p95_s", "throughput_per_s", "throttled_share", "failed_share")
        if any(p.metrics.get(name) and (name != "wait_p95_s" or p.scenario.work.keeps_coming) for p in found)
    ]
    rows = (
        [
            stacked(tag("b", p.fleet), reasons.cost_words(p)),
            *(interval(name, p.metrics.get(name)) for name in metrics),
            p.bottleneck,
            verdict(p.meets_goal),
        ]
        for p in found
    )
    return table(["Fleet", *(words.METRIC_LABELS[name] for name in metrics), "Bottleneck", ""], rows)


def alternatives(found: Alternatives) -> Markup:
    gauge = headline(found.options[0].prediction)

    def row(role: str, p: Prediction, why: str) -> list[object]:
        size = f", {p.scenario.size.name}" if p.scenario.worker.size else ""
        return [
            stacked(tag("b", role), f"{p.fleet}{size}"),
            tag("span.main", reasons.cost_words(p)),
            interval(gauge.metric, gauge_like(gauge, p).value),
            badge("✓", "good") if p.meets_goal else badge("✕", "bad"),
            why,
        ]

    rows = (row(option.role, option.prediction, option.verdict) for option in found.options)
    return table(["Option", "Cost", gauge.label + through(found.options[0].prediction), "Goal", "Why"], rows)


def findings(found: Iterable[Finding]) -> Markup:
    return NOTHING.join(
        tag(
            "div.finding",
            tag("div", badge(f.severity, SEVERITY_TONES[f.severity])),
            tag("div", f.text, " ", tag("b", f.advice)),
        )
        for f in found
    )


def settings(found: list[Setting]) -> Markup:
    texts = [(each.where, each.text) for each in found]
    if changes := changes_from_today(found):
        texts.append(("Changes from today", changes))
    return NOTHING.join(tag("div.setting", tag("small", where), tag("pre", text)) for where, text in texts)


def inputs(found: Iterable[Input]) -> Markup:
    rows = (
        [tag("code", i.key), i.value, badge(i.source, SOURCE_TONES.get(i.source, "quiet"))] for i in found
    )
    return table(["Input", "Value", "Source"], rows, "tight")


def comparisons(found: Iterable[Comparison]) -> Markup:
    rows = (
        [
            words.METRIC_LABELS[c.metric],
            interval(c.metric, c.predicted),
            tag("b", words.metric(c.metric, c.measured)),
            badge("✓ inside", "good") if c.inside else badge("✕ outside", "bad"),
        ]
        for c in found
    )
    return table(["", "Predicted, with its 90% interval", "Measured", ""], rows)


def origin(run: Run) -> str:
    source = (
        "simulated"
        if run.info.origin == "simulation"
        else "against the mock"
        if run.info.source == "mock"
        else "in production"
    )
    return ", ".join(
        [source, *["incomplete"] * (not run.info.complete), *["machine saturated"] * run.info.saturated]
    )


def runs(found: Sequence[Run]) -> Markup:
    measured = [run.metrics() for run in found]
    names = (
        "drain_s",
        "throughput_per_s",
        "wait_mean_s",
        "throttled_share",
        "failed_share",
        "attempts_per_job",
    )
    known = [name for name in names if any(each[name] is not None for each in measured)]
    rows = (
        [
            stacked(tag("b", name_of(run)), origin(run)),
            f"{each['jobs'] or 0:,.0f}",
            *("–" if (value := each[name]) is None else words.metric(name, value) for name in known),
        ]
        for run, each in zip(found, measured, strict=True)
    )
    return table(["Run", "Jobs", *(words.METRIC_LABELS[name] for name in known)], rows)


def replayed(found: Replay) -> Markup:
    metrics = [
        name
        for name in words.METRIC_LABELS
        if any(c.metric == name for r in found.each for c in r.comparisons)
    ]

    def cell(c: Comparison | None) -> object:
        if c is None:
            return "–"
        model = span(c.metric, c.predicted) or words.metric(c.metric, c.predicted.mean)
        mark = "" if c.inside else " " + badge("✕ outside", "bad")
        return stacked(words.metric(c.metric, c.measured) + mark, f"model: {model}")

    rows = (
        [stacked(tag("b", name_of(r.run)), origin(r.run))]
        + [cell(next((c for c in r.comparisons if c.metric == name), None)) for name in metrics]
        for r in found.each
        if r.comparisons
    )
    others = [r.run for r in found.each if not r.comparisons]
    compared = table(["Run", *(words.METRIC_LABELS[name] for name in metrics)], rows) if metrics else NOTHING
    return compared + (runs(others) if others else NOTHING)


def drills(found: Drills) -> Markup:
    each = list(found.each.values())
    columns = [drill.rows()[0] for drill in each]
    labels = {"jobs_failed": "Jobs failed or lost"} | {name: words.METRIC_LABELS[name] for name in COUNTS}
    for name in main_downstreams(System.of(found.base.scenario)):
        labels[f"{name}.peak_calls_per_s"] = f"Peak calls to {name}"
        labels[f"{name}.peak_connections"] = f"Peak connections to {name}"

    def cell(key: str, value: float | None) -> str:
        return (
            "–"
            if value is None
            else words.metric(key, value)
            if key.endswith("_s")
            else words.number(round(value, 1), 2)
        )

    rows = (
        [label, *(cell(key, column.get(key)) for column in columns)]
        for key, label in labels.items()
        if any(column.get(key) is not None for column in columns)
    )
    return table(["On average, at peak load", *(d.name[0].upper() + d.name[1:] for d in each)], rows, "tight")
