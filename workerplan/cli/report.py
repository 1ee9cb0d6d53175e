"""`workerplan report`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    Only,
    Replications,
    ScenarioFile,
    Seed,
    Settings,
    load_scenario,
    load_simulator,
)
from workerplan.files import check_output


def report(
    scenario: ScenarioFile,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="FILE.html, or FILE.md for a pull request's summary."
        ),
    ] = Path("report.html"),
    runs: Annotated[Path, typer.Option(metavar="DIR", help="Where `verify` put its runs.")] = Path("runs"),
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    replications: Replications = None,
) -> None:
    """The design-review document: one HTML file that opens offline."""
    loaded = load_scenario(scenario, settings, only)
    check_output(output, loaded.input_files)
    from workerplan import planning, views
    from workerplan.experiments.verifying import recorded
    from workerplan.files import write_text

    load_simulator()
    plan = planning.plan(loaded, seed=seed, replications=replications)
    verifications = recorded([loaded, (plan.pick or plan.closest).scenario], runs, seed)
    if output.suffix.lower() == ".md":
        print(write_text(output, views.summary(plan, verifications)))
    else:
        print(views.report(plan, output, verifications=verifications, seed=seed))
