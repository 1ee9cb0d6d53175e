"""`workerplan mock`."""

import os
import sys
from typing import Annotated

import typer

from workerplan.cli.options import (
    ScenarioFile,
)


def mock(
    scenario: ScenarioFile,
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65_000, help="The first downstream's port; the others count up. Default: free ports."
        ),
    ] = 0,
) -> None:
    """Serve the scenario's downstreams on loopback, with their limits, until Ctrl-C."""
    os.execv(
        sys.executable,
        [sys.executable, "-P", "-m", "loadgen", "mock", str(scenario.absolute()), f"--port={port}"],
    )
