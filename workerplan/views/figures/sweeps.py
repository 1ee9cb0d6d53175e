"""The figure for a sweep: a panel for whatever sets each edge of the range in which the goal is met."""

from collections.abc import Sequence

from workerplan import words
from workerplan.analysis.gauges import CAUSES, Gauge, gauges, main_cause, main_gauge, other_misses
from workerplan.analysis.what_if.sweeps import Sweep
from workerplan.metrics import METRICS
from workerplan.models.intervals import Interval
from workerplan.prediction.prediction import Prediction
from workerplan.views.figures.chart import Chart, Panel
from workerplan.views.figures.theme import BLUE, ORANGE, PLUM, metric_unit, plain

AXES = {
    "max": "The autoscaler’s maximum (instances)",
    "slots": "Slots in all",
    "latency": "Latency (% of present)",
    "load": "Load (% of present)",
}
COUNTS = ("slots", "max")
"""The others are factors, drawn in percent."""
MOST_GAUGES = 3
PAST_GOAL = 4
"""A runaway wait would flatten the part that matters, so an axis stops at this many times the goal."""


def sweep_figure(sweep: Sweep) -> Chart:
    """The goal that is nearest, those that break at the edges, and for a cliff the throughput."""
    chart = Chart(sweep.finding)
    scale = 1 if sweep.varied in COUNTS else 100
    xs = [scale * value for value in sweep.points]
    for gauge in _gauges_to_draw(sweep):
        _gauge_panel(chart, sweep, xs, gauge)
    if any(miss.cause == "memory" for point in sweep.points.values() for miss in point.misses):
        _memory_panel(chart, sweep, xs)
    if sweep.varied == "slots":
        values = [point.metrics["throughput_per_s"] for point in sweep.points.values()]
        unit = metric_unit("throughput_per_s", [value.mean for value in values if value])
        _line(chart.panel(f"Throughput ({unit.name})", height=110), xs, values, unit.size, BLUE)
    if sweep.varied == "max":
        percents = [100 * share for share in sweep.throttled_when_full.values()]
        panel = chart.panel("Calls throttled, if the queue were full (%)", height=110)
        panel.line(xs, percents, ORANGE)
        panel.yaxis["range"] = [0, 1.1 * max(1, *percents)]
        money = "$ a month" if sweep.base.cost_per_month is not None else "instances on average"
        chart.panel(f"Cost ({money})", height=90).line(
            xs, [each.cost for each in sweep.points.values()], BLUE
        )
    _mark_other_misses(chart.panels[0], sweep, xs)
    shaded = "The safe range" if sweep.varied == "slots" else "Meets the goal"
    for panel in chart.panels:
        if sweep.holds:
            pad = 0.25 if sweep.varied in COUNTS else 0
            panel.shade(scale * sweep.holds[0] - pad, scale * sweep.holds[1] + pad, shaded)
        panel.mark(scale * sweep.present)
        panel.xaxis["range"] = [min(xs), max(xs)]
    chart.key("This fleet" if sweep.varied in COUNTS else "At present", glyph="┊")
    _label_edges(chart, sweep, scale)
    chart.panels[-1].name_x(AXES[sweep.varied])
    return chart


def _gauges_to_draw(sweep: Sweep) -> list[Gauge]:
    edges = [sweep.below, sweep.above] if sweep.holds else list(sweep.points.values())
    drawn = [main_gauge(sweep.base, sweep.fleet)]
    if sweep.varied == "max":
        edges = list(sweep.points.values())
    for edge in filter(None, edges):
        missed = [gauge for gauge in gauges(edge) if not gauge.met]
        drawn += sorted(missed, key=lambda gauge: -gauge.ratio)[:2]
    return list({gauge.label: gauge for gauge in drawn}.values())[:MOST_GAUGES]


def _gauge_panel(chart: Chart, sweep: Sweep, xs: list[float], gauge: Gauge) -> None:
    readings = [gauge.of(point) for point in sweep.points.values()]
    values = [reading.value for reading in readings]
    # Two runs give so wide an interval that the mean decides. Such a band would cross a goal that is met.
    is_banded = not any(each.met and each.ratio > 1 for each in readings)
    highs = [value.high if is_banded else value.mean for value in values if value] or [0.0]
    top = max(highs)
    if METRICS[gauge.metric].unit == "seconds":
        top = min(top, max(PAST_GOAL * gauge.limit, 2 * min(highs)))
    top = 1.2 * max(top, gauge.limit) or 1
    unit = metric_unit(gauge.metric, [top])
    panel = chart.panel(f"{gauge.label} ({unit.name})", height=110 if chart.panels else 170)
    colour = BLUE if METRICS[gauge.metric].kind == "speed" else ORANGE
    if is_banded:
        _band(panel, xs, values, unit.size, colour)
    else:
        chart.key(
            "Lines show the average run. A worse run can miss the goal before the line reaches it", glyph=""
        )
    _line(panel, xs, values, unit.size, colour)
    panel.level(gauge.limit / unit.size, f"goal {gauge.format(gauge.limit)}")
    panel.yaxis["range"] = [0, top / unit.size]


def _memory_panel(chart: Chart, sweep: Sweep, xs: list[float]) -> None:
    panel = chart.panel("Memory in use (%)", height=110)
    panel.line(xs, [100 * point.utilisation["memory"] for point in sweep.points.values()], PLUM)
    most = sweep.base.scenario.goal.max_memory
    panel.level(100 * most, f"goal {words.percent(most)}")


def _band(panel: Panel, xs: list[float], values: Sequence[Interval | None], size: float, colour: str) -> None:
    lows = [value and value.low / size for value in values]
    highs = [value and value.high / size for value in values]
    panel.band(xs, lows, highs, colour)


def _line(panel: Panel, xs: list[float], values: Sequence[Interval | None], size: float, colour: str) -> None:
    panel.line(xs, [value and value.mean / size for value in values], colour)


def _mark_other_misses(panel: Panel, sweep: Sweep, xs: list[float]) -> None:
    """A fleet that falls behind has no value to draw, so it gets a mark along the top."""
    top = panel.yaxis["range"][1]
    for x, point in zip(xs, sweep.points.values(), strict=True):
        causes = {miss.cause for miss in other_misses(point)}
        hover = {"hovertext": [plain(point.why_not, 44)], "hoverinfo": "text"}
        if "unstable" in causes:
            panel.points(
                [x], [0.97 * top], ORANGE, "Falls behind: the queue keeps growing", "triangle-up", **hover
            )
        elif cause := next((cause for cause in CAUSES if cause in causes), None):
            panel.points([x], [0.97 * top], PLUM, words.capitalised(CAUSES[cause]), "x", **hover)


def _label_edges(chart: Chart, sweep: Sweep, scale: float) -> None:
    """Each label lies on the side of its edge that it describes."""
    if sweep.holds is None:
        return
    unit = "" if sweep.varied in COUNTS else "%"
    low, high = (scale * value for value in sweep.holds)
    panel = chart.panels[0]
    if reason := _reason(sweep, sweep.below):
        panel.edge(low, f"◀ under {words.number(low)}{unit}: {reason}", "left")
    if reason := "no faster" if sweep.more_is_wasted else _reason(sweep, sweep.above):
        panel.edge(high, f"over {words.number(high)}{unit}: {reason} ▶", "right")


def _reason(sweep: Sweep, beyond: Prediction | None) -> str:
    """A count has a point just past its edge. A factor's next point is far off, and may miss for another reason."""
    cause = main_cause(beyond) if beyond else None
    if cause is None:
        return ""
    return CAUSES[cause] if sweep.varied in COUNTS else "misses the goal"
