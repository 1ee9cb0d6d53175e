"""Figures of arithmetic and of evidence: the estimate, where time went, fits against data, and the models."""

import math

import numpy as np
import plotly.graph_objects as go

from workerplan import words
from workerplan.analysis import timing
from workerplan.analysis.estimating import Estimate
from workerplan.analysis.evidence import name_of
from workerplan.analysis.formulas import SIMULATOR, THROUGHPUT, Case, finding_for
from workerplan.analysis.shapes import SHARES, Shapes
from workerplan.views.figures.theme import (
    BLUE,
    GOLD,
    GREY,
    INK,
    ORANGE,
    PLUM,
    SKY,
    Chart,
    plain,
    time_unit,
    tint,
)
from workerplan.views.figures.whatifs import bars, name_rows

MOST_PANELS = 6
PART_COLOURS = {
    timing.CPU: INK,
    timing.CONNECTION: PLUM,
    timing.REST: GREY,
    timing.REJECTED: ORANGE,
}
CALL_COLOURS = (BLUE, SKY, "#3f8f96", "#b9d7f0")


def estimate_figure(found: Estimate) -> go.Figure:
    chart, ceiling = Chart(found.finding, 230), found.ceiling
    panel, slots = chart.panels[0], found.fleet.slots if found.fleet else found.least_slots
    knee = ceiling.jobs_per_s * found.job_s if ceiling else math.inf
    end = max(4.0, 1.3 * max(slots, knee) if knee < 5 * slots else 2.0 * slots)
    xs = [0.0, min(knee, end), end]
    panel.line(xs, [min(x, knee) / found.job_s for x in xs], BLUE, "Slots ÷ time per job, up to the ceiling")
    panel.level(found.needed_per_s, f"needed: {words.rate(found.needed_per_s)}")
    if ceiling and knee < end:
        panel.level(ceiling.jobs_per_s, f"{ceiling.label} allows {words.rate(ceiling.jobs_per_s, 'jobs')}")
    if found.fleet:
        panel.shade(
            found.least_slots, max(found.least_slots, min(knee, end)), name="Between floor and ceiling"
        )
        panel.mark(slots, str(found.fleet), above=True)
    panel.label("Slots in all", "Jobs per s")
    panel.xaxis["range"] = [0, end]
    panel.yaxis["range"] = [0, 1.2 * max(found.needed_per_s, min(end, knee) / found.job_s)]
    return chart.figure()


def time_figure(found: timing.TimeSpent) -> go.Figure:
    chart = Chart(found.finding, 40 * len(found.runs) + 10, columns=3)
    queue, working, backoff = chart.panels
    for panel, domain in zip(chart.panels, ([0, 0.2], [0.25, 0.75], [0.8, 1]), strict=True):
        panel.xaxis["domain"] = domain
        rows = name_rows(panel, [name_of(run) for run in found.runs], shown=panel is queue)
    outside = {timing.QUEUE: (queue, "In the queue"), timing.BACKOFF: (backoff, "Waiting to be retried")}
    for part, (panel, title) in outside.items():
        waits = [each.get(part, 0.0) for each in found.seconds]
        unit, size = time_unit(waits)
        texts = [words.duration(wait) if wait else "–" for wait in waits]
        bars(panel, rows, [wait / size for wait in waits], texts, marker={"color": "#cfd5dd"})
        panel.label(f"Mean per job ({unit})", title)
        panel.xaxis["range"] = [0, 1.6 * max(waits) / size or 1]

    totals = [sum(s for part, s in each.items() if part not in outside) for each in found.seconds]
    unit, size = time_unit(totals)
    parts = list(dict.fromkeys(part for each in found.seconds for part in each if part not in outside))
    calls = [part for part in parts if part not in PART_COLOURS]
    colours = {
        part: CALL_COLOURS[index % len(CALL_COLOURS)] for index, part in enumerate(calls)
    } | PART_COLOURS
    for part in (part for part in colours if part in parts):
        lengths = [each.get(part, 0.0) / size for each in found.seconds]
        hover = {"hovertemplate": f"{plain(part)}: %{{x:,.3~r}} {unit}<extra></extra>"}
        working.add("bar", part, y=rows, x=lengths, orientation="h", marker={"color": colours[part]}, **hover)
    for row, total in zip(rows, totals, strict=True):
        working.note(
            words.duration(total), x=total / size, y=row, xanchor="left", xshift=3, font={"size": 13}
        )
    working.label(f"Mean per job ({unit})", "Running, over all its attempts")
    working.xaxis["range"] = [0, 1.15 * max(totals) / size]
    return chart.figure(barmode="stack", bargap=0.35)


def progress_figure(found: timing.TimeSpent) -> go.Figure:
    runs = found.runs[:MOST_PANELS]
    frames = [timing.progress(run) for run in runs]
    throttled = [name_of(run) for run in runs if (run.metrics()["throttled_share"] or 0) > 0.01]
    title = f"More than 1% of calls were throttled in {words.listed(throttled)}"
    calm = "No run had more than 1% of its calls throttled" if any("throttled" in f for f in frames) else ""
    columns = len(runs) if len(runs) <= 4 else 3
    rows = math.ceil(len(runs) / columns)
    chart = Chart(
        title if throttled else calm or "Jobs finished, with no record of calls",
        245 * rows - 75,
        columns,
        rows,
        0.05,
    )
    top = 1.1 * max(frame.drop(columns="time_s").to_numpy().max() for frame in frames)
    series = {
        "succeeded": ("Jobs succeeded", BLUE),
        "failed": ("Jobs failed", PLUM),
        "throttled": ("Calls throttled", ORANGE),
    }
    for panel, run, frame in zip(chart.panels, runs, frames, strict=False):
        unit, size = time_unit([frame.time_s.max()])
        for column, (name, colour) in series.items():
            if column in frame and frame[column].any():
                dash = "dash" if column == "failed" else "solid"
                panel.line((frame.time_s / size).tolist(), frame[column].tolist(), colour, name, dash=dash)
        panel.label(f"Time ({unit})", f"{name_of(run)} (per s)")
        panel.yaxis["range"] = [0, top or 1]
    return chart.figure()


def shapes_figure(found: Shapes) -> go.Figure:
    """Cumulative distributions, for the steps that take longest."""
    longest = found.each[:MOST_PANELS]
    columns = min(3, len(longest))
    rows = math.ceil(len(longest) / columns)
    chart, below = Chart(found.finding, 265 * rows - 75, columns, rows), (100 * SHARES).tolist()
    for panel, each in zip(chart.panels, longest, strict=False):
        data = np.quantile(each.data, SHARES)
        unit, size = ("cost", 1.0) if each.name.endswith("cost") else time_unit([data[-1]])
        panel.line((data / size).tolist(), below, tint(GREY, 0.6), "Data", width=7)
        panel.line((each.model.quantile(SHARES) / size).tolist(), below, BLUE, "Model", width=1.8)
        how = f"{'fitted' if each.fitted else 'stated'} {each.model.shape()[0]}"
        panel.label(f"{each.samples:,} values ({unit})", f"{each.name}: {how}")
        panel.yaxis["ticksuffix"] = "%"
        panel.xaxis["range"] = [0, 1.1 * data[-1] / size or 1]
    return chart.figure()


def models_figure(cases: list[Case]) -> go.Figure:
    """For cases of one metric. Each run is a column, crossed by a line at what was measured."""
    chart = Chart(finding_for(cases), 240)
    panel, places = chart.panels[0], range(len(cases))
    values = [
        v for c in cases for v in (c.simulated.high, c.measured or 0, *c.formulas.values()) if v < math.inf
    ]
    unit, size = ("per s", 1.0) if cases[0].metric == THROUGHPUT else time_unit(values)
    models = [*dict.fromkeys(model for case in cases for model in case.formulas), SIMULATOR]
    looks = [("square", GREY), ("diamond", GOLD), ("triangle-up", PLUM)]
    for index, model in enumerate(models):
        xs = [place + 0.5 * (index / (len(models) - 1) - 0.5) for place in places]
        symbol, colour = ("circle", BLUE) if model == SIMULATOR else looks[index]
        ys = [case.formulas.get(model, case.simulated.mean) / size for case in cases]
        marks = {
            "mode": "markers",
            "marker": {"symbol": symbol, "size": 11, "color": colour},
            "yhoverformat": ",.3~r",
        }
        panel.add(
            "scatter", model, x=xs, y=[y if y < math.inf else None for y in ys], hoverinfo="y+name", **marks
        )
    for x, case in zip(xs, cases, strict=True):
        span = {"y0": case.simulated.low / size, "y1": case.simulated.high / size, "layer": "below"}
        panel.shape("rect", x0=x - 0.04, x1=x + 0.04, **span, fillcolor=tint(BLUE, 0.2), line={"width": 0})
    panel.key("Its 90% interval", tint(BLUE, 0.2))
    for place, case in zip(places, cases, strict=True):
        if case.measured is not None:
            panel.line([place - 0.38, place + 0.38], [case.measured / size] * 2, INK, "Measured", width=1.8)
    margin = max(0, 3 - len(cases)) / 2
    panel.xaxis.update(tickvals=list(places), ticktext=[plain(case.name) for case in cases])
    panel.xaxis["range"] = [-0.5 - margin, len(cases) - 0.5 + margin]
    panel.yaxis["range"] = [0, 1.12 * max(values) / size or 1]
    what = "Jobs succeeding" if cases[0].metric == THROUGHPUT else "Mean wait"
    panel.label(
        "Simulated run (none of this shape was recorded)" if cases[0].measured is None else "Recorded run",
        f"{what} ({unit})",
    )
    return chart.figure()
