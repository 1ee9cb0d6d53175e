"""Small pieces of HTML. Text is escaped unless it is already `Markup`, so a user's names stay text."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias
from urllib.parse import quote

from markupsafe import Markup, escape

from workerplan.files import PathLike, relative_path
from workerplan.metrics import METRICS
from workerplan.models.intervals import Interval
from workerplan.prediction.prediction import Prediction
from workerplan.views import document
from workerplan.views.figures.chart import Chart

TEMPLATES = Path(__file__).parent / "templates"
NOTHING = Markup("")
Tone = Literal["good", "bad", "warn", "quiet"]
Block: TypeAlias = Markup | Chart


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`tag("p.note.small", text)`: the element's name, then its classes."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{written}>{NOTHING.join(map(escape, children))}</{name}>")


def paragraph(*text: object, soft: bool = False) -> Markup:
    """A paragraph, or nothing if there is no text."""
    if not any(text):
        return NOTHING
    return tag("p.soft" if soft else "p", *text)


def is_in_project(path: PathLike) -> bool:
    """Whether a file is under the folder that holds the notebooks' own."""
    return Path(path).resolve().is_relative_to(Path.cwd().parent)


def file_link(path: PathLike, text: str | None = None) -> Markup:
    """A link that JupyterLab opens. It cannot open a file outside the project, so such a file is only named."""
    if not is_in_project(path):
        return tag("code", text or os.path.abspath(path))
    relative = relative_path(path, Path.cwd())
    return tag("a", text or relative, href=quote(relative))


def table(header: Sequence[object], rows: Iterable[Sequence[object]], kind: str = "plain") -> Markup:
    """A table that scrolls sideways where it is too wide. `kind` gives its CSS classes."""
    head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
    body = tag("tbody", *(_row(header, row) for row in rows))
    return tag("div.scroll", tag(f"table.{kind}", head, body))


def _row(header: Sequence[object], cells: Sequence[object]) -> Markup:
    """Each cell carries its column's name, which a phone shows where it stacks the cells."""
    named = zip(cells, header, strict=True)
    return tag("tr", *(tag("td", cell, **{"data-label": escape(name).striptags()}) for cell, name in named))


def render(blocks: Iterable[document.Block]) -> Markup:
    """A document as HTML."""
    return NOTHING.join(_rendered(block) for block in blocks if not document.is_empty(block))


def _rendered(block: document.Block) -> Markup:
    match block:
        case document.Paragraph():
            return tag(f"p.{block.style}", block.text)
        case document.Steps():
            return paragraph(block.title) + tag("ol.steps", *(tag("li", item) for item in block.items))
        case document.Table():
            return table(block.header, block.rows, "tight.stacks")
        case document.Code():
            return tag("div.setting", tag("small", block.title), tag("pre", block.text))
    return folded(block.title, render(block.blocks))


def folded(title: str, *content: Markup) -> Markup:
    """Detail that opens on a click, and in print."""
    return tag("details", tag("summary", title), *content) if any(content) else NOTHING


def badge(text: str, tone: Tone) -> Markup:
    """A word or two on a coloured ground."""
    return tag(f"span.badge.{tone}", text)


def verdict(prediction: Prediction) -> Markup:
    """The badge for a fleet that meets or misses the goal, and a second if that is only an estimate."""
    if prediction.confirmed and prediction.too_close:
        return badge("✕ too close to call", "bad")
    outcome = (
        badge("✓ meets the goal", "good") if prediction.meets_goal else badge("✕ misses the goal", "bad")
    )
    return outcome if prediction.confirmed else outcome + " " + badge("estimate", "warn")


def stacked(main: object, small: object) -> Markup:
    """A value with a smaller line beneath."""
    if not small:
        return tag("span.main", main)
    return tag("span.main", main) + tag("small", small)


def interval(metric: str, value: Interval | None) -> Markup:
    """The mean, with its 90% interval beneath."""
    if value is None:
        return Markup("–")
    return stacked(METRICS[metric].format(value.mean), span(metric, value))


def span(metric: str, value: Interval) -> str:
    """An interval's two ends, each with its unit. Empty when they read the same."""
    low = METRICS[metric].format(value.low)
    high = METRICS[metric].format(value.high)
    if low == high:
        return ""
    return f"{low} to {high}"


def notes(lines: Iterable[str]) -> Markup:
    """A list in small print."""
    items = [tag("li", line) for line in lines]
    if not items:
        return NOTHING
    return tag("ul.notes", *items)


def caption(chart: Chart) -> Markup:
    """A chart's title and legend."""
    keys = (
        tag("span", tag("i", key.glyph, style=f"color: {key.colour}"), " ", name)
        for name, key in chart.legend.items()
    )
    return tag("div.caption", tag("div.title", chart.title), tag("div.legend", *keys))


@cache
def stylesheet() -> Markup:
    """The styles of every result."""
    return Markup((TEMPLATES / "results.css").read_text(encoding="utf-8"))


def standalone(*parts: Markup) -> Markup:
    """With its styles, for a notebook. MathJax is kept off: it would typeset between two prices."""
    return tag("style", stylesheet()) + tag("div.wp.output.tex2jax_ignore.mathjax_ignore", *parts)


def as_text(markup: Markup) -> str:
    """The words of some HTML, for a front end that shows none."""
    unstyled = re.sub(r"(?s)<style>.*?</style>", "", markup)
    return Markup(unstyled.replace("<", " <")).striptags()
