"""When jobs arrived, from a trace or a run, for replaying in place of a Poisson stream."""

from pathlib import Path

import numpy as np

from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.runs import values
from workerplan.runs.formats.job_table import NAMES
from workerplan.runs.metrics import job_numbers
from workerplan.runs.source import Source

# Never a start or "received" time: under a backlog, those only repeat the workers' own pace.
ARRIVAL_NAMES = (
    *NAMES["enqueued_at"],
    *("arrived_at", "arrival", "arrival_s", "arrival_time", "timestamp", "time", "time_s", "datetime", "ts"),
)


def read_arrivals(path: PathLike, column: str | None = None) -> np.ndarray:
    """Sorted seconds from the first arrival. A job with a row for each attempt arrives once."""
    file = Path(path)
    source = Source(file / "attempts.csv" if file.is_dir() else file)
    if column is None:
        present = source.named([*ARRIVAL_NAMES, *NAMES])
        column = next((name for name in ARRIVAL_NAMES if name in present), None)
        if column is None:
            raise InputError(
                f"{source.path}: no column of arrival times, such as 'enqueued_at' or 'timestamp'. "
                "Put that header above the times, or say which column holds them."
            )
    table = source.table([column, "job_id"])
    if column not in table:
        raise InputError(f"{source.path}: no column '{column}'. Check its spelling.")
    times = values.times_s(table, column)
    table.refuse(
        values.unreadable(table[column], times),
        f"'{column}' should be seconds or a date such as 2027-01-31 14:05:00. Correct or remove the row.",
    )
    arrivals = np.sort(times.groupby(job_numbers(table["job_id"])).min().dropna().to_numpy())
    if not len(arrivals):
        raise InputError(f"{source.path}: '{column}' is empty, so this file cannot tell when jobs arrived.")
    return arrivals - arrivals[0]
