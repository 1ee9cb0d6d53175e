"""Teaches Jupyter to show results. They are registered by name, so nothing is imported until one is shown."""

import time
from typing import Any

from workerplan import spelling
from workerplan.files import PathLike

PLOTLY = "application/vnd.plotly.v1+json"
SHOWN = (
    "scenario.scenario.Scenario",
    "runs.run.Run",
    "fitting.fitter.Fit",
    "prediction.prediction.Prediction",
    "prediction.prediction.Predictions",
    "planning.plans.Plan",
    "planning.checking.Check",
    "experiments.verification.Verification",
    "analysis.result.Result",
    "analysis.evidence.study.Study",
    "views.answers.Answer",
    "views.pull_request.Summary",
)
PAUSE_AFTER_ERROR_S = 0.5
SCROLL_TO_CELL = 'setTimeout(() => element.closest?.(".jp-Cell")?.scrollIntoView({ block: "nearest" }))'
"""The output's `element` is put in the page only after its script has run."""


def register() -> None:
    """Have the running IPython show results as pages and the progress of any long cell, and stop at an error."""
    from IPython import get_ipython

    shell = get_ipython()
    if shell is None or not hasattr(shell, "kernel"):
        return
    for path in SHOWN:
        module, _, name = f"workerplan.{path}".rpartition(".")
        shell.display_formatter.ipython_display_formatter.for_type_by_name(module, name, show)

    from workerplan.views.waiting import CellProgress

    CellProgress().attach(shell)
    shell.events.register("post_run_cell", _stop_at_error)
    spelling.notebook_variables = shell.user_ns


def _stop_at_error(result: Any) -> None:
    """End Run All at a cell that fails, with that cell in view.

    The kernel drops only the cells that have reached it when it reports an error. A warm one can fail sooner than
    JupyterLab sends the rest, which would then run. JupyterLab also scrolls to the last cell, whatever happens.
    """
    from IPython.display import display

    if result is None or result.success:
        return
    time.sleep(PAUSE_AFTER_ERROR_S)
    display({"application/javascript": SCROLL_TO_CELL, "text/plain": ""}, raw=True)


def show(*results: Any) -> None:
    """Show results from anywhere in a cell."""
    for result in results:
        _show(result)


def show_written(*paths: PathLike | None) -> None:
    """Say that files or folders were written, with a link to each."""
    from IPython.display import display

    from workerplan.views.html import file_link, paragraph

    for path in filter(None, paths):
        display(bundle(paragraph("Wrote ", file_link(path), ".")), raw=True)


def _show(result: Any) -> None:
    from IPython.display import display

    from workerplan.analysis.result import Result
    from workerplan.views.figures.chart import Chart
    from workerplan.views.html import caption
    from workerplan.views.pages import blocks
    from workerplan.views.tables import assumes

    banner = assumes(result.assumes) if isinstance(result, Result) else ""
    for block in [banner, *blocks(result)]:
        if isinstance(block, Chart):
            plot = block.plot() | {"config": {"displayModeBar": False, "responsive": True}}
            display(bundle(caption(block) + _height_of_next(plot["layout"]["height"])), raw=True)
            display({PLOTLY: plot}, raw=True)
        elif block:
            display(bundle(block), raw=True)


def _height_of_next(pixels: int) -> Any:
    """When a window is resized, Plotly takes its container's height, and JupyterLab gives that container none."""
    from workerplan.views.html import tag

    selector = f".jp-OutputArea-child:has(.wp-next-{pixels}) + .jp-OutputArea-child .js-plotly-plot"
    return tag(f"span.wp-next-{pixels}") + tag("style", f"{selector} {{ height: {pixels}px; }}")


def bundle(markup: Any) -> dict[str, str]:
    """Some HTML as a notebook's output, with its words for a front end that shows no HTML."""
    from workerplan.views.html import as_text, standalone

    return {"text/html": str(standalone(markup)), "text/plain": as_text(markup)}
