"""`workerplan import`."""

from pathlib import Path
from typing import Annotated

import typer

from workerplan.cli.options import AsJson, pairs, print_json, run_as_json


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Logs or exports of one format.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="RUN", help="The new run folder.")],
    fleet: Annotated[str | None, typer.Option(metavar="NxC", help="The fleet that produced them.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="OURS=THEIRS", help="Name a table's column, as in started_at=began."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Turn Celery, Flower, BullMQ, Sidekiq or Locust output, or any table of jobs, into a run folder."""
    from workerplan.runs import import_run
    from workerplan.scenario import Fleet
    from workerplan.views import terminal

    columns = pairs("--column", column, "started_at=began")
    run = import_run(files, output=output, fleet=None if fleet is None else Fleet.of(fleet), columns=columns)
    print_json(run_as_json(run)) if as_json else terminal.show_run(run)
