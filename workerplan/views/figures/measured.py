"""Figures of arithmetic and of evidence: the estimate, where time went, fits against data, and the models."""

import math
from itertools import cycle

import numpy as np

from workerplan import words
from workerplan.analysis.evidence import timing
from workerplan.analysis.evidence.distributions import SHARES, Shapes
from workerplan.analysis.evidence.formulas import SIMULATOR, Case, finding_for
from workerplan.analysis.evidence.replay import name_of
from workerplan.analysis.sizing.arithmetic import Estimate, FleetEstimate
from workerplan.metrics import METRICS
from workerplan.views.figures.chart import Chart
from workerplan.views.figures.theme import (
    BLUE,
    GOLD,
    GREY,
    ORANGE,
    PLUM,
    SKY,
    TEAL,
    TEXT,
    Unit,
    metric_unit,
    plain,
    rate_unit,
    time_unit,
    tint,
)

MOST_PANELS = 4
PART_COLOURS = {timing.CPU: GOLD, timing.CONNECTION: PLUM, timing.REST: GREY, timing.REJECTED: ORANGE}
CALL_COLOURS = (BLUE, SKY, TEAL, "#b9d7f0")
OUTSIDE_A_SLOT = {timing.QUEUE: "In the queue", timing.BACKOFF: "Waiting to be retried"}
PROGRESS_LINES = {
    "succeeded": ("Jobs succeeded", BLUE),
    "failed": ("Jobs failed", PLUM),
    "throttled": ("Calls throttled", ORANGE),
}
FORMULA_MARKERS = (("square", GREY), ("diamond", GOLD), ("triangle-up", PLUM))


def estimate_figure(estimate: Estimate) -> Chart:
    """Throughput rises with the slots, from the floor until a limit stops it."""
    chart = Chart(estimate.finding)
    for name, fleet in estimate.fleets.items():
        if fleet.job_s:
            whose = f" of {name}" if len(estimate.fleets) > 1 else ""
            _estimate_panel(chart, fleet, whose, is_possible=estimate.fleet is not None)
    return chart


def _estimate_panel(chart: Chart, fleet: FleetEstimate, whose: str, is_possible: bool) -> None:
    slots = fleet.fleet.slots if is_possible else fleet.least_slots
    knee = fleet.most_per_s * fleet.job_s
    end = max(4.0, 1.3 * max(slots, knee) if knee < 5 * slots else 2.0 * slots)
    top = 1.25 * max(fleet.needed_per_s, min(end, knee) / fleet.job_s)
    unit = rate_unit([top], "jobs")
    panel = chart.panel(f"Throughput{whose} ({unit.name})", "Slots in all", 130 if whose else 220)
    xs = [0.0, min(knee, end), end]
    throughputs = [min(x, knee) / fleet.job_s / unit.size for x in xs]
    panel.line(xs, throughputs, BLUE, "Slots ÷ time per job, up to the ceiling")
    panel.level(fleet.needed_per_s / unit.size, f"needed: {words.rate(fleet.needed_per_s, 'jobs')}")
    if knee < end:
        panel.level(fleet.most_per_s / unit.size, f"the ceiling: {words.rate(fleet.most_per_s, 'jobs')}")
    if is_possible:
        panel.shade(fleet.least_slots, max(fleet.least_slots, min(knee, end)), "Between floor and ceiling")
        panel.mark(slots, str(fleet.fleet), "left")
    panel.xaxis["range"] = [0, end]
    panel.yaxis["range"] = [0, top / unit.size]


def time_figure(spent: timing.TimeSpent) -> Chart:
    """For each run, a job's time in a slot, split into its parts; and its time outside one."""
    chart = Chart(spent.finding)
    names = [name_of(run) for run in spent.runs]
    running = [{part: s for part, s in each.items() if part not in OUTSIDE_A_SLOT} for each in spent.seconds]
    totals = [sum(parts.values()) for parts in running]
    unit = time_unit(totals)
    panel, rows = chart.rows(names, f"Running, mean per job over all its attempts ({unit.name})")
    parts = list(dict.fromkeys(part for each in running for part in each))
    calls = [part for part in parts if part not in PART_COLOURS]
    colours = dict(zip(calls, cycle(CALL_COLOURS))) | PART_COLOURS
    starts = np.zeros(len(rows))
    for part in parts:
        lengths = np.array([each.get(part, 0.0) for each in running]) / unit.size
        panel.bars(rows, lengths.tolist(), colours[part], words.capitalised(part), base=starts.tolist())
        starts = starts + lengths
    for row, total in zip(rows, totals, strict=True):
        panel.note(words.duration(total), x=total / unit.size, y=row, xanchor="left", xshift=3)
    panel.xaxis["range"] = [0, 1.25 * max(totals) / unit.size]
    for part, title in OUTSIDE_A_SLOT.items():
        waits = [each.get(part, 0.0) for each in spent.seconds]
        if any(waits):
            unit = time_unit(waits)
            panel, rows = chart.rows(names, f"{title}, mean per job ({unit.name})")
            panel.bars(
                rows, [wait / unit.size for wait in waits], GREY, text=list(map(words.duration, waits))
            )
            panel.xaxis["range"] = [0, 1.25 * max(waits) / unit.size]
    return chart


def progress_figure(spent: timing.TimeSpent) -> Chart:
    """Jobs finished and calls throttled, over each run."""
    runs = spent.runs[:MOST_PANELS]
    frames = [timing.progress(run) for run in runs]
    title = "Jobs finished, with no record of calls"
    if throttled := [name_of(run) for run in runs if (run.metrics()["throttled_share"] or 0) > 0.01]:
        title = f"More than 1% of calls were throttled in {words.listed(throttled)}"
    elif any("throttled" in frame for frame in frames):
        title = "No run had more than 1% of its calls throttled"
    chart = Chart(title)
    top = 1.1 * max(frame.drop(columns="time_s").to_numpy().max() for frame in frames)
    clock = time_unit(frame.time_s.max() for frame in frames)
    for run, frame in zip(runs, frames, strict=True):
        panel = chart.panel(f"{name_of(run)} (jobs or calls a second)", height=90)
        for column, (name, colour) in PROGRESS_LINES.items():
            if column in frame and frame[column].any():
                panel.line((frame.time_s / clock.size).tolist(), frame[column].tolist(), colour, name)
        panel.yaxis["range"] = [0, top or 1]
    chart.panels[-1].name_x(f"Time ({clock.name})")
    return chart


def shapes_figure(shapes: Shapes) -> Chart:
    """Cumulative distributions, for the steps that take longest."""
    chart = Chart(shapes.finding)
    percentiles = (100 * SHARES).tolist()
    for shape in shapes.each[:MOST_PANELS]:
        data = np.quantile(shape.data, SHARES)
        unit = Unit("tokens", 1) if shape.is_cost else time_unit([data[-1]])
        how = f"{'fitted' if shape.fitted else 'stated'} {shape.model.shape()[0]}"
        panel = chart.panel(f"{shape.name}: {how}", f"{shape.samples:,} values ({unit.name})", 110)
        panel.line((data / unit.size).tolist(), percentiles, tint(GREY, 0.6), "Data", width=7)
        panel.line((shape.model.quantile(SHARES) / unit.size).tolist(), percentiles, BLUE, "Model", width=1.8)
        panel.yaxis["ticksuffix"] = "%"
        panel.xaxis["range"] = [0, 1.1 * data[-1] / unit.size or 1]
    return chart


def models_figure(cases: list[Case]) -> Chart:
    """For cases of one metric. Each run is a column, crossed by a line at what was measured."""
    chart = Chart(finding_for(cases))
    metric = cases[0].metric
    every_value = [
        value for c in cases for value in (c.simulated.high, c.measured or 0, *c.formulas.values())
    ]
    top = max(value for value in every_value if value < math.inf)
    unit = metric_unit(metric, [top])
    runs = "Simulated run (none of this kind was recorded)" if cases[0].measured is None else "Recorded run"
    panel = chart.panel(f"{METRICS[metric].label} ({unit.name})", runs, 230)
    formulas = list(dict.fromkeys(model for case in cases for model in case.formulas))
    for index, (model, (symbol, colour)) in enumerate(zip(formulas, FORMULA_MARKERS, strict=False)):
        xs = [place - 0.25 + 0.5 * index / len(formulas) for place in range(len(cases))]
        answers = [case.formulas.get(model, math.inf) / unit.size for case in cases]
        panel.points(xs, [answer if answer < math.inf else None for answer in answers], colour, model, symbol)
    for place, case in enumerate(cases):
        x = place + 0.25
        ends = [case.simulated.low / unit.size, case.simulated.high / unit.size]
        panel.line([x, x], ends, tint(BLUE, 0.3), width=10)
        panel.points([x], [case.simulated.mean / unit.size], BLUE, f"{SIMULATOR}, with its 90% interval")
        if case.measured is not None:
            panel.line(
                [place - 0.38, place + 0.38], [case.measured / unit.size] * 2, TEXT, "Measured", width=1.8
            )
    margin = max(0, 3 - len(cases)) / 2
    panel.xaxis.update(tickvals=list(range(len(cases))), ticktext=[plain(case.name, 14) for case in cases])
    panel.xaxis["range"] = [-0.5 - margin, len(cases) - 0.5 + margin]
    panel.yaxis["range"] = [0, 1.12 * top / unit.size or 1]
    return chart
