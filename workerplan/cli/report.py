"""`workerplan report`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    Dask,
    Exhaustive,
    Only,
    Replications,
    ScenarioFile,
    Seed,
    Settings,
    load_scenario,
)
from workerplan.cli.simulating import simulating
from workerplan.errors import InputError
from workerplan.files import check_output


def report(
    scenario: ScenarioFile,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="FILE.html, or FILE.md for a pull request's summary."
        ),
    ] = Path("report.html"),
    runs: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where `verify` put its runs, if not in the usual places."),
    ] = None,
    fleet: Annotated[
        list[str] | None, typer.Option(metavar="NxC", help="A proposed fleet to compare. Repeatable.")
    ] = None,
    board: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A saved what-if board to include.")
    ] = None,
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    replications: Replications = None,
    exhaustive: Exhaustive = False,
    dask: Dask = None,
) -> None:
    """Write the report for a design review: one HTML file that opens offline."""
    loaded = load_scenario(scenario, settings, only)
    from workerplan import analysis, planning, views
    from workerplan.scenario.deployment import read_fleets
    from workerplan.views.design_review import check_report_path

    check_report_path(output, loaded)
    for each in fleet or ():
        read_fleets(each)
    if board:
        check_output(output, [board])
        if not board.is_file():
            raise InputError(f"--board {board}: no such file.")
    with simulating(dask) as executor:
        plan = planning.plan(
            loaded, seed=seed, replications=replications, executor=executor, exhaustive=exhaustive
        )
        written = views.report(
            plan,
            output,
            verifications=analysis.verifications(plan, runs),
            options=analysis.alternatives(plan, *fleet, executor=executor) if fleet else None,
            what_ifs=analysis.what_ifs(plan, board) if board else None,
        )
    print(written)
