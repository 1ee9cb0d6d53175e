"""Commands that gather evidence: measure, import, fit, verify and mock."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workerplan.cli.options import (
    AsJson,
    Broker,
    Fleets,
    Full,
    RunSeconds,
    ScenarioFile,
    Seed,
    Settings,
    keep_inputs,
    load_scenario,
    load_simulator,
    pairs,
    print_json,
)
from workerplan.errors import InputError

if TYPE_CHECKING:
    from workerplan.runs import Run

RunsFolder = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="Each run gets a new folder under this.")
]


def _run_dict(run: "Run") -> dict[str, Any]:
    return {"path": str(run.path), **run.info.model_dump(), "metrics": run.metrics()}


def measure(
    scenario: ScenarioFile,
    fleet: Fleets = None,
    output: RunsFolder = Path("runs"),
    seconds: RunSeconds = 60,
    full: Full = False,
    broker: Broker = None,
    web_port: Annotated[int | None, typer.Option(help="Serve Locust's web UI on this loopback port.")] = None,
    processes: Annotated[int, typer.Option(help="Locust processes: above 1, a master and workers.")] = 1,
    settings: Settings = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Run real workers against the mock API, fed by Locust."""
    loaded = load_scenario(scenario, settings)
    from workerplan import planning
    from workerplan.views import terminal

    load_simulator()
    with terminal.progress() as watcher:
        runs = planning.measure(
            loaded, fleet, output, seconds=seconds, full=full, seed=seed, broker=broker, web_port=web_port,
            processes=processes, on_progress=watcher,
        )  # fmt: skip
    if as_json:
        return print_json([_run_dict(run) for run in runs])
    for run in runs:
        terminal.show_run(run)


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Logs or exports of one format.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="RUN", help="The new run folder.")],
    fleet: Annotated[str | None, typer.Option(metavar="NxC", help="The fleet that produced them.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="OURS=THEIRS", help="Name a table's column, as in started_at=began."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Turn Celery, Flower, BullMQ, Sidekiq or Locust output, or any table of jobs, into a run folder."""
    from workerplan.runs import import_run
    from workerplan.scenario import Fleet
    from workerplan.views import terminal

    columns = pairs("--column", column, "started_at=began")
    run = import_run(files, output=output, fleet=None if fleet is None else Fleet.of(fleet), columns=columns)
    print_json(_run_dict(run)) if as_json else terminal.show_run(run)


def fit(
    scenario: ScenarioFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FITTED.toml", help="Where to write it.")],
    runs: Annotated[
        list[Path] | None, typer.Argument(metavar="RUN...", help="Run folders, or folders of them.")
    ] = None,
    point: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SLOTS=RATE", help="Throughput seen at a total concurrency, as in 8=40/s. Repeatable."
        ),
    ] = None,
    settings: Settings = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fit the scenario's jobs to runs."""
    loaded = load_scenario(scenario, settings)
    keep_inputs(output, scenario)
    from workerplan import fitting
    from workerplan.scenario import save
    from workerplan.scenario.units import read_rate
    from workerplan.views import terminal

    try:
        points = {
            float(slots): read_rate(rate).per_s for slots, rate in pairs("--point", point, "8=40/s").items()
        }
    except ValueError:
        raise InputError("--point: write slots, then a rate with its unit, as in --point 8=40/s.") from None
    found = fitting.fit(loaded, *(runs or ()), points=points, seed=seed)
    save(found.scenario, output)
    if as_json:
        return print_json(
            {
                "path": str(output),
                "notes": list(found.notes),
                "scenario": found.scenario.but(app=None).to_dict(),
            }
        )
    terminal.show_fit(found, output)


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
    from workerplan import planning
    from workerplan.views import terminal

    load_simulator()
    with terminal.progress() as watcher:
        found = planning.verify(
            loaded, fleet, output, seconds=seconds, full=full, seed=seed, broker=broker, on_progress=watcher
        )
    print_json(found.to_dict()) if as_json else terminal.show_verification(found)
    raise typer.Exit(1 if found.verdict == "contradicted" else 0)


def mock(
    scenario: ScenarioFile,
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65_000, help="Of the first downstream; the others count up. Default: free ports."
        ),
    ] = 0,
) -> None:
    """Serve the scenario's downstreams on loopback, with their limits, until Ctrl-C."""
    os.execv(
        sys.executable,
        [sys.executable, "-P", "-m", "loadgen", "mock", str(scenario.absolute()), f"--port={port}"],
    )
