"""Small pieces of HTML. Text is escaped unless it is already `Markup`, so a user's names stay text."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

import plotly.graph_objects as go
from markupsafe import Markup, escape

from workerplan import words
from workerplan.prediction.intervals import Interval

TEMPLATES = Path(__file__).parent / "templates"
NOTHING = Markup("")
Block: TypeAlias = Markup | go.Figure


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`tag("p.note.small", text)`: the element's name, then its classes."""
    name, *classes = name.split(".")
    attributes = ({"class": " ".join(classes)} if classes else {}) | attributes
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{written}>{NOTHING.join(map(escape, children))}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "plain") -> Markup:
    head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scroll", tag(f"table.{kind}", head, body))


def badge(text: str, tone: str) -> Markup:
    """`tone` is `good`, `bad`, `warn` or `quiet`."""
    return tag(f"span.badge.{tone}", text)


def verdict(meets_goal: bool) -> Markup:
    return badge("✓ meets the goal", "good") if meets_goal else badge("✕ misses the goal", "bad")


def stacked(main: object, small: object) -> Markup:
    return tag("span.main", main) + (tag("small", small) if small else NOTHING)


def interval(metric: str, value: Interval | None) -> Markup:
    """The mean, with its 90% interval beneath."""
    if value is None:
        return Markup("–")
    return stacked(words.metric(metric, value.mean), span(metric, value))


def span(metric: str, value: Interval) -> str:
    """Empty when the two ends read the same."""
    low, high = (words.metric(metric, end) for end in (value.low, value.high))
    return "" if low == high else f"{low} to {high}"


def notes(lines: Iterable[str]) -> Markup:
    items = [tag("li", line) for line in lines]
    return tag("ul.notes", *items) if items else NOTHING


@cache
def stylesheet() -> Markup:
    return Markup((TEMPLATES / "results.css").read_text(encoding="utf-8"))


def standalone(*parts: Markup) -> Markup:
    """With its styles, for a notebook. MathJax is kept off: it would typeset between two prices."""
    return tag("style", stylesheet()) + tag("div.wp.output.tex2jax_ignore.mathjax_ignore", *parts)
