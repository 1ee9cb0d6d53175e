"""`workerplan check`."""

from typing import Annotated

import typer

from workerplan.cli.options import (
    AsJson,
    Only,
    Replications,
    ScenarioFile,
    Seed,
    Settings,
    load_scenario,
    print_json,
    stop_at_once_on_ctrl_c,
)


def check(
    scenario: ScenarioFile,
    fleet: Annotated[str | None, typer.Option(metavar="NxC", help="Default: today's.")] = None,
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    replications: Replications = None,
    as_json: AsJson = False,
) -> None:
    """Exit 1 if today's fleet misses the goal: for CI."""
    stop_at_once_on_ctrl_c()
    loaded = load_scenario(scenario, settings, only)
    from workerplan import planning

    found = planning.check(loaded, fleet, seed=seed, replications=replications)
    if as_json:
        print_json(found.to_dict())
    else:
        from workerplan.views import terminal

        terminal.show_check(found)
    raise typer.Exit(0 if found.meets_goal else 1)
