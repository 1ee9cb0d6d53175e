"""When jobs arrived, from a trace or a run, for replaying in place of a Poisson stream."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.runs.families import job_numbers
from workerplan.runs.formats.table_layouts import ANY_TABLE, with_units
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source
from workerplan.runs.reading.table import Table, key

# Never a start or "received" time: under a backlog, those only repeat the workers' own pace.
ARRIVAL_NAMES = (*ANY_TABLE["enqueued_at"], *with_units("arrived_at", "arrival", "arrival_time"))
TIME_NAMES = with_units("timestamp", "time", "datetime", "ts", "offset")
"""Names under which a column may as well hold the times of a metric's samples."""


def read_arrivals(path: PathLike, column: str | None = None, unit: str | None = None) -> np.ndarray:
    """Sorted seconds from the first arrival. A job with a row for each attempt arrives once."""
    return read_trace(path, column, unit=unit)[0]


def read_trace(
    path: PathLike, column: str | None = None, cost_columns: Sequence[str] = (), unit: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The arrivals, and for each the sum of its `cost_columns`, such as token counts; 1 if none is named.

    `unit` is that of times which are bare numbers: `s`, `ms`, `us`, `ns`, `min` or `h`. A row with a
    `parent_id` was enqueued by another job, and is no arrival.
    """
    file = Path(path)
    if file.is_dir():
        file = file / "attempts.csv"
    source = Source(file)
    column = column or _time_column(source)
    others = [name for name in source.columns([column]) if key(name) != key(column)]
    may_be_samples = key(column) not in map(key, ARRIVAL_NAMES) and not cost_columns
    table = source.table([column, "job_id", "parent_id", *cost_columns])
    for name in (column, *cost_columns):
        if name not in table:
            raise InputError(f"{file}: no column '{name}'. Check its spelling.")
    times = _times(table, column, unit)
    if may_be_samples and values.on_a_grid(times) and not source.named(ANY_TABLE["job_id"]):
        _refuse_samples(source, others)
    rows = pd.DataFrame({"time": times, "job": job_numbers(table["job_id"]), "cost": float(not cost_columns)})
    for name in cost_columns:
        cost = values.numbers(table, name)
        table.refuse(times.notna() & ~(cost >= 0), f"'{name}' should be a number, 0 or more.")
        rows["cost"] += cost
    rows = rows[times.notna() & table["parent_id"].isna()]
    rows = rows.sort_values("time", kind="stable").drop_duplicates("job")
    if rows.empty:
        raise InputError(f"{file}: '{column}' is empty, so this file cannot tell when jobs arrived.")
    return (rows.time - rows.time.iloc[0]).to_numpy(copy=True), rows.cost.to_numpy(copy=True)


def _time_column(source: Source) -> str:
    candidates = (*ARRIVAL_NAMES, *TIME_NAMES)
    present = source.named([*candidates, *ANY_TABLE])
    for name in candidates:
        if name in present:
            return name
    raise InputError(
        f"{source.path}: no column of arrival times, such as 'enqueued_at' or 'timestamp'. "
        "Put that header above the times, or say which column holds them."
    )


def _times(table: Table, column: str, unit: str | None) -> pd.Series:
    unit = unit or values.unit_in_name(column)
    if table.path.with_name("run.toml").is_file():
        unit = unit or "s"
    times = values.times_s(table, column, unit)
    table.refuse(
        values.unreadable(table[column], times),
        f"'{column}' should be seconds or a date such as 2027-01-31 14:05:00. Correct or remove the row.",
    )
    if unit is None and values.need_a_unit(times):
        raise InputError(
            f"{table.path}: '{column}' holds whole numbers, which could be seconds or milliseconds. "
            'Give their unit, as in work.arrivals.unit = "ms".'
        )
    return times


def _refuse_samples(source: Source, columns: list[str]) -> None:
    table = source.table(columns)
    if any(table[name].str.match(r"[-+]?[0-9.,]+(?:$| |[eE/])").mean() > 0.5 for name in columns):
        raise InputError(
            f"{source.path}: its times are evenly spaced, with numbers beside them, so it holds a series of "
            "rates or counts, and not a row for each job. Read it with `workerplan import`, then `fit`. "
            "If each row is one job, name its time column enqueued_at."
        )
