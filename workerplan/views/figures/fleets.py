"""Figures for choosing a fleet: the map, and cost against the goal."""

from workerplan import words
from workerplan.analysis.gauges import CAUSES, gauges, main_cause, main_gauge
from workerplan.analysis.sizing.autoscaling import FixedOrScaled
from workerplan.analysis.sizing.costs import CostCurve
from workerplan.analysis.sizing.fleet_map import Grid
from workerplan.analysis.subject import fleet_words, size_words, target_words
from workerplan.planning.wording import cost_words
from workerplan.prediction.prediction import Prediction
from workerplan.views.figures.chart import Chart
from workerplan.views.figures.theme import BLUE, GOLD, GREY, ORANGE, metric_unit, plain, time_unit

CELL_PX = 40
PAST_GOAL = 3
"""A time is drawn up to this many times its goal. Longer ones are put along the top."""
DARK_TEXT = "#1b2430"
MET = ("✓", "#1d5fa8")
MARGINAL = ("close", "#cfe2f5")
OVER_CAP = ("over cap", "#f3e7b3")
# A cell's word and colour: greys for too few slots, oranges for too many, purples for a broken rule.
CELLS = {
    "slow": ("slow", "#dfe3e9"),
    "busy": ("busy", "#dfe3e9"),
    "unstable": ("behind", "#c3cad4"),
    "throttled": ("throttled", "#fde3c6"),
    "failed": ("fails", "#f5b877"),
    "lost": ("loses", "#ec9a4a"),
    "interrupted": ("reruns", "#f5b877"),
    "stuck": ("stuck", "#ec9a4a"),
    "memory": ("memory", "#e6d7ec"),
    "connections": ("pools", "#d3bbdd"),
    "max": ("unsafe", "#fde3c6"),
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
        elif size in grid.marginal:
            word, colour = MARGINAL
            meaning = "meets the goal, with too little margin"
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
        cells["text"].append("<br>".join(filter(None, [f"<b>{word}</b>", _reading(grid, prediction)])))
        cells["hovertext"].append(
            plain(f"{size}, {cost_words(prediction)}: {prediction.why_not or meaning}", 44)
        )
        inks.append("white" if colour == MET[1] else DARK_TEXT)
    panel.add("scatter", "", **cells, mode="text", textfont={"color": inks, "size": 11.5}, hoverinfo="text")
    for axis, values in ((panel.xaxis, grid.instances), (panel.yaxis, grid.concurrencies)):
        axis.update(tickvals=list(range(len(values))), ticktext=[f"{value:,}" for value in values], ticks="")
        axis.update(range=[-0.5, len(values) - 0.5], showgrid=False, showline=False)
    return chart


def _reading(grid: Grid, cell: Prediction) -> str:
    cause = main_cause(cell)
    shown = [grid.gauge.of(cell)] if cause is None else []
    if cause in ("slow", "busy"):
        shown = [main_gauge(cell)]
    elif cause in HARMS:
        shown = [gauge for gauge in gauges(cell) if gauge.metric == HARMS[cause] and not gauge.met]
    if not shown or shown[0].value is None:
        return ""
    if shown[0].is_close_call:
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


def _marker(prediction: Prediction, compared: FixedOrScaled) -> tuple[str, str, str]:
    """A point's name in the legend, its colour and its symbol."""
    is_scaled = prediction.fleets[compared.fleet].autoscale is not None
    if prediction.misses and is_scaled:
        return "Autoscaled, misses the goal", ORANGE, "circle"
    if prediction.misses:
        return "Fixed, misses the goal", ORANGE, "square"
    if prediction is compared.pick:
        return "The pick", GOLD, "star"
    if is_scaled:
        return "Autoscaled", BLUE, "circle"
    return "Fixed", GREY, "square"


def fixed_or_scaled_figure(compared: FixedOrScaled) -> Chart:
    """The goal on time against the cost. Lower and further left is better."""
    chart = Chart(compared.finding)
    gauge = compared.gauge
    every = [*compared.fixed, *compared.scaled]
    values = [value.mean for each in every if (value := gauge.of(each).value)]
    top = max(1.25 * gauge.limit, min(1.15 * max(values, default=0), PAST_GOAL * gauge.limit)) or 1
    unit = metric_unit(gauge.metric, [top])
    money = "$ a month" if compared.pick.cost_per_month is not None else "instances on average"
    panel = chart.panel(f"{gauge.label} ({unit.name})", f"Cost ({money})", 240)
    labels = []
    for each in sorted(every, key=lambda each: each is compared.pick):  # the pick is drawn on top
        fleet = each.fleets[compared.fleet]
        reading = gauge.of(each)
        height = min(0.97 * top, reading.value.mean if reading.value else top) / unit.size
        name, colour, symbol = _marker(each, compared)
        about = size_words(fleet)
        if fleet.autoscale:
            about += f", target {target_words(fleet.autoscale)}"
        labels.append((each.cost, height, about))
        about += f", for {cost_words(each)}: {each.why_not or reading.reading()}"
        panel.points(
            [each.cost], [height], colour, name, symbol, hovertext=[plain(about, 44)], hoverinfo="text"
        )
    panel.level(gauge.limit / unit.size, f"goal {gauge.format(gauge.limit)}")
    panel.xaxis["range"] = [0, 1.15 * max(each.cost for each in every) or 1]
    panel.yaxis["range"] = [0, top / unit.size]
    panel.label(labels)
    return chart
