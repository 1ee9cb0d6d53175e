"""`workerplan plan`."""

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


def plan(
    scenario: ScenarioFile,
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    replications: Replications = None,
    as_json: AsJson = False,
) -> None:
    """The cheapest fleet that meets the goal, and why. Exits 1 if none does."""
    stop_at_once_on_ctrl_c()
    loaded = load_scenario(scenario, settings, only)
    from workerplan import planning

    found = planning.plan(loaded, seed=seed, replications=replications)
    if as_json:
        print_json(found.to_dict())
    else:
        from workerplan.views import terminal

        terminal.show_plan(found)
    raise typer.Exit(0 if found.recommended else 1)
