"""When jobs arrived, from a trace or a run, for replaying in place of a Poisson stream."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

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
    return read_trace(path, column)[0]


def read_trace(
    path: PathLike, column: str | None = None, cost_columns: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The arrivals, and for each the sum of its `cost_columns`, such as token counts; 1 if none is named."""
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
    table = source.table([column, "job_id", *cost_columns])
    for name in (column, *cost_columns):
        if name not in table:
            raise InputError(f"{source.path}: no column '{name}'. Check its spelling.")
    times = values.times_s(table, column)
    table.refuse(
        values.unreadable(table[column], times),
        f"'{column}' should be seconds or a date such as 2027-01-31 14:05:00. Correct or remove the row.",
    )
    rows = pd.DataFrame({"time": times, "job": job_numbers(table["job_id"]), "cost": float(not cost_columns)})
    for name in cost_columns:
        cost = values.numbers(table, name)
        table.refuse(times.notna() & ~(cost >= 0), f"'{name}' should be a number, 0 or more.")
        rows["cost"] += cost
    rows = rows.dropna(subset="time").sort_values("time", kind="stable").drop_duplicates("job")
    if rows.empty:
        raise InputError(f"{source.path}: '{column}' is empty, so this file cannot tell when jobs arrived.")
    return (rows.time - rows.time.iloc[0]).to_numpy(copy=True), rows.cost.to_numpy(copy=True)
