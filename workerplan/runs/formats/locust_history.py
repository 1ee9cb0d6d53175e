"""Locust's `_stats_history.csv`: running totals, once a second. It gives throughput by concurrency, no jobs.

Locust's own `Requests/s` counts failures and trails by some seconds, so throughput is taken from the totals.
"""

import pandas as pd

from workerplan.errors import InputError
from workerplan.runs.formats.base import Format, Import, Tables, counted
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source

COUNTS = ("User Count", "Total Request Count", "Total Failure Count")
STEADY_S = 5  # a user count held for less is part of a ramp


def _steps(task: Import, source: Source) -> pd.DataFrame:
    """What happened from each row to the next, wherever the number of users stayed the same."""
    table = task.table(source, ["Timestamp", "Name", *COUNTS])
    read = {name: values.counts(table, name) for name in COUNTS}
    read["Timestamp"] = values.times_s(table, "Timestamp")
    total = table["Name"].str.lower() == "aggregated"
    if not total.any():
        raise InputError(f"{source.path}: no row has the Name 'Aggregated'. Use the file as Locust wrote it.")
    task.skip(sum(~total), table.place, "about one kind of request, and counted in the Aggregated rows")
    rows = pd.DataFrame(read).set_axis(["users", "requests", "failures", "seconds"], axis=1)
    rows = rows[task.readable(table, read) & total].dropna().sort_values("seconds", kind="stable")
    steps = rows.diff()
    # Totals fall when the statistics are reset, and the clock jumps between two tests in one file.
    held = (steps.users == 0) & (rows.users > 0) & steps.failures.between(0, steps.requests)
    held &= steps.seconds <= 10 * steps.seconds[steps.seconds > 0].median()
    steady = held & (steps.seconds.where(held).groupby((~held).cumsum()).transform("sum") >= STEADY_S)
    task.skip(sum(~steady), table.place, f"the number of users was not steady for {STEADY_S} s")
    return steps.assign(users=rows.users)[steady]


def _read(task: Import) -> Tables:
    levels = pd.concat([_steps(task, source) for source in task.sources]).groupby("users").sum()
    if levels.empty:
        raise InputError(
            f"{task.sources[0].path}: the number of users is never steady for {STEADY_S} s. "
            "Run Locust again, and hold each number of users for longer."
        )
    if failures := levels.failures.sum():
        requests = levels.requests.sum()
        task.notes.append(
            f"{failures:,.0f} of {requests:,.0f} requests failed; throughput counts only the rest."
        )
    if len(levels) == 1:
        task.notes.append("The test held one number of users, so it cannot show how throughput scales.")
    throughput = (levels.requests - levels.failures) / levels.seconds
    task.notes.insert(0, f"Throughput at {counted(len(levels), 'level')} of concurrency.")
    return {"points": pd.DataFrame({"concurrency": levels.index, "throughput_per_s": throughput.to_numpy()})}


FORMAT = Format(
    origin="Locust stats history",
    recognises=lambda source: source.has("Timestamp", *COUNTS),
    read=_read,
    cannot_tell=(
        "Locust's history has no single jobs, so it gives a scaling curve but no job durations. "
        "Concurrency is its number of users, which includes those pausing between requests.",
    ),
)
