"""Figures for choosing a fleet: the map, the sweeps, and cost against deadline."""

import math
from collections.abc import Sequence

import plotly.graph_objects as go

from workerplan import words
from workerplan.analysis.base import Gauge, gauge_like, gauges, headline
from workerplan.analysis.costs import CostCurve
from workerplan.analysis.fleets import CAUSES, Grid, main_cause
from workerplan.analysis.sweeps import Sweep
from workerplan.planning import reasons
from workerplan.prediction.intervals import Interval
from workerplan.views.figures.theme import BLUE, INK, ORANGE, PLUM, Chart, Panel, plain, time_unit

# A cell's word and colour: greys for too few slots, oranges for too many, purples for a broken rule.
CELLS = {
    "slow": ("slow", "#e9ecf0"),
    "busy": ("busy", "#e9ecf0"),
    "unstable": ("behind", "#cfd5dd"),
    "throttled": ("throttled", "#fde3c6"),
    "failed": ("fails", "#f5b877"),
    "lost": ("loses", "#ec9a4a"),
    "stuck": ("stuck", "#ec9a4a"),
    "memory": ("memory", "#e6d7ec"),
    "connections": ("pools", "#d3bbdd"),
    "host": ("host cap", "#c2a4d0"),
}
HARMS = {"throttled": "throttled_share", "failed": "avoidable_failed_share", "lost": "avoidable_failed_share"}
AXES = {"slots": "Slots in all", "latency": "Latency (% of present)", "load": "Load (% of present)"}


def grid_figure(grid: Grid) -> go.Figure:
    chart = Chart(grid.finding, 56 * len(grid.instances))
    panel, gauge = chart.panels[0], headline(grid.base)
    places, hovers = [], []
    for fleet, found in grid.cells.items():
        x, y = grid.concurrencies.index(fleet.concurrency), grid.instances.index(fleet.instances)
        cause = main_cause(found)
        word, colour = CELLS[cause] if cause else ("✓", BLUE)
        harm = next((g for g in gauges(found) if g.metric == HARMS.get(cause or "")), None)
        shown = gauge_like(gauge, found) if cause in (None, "slow", "busy") else harm
        figure = shown.reading("≤ ") if shown else ""
        picked = fleet == grid.base.fleet
        box = {"x0": x - 0.47, "x1": x + 0.47, "y0": y - 0.46, "y1": y + 0.46, "layer": "below"}
        panel.shape("rect", **box, fillcolor=colour, line={"color": INK, "width": 3 * picked})
        word = "★ pick" if picked and not cause else word
        places.append(
            (x, y, f"<b>{word}</b><br>{figure}" if figure else f"<b>{word}</b>", INK if cause else "white")
        )
        hovers.append(plain(f"{fleet}, {reasons.cost_words(found)}: {found.why_not or 'meets the goal'}", 60))
        panel.key(CAUSES[cause] if cause else "meets the goal", colour)
    xs, ys, texts, colours = map(list, zip(*places, strict=True))
    font = {"color": colours, "size": 12}
    panel.add(
        "scatter", x=xs, y=ys, mode="text", text=texts, textfont=font, hovertext=hovers, hoverinfo="text"
    )
    for axis, values in ((panel.xaxis, grid.concurrencies), (panel.yaxis, grid.instances)):
        axis.update(tickvals=list(range(len(values))), ticktext=[f"{v:,}" for v in values], ticks="")
        axis.update(range=[-0.5, len(values) - 0.5], showgrid=False, showline=False, fixedrange=True)
    panel.label("Concurrency (jobs at once on each instance)")
    panel.yaxis["title"] = {"text": "Instances"}
    return chart.figure()


def unit_of(metric: str, values: Sequence[float | None]) -> tuple[str, float]:
    return time_unit(values) if metric.endswith("_s") else ("%", 0.01)


def _banded(
    panel: Panel,
    xs: list[float],
    values: list[Interval | None],
    size: float,
    colour: str,
    name: str = "",
    **line: str,
) -> None:
    mean, low, high = ([v and getattr(v, end) / size for v in values] for end in ("mean", "low", "high"))
    panel.band(xs, low, high, colour)
    panel.line(xs, mean, colour, name, **line)


def _against_goal(panel: Panel, xs: list[float], read: list[Gauge]) -> str:
    """A runaway wait would flatten the part that matters, so the axis stops at a few times the goal."""
    gauge, highs = read[0], [each.value.high for each in read if each.value]
    top = 1.15 * max(gauge.limit, min(max(highs, default=0), max(4 * gauge.limit, 2 * min(highs, default=0))))
    unit, size = unit_of(gauge.metric, [top])
    _banded(panel, xs, [each.value for each in read], size, BLUE)
    panel.level(gauge.limit / size, f"goal {words.metric(gauge.metric, gauge.limit)}")
    panel.yaxis["range"] = [0, top / size or 1]
    return f"{gauge.label} ({unit})"


def sweep_figure(sweep: Sweep) -> go.Figure:
    by_slots, found = sweep.varied == "slots", list(sweep.points.values())
    scale = 1 if by_slots else 100
    xs, chart = [scale * x for x in sweep.points], Chart(sweep.finding, 230, columns=3 if by_slots else 2)
    gauge, first, last = headline(sweep.base), chart.panels[0], chart.panels[-1]
    first.label(AXES[sweep.varied], _against_goal(first, xs, [gauge_like(gauge, p) for p in found]))
    if by_slots:
        _banded(chart.panels[1], xs, [p.metrics["throughput_per_s"] for p in found], 1, BLUE)
        chart.panels[1].label(AXES["slots"], "Jobs succeeding (per s)")
    top = 0.0
    for harm, colour, dash in (
        ("throttled_share", ORANGE, "solid"),
        ("avoidable_failed_share", PLUM, "dash"),
    ):
        own = next(each for each in gauges(sweep.base) if each.metric == harm)
        values = [gauge_like(own, p).value for p in found]
        _banded(last, xs, values, 0.01, colour, f"{own.label} (goal {words.percent(own.limit)})", dash=dash)
        top = max([top, 2 * own.limit, *(v.high for v in values if v)])
    last.level(100 * sweep.base.scenario.goal.max_throttled, "")
    last.yaxis["range"] = [-top * 2, 110 * top or 1]
    last.label(AXES[sweep.varied], "Throttled and failed (%)")
    for panel in chart.panels:
        if sweep.holds:
            pad = 0.5 if by_slots else 0
            panel.shade(scale * sweep.holds[0] - pad, scale * sweep.holds[1] + pad, name="Meets the goal")
        panel.mark(sweep.base.fleet.slots if by_slots else 100, str(sweep.base.fleet) if by_slots else "now")
        panel.xaxis["range"] = [min(xs), max(xs)]
    return chart.figure()


def cost_figure(curve: CostCurve) -> go.Figure:
    chart = Chart(curve.finding, 230)
    panel, (unit, size) = chart.panels[0], time_unit(curve.points)
    possible = {goal_s / size: found for goal_s, found in curve.points.items() if found}
    costs = [found.cost for found in possible.values()]
    panel.add(
        "scatter",
        x=list(possible),
        y=costs,
        mode="lines+markers+text",
        line={"color": BLUE, "shape": "hv", "width": 2.2},
        marker={"size": 9},
        text=[str(found.fleet) for found in possible.values()],
        textposition="top right",
        cliponaxis=False,
    )
    if impossible := [goal_s / size for goal_s, found in curve.points.items() if not found]:
        cross = {
            "mode": "markers",
            "marker": {"symbol": "x", "size": 10, "color": ORANGE},
            "cliponaxis": False,
        }
        panel.add("scatter", "No fleet meets it", x=impossible, y=[0] * len(impossible), **cross)
    if curve.floor_s:
        panel.shade(0, curve.floor_s / size, "#fdf0e1", "Forbidden by a limit")
    if curve.goal_s:
        panel.mark(curve.goal_s / size, f"your goal, {words.duration(curve.goal_s)}")
    priced = any(found.cost_per_month is not None for found in possible.values())
    panel.label(
        f"Goal for the {curve.label} ({unit})".replace("Goal for the deadline", "Deadline"),
        f"Cost of the smallest fleet that meets it ({'$ a month' if priced else 'instances'})",
    )
    panel.xaxis["range"] = [0, 1.07 * max(curve.points) / size]
    panel.yaxis["range"] = [0, math.ceil(1.35 * max(costs, default=1)) or 1]
    return chart.figure()
