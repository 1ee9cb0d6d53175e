"""Figures for what-ifs: sensitivity, ceilings, remedies, and timelines through an event."""

import plotly.graph_objects as go

from workerplan import words
from workerplan.analysis.base import gauge_like, gauges, headline
from workerplan.analysis.drilling import Drill
from workerplan.analysis.fleets import CAUSES, main_cause
from workerplan.analysis.influence import Limits, Sensitivity
from workerplan.analysis.knobs import main_downstreams
from workerplan.analysis.remedying import Remedies
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.views.figures.fleets import unit_of
from workerplan.views.figures.theme import BLUE, GREY, ORANGE, PLUM, SKY, Chart, Panel, plain, time_unit

MOST_CEILINGS = 8


def name_rows(panel: Panel, names: list[str], shown: bool = True) -> list[int]:
    """Rows from the top down. They are numbered, so that two with one name stay apart."""
    rows = list(range(len(names)))
    panel.yaxis.update(
        tickvals=rows, ticktext=[plain(name, 42) + "  " for name in names], showticklabels=shown
    )
    panel.yaxis.update(
        range=[len(names) - 0.5, -0.5], showgrid=False, tickfont={"size": 13, "color": "#1b2430"}
    )
    return rows


def bars(
    panel: Panel, rows: list[int], values: list[float], texts: list[str], name: str = "", **bar: object
) -> None:
    labels = {"text": texts, "textposition": "outside", "cliponaxis": False, "constraintext": "none"}
    panel.add("bar", name, y=rows, x=values, orientation="h", hoverinfo="skip", **labels | bar)


def sensitivity_figure(found: Sensitivity) -> go.Figure:
    chart, gauge = Chart(found.finding, 46 * len(found.swings)), found.gauge
    panel = chart.panels[0]
    rows = name_rows(panel, list(found.swings))
    middle = gauge.value.mean if gauge.value else gauge.limit
    most = 4 * max(middle, gauge.limit)
    unit, size = unit_of(gauge.metric, [middle, gauge.limit])
    reach = [middle, gauge.limit]

    def read(each: Prediction) -> tuple[float, str]:
        value, cause = gauge_like(gauge, each).value, main_cause(each)
        text = gauge_like(gauge, each).reading()
        if each.meets_goal != found.base.meets_goal:
            text = f"<b>{text}  {f'✕ {CAUSES[cause]}' if cause else '✓ meets the goal'}</b>"
        reach.append(min(most, value.mean) if value else most)
        return (reach[-1] - middle) / size, text

    for side, (word, colour) in enumerate((("less", SKY), ("more", BLUE))):
        lengths, texts = zip(*(read(pair[side]) for pair in found.swings.values()), strict=True)
        name = f"{words.percent(found.change)} {word}"
        bars(
            panel,
            rows,
            list(lengths),
            list(texts),
            name,
            base=middle / size,
            marker={"color": colour},
            textfont={"size": 12},
        )
    panel.mark(middle / size, "now", above=True)
    panel.mark(gauge.limit / size, "goal", above=True)
    pad = 0.4 * (max(reach) - min(reach)) or 1
    panel.xaxis["range"] = [(min(reach) - pad) / size, (max(reach) + pad) / size]
    panel.label(f"{gauge.label} ({unit})")
    return chart.figure(barmode="group", bargap=0.25)


def limits_figure(found: Limits) -> go.Figure:
    """A ceiling far above the others is cut short; its label gives the figure."""
    ceilings = found.ceilings[:MOST_CEILINGS]
    chart = Chart(found.finding, 34 * len(ceilings) + 10)
    panel = chart.panels[0]
    most = min(ceilings[-1].jobs_per_s, 5 * max(ceilings[0].jobs_per_s, found.needed_per_s))
    unit, size = ("s", 1) if most >= 2 else ("min", 60) if most >= 2 / 60 else ("h", 3600)
    rows = name_rows(panel, [ceiling.label for ceiling in ceilings])
    for name, colour, own in (("Rises with the fleet", SKY, True), ("Fixed by a downstream", BLUE, False)):
        some = {
            r: c for r, c in zip(rows, ceilings, strict=True) if (c.kind in ("slots", "cpu", "pace")) == own
        }
        texts = [f"{'▸▸ ' * (c.jobs_per_s > most)}{words.rate(c.jobs_per_s)}" for c in some.values()]
        if some:
            lengths = [min(most, c.jobs_per_s) * size for c in some.values()]
            bars(panel, list(some), lengths, texts, name, marker={"color": colour}, width=0.62)
    if found.needed_per_s:
        panel.mark(found.needed_per_s * size, f"needed: {words.rate(found.needed_per_s)}", above=True)
    panel.xaxis["range"] = [0, 1.18 * max(most, found.needed_per_s) * size]
    panel.label(f"Most jobs that it allows (per {unit})")
    return chart.figure(barmode="overlay", bargap=0.35)


def remedies_figure(found: Remedies) -> go.Figure:
    options = found.ranked | {"Do nothing": found.base}
    chart = Chart(found.finding, 34 * len(options), columns=3, gap=0.04)
    shown = {gauge.metric: gauge for gauge in gauges(found.base) if "(" not in gauge.label}
    columns = (shown["avoidable_failed_share"], shown["throttled_share"], headline(found.base))
    names = [f"{'✓' if each.meets_goal else '✕'} {name}" for name, each in options.items()]
    colours = [
        BLUE if each.meets_goal else GREY if each is found.base else ORANGE for each in options.values()
    ]
    for panel, gauge in zip(chart.panels, columns, strict=True):
        rows = name_rows(panel, names, shown=panel is chart.panels[0])
        means = [
            value.mean if (value := gauge_like(gauge, each).value) else None for each in options.values()
        ]
        most = max([gauge.limit, *filter(None, means)]) or 0.01
        unit, size = unit_of(gauge.metric, [most])
        texts = ["unbounded" if mean is None else words.metric(gauge.metric, mean) for mean in means]
        lengths = [(most if mean is None else mean) / size for mean in means]
        places = ["inside" if length > 0.45 * most / size else "outside" for length in lengths]
        labels = {"textposition": places, "textfont": {"size": 12}, "insidetextfont": {"color": "white"}}
        bars(panel, rows, lengths, texts, "", marker={"color": colours}, textangle=0, **labels)
        panel.mark(gauge.limit / size, f"goal {words.metric(gauge.metric, gauge.limit)}", above=True)
        panel.xaxis["range"] = [0, 1.1 * most / size]
        panel.label(f"{gauge.label} ({unit})")
    chart.panels[0].key("✓ Meets the goal", BLUE)
    chart.panels[0].key("✕ Misses it", ORANGE)
    return chart.figure(bargap=0.35)


def drill_figure(drill: Drill) -> go.Figure:
    frame, scenario = drill.timeline, drill.prediction.scenario
    system = System.of(scenario)
    called = main_downstreams(system)
    chart = Chart(drill.finding, 310 if called else 130, columns=2, rows=2 if called else 1)
    unit, size = time_unit([frame.time_s.max()])
    times = (frame.time_s / size).round(4).tolist()
    age_unit, age_size = time_unit([frame.oldest_s.max()])
    backlog, oldest, *others = chart.panels
    backlog.line(times, frame.backlog.tolist(), BLUE)
    backlog.yaxis["rangemode"] = "normal" if frame.backlog.min() else "tozero"
    oldest.line(times, (frame.oldest_s / age_size).tolist(), BLUE)
    titles = ["Backlog (jobs)", f"Age of the oldest waiting job ({age_unit})"]
    if called:
        calls, connections = others
        name = called[0]
        sent = frame[f"{name}.calls_per_s"]
        calls.line(times, sent.tolist(), BLUE)
        if (throttled := frame[f"{name}.throttled_per_s"]).any():
            calls.line(times, throttled.tolist(), ORANGE, "Calls throttled")
        limit = next((c for c in system.binding() if c.resource == name and c.limit and c.limit.rate), None)
        if limit:
            allowed = limit.jobs_per_s * system.per_job.calls[name]
            calls.level(allowed, f"limit {words.rate(allowed)}")
            calls.yaxis["range"] = [0, 1.25 * max(allowed, sent.max())]
        pooled = next((n for n in called if scenario.downstream[n].connections), name)
        held = frame[f"{pooled}.connections"]
        connections.line(times, held.tolist(), PLUM, shape="hv", width=1.6)
        if cap := scenario.downstream[pooled].usable_connections:
            connections.level(cap, f"limit {cap:,}")
            connections.yaxis["range"] = [0, 1.25 * max(cap, held.max())]
        titles += [f"Calls to {name} (per s)", f"Connections to {pooled}"]
    for index, (panel, title) in enumerate(zip(chart.panels, titles, strict=True)):
        panel.shade(0, drill.lasts_s / size, "#f0f2f5", "While it lasts")
        panel.label(f"Time from the event ({unit})" if index >= len(titles) - 2 else "", title)
    return chart.figure()
