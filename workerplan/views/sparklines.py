"""Small pictures of a series over time, in plain SVG: they redraw at once, and need no script."""

from collections.abc import Sequence

from markupsafe import Markup

from workerplan import words
from workerplan.analysis.timelines import AVERAGED, Series
from workerplan.views.figures.theme import BLUE, ORANGE, TEXT, tint
from workerplan.views.html import tag

SIZE = 100
"""The width and the height, in the picture's own units. CSS stretches it."""
HEADROOM = 1.1
NEAR_LIMIT = 0.98


def sparklines(every: Sequence[Series]) -> Markup:
    """The series side by side."""
    drawn = tag("div.sparks", *map(_sparkline, every))
    if any(series.averaged for series in every):
        drawn += tag("small", f"{AVERAGED}.")
    return drawn


def _sparkline(series: Series) -> Markup:
    peak = max(series.values)
    top = HEADROOM * max(peak, series.limit or 0) or 1
    start_s = series.times_s[0]
    length_s = series.times_s[-1] - start_s or 1

    def across(time_s: float) -> str:
        return f"{SIZE * (time_s - start_s) / length_s:.1f}"

    def height(value: float) -> str:
        return f"{SIZE * (1 - value / top):.1f}"

    points = " ".join(
        f"{across(time_s)},{height(value)}"
        for time_s, value in zip(series.times_s, series.values, strict=True)
    )
    reached = peak
    reading = f"peak {series.format(peak)}"
    if series.is_quota:
        reached = sum(series.values) / len(series.values)
        reading = f"mean {series.format(reached)}"
    colour = BLUE
    shapes = []
    if series.limit:
        reading += f", {series.limit_words}"
        level = height(series.limit)
        shapes.append(tag("path", d=f"M0,{level}H{SIZE}", stroke=TEXT, style="stroke-dasharray: 4 3"))
        if reached >= NEAR_LIMIT * series.limit:
            colour = ORANGE
    shapes.append(tag("polygon", points=f"0,{SIZE} {points} {SIZE},{SIZE}", fill=tint(colour, 0.18)))
    shapes.append(tag("polyline", points=points, fill="none", stroke=colour, style="stroke-width: 1.6"))
    picture = tag("svg", *shapes, viewBox=f"0 0 {SIZE} {SIZE}", preserveAspectRatio="none", role="img")
    ends = tag("div.ends", tag("span", "0"), tag("span", words.duration(length_s)))
    return tag("div.spark", tag("b", series.title), tag("small", reading), picture, ends)
