"""The tables and panels about fleets that notebooks, the board and the report share."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup

from workerplan import words
from workerplan.analysis.board.state import WhatIfs
from workerplan.analysis.downstreams import main_downstreams
from workerplan.analysis.gauges import CAUSES, Gauge, gauges, main_cause, main_gauge, other_misses, through
from workerplan.analysis.sizing.alternatives import Alternatives, Option
from workerplan.analysis.subject import fleet_words
from workerplan.analysis.what_if.drills import Drills
from workerplan.metrics import DISRUPTION, METRICS, Metric
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.inputs import Input
from workerplan.planning.wording import busiest, cost_words
from workerplan.prediction.goals import FAILURES
from workerplan.prediction.prediction import Prediction
from workerplan.scenario.changes import Changes, assumption, besides_sizes, in_words
from workerplan.views.html import (
    NOTHING,
    Tone,
    badge,
    interval,
    span,
    stacked,
    table,
    tag,
    verdict,
)

SOURCE_TONES: dict[str, Tone] = {
    "observed in production": "good",
    "measured against the mock": "good",
    "assumed": "warn",
}
GOAL_AT = 0.7
"""Where along a meter the goal is marked."""
MOST_CHANGES = 4


def assumes(changes: Changes) -> Markup:
    """The banner over any result for a changed system."""
    if not changes:
        return NOTHING
    return tag("p.assumes", assumption(changes))


def read_gauge(gauge: Gauge) -> tuple[str, str, str]:
    """Its mean, its interval, and its goal with a tick or a cross."""
    goal = f"{'✓' if gauge.met else '✕'} {gauge.format(gauge.limit)}{' (default)' * gauge.target.is_default}"
    if gauge.value is None:
        return gauge.reading(), "", goal
    if gauge.met and gauge.limit == 0 < gauge.value.mean:
        return "almost none", "in at most 1 run in 20", goal
    return gauge.format(gauge.value.mean), span(gauge.metric, gauge.value), goal


def against_goal(prediction: Prediction) -> Markup:
    """A row for each part of the goal, and one for each other way in which it is missed."""
    rows: list[list[object]] = []
    for miss in other_misses(prediction):
        rows.append(
            [words.capitalised(CAUSES[miss.cause]), words.sentence(miss.text), tag("span.missed", "✕"), ""]
        )
    for gauge in gauges(prediction):
        mean, spread, goal = read_gauge(gauge)
        marked = tag("span.main" if gauge.met else "span.main.missed", goal)
        label = stacked(gauge.label, _beside(gauge, prediction))
        rows.append([label, stacked(tag("b", mean), spread), marked, _meter(gauge)])
    header = [f"At the worst time{through(prediction)}", "Predicted (90% interval)", "Goal", ""]
    return table(header, rows, "gauges.tight")


def _beside(gauge: Gauge, prediction: Prediction) -> str:
    """What a share over all calls, or over only the failures that count, would hide."""
    if gauge.metric == "throttled_share" and len(prediction.downstreams) > 1:
        shares = {name: each["throttled_share"] for name, each in prediction.downstreams.items()}
        share, name = max((share.mean if share else 0.0, name) for name, share in shares.items())
        if share:
            return f"of all calls; of those to {name}, {words.percent(share)} over the whole run"
    if gauge.metric == FAILURES and gauge.target.job is None:
        excused = (prediction.mean("failed_share") or 0.0) - (prediction.mean(FAILURES) or 0.0)
        if excused > 1e-9:
            return f"another {words.percent(excused)} fail from errors that no fleet prevents"
    return ""


def _meter(gauge: Gauge) -> Markup:
    def width(value: float) -> str:
        filled = GOAL_AT * value / gauge.limit if gauge.limit else float(not gauge.met)
        return f"width: {100 * min(1.0, filled):.1f}%"

    bars = [] if gauge.met else [tag("span", style="width: 100%")]
    if gauge.value:
        bars = [tag("span.band", style=width(gauge.value.high)), tag("span", style=width(gauge.value.mean))]
    goal = tag("span.goal", style=f"left: {100 * GOAL_AT:g}%")
    return tag("div.meter" if gauge.met else "div.meter.over", *bars, goal)


def side_by_side(predictions: Sequence[Prediction]) -> Markup:
    """A row for each fleet, with the main metrics."""
    metrics = ["drain_s", "wait_p95_s", "throughput_per_s", "throttled_share", "failed_share"]
    metrics = [name for name in metrics if any(each.metrics.get(name) for each in predictions)]
    if "wait_p95_s" in metrics and not any(each.scenario.work.keeps_coming for each in predictions):
        metrics.remove("wait_p95_s")
    rows = (
        [
            stacked(tag("b", fleet_words(each)), cost_words(each)),
            *(interval(name, each.metrics.get(name)) for name in metrics),
            use.ceiling.label if (use := busiest(each)) else "",
            verdict(each),
        ]
        for each in predictions
    )
    return table(["Fleet", *(METRICS[name].label for name in metrics), "Busiest resource", ""], rows)


def _system(name: str, prediction: Prediction, phrases: list[str]) -> Markup:
    if len(phrases) > MOST_CHANGES:
        phrases[MOST_CHANGES:] = [f"and {len(phrases) - MOST_CHANGES} more"]
    return tag("b", name) + f": {fleet_words(prediction)}" + tag("small", "; ".join(phrases))


def _mark(prediction: Prediction, over_cap: str | None = None) -> Markup:
    if cause := main_cause(prediction):
        return badge(f"✕ {CAUSES[cause]}", "bad")
    if over_cap:
        return badge("over your cap", "warn")
    return badge("✓ met", "good")


def _goal_at_risk(prediction: Prediction) -> Markup:
    """The goal that a deployment misses by most, or else comes nearest to missing."""
    gauge = max([main_gauge(prediction), *gauges(prediction)], key=lambda each: (not each.met, each.ratio))
    return stacked(gauge.beside_goal(), gauge.label)


def alternatives(compared: Alternatives) -> Markup:
    """A row for each option, with why it lost."""
    pick = compared.options[0]

    def settings_of(option: Option) -> list[str]:
        if option is pick or option.changes != pick.changes:
            return in_words(option.changes) or ["today’s settings"] * bool(pick.changes)
        return ["the pick’s settings"] * bool(pick.changes)

    rows = (
        [
            _system(option.role, option.prediction, settings_of(option)),
            tag("span.main", cost_words(option.prediction)),
            _goal_at_risk(option.prediction),
            _mark(option.prediction, option.over_cap) + tag("small", option.verdict),
        ]
        for option in compared.options
    )
    return table(["Option", "Cost", "Goal at risk", "Verdict"], rows, "stacks")


def _what_is_missed(prediction: Prediction) -> Markup:
    lines = [words.capitalised(miss.text) for miss in other_misses(prediction)]
    for gauge in gauges(prediction):
        if gauge.value and not gauge.met:
            lines.append(f"{gauge.label}: {gauge.reading()} (goal: {gauge.format(gauge.limit)})")
    return NOTHING.join(tag("small", line) for line in lines)


def what_ifs(compared: WhatIfs) -> Markup:
    """A row for today, the pick, and each what-if from the board."""
    rows = (
        [
            _system(each.name, each.prediction, in_words(besides_sizes(each.changes))),
            tag("span.main", cost_words(each.prediction)),
            _goal_at_risk(each.prediction),
            _mark(each.prediction) + _what_is_missed(each.prediction),
        ]
        for each in compared.each
    )
    return table(["Side by side", "Cost", "Goal at risk", "Verdict"], rows, "stacks")


def source(name: str) -> Markup:
    """The badge for where an input came from."""
    return badge(name, SOURCE_TONES.get(name, "quiet"))


def inputs(every: Iterable[Input]) -> Markup:
    """A row for each input, with its source."""
    rows = ([tag("code", each.key), each.value, source(each.source)] for each in every)
    return table(["Input", "Value", "Source"], rows, "tight")


def _drill_cell(metric: Metric, value: float | None, highest: float) -> str:
    if value is None:
        return "–"
    if metric.unit == "per second":
        return words.rate(value, metric.noun, like=highest)
    if metric.unit == "count":
        value = round(value, 1)
    return metric.format(value)


def drills(drilled: Drills) -> Markup:
    """What each event does to one system, on average."""
    columns = drilled.rows()
    formats = {"jobs_failed": ("Jobs failed or lost", METRICS["jobs_lost"])}
    formats |= {name: (METRICS[name].label, METRICS[name]) for name in DISRUPTION}
    for name in main_downstreams(PreparedScenario(drilled.base.scenario)):
        formats[f"{name}.peak_calls_per_s"] = (f"Peak calls to {name}", METRICS["peak_calls_per_s"])
        if drilled.base.scenario.downstream[name].connections:
            formats[f"{name}.peak_connections"] = (f"Peak connections to {name}", METRICS["peak_connections"])
    rows = []
    for key, (label, metric) in formats.items():
        values = [column.get(key) for column in columns]
        if any(value is not None for value in values):
            highest = max(value or 0.0 for value in values)
            rows.append([label, *(_drill_cell(metric, value, highest) for value in values)])
    if any(len(each.at_each_peak) > 1 for each in drilled.each.values()):
        rows.insert(0, ["It is worst", *(each.stretch.when for each in drilled.each.values())])
    header = [
        f"{drilled.title}, at peak load",
        *(words.capitalised(each.name) for each in drilled.each.values()),
    ]
    return table(header, rows, "tight")
