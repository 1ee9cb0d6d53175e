"""What is the same for the attempts of every format: rows that cannot be right go, and the rest are ordered."""

import numpy as np
import pandas as pd

from workerplan.runs.families import job_numbers
from workerplan.runs.folder import CLOCK_SLACK_S
from workerplan.runs.formats.base import Import, counted
from workerplan.runs.reading.values import LATEST_EPOCH_S

CLOCK_SKEW_S = 1.0  # two machines' clocks may differ by this much, and so may a time that was cut to seconds


def plausible(task: Import, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that could have happened, each once."""
    times = rows[["enqueued_at", "started_at", "finished_at"]]
    jobs = job_numbers(rows.job_id)
    # Of two copies of an attempt, as in overlapping exports, the one that has ended is the later.
    same = pd.DataFrame({"job": jobs, "start": rows.started_at.fillna(rows.finished_at), "on": rows.instance})
    ended_first = np.argsort(rows.finished_at.isna().to_numpy(), kind="stable")
    repeated = same.iloc[ended_first].duplicated().sort_index()
    has_run = times.started_at.notna() | times.finished_at.notna()
    repeated |= ~has_run & has_run.groupby(jobs).transform("any")
    faults = {
        "no times": times.isna().all(axis=1),
        "an impossible duration": (times.abs() >= LATEST_EPOCH_S).any(axis=1),
        "it ends before it starts": rows.finished_at < rows.started_at - CLOCK_SLACK_S,
        "a repeat of another": repeated,
    }
    good = pd.Series(True, index=rows.index)
    for why, faulty in faults.items():
        task.skip((good & faulty).sum(), "row", why)
        good &= ~faulty
    if good.all():
        return rows
    return rows[good]


def in_order(task: Import, rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by time. An attempt that is not its job's last was retried or, lacking an end, interrupted."""
    when = rows.started_at.fillna(rows.finished_at).fillna(rows.enqueued_at)
    rows = rows.iloc[np.argsort(when.to_numpy(), kind="stable")].reset_index(drop=True)
    by_job = rows.groupby(job_numbers(rows.job_id))
    followed = by_job.cumcount(ascending=False) > 0
    rows["outcome"] = rows.outcome.mask(followed & (rows.outcome == "failed"), "retry")
    rows["outcome"] = rows.outcome.mask(followed & (rows.outcome == "unfinished"), "interrupted")
    ran = rows.started_at.notna() | rows.finished_at.notna()
    if rows.attempt.isna().all():
        rows["attempt"] = (by_job.cumcount() + 1).where(ran & rows.job_id.notna())
    if again := (followed & (rows.outcome == "ok")).sum():
        task.notes.append(
            f"{counted(again, 'job')} ran again after succeeding: delivered twice, or ids are reused."
        )
    early = rows.started_at < rows.enqueued_at - CLOCK_SKEW_S
    # A few are jobs that someone ran ahead of their time. More are a fault of the whole column.
    if early.sum() > 0.01 * rows.enqueued_at.count():
        task.notes.append(
            f"{counted(early.sum(), 'attempt')} started before being enqueued, so the clocks or time zones "
            "differ. Enqueue times were left out."
        )
        return rows[ran].assign(enqueued_at=np.nan)
    task.skip(early.sum(), "enqueue time", "it is after the job's start")
    return rows.assign(enqueued_at=rows.enqueued_at.mask(early))
