"""`workerplan init`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.import_ import Columns, RanOn, Sampled, Since, Tenant, Unit
from workerplan.cli.options import Seed, pairs
from workerplan.errors import InputError


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    more: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE...]", help="More files, after the first of --from.")
    ] = None,
    evidence: Annotated[
        list[str] | None,
        typer.Option(
            "--from", metavar="FILE", help="Traces, metrics, logs or tables of jobs, or a Prometheus URL."
        ),
    ] = None,
    fleet: RanOn = None,
    column: Columns = None,
    unit: Unit = None,
    tenant: Tenant = None,
    sampled: Sampled = None,
    since: Since = None,
    seed: Seed = 0,
) -> None:
    """Write a scenario, the example data and the notebooks. With --from, fit the scenario to your files."""
    if not evidence:
        if more or any((fleet, column, unit, tenant, sampled, since)):
            raise InputError("Name the evidence after --from, as in `workerplan init DIR --from FILE...`.")
        from workerplan import bundle

        bundle.init(folder)
        print(
            f"Ready in {folder}. Edit scenario.toml there, then run `workerplan plan scenario.toml` or "
            "`jupyter lab`."
        )
        return
    from workerplan.project import init_from
    from workerplan.views import terminal

    project = init_from(
        folder,
        [*evidence, *(more or ())],
        seed=seed,
        fleet=fleet,
        columns=pairs("--column", column, "started_at=began"),
        unit=unit,
        tenant=tenant,
        sampled=sampled,
        since=since,
    )
    terminal.show_project(project)
