"""`workerplan import`, and the options that `init --from` shares with it."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import AsJson, pairs, print_json, run_as_json

RanOn = Annotated[
    str | None,
    typer.Option(
        "--fleet", metavar="NxC", help="The fleet that ran the jobs, or several: fast=1x3,bulk=2x6."
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="OURS=THEIRS", help="Name a table's column, as in started_at=began."),
]
Unit = Annotated[
    str | None,
    typer.Option(help="The unit of numbers that have none, such as ms in a table or jobs/min in metrics."),
]
Tenant = Annotated[
    str | None, typer.Option(metavar="NAME", help="The attribute, field or column that names a job's tenant.")
]
Sampled = Annotated[
    str | None, typer.Option(metavar="SHARE", help="The share of all jobs that the files hold, as in 10%.")
]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="How far back to read from Prometheus. Default: 7d.")
]


def import_(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files of one format, or a Prometheus URL.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="RUN", help="The new run folder.")],
    fleet: RanOn = None,
    column: Columns = None,
    unit: Unit = None,
    tenant: Tenant = None,
    sampled: Sampled = None,
    since: Since = None,
    as_json: AsJson = False,
) -> None:
    """Turn traces, metrics, a job log or a table of jobs into a run folder."""
    from workerplan.runs import import_run

    run = import_run(
        files,
        output=output,
        fleet=fleet,
        columns=pairs("--column", column, "started_at=began"),
        unit=unit,
        tenant=tenant,
        sampled=sampled,
        since=since,
    )
    if as_json:
        print_json(run_as_json(run))
        return
    from workerplan.views import terminal

    terminal.show_run(run)
