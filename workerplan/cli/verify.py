"""`workerplan verify`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    AsJson,
    Broker,
    Full,
    Only,
    RunSeconds,
    RunsFolder,
    ScenarioFile,
    Seed,
    Settings,
    load_scenario,
    print_json,
)

EXIT_CODES = {"confirmed": 0, "contradicted": 1, "not exercised": 4}


def verify(
    scenario: ScenarioFile,
    fleet: Annotated[
        str | None,
        typer.Option(metavar="NxC", help="As in 2x8, or fast=1x3,bulk=2x6. Default: the plan's pick."),
    ] = None,
    output: RunsFolder = Path("runs"),
    seconds: RunSeconds = 60,
    full: Full = False,
    broker: Broker = None,
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Test the plan with real workers. Exits 1 if the run contradicts it, and 4 if the run cannot tell."""
    loaded = load_scenario(scenario, settings, only)
    from workerplan import experiments
    from workerplan.views import terminal

    with terminal.progress() as watcher:
        verification = experiments.verify(
            loaded, fleet, output, seconds=seconds, full=full, seed=seed, broker=broker, on_progress=watcher
        )
    if as_json:
        print_json(verification.to_dict())
    else:
        terminal.show_verification(verification)
    raise typer.Exit(EXIT_CODES[verification.verdict])
