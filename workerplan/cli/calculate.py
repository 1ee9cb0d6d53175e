"""Commands that only calculate: predict, plan and check."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    AsJson,
    Fleets,
    Only,
    Replications,
    ScenarioFile,
    Seed,
    Settings,
    keep_inputs,
    load_scenario,
    print_json,
    stop_at_once_on_ctrl_c,
)


def predict(
    scenario: ScenarioFile,
    fleet: Fleets = None,
    timeline: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Also write one run over time: backlog, oldest job, calls."),
    ] = None,
    only: Only = None,
    settings: Settings = None,
    seed: Seed = 0,
    replications: Replications = None,
    as_json: AsJson = False,
) -> None:
    """What given fleets would do."""
    stop_at_once_on_ctrl_c()
    loaded = load_scenario(scenario, settings, only)
    keep_inputs(timeline, scenario)
    from workerplan.planning import predicting

    fleets = fleet or [str(predicting.chosen_fleet(loaded, None))]
    found = predicting.compare(loaded, fleets, seed=seed, replications=replications)
    if timeline:
        import pandas as pd

        from workerplan.files import write_text
        from workerplan.runs import escape_cell

        frames = {str(p.fleet): predicting.timeline(loaded, p.fleet, seed=seed) for p in found}
        table = pd.concat(frames, names=["fleet"]).reset_index("fleet").rename(columns=escape_cell)
        write_text(timeline, table.to_csv(index=False, float_format="%.6g"))
    if as_json:
        return print_json([prediction.to_dict() for prediction in found])
    from workerplan.views import terminal

    terminal.show_predictions(found)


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
