"""Runs: what a fleet really did, as a folder of plain files, and importers that make one from logs.

Names load on first use, so that a worker process can write a run without importing pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

_MODULE_OF = {
    "Run": "run",
    "RunInfo": "info",
    "import_run": "importing",
    "load_run": "folder",
    "load_runs": "folder",
    "read_arrivals": "traces",
    "read_trace": "traces",
}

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


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
