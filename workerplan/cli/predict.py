"""`workerplan predict`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import (
    AsJson,
    Dask,
    Exhaustive,
    Fleets,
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
from workerplan.files import check_output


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
    exhaustive: Exhaustive = False,
    time_limit: TimeLimit = None,
    dask: Dask = None,
    as_json: AsJson = False,
) -> None:
    """Predict what the given fleets would do."""
    loaded = load_scenario(scenario, settings, only)
    if timeline:
        check_output(timeline, loaded.input_files)
    from workerplan.prediction import predicting

    with simulating(dask, seconds_of(time_limit), can_stop=True) as executor:
        fleets = fleet or [str(loaded.deployment())]
        result = predicting.compare(
            loaded, fleets, seed=seed, replications=replications, executor=executor, exhaustive=exhaustive
        )
    if timeline:
        import pandas as pd

        from workerplan.files import write_text
        from workerplan.runs import escape_cell

        frames = {str(p.fleet): predicting.timeline(loaded, p.fleet, seed=seed) for p in result}
        table = pd.concat(frames, names=["fleet"]).reset_index("fleet").rename(columns=escape_cell)
        write_text(timeline, table.to_csv(index=False, float_format="%.6g"))
    if as_json:
        return print_json([prediction.to_dict() for prediction in result])
    from workerplan.views import terminal

    terminal.show_predictions(result)
