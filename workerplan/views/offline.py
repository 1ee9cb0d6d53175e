"""Blocks as one HTML file that needs no network: Plotly is inlined once, and draws every figure."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from workerplan.files import PathLike, write_text
from workerplan.views.figures.chart import Chart
from workerplan.views.html import NOTHING, TEMPLATES, Block, caption, stylesheet, tag

NO_SCRIPTS = (
    "This figure is drawn by a script, and scripts are blocked here. "
    "Download the file and open it in a browser to see it."
)


def embedded(figure: dict[str, Any], heading: Markup = NOTHING) -> Markup:
    """A Plotly figure, given as JSON. Until a script has drawn it, a note says why it is missing."""
    source = tag("script", htmlsafe_json_dumps(figure), type="application/json")
    return tag("figure", heading, tag("div.plot", tag("p.missing", NO_SCRIPTS)), source)


def write_page(
    path: PathLike, title: str, blocks: Iterable[Block], inputs: Iterable[PathLike | None]
) -> Path:
    """Write the page, unless it would replace one of `inputs`."""
    parts = []
    for block in blocks:
        if isinstance(block, Chart):
            block = embedded(block.plot(), caption(block))
        parts.append(block)
    template = jinja2.Template((TEMPLATES / "page.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(title=title, stylesheet=stylesheet(), plotly=Markup(get_plotlyjs()), blocks=parts)
    return write_text(path, page, inputs=inputs)
