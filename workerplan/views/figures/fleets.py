"""Figures for choosing a fleet: the map, and cost against the goal."""

from workerplan import words
from workerplan.analysis.costs import CostCurve
from workerplan.analysis.fleet_map import Grid
from workerplan.analysis.gauges import CAUSES, gauges, main_cause, main_gauge
from workerplan.analysis.subject import cost_words, fleet_words
from workerplan.prediction.prediction import Prediction
from workerplan.views.figures.chart import Chart
from workerplan.views.figures.theme import BLUE, GOLD, ORANGE, plain, time_unit

CELL_PX = 40
DARK_TEXT = "#1b2430"
MET = ("✓", "#1d5fa8")
OVER_CAP = ("over cap", "#f3e7b3")
# A cell's word and colour: greys for too few slots, oranges for too many, purples for a broken rule.
CELLS = {
    "slow": ("slow", "#dfe3e9"),
    "busy": ("busy", "#dfe3e9"),
    "unstable": ("behind", "#c3cad4"),
    "throttled": ("throttled", "#fde3c6"),
    "failed": ("fails", "#f5b877"),
    "lost": ("loses", "#ec9a4a"),
    "stuck": ("stuck", "#ec9a4a"),
    "memory": ("memory", "#e6d7ec"),
    "connections": ("pools", "#d3bbdd"),
    "host": ("host cap", "#c2a4d0"),
}
HARMS = {"throttled": "throttled_share", "failed": "avoidable_failed_share", "lost": "avoidable_failed_share"}


def grid_figure(grid: Grid) -> Chart:
    """A column for each count of instances, which fits a phone."""
    chart = Chart(grid.finding)
    panel = chart.panel(
        "Concurrency (jobs at once on each instance)", "Instances", CELL_PX * len(grid.concurrencies)
    )
    cells: dict[str, list] = {"x": [], "y": [], "text": [], "hovertext": []}
    inks = []
    for size, prediction in grid.cells.items():
        cause = main_cause(prediction)
        word, colour = CELLS[cause] if cause else MET
        meaning = CAUSES[cause] if cause else "meets the goal"
        if size in grid.over_cap and cause:
            word += " †"
            chart.key("† over your cap too", glyph="")
        elif size in grid.over_cap:
            word, colour = OVER_CAP
            meaning = "would meet the goal, but is over your cap"
        elif size == grid.size and not cause:
            word = "★ pick"
        chart.key(meaning, colour)
        x = grid.instances.index(size.instances)
        y = grid.concurrencies.index(size.concurrency)
        outline = {"color": GOLD, "width": 3 if size == grid.size else 0}
        box = {"x0": x - 0.48, "x1": x + 0.48, "y0": y - 0.46, "y1": y + 0.46}
        panel.shape("rect", **box, layer="below", fillcolor=colour, line=outline)
        cells["x"].append(x)
        cells["y"].append(y)
        cells["text"].append("<br>".join(filter(None, [f"<b>{word}</b>", _reading(grid.base, prediction)])))
        cells["hovertext"].append(
            plain(f"{size}, {cost_words(prediction)}: {prediction.why_not or meaning}", 44)
        )
        inks.append("white" if colour == MET[1] else DARK_TEXT)
    panel.add("scatter", "", **cells, mode="text", textfont={"color": inks, "size": 11.5}, hoverinfo="text")
    for axis, values in ((panel.xaxis, grid.instances), (panel.yaxis, grid.concurrencies)):
        axis.update(tickvals=list(range(len(values))), ticktext=[f"{value:,}" for value in values], ticks="")
        axis.update(range=[-0.5, len(values) - 0.5], showgrid=False, showline=False)
    return chart


def _reading(base: Prediction, cell: Prediction) -> str:
    cause = main_cause(cell)
    shown = [main_gauge(base).of(cell)] if cause is None else []
    if cause in ("slow", "busy"):
        shown = [main_gauge(cell)]
    elif cause in HARMS:
        shown = [gauge for gauge in gauges(cell) if gauge.metric == HARMS[cause] and not gauge.met]
    if not shown or shown[0].value is None:
        return ""
    if shown[0].in_doubt:
        return f"≤ {shown[0].format(shown[0].value.high)}"
    return shown[0].reading()


def cost_figure(curve: CostCurve) -> Chart:
    """The cost of the cheapest fleet for each goal."""
    chart = Chart(curve.finding)
    unit = time_unit(curve.points)
    possible = {goal_s / unit.size: fleet for goal_s, fleet in curve.points.items() if fleet}
    is_priced = any(fleet.cost_per_month is not None for fleet in possible.values())
    title = f"Cost of the cheapest fleet ({'$ a month' if is_priced else 'instances'})"
    panel = chart.panel(title, f"Goal for the {curve.label} ({unit.name})", 220)
    costs = [fleet.cost for fleet in possible.values()]
    names = [plain(fleet_words(fleet)) for fleet in possible.values()]
    panel.line(list(possible), costs, BLUE, shape="hv")
    panel.points(list(possible), costs, BLUE, hovertext=names)
    cheaper = [index for index, cost in enumerate(costs) if cost not in costs[:index]]
    for index in cheaper:
        if "," not in names[index]:
            panel.note(
                names[index],
                x=list(possible)[index],
                y=costs[index],
                xanchor="left",
                yanchor="bottom",
                yshift=4,
            )
    impossible = [goal_s / unit.size for goal_s, fleet in curve.points.items() if not fleet]
    panel.points(impossible, [0] * len(impossible), ORANGE, "No fleet meets it", "x")
    if curve.floor_s:
        panel.shade(0, curve.floor_s / unit.size, "Forbidden by a limit", ORANGE)
    if curve.goal_s:
        panel.mark(curve.goal_s / unit.size, f"your goal, {words.duration(curve.goal_s)}")
    panel.xaxis["range"] = [0, 1.07 * max(curve.points) / unit.size]
    panel.yaxis["range"] = [0, 1.4 * max(costs, default=1) or 1]
    return chart
