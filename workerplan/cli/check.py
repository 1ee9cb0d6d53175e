"""`workerplan check`."""

from enum import StrEnum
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


class Severity(StrEnum):
    """The findings on which `check` can be told to fail."""

    FAULT = "fault"
    RISK = "risk"


def check(
    scenario: ScenarioFile,
    fleet: Annotated[
        str | None, typer.Option(metavar="NxC", help="The fleet to check. Default: today's.")
    ] = None,
    fail_on: Annotated[
        Severity | None, typer.Option(help="Also exit 1 if a finding is this severe, or worse.")
    ] = None,
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    replications: Replications = None,
    exhaustive: Exhaustive = False,
    time_limit: TimeLimit = None,
    dask: Dask = None,
    details: Details = False,
    as_json: AsJson = False,
) -> None:
    """Check that today's fleet meets the goal, and exit 1 if it does not. Use it in CI."""
    loaded = load_scenario(scenario, settings, only)
    from workerplan import planning

    with simulating(dask, seconds_of(time_limit), can_stop=True) as executor:
        result = planning.check(
            loaded, fleet, seed=seed, replications=replications, executor=executor, exhaustive=exhaustive
        )
    if as_json:
        print_json(result.to_dict())
    else:
        from workerplan.views import terminal

        terminal.show_check(result, details)
    severe = [
        finding
        for finding in result.findings
        if fail_on and finding.is_open and finding.severity in ("fault", fail_on)
    ]
    if severe:
        typer.echo(f"Failing because of these findings: {', '.join(each.key for each in severe)}.", err=True)
    raise typer.Exit(0 if result.meets_goal and not severe else 1)
