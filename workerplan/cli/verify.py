"""`workerplan verify`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    AsJson,
    Broker,
    Full,
    RunSeconds,
    RunsFolder,
    ScenarioFile,
    Seed,
    Settings,
    load_scenario,
    load_simulator,
    print_json,
)


def verify(
    scenario: ScenarioFile,
    fleet: Annotated[str | None, typer.Option(metavar="NxC", help="Default: the plan's pick.")] = None,
    output: RunsFolder = Path("runs"),
    seconds: RunSeconds = 60,
    full: Full = False,
    broker: Broker = None,
    settings: Settings = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Run the pick for real, beside its prediction. Exits 1 if the run contradicts it."""
    loaded = load_scenario(scenario, settings)
    from workerplan import experiments
    from workerplan.views import terminal

    load_simulator()
    with terminal.progress() as watcher:
        found = experiments.verify(
            loaded, fleet, output, seconds=seconds, full=full, seed=seed, broker=broker, on_progress=watcher
        )
    print_json(found.to_dict()) if as_json else terminal.show_verification(found)
    raise typer.Exit(1 if found.verdict == "contradicted" else 0)
