"""Figures for what-ifs: the input that matters most, the limits in order, and remedies."""

from typing import Any

from workerplan import words
from workerplan.analysis.gauges import CAUSES, gauges, main_cause, main_gauge
from workerplan.analysis.what_if.remedies import DO_NOTHING, Remedies
from workerplan.analysis.what_if.sensitivity import Limits, Sensitivity
from workerplan.planning.wording import cost_words
from workerplan.views.figures.chart import Chart
from workerplan.views.figures.theme import BLUE, GREY, ORANGE, SKY, metric_unit

MOST_CEILINGS = 8
BESIDE: dict[str, Any] = {"mode": "text", "textposition": "middle right", "hoverinfo": "skip"}
LONGEST_BAR = 4
"""A bar stops at this many times its reference, and its label gives the figure."""


def sensitivity_figure(sensitivity: Sensitivity) -> Chart:
    """For each input, a bar with less of it and a bar with more."""
    chart = Chart(sensitivity.finding)
    gauge = sensitivity.gauge
    present = gauge.value.mean if gauge.value else gauge.limit
    longest = LONGEST_BAR * max(present, gauge.limit)
    unit = metric_unit(gauge.metric, [present, gauge.limit])
    panel, rows = chart.rows(list(sensitivity.swings), f"{gauge.label} ({unit.name})", bars=2)
    reach = max(present, gauge.limit)
    for side, (direction, colour) in enumerate((("less", SKY), ("more", BLUE))):
        lengths = []
        texts = []
        for pair in sensitivity.swings.values():
            reading = gauge.of(pair[side])
            lengths.append(min(longest, reading.value.mean) if reading.value else longest)
            texts.append(reading.reading())
            if pair[side].meets_goal != sensitivity.base.meets_goal:
                cause = main_cause(pair[side])
                texts[-1] = f"<b>{texts[-1]} {f'✕ {CAUSES[cause]}' if cause else '✓'}</b>"
        name = f"{words.percent(sensitivity.change)} {direction}"
        panel.bars(
            [row + side for row in rows], [length / unit.size for length in lengths], colour, name, text=texts
        )
        reach = max(reach, *lengths)
    panel.mark_rows(gauge.limit / unit.size, rows, bars=2)
    chart.key(f"The goal, {gauge.format(gauge.limit)}", glyph="│")
    panel.xaxis["range"] = [0, 1.9 * reach / unit.size or 1]
    return chart


def limits_figure(limits: Limits) -> Chart:
    """A bar for each resource, in the order in which growth fills them."""
    shown = limits.each[:MOST_CEILINGS]
    chart = Chart(limits.finding)
    longest = min(shown[-1].growth, LONGEST_BAR * max(shown[0].growth, 1))
    panel, rows = chart.rows([limit.label for limit in shown], "The load that fills it (× this load)")
    for row, limit in zip(rows, shown, strict=True):
        name = "Rises with the fleet" if limit.fleet else "Shared, whatever the fleet"
        text = f"{words.times(limit.growth)} this load"
        if limit.growth > longest:
            text = f"▶ {words.times(limit.growth)}, off the scale"
        length = min(longest, limit.growth)
        panel.bars([row], [length], SKY if limit.fleet else BLUE, name)
        panel.add("scatter", x=[max(length, 1)], y=[row], text=[f" {text}"], **BESIDE)
    panel.mark_rows(1, rows)
    chart.key("This load, at the worst time", glyph="│")
    panel.xaxis["range"] = [0, 1.8 * max(longest, 1)]
    return chart


def remedies_figure(remedies: Remedies) -> Chart:
    """What each remedy leaves of the worst miss, with its cost and its verdict."""
    options = remedies.ranked | {DO_NOTHING: remedies.base}
    chart = Chart(remedies.finding)
    missed = [gauge for gauge in gauges(remedies.base) if not gauge.met]
    gauge = max(missed, key=lambda each: each.ratio, default=main_gauge(remedies.base))
    readings = [gauge.of(option) for option in options.values()]
    longest = max([1.5 * gauge.limit, *(each.value.mean for each in readings if each.value)]) or 0.01
    unit = metric_unit(gauge.metric, [longest])
    names = [f"{name} ({cost_words(option)})" for name, option in options.items()]
    panel, rows = chart.rows(names, f"{gauge.label} ({unit.name})")
    for row, option, reading in zip(rows, options.values(), readings, strict=True):
        length = reading.value.mean if reading.value else longest
        colour = BLUE
        text = f"<b>{reading.reading()} ✓ meets the goal</b>"
        if cause := main_cause(option):
            colour = GREY if option is remedies.base else ORANGE
            text = f"{reading.reading()} ✕ {CAUSES[cause]}"
        panel.bars([row], [length / unit.size], colour)
        panel.add("scatter", x=[max(length, gauge.limit) / unit.size], y=[row], text=[f" {text}"], **BESIDE)
    panel.mark_rows(gauge.limit / unit.size, rows)
    chart.key(f"The goal, {gauge.format(gauge.limit)}", glyph="│")
    panel.xaxis["range"] = [0, 2.6 * longest / unit.size]
    return chart
