"""`workerplan plan`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    AsJson,
    Dask,
    Details,
    Exhaustive,
    Only,
    Replications,
    ScenarioFile,
    Seed,
    Settings,
    TimeLimit,
    load_scenario,
    print_json,
    seconds_of,
)
from workerplan.cli.simulating import simulating


def plan(
    scenario: ScenarioFile,
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    replications: Replications = None,
    exhaustive: Exhaustive = False,
    time_limit: TimeLimit = None,
    dask: Dask = None,
    details: Details = False,
    as_json: AsJson = False,
    write: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the settings to paste as files in this folder.")
    ] = None,
) -> None:
    """Find the cheapest fleet that meets the goal, and say why. Exits 1 if none is confirmed."""
    loaded = load_scenario(scenario, settings, only)
    from workerplan import planning
    from workerplan.views.settings import plan_settings, plan_to_dict, write_settings

    with simulating(dask, seconds_of(time_limit), can_stop=True) as executor:
        result = planning.plan(
            loaded, seed=seed, replications=replications, executor=executor, exhaustive=exhaustive
        )
        _ = result.all_findings  # simulated here, under the time limit
    if as_json:
        print_json(plan_to_dict(result))
    else:
        from workerplan.views import terminal

        terminal.show_plan(result, details)
    if write and result.to_paste:
        paths = write_settings(plan_settings(result), write, inputs=loaded.input_files)
        typer.echo(f"Saved {', '.join(map(str, paths))}.", err=True)
    elif write:
        typer.echo(f"Nothing was saved in {write}, since no fleet was shown to meet the goal.", err=True)
    raise typer.Exit(0 if result.recommended and result.recommended.confirmed else 1)
