"""The one look of every figure.

The background is transparent and every colour is a mid-tone, so one figure reads on a light page and on a dark
one. Blue stands against orange, and nothing is told by colour alone.
"""

import html
import math
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from workerplan.metrics import METRICS

TEXT = "#727d8c"
BLUE = "#2f7fd1"
ORANGE = "#dd7a1f"
PLUM = "#a565b8"
SKY = "#7db8e6"
TEAL = "#3f9aa1"
GOLD = "#c9a227"
GREY = "#939daa"
SERIES = (BLUE, TEAL, PLUM, GOLD, SKY, GREY)
TRANSPARENT = "rgba(0, 0, 0, 0)"


def tint(colour: str, opacity: float) -> str:
    """A colour such as "#2f7fd1", with the page showing through."""
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red}, {green}, {blue}, {opacity})"


_AXIS = {
    "gridcolor": tint(GREY, 0.22),
    "linecolor": GREY,
    "zeroline": False,
    "automargin": True,
    "fixedrange": True,
    "title": {"font": {"size": 12}, "standoff": 6},
    "tickfont": {"size": 12},
    "exponentformat": "none",
    "separatethousands": True,
}
TEMPLATE = {
    "layout": {
        "font": {"family": 'Inter, "Segoe UI", Lato, system-ui, sans-serif', "size": 13, "color": TEXT},
        "colorway": SERIES,
        "paper_bgcolor": TRANSPARENT,
        "plot_bgcolor": TRANSPARENT,
        "xaxis": _AXIS | {"showgrid": False, "showline": True, "ticks": "outside", "tickcolor": GREY},
        "yaxis": _AXIS | {"ticklabelstandoff": 5},
        "hoverlabel": {"bgcolor": "white", "align": "left", "font": {"color": "#1b2430"}},
    }
}


def plain(text: object, width: int = 0) -> str:
    """Text that Plotly shows as it is, wrapped at `width`. It would read tags, `%{}` and `$` as markup."""
    lines = textwrap.wrap(str(text), width) if width else [str(text)]
    escaped = "<br>".join(html.escape(line, quote=False) for line in lines)
    return escaped.replace("$", "&#36;").replace("%{", "%&#123;")


class Unit(NamedTuple):
    """What an axis counts in. Divide a value by `size` to draw it."""

    name: str
    size: float


def time_unit(seconds: Iterable[float | None]) -> Unit:
    """The unit in which to draw these times."""
    longest = max((value for value in seconds if value and value < math.inf), default=1.0)
    for name, size, from_s in (("days", 86_400, 259_200), ("h", 3600, 14_400), ("min", 60, 300), ("s", 1, 2)):
        if longest >= from_s:
            return Unit(name, size)
    return Unit("ms", 0.001)


def rate_unit(per_s: Iterable[float | None], noun: str) -> Unit:
    """The unit in which to draw these rates, such as "jobs/min"."""
    highest = max((value for value in per_s if value and value < math.inf), default=2.0)
    for period, period_s in (("s", 1), ("min", 60)):
        if highest * period_s >= 2:
            return Unit(f"{noun}/{period}", 1 / period_s)
    return Unit(f"{noun}/h", 1 / 3600)


def metric_unit(metric: str, values: Iterable[float | None]) -> Unit:
    """The unit in which to draw these values of a metric."""
    match METRICS[metric].unit:
        case "seconds":
            return time_unit(values)
        case "share":
            return Unit("%", 0.01)
        case "per second":
            return rate_unit(values, METRICS[metric].noun)
    return Unit("count", 1)
