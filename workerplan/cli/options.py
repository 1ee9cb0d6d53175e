"""The arguments that several commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workerplan.errors import InputError

if TYPE_CHECKING:
    from workerplan.runs import Run
    from workerplan.scenario import Scenario

WORKER_TABLES = ("worker.", "runtime.", "host.", "retry.")

ScenarioFile = Annotated[
    Path, typer.Argument(metavar="SCENARIO", help="A scenario file.", show_default=False)
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in work.backlog=200000. Repeatable."),
]
Only = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Consider only this job class or fleet, as if on dedicated workers."),
]
Fleets = Annotated[
    list[str] | None,
    typer.Option(
        "--fleet",
        metavar="NxC",
        help="Instances x concurrency, or fast=1x3,bulk=2x6. Repeatable. Default: today's.",
    ),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Replications = Annotated[
    int | None,
    typer.Option(help="Make this many runs. Default: as many as the verdict needs."),
]
Exhaustive = Annotated[
    bool,
    typer.Option("--exhaustive", help="Make every run and leave nothing undone, however long that takes."),
]
TimeLimit = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="Give the best answer so far after this long, as in 30s."),
]
Dask = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Simulate on the Dask cluster whose scheduler is here.")
]
Details = Annotated[bool, typer.Option("--details", help="Also print every reason, figure and finding.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
RunSeconds = Annotated[float, typer.Option("--seconds", help="About how long each real run should take.")]
Full = Annotated[bool, typer.Option("--full", help="Run the whole scenario, not a sample.")]
RunsFolder = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="Each run gets a new folder under this.")
]
Broker = Annotated[
    str | None, typer.Option(metavar="URL", help="A Redis server to use. Default: a private one.")
]


def load_scenario(path: Path, settings: list[str] | None, only: str | None = None) -> "Scenario":
    """The scenario that a command is about, after its `--set` and `--only` options."""
    from workerplan.scenario import load
    from workerplan.scenario.edits import read_settings

    changes = read_settings(settings or ())
    if only is None:
        return load(path, changes)
    # What is left after --only has one fleet, and keys for the workers are meant for that.
    of_workers = {key: value for key, value in changes.items() if key.startswith(WORKER_TABLES)}
    others = {key: value for key, value in changes.items() if key not in of_workers}
    return load(path, others).only(only).set(of_workers)


def seconds_of(time_limit: str | None) -> float | None:
    """The value of `--time-limit`. A bare number is in seconds."""
    from workerplan.scenario.units import read_duration

    if time_limit is None:
        return None
    try:
        return read_duration(time_limit + "s" * time_limit[-1:].isdigit())
    except ValueError as error:
        raise InputError(f"--time-limit {time_limit}: {error}.") from None


def pairs(option: str, values: list[str] | None, example: str) -> dict[str, str]:
    """The values of a repeatable KEY=VALUE option."""
    for value in values or ():
        if "=" not in value:
            raise InputError(f"{option} {value}: write it as in {option} {example}.")
    return dict(value.split("=", 1) for value in values or ())


def run_as_json(run: "Run") -> dict[str, Any]:
    """A run as `measure --json` and `import --json` give it."""
    return {"path": str(run.path), **run.info.model_dump(), "metrics": run.metrics()}


def print_json(value: Any) -> None:
    """Print a result for `--json`."""
    print(json.dumps(value, indent=2, allow_nan=False))
