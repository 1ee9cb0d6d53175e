"""A switch that forbids real runs in a process and its children. Exporting a notebook turns it on."""

import os

from workerplan.errors import InputError

NO_REAL_RUNS = "WORKERPLAN_NO_REAL_RUNS"
"""The environment variable."""


def refuse_if_forbidden() -> None:
    """Raise an InputError if the switch is on."""
    if os.environ.get(NO_REAL_RUNS):
        raise InputError("Exporting never starts a real run. Measure first, and pass the runs with --run.")
