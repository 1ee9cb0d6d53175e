"""What a run did, by the same definitions that predictions use.

A job's fate comes from its rows in time order. It *succeeded* if any attempt did. Otherwise its last row
decides: *failed*, *lost* (interrupted and never started again) or *unfinished*. A row without a `job_id` is a
job of its own. A job's descendants belong to the backlog if it does. A figure that the rows cannot give is None.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from workerplan.runs.families import job_numbers, latest_below, nearest, positions
from workerplan.runs.info import RunInfo

Metrics = dict[str, float | None]
FIGURES = (
    "drain_s",
    "throughput_per_s",
    "wait_mean_s",
    "wait_p95_s",
    "finish_p95_s",
    "throttled_share",
    "failed_share",
    "attempts_per_job",
    "rerun_delay_s",
    "instances_mean",
    "instances_peak",
)
FEWEST_IN_A_BACKLOG = 20
COUNTS = ("jobs", "succeeded", "failed", "lost", "unfinished", "interrupted", "run_again")


class _Clock(NamedTuple):
    time_zero: float
    backlog_until: float
    span_s: float


def measure_metrics(
    info: RunInfo, attempts: pd.DataFrame, calls: pd.DataFrame | None, classes: Iterable[str | None]
) -> dict[str | None, Metrics]:
    """The metrics of each of `classes`, in which None stands for the whole run."""
    rows = _in_job_order(attempts, info)
    clock = _clock(info, attempts)
    jobs = _with_families(_jobs(rows), attempts, info, clock)
    # With no outcome recorded, a finished job may have succeeded or failed.
    fates_known = not rows.no_outcome.any() or (rows.ok | rows.failed).any()
    replicas = _replicas(info, jobs, clock)
    results = {}
    for name in classes:
        if name is None:
            figures = _figures(jobs, jobs[jobs.is_root], clock, info.jobs or 0) | replicas
        else:
            own = jobs[(attempts.job == name).to_numpy()[jobs.row]]
            figures = _figures(own, own, clock, 0)
        if not fates_known:
            for figure in ("succeeded", "failed", "lost", "unfinished", "throughput_per_s", "failed_share"):
                del figures[figure]
        results[name] = _complete(figures | {"throttled_share": _throttled_share(attempts, calls, name)})
    return results


def counted_metrics(counts: pd.DataFrame, job: str | None) -> Metrics:
    """The few metrics that counters give."""
    if job is not None:
        counts = counts[counts.job == job]
    total = counts[["succeeded", "retried", "failed"]].sum(min_count=1)
    ended = total[["succeeded", "failed"]].sum(min_count=1)
    return _complete(
        {
            "jobs": counted_jobs(counts).sum(),
            "succeeded": total.succeeded,
            "failed": total.failed,
            "throughput_per_s": _ratio(total.succeeded, counts.finished_at.max() - counts.started_at.min()),
            "failed_share": _ratio(total.failed, ended),
            "attempts_per_job": _ratio(ended + total.retried, ended),
        }
    )


def counted_jobs(counts: pd.DataFrame) -> pd.Series:
    """The jobs of each row of `counts`: those enqueued if that is known, and otherwise those that ended."""
    ended = counts.succeeded + counts.failed.fillna(0)
    if ended.isna().all() and counts.enqueued.isna().all():
        ended = counts.timed
    return counts.enqueued.fillna(ended).fillna(0)


def _complete(figures: dict[str, float]) -> Metrics:
    known = {name: value for name, value in figures.items() if pd.notna(value)}
    metrics: Metrics = dict.fromkeys([*FIGURES, *COUNTS])
    metrics.update({name: float(known[name]) for name in FIGURES if name in known})
    metrics.update({name: round(float(known[name])) for name in COUNTS if name in known})
    return metrics


def _ratio(part: float, whole: float) -> float:
    if whole > 0:
        return part / whole
    return np.nan


def _clock(info: RunInfo, attempts: pd.DataFrame) -> _Clock:
    first_start = attempts.started_at.min()
    if info.time_zero is None:
        time_zero = attempts.enqueued_at.min()
        # Enqueueing a backlog takes a moment, which lasts until work begins.
        backlog_until = np.fmax(time_zero, first_start)
    else:
        time_zero = backlog_until = info.time_zero
    began = np.fmin(np.fmin(time_zero, first_start), attempts.finished_at.min())
    ended = attempts[["enqueued_at", "started_at", "finished_at"]].max().max()
    return _Clock(time_zero, backlog_until, ended - began)


def _figures(jobs: pd.DataFrame, heads: pd.DataFrame, clock: _Clock, enqueued: int) -> dict[str, float]:
    """`heads` are the jobs whose time to finish counts. `enqueued` may include jobs that have no row."""
    count = max(len(jobs), enqueued)
    succeeded = jobs.ok.sum()
    failed = jobs.failed.sum()
    lost = jobs.lost.sum()
    drain_s = jobs.family_ended_at[jobs.in_backlog].max() - clock.time_zero
    if count > len(jobs) or not np.isfinite(drain_s):
        drain_s = np.nan
    waits = _judged(jobs).wait_s.dropna()
    heads = _judged(heads)
    finishes = heads.family_ended_at - heads.enqueued_at
    return {
        "drain_s": drain_s,
        "throughput_per_s": _ratio(succeeded, clock.span_s),
        "wait_mean_s": waits.mean(),
        "wait_p95_s": waits.quantile(0.95),
        "finish_p95_s": finishes[np.isfinite(finishes)].quantile(0.95),
        "failed_share": _ratio(failed + lost, count),
        "attempts_per_job": _ratio(jobs.attempts.sum(), count),
        "rerun_delay_s": _ratio(jobs.rerun_delays_s.sum(), jobs.timed_reruns.sum()),
        "jobs": count,
        "succeeded": succeeded,
        "failed": failed,
        "lost": lost,
        "unfinished": count - succeeded - failed - lost,
        "interrupted": jobs.interruptions.sum(),
        "run_again": jobs.run_again.sum(),
    }


def _judged(jobs: pd.DataFrame) -> pd.DataFrame:
    """The jobs whose waits count: arrivals, if there are any."""
    if jobs.arrived.any():
        return jobs[jobs.arrived]
    return jobs


def _throttled_share(attempts: pd.DataFrame, calls: pd.DataFrame | None, job: str | None) -> float:
    if calls is None:
        return np.nan
    if job is not None:
        calls = calls[calls.job_id.isin(attempts.job_id[attempts.job == job].dropna())]
    return _ratio((calls.status == "throttled").sum(), calls.status.count())


def _replicas(info: RunInfo, jobs: pd.DataFrame, clock: _Clock) -> dict[str, float]:
    """The instances of all fleets: their mean while work arrives, and their peak."""
    if not info.replica_counts:
        return {}
    changes = pd.DataFrame(
        [(change.time, change.fleet or "", change.count) for change in info.replica_counts],
        columns=["time", "fleet", "replicas"],
    )
    by_fleet = changes.pivot_table("replicas", "time", "fleet", aggfunc="last").ffill().bfill()
    fixed = sum(fleet.instances or 0 for name, fleet in info.fleets.items() if name not in by_fleet)
    total = by_fleet.sum(axis=1) + fixed
    until = jobs.enqueued_at[jobs.arrived & jobs.is_root].max()
    if np.isnan(until):
        until = clock.time_zero + clock.span_s
    edges = np.array([clock.time_zero, *total.index[1:], until]).clip(clock.time_zero, until)
    mean = _ratio(np.diff(edges) @ total.to_numpy(), until - clock.time_zero)
    return {"instances_mean": mean, "instances_peak": total.max()}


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
    """A row for each job. `row` is the place of its first attempt."""
    ok_at = rows.finished_at.where(rows.ok)
    by_job = rows.assign(ok_at=ok_at, ran=rows.when.notna() | ~rows.unfinished).groupby("job")
    first = rows.drop_duplicates("job", keep="first").reset_index(names="row").set_index("job")
    last = rows.drop_duplicates("job", keep="last").set_index("job")
    successes = by_job.ok.sum()
    enqueued_at = by_job.enqueued_at.min()
    ran = by_job.ran.sum()
    ok = successes > 0
    ended = last.failed | last.interrupted | last.no_outcome
    return pd.DataFrame(
        {
            "row": first.row,
            "enqueued_at": enqueued_at,
            # Where only a last attempt was kept, its number counts the others and its start is not the first.
            "attempts": np.fmax(ran, by_job.attempt.max().where(ran > 0)),
            "wait_s": (first.started_at - enqueued_at).mask(first.attempt > 1),
            "ok": ok,
            "failed": ~ok & last.failed,
            "lost": ~ok & last.interrupted,
            "settled_at": by_job.ok_at.min().fillna(last.finished_at.where(ended)),
            "interruptions": by_job.interrupted.sum(),
            "run_again": by_job.rerun.any() | (successes > 1),
            "rerun_delays_s": by_job.rerun_delay_s.sum(),
            "timed_reruns": by_job.rerun_delay_s.count(),
        }
    )


def _with_families(jobs: pd.DataFrame, attempts: pd.DataFrame, info: RunInfo, clock: _Clock) -> pd.DataFrame:
    """Adds whether each job's family was in the backlog or arrived later, and when its descendants ended."""
    parent = np.full(len(jobs), -1)
    if attempts.parent_id.notna().any():
        parent = positions(attempts.parent_id.iloc[jobs.row], attempts.job_id.iloc[jobs.row])
    family_enqueued_at = jobs.enqueued_at.to_numpy()[nearest(parent, parent < 0)]
    arrived = family_enqueued_at > clock.backlog_until
    in_backlog = family_enqueued_at <= clock.backlog_until
    roots_waiting = (in_backlog & (parent < 0)).sum()
    if info.time_zero is None and roots_waiting < FEWEST_IN_A_BACKLOG < arrived.sum():
        in_backlog[:] = False  # they are only the first arrivals of a stream
    if info.source == "mock" and in_backlog.any() and not arrived.any():
        in_backlog[:] = True  # whatever the run did not enqueue itself, the backlog's jobs did
    # An unfinished job holds its family open. A lost one has no end, and does not.
    ended_at = jobs.settled_at.fillna(np.inf).mask(jobs.lost & jobs.settled_at.isna(), -np.inf)
    return jobs.assign(
        is_root=parent < 0,
        arrived=arrived,
        in_backlog=in_backlog,
        family_ended_at=latest_below(parent, ended_at.to_numpy()),
    )
