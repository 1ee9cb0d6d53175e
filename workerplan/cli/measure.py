"""`workerplan measure`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    AsJson,
    Broker,
    Fleets,
    Full,
    Only,
    RunSeconds,
    RunsFolder,
    ScenarioFile,
    Seed,
    Settings,
    load_scenario,
    print_json,
    run_as_json,
)


def measure(
    scenario: ScenarioFile,
    fleet: Fleets = None,
    output: RunsFolder = Path("runs"),
    seconds: RunSeconds = 60,
    full: Full = False,
    broker: Broker = None,
    web_port: Annotated[int | None, typer.Option(help="Serve Locust's web UI on this loopback port.")] = None,
    processes: Annotated[int, typer.Option(help="The number of Locust processes that enqueue jobs.")] = 1,
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Run real workers against the mock API, fed by Locust."""
    loaded = load_scenario(scenario, settings, only)
    from workerplan import experiments
    from workerplan.views import terminal

    with terminal.progress() as watcher:
        runs = experiments.measure(
            loaded, fleet, output, seconds=seconds, full=full, seed=seed, broker=broker, web_port=web_port,
            processes=processes, on_progress=watcher,
        )  # fmt: skip
    if as_json:
        return print_json([run_as_json(run) for run in runs])
    for run in runs:
        terminal.show_run(run)
