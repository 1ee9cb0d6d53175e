"""What a run did, by the same definitions that predictions use.

A job's fate comes from its rows in time order. It *succeeded* if any attempt did. Otherwise its last row
decides: *failed*, *lost* (interrupted and never started again) or *unfinished*. A row without a `job_id` is a
job of its own. A figure that the rows cannot give is None.
"""

import numpy as np
import pandas as pd

from workerplan.runs.info import RunInfo


def measure_metrics(
    info: RunInfo, attempts: pd.DataFrame, calls: pd.DataFrame | None
) -> dict[str, float | None]:
    rows = _in_job_order(attempts, info)
    jobs = _jobs(rows)
    count = max(len(jobs), info.jobs or 0)
    time_zero = jobs.enqueued_at.min() if info.time_zero is None else info.time_zero

    # With no outcome recorded, a finished job may have succeeded or failed.
    fates_known = not rows.no_outcome.any() or (rows.ok | rows.failed).any()
    succeeded, failed, lost = (
        jobs[fate].sum() if fates_known else np.nan for fate in ("ok", "failed", "lost")
    )
    times = attempts[["enqueued_at", "started_at", "finished_at"]]
    began = times.min().min() if np.isnan(time_zero) else np.fmin(time_zero, times.started_at.min())

    # Enqueueing a backlog takes a moment. Unless time zero is stated, that moment lasts until work begins.
    cutoff = np.fmax(time_zero, times.started_at.min()) if info.time_zero is None else time_zero
    backlog, arriving = jobs[jobs.enqueued_at <= cutoff], jobs[jobs.enqueued_at > cutoff]
    drained = count == len(jobs) and (backlog.settled_at.notna() | backlog.lost).all()
    waits = (arriving if len(arriving) else backlog).wait_s.dropna()
    statuses = pd.Series([]) if calls is None else calls.status.dropna()

    figures = {
        "drain_s": backlog.settled_at.max() - time_zero if drained else np.nan,
        "throughput_per_s": _ratio(succeeded, times.max().max() - began),
        "wait_mean_s": waits.mean(),
        "wait_p95_s": waits.quantile(0.95),
        "throttled_share": _ratio((statuses == "throttled").sum(), len(statuses)),
        "failed_share": _ratio(failed + lost, count),
        "attempts_per_job": _ratio(jobs.attempts.sum(), count),
        "rerun_delay_s": rows.rerun_delay_s.mean(),
    }
    counts = {
        "jobs": count,
        "succeeded": succeeded,
        "failed": failed,
        "lost": lost,
        "unfinished": count - succeeded - failed - lost,
        "interrupted": rows.interrupted.sum(),
        "run_again": jobs.run_again.sum(),
    }
    return {name: None if pd.isna(value) else float(value) for name, value in figures.items()} | {
        name: None if pd.isna(value) else int(value) for name, value in counts.items()
    }


def job_numbers(job_ids: pd.Series) -> np.ndarray:
    """A number for each job. Rows without an id each get their own."""
    numbers = pd.factorize(job_ids)[0]
    return np.where(numbers < 0, len(numbers) + np.arange(len(numbers)), numbers)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else np.nan


def _in_job_order(attempts: pd.DataFrame, info: RunInfo) -> pd.DataFrame:
    rows = attempts[["enqueued_at", "started_at", "finished_at"]].assign(
        job=job_numbers(attempts.job_id),
        attempt=attempts.attempt.astype(float),
        when=attempts.started_at.fillna(attempts.finished_at),
        no_outcome=attempts.outcome.isna() & attempts.finished_at.notna(),
        **{outcome: attempts.outcome == outcome for outcome in ("ok", "failed", "interrupted", "unfinished")},
    )
    rows = rows.sort_values(["job", "when", "attempt"])
    next_start = rows.groupby("job").started_at.shift(-1)
    rerun = rows.interrupted & next_start.notna()

    # A killed attempt has no end. It was cut off by the first event between its start and the next one.
    events = np.array([*sorted(event.time for event in info.events if event.time is not None), np.nan])
    killed_at = pd.Series(events[np.searchsorted(events, rows.started_at)], index=rows.index)
    cut_at = rows.finished_at.fillna(killed_at.where(killed_at <= next_start))
    return rows.assign(rerun=rerun, rerun_delay_s=(next_start - cut_at).where(rerun))


def _jobs(rows: pd.DataFrame) -> pd.DataFrame:
    by_job = rows.assign(
        ok_at=rows.finished_at.where(rows.ok), ran=rows.when.notna() | ~rows.unfinished
    ).groupby("job")
    first = rows.drop_duplicates("job", keep="first").set_index("job")
    last = rows.drop_duplicates("job", keep="last").set_index("job")
    successes, enqueued_at = by_job.ok.sum(), by_job.enqueued_at.min()
    ok, ran = successes > 0, by_job.ran.sum()
    ended = last.failed | last.interrupted | last.no_outcome
    return pd.DataFrame(
        {
            "enqueued_at": enqueued_at,
            # Where only a last attempt was kept, its number counts the others and its start is not the first.
            "attempts": np.fmax(ran, by_job.attempt.max().where(ran > 0)),
            "wait_s": (first.started_at - enqueued_at).mask(first.attempt > 1),
            "ok": ok,
            "failed": ~ok & last.failed,
            "lost": ~ok & last.interrupted,
            "settled_at": by_job.ok_at.min().fillna(last.finished_at.where(ended)),
            "run_again": by_job.rerun.any() | (successes > 1),
        }
    )
