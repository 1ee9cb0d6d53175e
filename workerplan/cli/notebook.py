"""`workerplan notebook`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import Settings
from workerplan.cli.simulating import simulating


def notebook(
    name: Annotated[str, typer.Argument(metavar="NOTEBOOK", help="Its number, name or path.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.html")],
    scenario: Annotated[
        Path | None, typer.Argument(metavar="[SCENARIO]", help="Default: the notebook's own.")
    ] = None,
    run: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Recorded runs to use. Repeatable.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Run a notebook on a scenario, and export it as offline HTML."""
    from workerplan import views
    from workerplan.scenario.edits import read_settings

    with simulating():
        written = views.export_notebook(
            name, scenario, output, runs=run or (), changes=read_settings(settings or ())
        )
    print(written)
