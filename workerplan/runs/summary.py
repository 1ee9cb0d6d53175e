"""Sentences on what an import holds, so that a misread shows at once."""

import numpy as np
import pandas as pd

from workerplan.runs.families import job_numbers
from workerplan.runs.formats.base import counted
from workerplan.runs.info import Skipped
from workerplan.runs.metrics import counted_jobs
from workerplan.runs.run import Run

NO_CALLS = "No downstream calls are recorded. State them in the scenario, or a plan cannot see their limits."


def describe(run: Run) -> list[str]:
    """What the run's tables hold."""
    if run.counts is not None:
        return _describe_counts(run.counts)
    if run.attempts.empty:
        return []
    return [*_describe_attempts(run), *_describe_calls(run.calls)]


def describe_skipped(skipped: Skipped) -> str:
    """One reason for leaving something out, as a sentence."""
    sentence = f"Skipped {counted(skipped.count, skipped.unit)}: {skipped.reason}"
    if skipped.first:
        sentence += f" (the first is {skipped.first})"
    return f"{sentence}."


def busiest(attempts: pd.DataFrame) -> int:
    """Attempts running at once, but for 1% of their time: log lines lag, and so seem to overlap."""
    timed = attempts[["started_at", "finished_at"]].dropna()
    edges = np.concatenate([timed.finished_at, timed.started_at])
    order = np.argsort(edges, kind="stable")
    running = np.cumsum(np.repeat([-1, 1], len(timed))[order])[:-1].clip(0)
    time_at = np.bincount(running, running * np.diff(edges[order]), minlength=2)[1:].cumsum()
    return int(np.searchsorted(time_at, 0.99 * time_at[-1])) + 1


def _seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    return f"{seconds:.3f} s"


def _describe_attempts(run: Run) -> list[str]:
    rows = run.attempts
    jobs = len(np.unique(job_numbers(rows.job_id)))
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in rows.outcome.value_counts().items())
    notes = [f"{counted(jobs, 'job')} in {counted(len(rows), 'attempt')}{outcomes and f': {outcomes}'}."]

    timed = rows[["started_at", "finished_at"]].dropna()
    durations_s = timed.finished_at - timed.started_at
    mean_s = durations_s.mean()
    if mean_s > 0:
        span_s = timed.finished_at.max() - timed.started_at.min()
        slots = busiest(timed)
        notes.append(
            f"Attempts took {_seconds(mean_s)} on average, and kept up to {counted(slots, 'slot')} busy "
            f"({durations_s.sum() / span_s:.3g} on average, over {span_s:,.1f} s)."
        )
        instances = run.info.instances
        concurrency = run.info.concurrency
        if instances and concurrency and slots > instances * concurrency:
            notes.append(f"That is more than a fleet of {instances}x{concurrency} has. Check the fleet.")
    if len(timed) and (timed % 1 == 0).all().all() and mean_s < 10:
        notes.append("Times are whole seconds or coarser, which is rough for jobs this short.")
    if unknown := (rows.outcome.isna() & rows.finished_at.notna()).sum():
        notes.append(f"Whether {counted(unknown, 'attempt')} succeeded is unknown.")
    if rows.fleet.nunique() > 1:
        notes.append(
            f"They ran on {rows.fleet.nunique()} fleets: {', '.join(rows.fleet.dropna().unique()[:16])}."
        )
    if sampled := [share for share in run.info.sampled.values() if share < 1]:
        notes.append(
            f"They are a sample of as few as {100 * min(sampled):.3g}% of all jobs, so `fit` scales rates up."
        )
    if children := rows.job_id[rows.parent_id.notna()].nunique():
        notes.append(f"Other jobs enqueued {children:,} of them.")
    if tenants := rows.tenant.nunique():
        notes.append(f"They belong to {counted(tenants, 'tenant')}.")
    if rows.enqueued_at.isna().all():
        notes.append("There are no enqueue times, so the arrival rate and the wait in the queue are unknown.")
    return notes


def _describe_calls(calls: pd.DataFrame | None) -> list[str]:
    if calls is None or calls.empty:
        return [NO_CALLS]
    by_name = calls.downstream.value_counts()
    listed = ", ".join(f"{count:,} to {name}" for name, count in by_name.head(8).items())
    if len(by_name) > 8:
        listed += f", and the rest to {len(by_name) - 8:,} more"
    notes = [f"They made {counted(len(calls), 'call')}: {listed}."]
    if throttled := (calls.status == "throttled").sum():
        notes.append(f"Of those, {throttled:,} got a 429.")
    return notes


def _describe_counts(counts: pd.DataFrame) -> list[str]:
    jobs = counted_jobs(counts).sum()
    sentence = f"{counted(round(jobs), 'job')} of {counted(counts.job.nunique() or 1, 'kind')}"
    span_s = counts.finished_at.max() - counts.started_at.min()
    if span_s > 0:
        notes = [f"{sentence}, over {span_s:,.0f} s: {jobs / span_s:,.3g} a second."]
    else:
        notes = [f"{sentence}. One scrape does not say over what time, so their rate is unknown."]
    if counts.timed.sum() > 0:
        notes.append(f"They took {_seconds(counts.timed_s.sum() / counts.timed.sum())} on average.")
    else:
        notes.append("Nothing here says how long they took.")
    return [*notes, NO_CALLS]
