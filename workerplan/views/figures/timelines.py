"""Figures of one simulated run over time."""

from typing import NamedTuple

from workerplan.analysis import timelines
from workerplan.analysis.downstreams import main_downstreams
from workerplan.analysis.sizing.autoscaling import OverTime
from workerplan.analysis.timelines import AVERAGED, SECONDS, Series
from workerplan.analysis.what_if.drills import Drill
from workerplan.models.prepared import PreparedScenario
from workerplan.views.figures.chart import Chart, Panel
from workerplan.views.figures.theme import BLUE, GREY, ORANGE, PLUM, Unit, time_unit

PANEL_PX = 90
MOST_DOWNSTREAM_PANELS = 2


class System(NamedTuple):
    """One system's series, and how its lines are drawn."""

    series: list[Series]
    colour: str
    name: str


def _panels(chart: Chart, clock: Unit, systems: list[System]) -> list[Panel]:
    """A panel for each of the first system's series, with a line for each system."""
    panels = []
    for index, first in enumerate(systems[0].series):
        lines = [(each.series[index], each.colour, each.name) for each in systems if index < len(each.series)]
        top = max(first.limit or 0, *(max(series.values) for series, _, _ in lines))
        unit = time_unit([top]) if first.unit == SECONDS else Unit(first.unit, 1)
        is_count = first.unit != SECONDS and "/" not in first.unit
        panel = chart.panel(first.title if is_count else f"{first.title} ({unit.name})", height=PANEL_PX)
        for series, colour, name in reversed(lines):
            times = [round(time_s / clock.size, 4) for time_s in series.times_s]
            values = [round(value / unit.size, 4) for value in series.values]
            panel.line(times, values, colour, name, width=1.8)
            if series.averaged:
                panel.shade(times[0], times[-1], AVERAGED, PLUM)
        if first.limit:
            panel.level(first.limit / unit.size, first.limit_words)
        panel.yaxis["range"] = [0, (1.3 if first.limit else 1.1) * top / unit.size or 1]
        panels.append(panel)
    return panels


def drill_figure(drill: Drill) -> Chart:
    """The queue and the downstreams through an event: as things stand, and as advised."""
    chart = Chart(drill.finding)
    drawn = [(drill, BLUE, "")]
    if after := drill.after_at_this_peak:
        drawn = [(drill, ORANGE, drill.system), (after, BLUE, after.system)]
    names = main_downstreams(PreparedScenario(drill.prediction.scenario))
    systems = []
    for each, colour, name in drawn:
        scenario = each.prediction.scenario
        frame = each.timeline
        prepared = PreparedScenario(scenario)
        calls = [timelines.downstream_series(prepared, frame, downstream)[0] for downstream in names]
        queue = [timelines.backlog_series(scenario, frame), timelines.oldest_series(scenario, frame)]
        systems.append(System(queue + calls[:MOST_DOWNSTREAM_PANELS], colour, name))
    clock = time_unit([drill.stretch.after_s])
    for panel in _panels(chart, clock, systems):
        panel.shade(0, drill.lasts_s / clock.size, "While it lasts", GREY)
    chart.panels[-1].name_x(f"Time from the event ({clock.name})")
    return chart


def over_time_figure(over_time: OverTime) -> Chart:
    """The load, one fleet's instances and oldest job, and its calls against their limits."""
    chart = Chart(over_time.finding)
    fleet = over_time.fleet
    systems = []
    for (name, (prediction, frame)), colour in zip(over_time.runs.items(), (BLUE, GREY), strict=False):
        scenario = prediction.scenario
        prepared = PreparedScenario(scenario)
        names = main_downstreams(prepared, fleet)
        calls = [each for name in names for each in timelines.downstream_series(prepared, frame, name)]
        series = [
            timelines.load_series(frame),
            timelines.instance_series(scenario, frame, fleet),
            timelines.oldest_series(scenario, frame, fleet),
            *calls[:MOST_DOWNSTREAM_PANELS],
        ]
        systems.append(System(series, colour, name))
    clock = time_unit(systems[0].series[0].times_s)
    _panels(chart, clock, systems)
    chart.panels[-1].name_x(f"Time ({clock.name})")
    return chart
