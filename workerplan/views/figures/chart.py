"""A figure as a title, a legend and a column of panels.

On a page, the title and the legend are HTML, so that they wrap, and Plotly draws the panels at the page's width.

    chart = Chart("The queue empties in ten minutes")
    panel = chart.panel("Jobs in the queue", x="Time (min)")
    panel.line([0, 10], [600, 0], BLUE)
"""

import json
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from workerplan.views.figures.labels import Label, label_offsets
from workerplan.views.figures.theme import BLUE, GREY, TEMPLATE, TEXT, plain, tint

PHONE_CHARACTERS = 46
"""How much text fits across a panel on a phone."""
TITLE_CHARACTERS = 75
PHONE_PX = 290
CHARACTER_PX = PHONE_PX / PHONE_CHARACTERS
LINE_PX = 17
AXIS_PX = 26
LEGEND_PX = 60


class Key(NamedTuple):
    """An entry of the legend."""

    colour: str
    glyph: str


class Panel:
    """One pair of axes, named above, where the name reads level."""

    def __init__(self, chart: "Chart", title: str, x_title: str, height: int) -> None:
        self.chart = chart
        self.height = height
        self.suffix = str(len(chart.panels) + 1) if chart.panels else ""
        self.x = f"x{self.suffix}"
        self.y = f"y{self.suffix}"
        self.xaxis: dict[str, Any] = {"anchor": self.y}
        self.yaxis: dict[str, Any] = {"anchor": self.x, "rangemode": "tozero"}
        self.above_px = 12 + LINE_PX * _line_count(title)
        self._above: list[dict[str, Any]] = []
        self._levels: list[float] = []
        self.name_x(x_title)
        if title:
            corner = {"x": 0, "y": 1, "xref": f"{self.x} domain", "yref": f"{self.y} domain"}
            font = {"size": 12.5, "weight": 700}
            self.note(title, **corner, xanchor="left", yanchor="bottom", yshift=4, font=font)
            self._above.append(chart.annotations[-1])

    def add(self, kind: str, name: str = "", **trace: Any) -> None:
        """Add a Plotly trace."""
        placed = {"type": kind, "xaxis": self.x, "yaxis": self.y, "name": plain(name), "showlegend": False}
        self.chart.traces.append(placed | trace)

    def line(self, x: Sequence[Any], y: Sequence[Any], colour: str, name: str = "", **line: Any) -> None:
        """A line. With a name, it is in the legend."""
        style = {"color": colour, "width": 2.2} | line
        self.add("scatter", name, x=list(x), y=list(y), mode="lines", line=style, yhoverformat=",.3~r")
        self.chart.key(name, colour, "┅" if line.get("dash") else "━")

    def points(
        self,
        x: Sequence[Any],
        y: Sequence[Any],
        colour: str,
        name: str = "",
        symbol: str = "circle",
        **trace: Any,
    ) -> None:
        """Markers. With a name, they are in the legend."""
        if not len(x):
            return
        marker = {"symbol": symbol, "size": 10, "color": colour}
        looks = {"mode": "markers", "marker": marker, "cliponaxis": False, "yhoverformat": ",.3~r"}
        self.add("scatter", name, x=list(x), y=list(y), **looks | trace)
        self.chart.key(name, colour, GLYPHS[symbol])

    def band(self, x: Sequence[float], low: Sequence[Any], high: Sequence[Any], colour: str) -> None:
        """An interval around a line. Points with no value are left out."""
        known = [point for point in zip(x, low, high, strict=True) if point[1] is not None]
        outline = [(at, top) for at, _, top in known] + [(at, bottom) for at, bottom, _ in reversed(known)]
        fill = {"fill": "toself", "fillcolor": tint(colour, 0.2), "mode": "none", "hoverinfo": "skip"}
        self.add("scatter", x=[at for at, _ in outline], y=[value for _, value in outline], **fill)

    def note(self, text: str, **place: Any) -> None:
        """Text, at data coordinates unless `place` says otherwise."""
        note = {
            "text": plain(text, PHONE_CHARACTERS),
            "showarrow": False,
            "align": "left",
            "font": {"size": 12},
        }
        self.chart.annotations.append(note | {"xref": self.x, "yref": self.y} | place)

    def shape(self, kind: str, **shape: Any) -> None:
        """Add a Plotly shape."""
        self.chart.shapes.append({"type": kind, "xref": self.x, "yref": self.y} | shape)

    def level(self, y: float, text: str) -> None:
        """A horizontal line, for a goal or a limit."""
        self._levels.append(y)
        across = f"{self.x} domain"
        self.shape(
            "line", x0=0, x1=1, xref=across, y0=y, y1=y, line={"color": TEXT, "width": 1.4, "dash": "4px,3px"}
        )
        self.note(text, x=1, xref=across, y=y, xanchor="right", yanchor="bottom")

    def mark(self, x: float, text: str = "", side: Literal["left", "right"] = "right") -> None:
        """A vertical line, with its label on one `side`."""
        upright = f"{self.y} domain"
        self.shape(
            "line", x0=x, x1=x, yref=upright, y0=0, y1=1, line={"color": TEXT, "width": 1, "dash": "2px,3px"}
        )
        if text:
            anchor = "left" if side == "right" else "right"
            self.note(text, x=x, y=1, yref=upright, xanchor=anchor, yanchor="top")

    def edge(self, x: float, text: str, side: Literal["left", "right"]) -> None:
        """A vertical line, and what lies to one `side` of it, on a row above the plot. It needs the axis's range."""
        self.mark(x)
        for note in self._above:
            note["yshift"] += LINE_PX
        self.above_px += LINE_PX
        share = _share(x, self.xaxis)
        width = len(text) / PHONE_CHARACTERS
        if side == "left":
            place = {"x": share, "xanchor": "right"} if width <= share else {"x": 0, "xanchor": "left"}
        else:
            place = {"x": share, "xanchor": "left"} if width <= 1 - share else {"x": 1, "xanchor": "right"}
        self.note(
            text, **place, xref=f"{self.x} domain", y=1, yref=f"{self.y} domain", yanchor="bottom", yshift=2
        )
        self._above.append(self.chart.annotations[-1])

    def label(self, points: Sequence[tuple[float, float, str]]) -> None:
        """Tie a label to each point, clear of the others and of any level. It needs both axes' ranges."""
        spots = [
            Label(
                PHONE_PX * _share(x, self.xaxis),
                self.height * _share(y, self.yaxis),
                CHARACTER_PX * len(text),
            )
            for x, y, text in points
        ]
        levels = [self.height * _share(y, self.yaxis) for y in self._levels]
        offsets = label_offsets(spots, levels, PHONE_PX, self.height)
        leader = {"showarrow": True, "arrowhead": 0, "arrowwidth": 1, "arrowcolor": GREY, "standoff": 5}
        for (x, y, text), (right_px, up_px) in zip(points, offsets, strict=True):
            self.note(text, x=x, y=y, ax=right_px, ay=-up_px, borderpad=0, **leader)

    def mark_rows(self, x: float, rows: Sequence[float], bars: int = 1) -> None:
        """A vertical line across the bars of each row, which leaves their names clear."""
        for row in rows:
            self.shape(
                "line", x0=x, x1=x, y0=row - 0.55, y1=row + bars - 0.45, line={"color": TEXT, "width": 2}
            )

    def shade(self, start: float, end: float, name: str, colour: str = BLUE) -> None:
        """A stretch of the horizontal axis."""
        span = {"x0": start, "x1": end, "yref": f"{self.y} domain", "y0": 0, "y1": 1}
        self.shape("rect", **span, fillcolor=tint(colour, 0.14), line={"width": 0}, layer="below")
        self.chart.key(name, tint(colour, 0.3))

    def name_x(self, title: str) -> None:
        """Name the horizontal axis."""
        self.xaxis["title"] = {"text": plain(title, PHONE_CHARACTERS)}
        self.below_px = AXIS_PX + LINE_PX * _line_count(title) + 6 * bool(title)

    def bars(
        self, rows: Sequence[float], values: Sequence[float], colour: Any, name: str = "", **bar: Any
    ) -> None:
        """Horizontal bars, in the rows that `Chart.rows` made."""
        looks = {"orientation": "h", "width": 0.8, "marker": {"color": colour, "line": {"width": 0}}}
        labels = {
            "textposition": "outside",
            "cliponaxis": False,
            "constraintext": "none",
            "hoverinfo": "skip",
        }
        self.add("bar", name, y=list(rows), x=list(values), **looks | labels | bar)
        self.chart.key(name, colour)


GLYPHS = {"circle": "●", "square": "■", "diamond": "◆", "triangle-up": "▲", "x": "✕", "star": "★"}


def _share(value: float, axis: dict[str, Any]) -> float:
    """How far along an axis a value lies."""
    low, high = axis["range"]
    return (value - low) / ((high - low) or 1)


def _line_count(text: str) -> int:
    return len(textwrap.wrap(text, PHONE_CHARACTERS))


class Chart:
    """A title that states the finding, over panels."""

    def __init__(self, title: str) -> None:
        self.title = title.removesuffix(".")
        self.panels: list[Panel] = []
        self.legend: dict[str, Key] = {}
        self.traces: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []
        self.shapes: list[dict[str, Any]] = []
        self.layout: dict[str, Any] = {"barmode": "overlay"}

    def panel(self, title: str = "", x: str = "", height: int = 170) -> Panel:
        """Add a panel below the others. `title` names the vertical axis, and `x` the horizontal."""
        self.panels.append(Panel(self, title, x, height))
        return self.panels[-1]

    def rows(self, names: Sequence[str], x: str, bars: int = 1) -> tuple[Panel, list[float]]:
        """Add a panel for horizontal bars, each under its name. Returns it, and where each row's first bar goes."""
        panel = self.panel(x=x)
        places = []
        line = 0.0
        for name in names:
            line += _line_count(name)
            panel.note(name, x=0, xref=f"{panel.x} domain", y=line, xanchor="left", yanchor="bottom")
            places.append(line + 0.5)
            line += bars + 0.5
        panel.height = round(line * LINE_PX)
        panel.yaxis.update(range=[line, 0], visible=False)
        return panel, places

    def key(self, name: str, colour: str = GREY, glyph: str = "■") -> None:
        """Add an entry to the legend, once."""
        if name:
            self.legend.setdefault(name, Key(colour, glyph))

    def plot(self) -> dict[str, Any]:
        """The panels alone, as Plotly's JSON. It has no width of its own, so it takes that of its window."""
        top_px = self.panels[0].above_px
        bottom_px = self.panels[-1].below_px
        height_px = sum(panel.above_px + panel.height + panel.below_px for panel in self.panels)
        inner_px = height_px - top_px - bottom_px
        layout = self.layout | {"annotations": self.annotations, "shapes": self.shapes}
        edge_px = height_px - bottom_px
        for panel in self.panels:
            edge_px -= panel.above_px
            domain = [max(0.0, (edge_px - panel.height) / inner_px), min(1.0, edge_px / inner_px)]
            layout[f"xaxis{panel.suffix}"] = panel.xaxis
            layout[f"yaxis{panel.suffix}"] = panel.yaxis | {"domain": domain}
            edge_px -= panel.height + panel.below_px
        margin = {"l": 4, "r": 14, "t": top_px, "b": bottom_px}
        layout |= {"template": TEMPLATE, "autosize": True, "height": height_px, "margin": margin}
        return json.loads(to_json_plotly({"data": self.traces, "layout": layout}))

    def figure(self) -> "go.Figure":
        """One Plotly figure that holds the title and the legend too, to restyle or save."""
        figure = go.Figure(self.plot())
        title = plain(self.title, TITLE_CHARACTERS)
        title_px = 16 + 22 * (title.count("<br>") + 1)
        figure.layout.margin.t += title_px
        figure.layout.height += title_px + LEGEND_PX * bool(self.legend)
        top = {"x": 0, "xref": "paper", "y": 1 - 20 / figure.layout.height, "yref": "container"}
        figure.layout.title = {"text": title, "font": {"size": 16, "weight": 700}} | top
        figure.layout.legend = {"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom"}
        symbols = {glyph: symbol for symbol, glyph in GLYPHS.items()}
        for name, key in self.legend.items():
            marker = {"color": key.colour, "symbol": symbols.get(key.glyph, "square"), "size": 11}
            figure.add_scatter(x=[None], y=[None], mode="markers", marker=marker, name=plain(name))
        figure.layout.showlegend = bool(self.legend)
        return figure
