"""What is the same for the attempts of every format: rows that cannot be right go, and the rest are ordered."""

import numpy as np
import pandas as pd

from workerplan.runs.families import job_numbers
from workerplan.runs.folder import CLOCK_SLACK_S
from workerplan.runs.formats.base import Import, counted
from workerplan.runs.reading.values import LATEST_EPOCH_S

CLOCK_SKEW_S = 1.0  # two machines' clocks may differ by this much, and so may a time that was cut to seconds
HALF_HOUR_S = 1800.0
RARE = 0.05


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


def with_own_ids(task: Import, rows: pd.DataFrame) -> pd.DataFrame:
    """Part the jobs that share an id, as those of two exports may. A job that succeeded is over.

    One that then runs again was delivered twice, if it has the same enqueue time or, with none, if that is rare.
    """
    jobs = job_numbers(rows.job_id)
    if not len(jobs) or np.bincount(jobs).max() == 1:
        return rows
    order = np.lexsort((rows.started_at.fillna(rows.finished_at).fillna(np.inf), jobs))
    ordered = rows.iloc[order]
    follows = pd.Series(np.diff(jobs[order], prepend=-1) == 0, ordered.index)
    after_success = follows & (ordered.outcome.fillna("ok") == "ok").shift(fill_value=False)
    moved_s = ordered.enqueued_at.diff().abs()
    is_new = after_success & (moved_s > CLOCK_SLACK_S)
    if after_success.mean() > RARE:
        is_new |= after_success & moved_s.isna() & ~(ordered.attempt > ordered.attempt.shift()).fillna(False)
    if not is_new.any():
        return rows
    task.notes.append(
        f"Ids are reused, so {counted(is_new.sum(), 'job')} that had another's got one of its own."
    )
    use = is_new.groupby(jobs[order]).cumsum().reindex(rows.index)
    return rows.assign(job_id=rows.job_id.mask(use > 0, rows.job_id + "#" + use.astype(rows.job_id.dtype)))


def in_one_zone(task: Import, rows: pd.DataFrame) -> pd.DataFrame:
    """Take out a wait that every job has, if it is a whole number of half hours. That is no time in a queue."""
    waits_s = (rows.started_at - rows.enqueued_at).dropna()
    if len(waits_s) < 1 / RARE:
        return rows
    least_s, usual_s = waits_s.quantile([0.0, RARE])
    shift_s = round(least_s / HALF_HOUR_S) * HALF_HOUR_S
    if not 0 < shift_s <= 28 * HALF_HOUR_S or least_s < shift_s - CLOCK_SKEW_S or usual_s > shift_s + 10:
        return rows
    task.notes.append(
        f"No job started less than {shift_s / 3600:g} h after it was enqueued. That is taken as a difference of "
        "time zones, or a set delay, and enqueue times are moved by it."
    )
    return rows.assign(enqueued_at=rows.enqueued_at + shift_s)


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
