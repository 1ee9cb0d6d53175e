"""Blocks as one HTML file that needs no network: Plotly is inlined once, and draws every figure."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import plotly.graph_objects as go
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from workerplan.files import PathLike, write_text
from workerplan.views.html import TEMPLATES, stylesheet, tag


def embedded(figure: dict[str, Any]) -> Markup:
    height = figure.get("layout", {}).get("height", 450)
    source = tag("script", htmlsafe_json_dumps(figure), type="application/json")
    return tag("figure", tag("div.plot", style=f"min-height: {height}px"), source)


def write_page(path: PathLike, title: str, blocks: Iterable[Markup | go.Figure]) -> Path:
    parts = [embedded(json.loads(b.to_json())) if isinstance(b, go.Figure) else b for b in blocks]
    template = jinja2.Template((TEMPLATES / "page.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(title=title, stylesheet=stylesheet(), plotly=Markup(get_plotlyjs()), blocks=parts)
    return write_text(path, page)
