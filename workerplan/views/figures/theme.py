"""The one look of every figure. Blue stands against orange, and nothing is told by colour alone."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import plotly.graph_objects as go

INK, SOFT, RULE = "#1b2430", "#5b6675", "#e6e9ee"
BLUE, ORANGE, PLUM, SKY, GOLD, GREY = "#1d5fa8", "#dd7a1f", "#7b3f8c", "#6fb1e3", "#d9b13b", "#9aa4b1"
SERIES = (BLUE, ORANGE, PLUM, SKY, GOLD, GREY)
PALE_BLUE = "#e9f1fa"
WIDTH, TITLE_CHARACTERS = 900, 100

_AXIS = {
    "gridcolor": RULE,
    "linecolor": GREY,
    "zeroline": False,
    "automargin": True,
    "title": {"font": {"size": 12, "color": SOFT}, "standoff": 8},
    "tickfont": {"size": 12, "color": SOFT},
    "exponentformat": "none",
    "separatethousands": True,
}
TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": 'Inter, "Segoe UI", Lato, system-ui, sans-serif', "size": 13, "color": INK},
        "colorway": SERIES,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "xaxis": _AXIS | {"showgrid": False, "showline": True, "ticks": "outside", "tickcolor": GREY},
        "yaxis": _AXIS | {"ticklabelstandoff": 5},
        "hoverlabel": {"bgcolor": "white", "align": "left", "font": {"color": INK}},
    }
)


def plain(text: object, width: int = 0) -> str:
    """Text that Plotly shows as it is, wrapped at `width`. It would read tags, `%{}` and `$` as markup."""
    lines = textwrap.wrap(str(text), width) if width else [str(text)]
    escaped = "<br>".join(html.escape(line, quote=False) for line in lines)
    return escaped.replace("$", "&#36;").replace("%{", "%&#123;")


def tint(colour: str, opacity: float) -> str:
    return f"rgba({', '.join(str(int(colour[i : i + 2], 16)) for i in (1, 3, 5))}, {opacity})"


def time_unit(seconds: Iterable[float | None]) -> tuple[str, float]:
    """The unit in which to draw these times, and its length."""
    most = max((value for value in seconds if value and value < float("inf")), default=1.0)
    units = (("days", 86_400.0, 259_200), ("h", 3600.0, 14_400), ("min", 60.0, 300), ("s", 1.0, 2))
    return next(((name, size) for name, size, start in units if most >= start), ("ms", 0.001))


class Panel:
    """One pair of axes."""

    def __init__(self, chart: "Chart", number: int) -> None:
        self.chart, suffix = chart, str(number) if number > 1 else ""
        self.x, self.y = f"x{suffix}", f"y{suffix}"
        self.xaxis = chart.layout.setdefault(f"xaxis{suffix}", {"anchor": self.y})
        self.yaxis = chart.layout.setdefault(f"yaxis{suffix}", {"anchor": self.x, "rangemode": "tozero"})

    def label(self, x: str, y: str = "") -> None:
        """The vertical axis is named above the panel, where it reads level."""
        self.xaxis["title"] = {"text": plain(x)}
        if y:
            place = {"x": 0, "y": 1, "xref": f"{self.x} domain", "yref": f"{self.y} domain", "yshift": 6}
            self.note(y, **place, xanchor="left", yanchor="bottom", font={"size": 12.5, "color": INK})

    def add(self, kind: str, name: str = "", **trace: Any) -> None:
        """A named trace is in the legend once, however many panels it is in."""
        first = bool(name) and all(other["name"] != plain(name) for other in self.chart.traces)
        naming = {"name": plain(name), "showlegend": first, "legendgroup": name or None}
        self.chart.traces.append({"type": kind, "xaxis": self.x, "yaxis": self.y} | naming | trace)

    def line(self, x: Sequence[Any], y: Sequence[Any], colour: str, name: str = "", **line: Any) -> None:
        style = {"color": colour, "width": 2.2} | line
        self.add("scatter", name, x=list(x), y=list(y), mode="lines", line=style, yhoverformat=",.3~r")

    def band(self, x: Sequence[float], low: Sequence[Any], high: Sequence[Any], colour: str) -> None:
        known = [each for each in zip(x, low, high, strict=True) if each[1] is not None]
        outline = [(at, top) for at, _, top in known] + [(at, bottom) for at, bottom, _ in reversed(known)]
        fill = {"fill": "toself", "fillcolor": tint(colour, 0.2), "mode": "none", "hoverinfo": "skip"}
        self.add("scatter", x=[at for at, _ in outline], y=[value for _, value in outline], **fill)

    def note(self, text: str, **place: Any) -> None:
        note = {"text": plain(text), "showarrow": False, "font": {"size": 11.5, "color": SOFT}}
        self.chart.layout["annotations"].append(note | {"xref": self.x, "yref": self.y} | place)

    def shape(self, kind: str, **shape: Any) -> None:
        self.chart.layout["shapes"].append({"type": kind, "xref": self.x, "yref": self.y} | shape)

    def level(self, y: float, text: str) -> None:
        """A goal or a limit."""
        across = f"{self.x} domain"
        self.shape(
            "line", x0=0, x1=1, xref=across, y0=y, y1=y, line={"color": INK, "width": 1.2, "dash": "4px,3px"}
        )
        self.note(
            text, x=1, xref=across, y=y, xanchor="right", yanchor="bottom", bgcolor=tint("#ffffff", 0.7)
        )

    def mark(self, x: float, text: str = "", above: bool = False) -> None:
        up = f"{self.y} domain"
        self.shape(
            "line", x0=x, x1=x, yref=up, y0=0, y1=1, line={"color": INK, "width": 1, "dash": "2px,3px"}
        )
        if text:
            anchors = {"yanchor": "bottom"} if above else {"xanchor": "left", "yanchor": "top", "xshift": 2}
            self.note(text, x=x, y=1, yref=up, **anchors)

    def shade(self, start: float, end: float, colour: str = PALE_BLUE, name: str = "") -> None:
        span = {"x0": start, "x1": end, "yref": f"{self.y} domain", "y0": 0, "y1": 1}
        self.shape("rect", **span, fillcolor=colour, line={"width": 0}, layer="below")
        if name:
            self.key(name, colour)

    def key(self, name: str, colour: str) -> None:
        """An entry in the legend for something that is not a trace."""
        marker = {"symbol": "square", "size": 14, "color": colour, "line": {"color": GREY, "width": 0.5}}
        if all(trace["legendgroup"] != name for trace in self.chart.traces):
            self.add("scatter", name, x=[None], y=[None], mode="markers", marker=marker)


class Chart:
    """A title over a grid of panels, with the legend beneath."""

    def __init__(self, title: str, height: int, columns: int = 1, rows: int = 1, gap: float = 0.07) -> None:
        self.title, self.height = plain(title.removesuffix("."), TITLE_CHARACTERS), height
        self.traces: list[dict[str, Any]] = []
        self.layout: dict[str, Any] = {"annotations": [], "shapes": []}
        self.panels = [Panel(self, number + 1) for number in range(rows * columns)]
        row_gap = 75 / height
        wide, tall = (1 + gap) / columns, (1 + row_gap) / rows
        for index, panel in enumerate(self.panels):
            row, column = divmod(index, columns)
            panel.xaxis["domain"] = [column * wide, min(1.0, (column + 1) * wide - gap)]
            panel.yaxis["domain"] = [max(0.0, 1 - (row + 1) * tall + row_gap), 1 - row * tall]

    def figure(self, **layout: Any) -> go.Figure:
        top = 42 + 21 * (self.title.count("<br>") + 1)
        bottom = 50 + 36 * any(trace["showlegend"] for trace in self.traces)
        height = self.height + top + bottom
        title = {"text": self.title, "font": {"size": 16, "weight": 700}, "x": 0, "xref": "container"}
        frame = {
            "template": TEMPLATE,
            "width": WIDTH,
            "height": height,
            "margin": {"l": 44, "r": 16, "t": top, "b": bottom},
            "title": title
            | {"y": 1 - 20 / height, "yref": "container", "yanchor": "bottom" if top < 70 else "top"},
            "legend": {
                "orientation": "h",
                "x": 0,
                "traceorder": "normal",
                "y": -54 / self.height,
                "yanchor": "top",
            },
        }
        return go.Figure({"data": self.traces, "layout": frame | self.layout | layout})
