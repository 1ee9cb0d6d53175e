"""Runs: what a fleet really did, as a folder of plain files, and importers that make one from logs.

Names load on first use, so that a worker process can write a run without importing pandas.
"""

from typing import TYPE_CHECKING

from workerplan.lazy import lazy_names
from workerplan.runs.columns import (
    ATTEMPT_COLUMNS,
    CALL_COLUMNS,
    OUTCOMES,
    POINT_COLUMNS,
    RESOURCE_COLUMNS,
    STATUSES,
    escape_cell,
)

if TYPE_CHECKING:
    from workerplan.runs.folder import load_run, load_runs
    from workerplan.runs.importing import import_run
    from workerplan.runs.info import RunInfo
    from workerplan.runs.run import Run
    from workerplan.runs.traces import read_arrivals, read_trace

__getattr__, _ = lazy_names(
    __name__,
    {
        "run": "Run",
        "info": "RunInfo",
        "importing": "import_run",
        "folder": "load_run load_runs",
        "traces": "read_arrivals read_trace",
    },
)

__all__ = [
    "ATTEMPT_COLUMNS",
    "CALL_COLUMNS",
    "OUTCOMES",
    "POINT_COLUMNS",
    "RESOURCE_COLUMNS",
    "STATUSES",
    "Run",
    "RunInfo",
    "escape_cell",
    "import_run",
    "load_run",
    "load_runs",
    "read_arrivals",
    "read_trace",
]
