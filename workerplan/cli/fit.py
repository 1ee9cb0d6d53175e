"""`workerplan fit`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import AsJson, ScenarioFile, Seed, Settings, load_scenario, pairs, print_json
from workerplan.errors import InputError
from workerplan.files import check_output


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
    """Work out the scenario's jobs from recorded runs."""
    loaded = load_scenario(scenario, settings)
    check_output(output, [*loaded.input_files, *(file for run in runs or () for file in run.glob("**/*"))])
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
    fitted = fitting.fit(loaded, *(runs or ()), points=points, seed=seed)
    save(fitted.scenario, output)
    if as_json:
        return print_json(
            {
                "path": str(output),
                "notes": list(fitted.notes),
                "replay": fitted.replay.model_dump(mode="json") | {"sentence": fitted.replay.sentence},
                "scenario": fitted.scenario.but(app=None).to_dict(),
            }
        )
    terminal.show_fit(fitted, output)
