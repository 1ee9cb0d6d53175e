"""Figures of one simulated run over time."""

from workerplan.analysis.drilling import Drill
from workerplan.analysis.timelines import Series, downstream_series, queue_series
from workerplan.views.figures.chart import Chart, Panel
from workerplan.views.figures.theme import BLUE, GREY, ORANGE, Unit, rate_unit, time_unit

PANEL_PX = 90
MOST_PANELS = 4


def series_panel(chart: Chart, clock: Unit, *lines: tuple[Series, str, str]) -> Panel:
    """A panel for one quantity. Each of `lines` is a series of it, with a colour and a name."""
    first = lines[0][0]
    top = max(first.limit or 0, *(max(series.values) for series, _, _ in lines))
    unit = Unit("", 1)
    if first.kind == "seconds":
        unit = time_unit([top])
    elif first.kind == "rate":
        unit = rate_unit([top], first.noun)
    panel = chart.panel(f"{first.title} ({unit.name})" if unit.name else first.title, height=PANEL_PX)
    for series, colour, name in lines:
        times = [round(time_s / clock.size, 4) for time_s in series.times_s]
        panel.line(times, [round(value / unit.size, 4) for value in series.values], colour, name, width=1.8)
    if first.limit:
        panel.level(first.limit / unit.size, f"limit {first.format(first.limit)}")
    panel.yaxis["range"] = [0, (1.3 if first.limit else 1.1) * top / unit.size or 1]
    return panel


def drill_figure(drill: Drill) -> Chart:
    """The queue and the downstreams through an event: as things stand, and as advised."""
    chart = Chart(drill.finding)
    systems = [(drill, BLUE, "")]
    if drill.after:
        systems = [(drill, ORANGE, drill.system), (drill.after, BLUE, drill.after.system)]
    columns = []
    for each, colour, name in systems:
        every = [*queue_series(each.timeline), *downstream_series(each.prediction.scenario, each.timeline)]
        columns.append({series.title: (series, colour, name) for series in every})
    clock = time_unit([drill.timeline.time_s.max()])
    for title in list(columns[0])[:MOST_PANELS]:
        panel = series_panel(chart, clock, *(column[title] for column in columns if title in column))
        panel.shade(0, drill.lasts_s / clock.size, "While it lasts", GREY)
    chart.panels[-1].name_x(f"Time from the event ({clock.name})")
    return chart
