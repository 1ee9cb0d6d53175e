"""Teaches Jupyter to show results. They are registered by name, so nothing is imported until one is shown."""

from typing import Any

SHOWN = (
    "scenario.scenario.Scenario",
    "runs.run.Run",
    "fitting.fitter.Fit",
    "prediction.prediction.Prediction",
    "prediction.prediction.Predictions",
    "planning.plans.Plan",
    "planning.checking.Check",
    "experiments.verifying.Verification",
    "analysis.base.Result",
    "analysis.study.Study",
    "views.answers.Answer",
)


def register() -> None:
    from IPython import get_ipython

    if shell := get_ipython():
        for path in SHOWN:
            module, _, name = f"workerplan.{path}".rpartition(".")
            shell.display_formatter.ipython_display_formatter.for_type_by_name(module, name, show)


def show(result: Any) -> None:
    """Show a result from anywhere in a cell."""
    from IPython.display import display
    from markupsafe import Markup

    from workerplan.views.html import standalone
    from workerplan.views.pages import blocks

    for block in blocks(result):
        if not isinstance(block, Markup):
            display(block)
        elif text := Markup(str(block).replace("<", " <")).striptags():
            display({"text/html": str(standalone(block)), "text/plain": text}, raw=True)
