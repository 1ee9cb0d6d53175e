"""Where the jobs' time went in each run: in the queue, on a core, in calls, or waiting to be retried."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workerplan import words
from workerplan.analysis.evidence import name_of
from workerplan.analysis.result import Result
from workerplan.analysis.study import Study
from workerplan.experiments.sampling import sample_of
from workerplan.models.sim.history import record
from workerplan.runs import Run
from workerplan.runs.families import job_numbers
from workerplan.scenario import Fleet

QUEUE, CPU, REJECTED, BACKOFF = "the queue", "CPU", "rejected calls", "waiting to be retried"
CONNECTION, REST = "waiting for a connection", "the rest of the job"
BINS = 30
MOST_NAMED = 3


@dataclass(frozen=True, repr=False)
class TimeSpent(Result):
    runs: list[Run]
    seconds: list[dict[str, float]]
    """For each run, the mean per job of each part that it recorded."""
    classes: pd.DataFrame
    """A row per class of job: `attempts`, the `mean_s` and `p95_s` of one, and its `share` of all slot time."""

    def rows(self) -> list[dict[str, Any]]:
        return [{"run": name_of(run)} | parts for run, parts in zip(self.runs, self.seconds, strict=True)]


def time_spent(source: Study | list[Run]) -> TimeSpent:
    """For a study with no runs, a simulated one stands in, and is named as such."""
    runs, caveat = source.runs if isinstance(source, Study) else source, ""
    if isinstance(source, Study) and not runs and source.stated.job:
        sample = sample_of(source.stated, source.stated.fleets["worker"].today or Fleet(1, 4))
        runs = [record(sample.scenario, sample.fleet)]
        caveat = (
            "Nothing was recorded, so this is a simulated sample: it only repeats what the scenario states."
        )
    runs = [run for run in runs if (run.attempts.finished_at - run.attempts.started_at).sum() > 0]
    if not runs:
        return TimeSpent(
            "No job has been timed yet.", "Measure a fleet, or import a log.", [], [], pd.DataFrame()
        )
    seconds = [_parts(run) for run in runs]

    def once_started(index: int) -> float:
        return sum(value for part, value in seconds[index].items() if part != QUEUE)

    def described(index: int) -> str:
        part = max((p for p in seconds[index] if p != QUEUE), key=seconds[index].__getitem__)
        share = f", {words.percent(seconds[index][part] / once_started(index))} of it in {part}"
        share = "" if part == REST else share.replace(" in waiting", " waiting")
        took = words.duration(once_started(index))
        return f"In {name_of(runs[index])}, a job took {took} once started{share}."

    best, worst = (pick(range(len(runs)), key=once_started) for pick in (min, max))
    details = [described(worst) if once_started(worst) > 1.2 * once_started(best) else "", caveat]
    if all(run.calls is None for run in runs):
        details.append(
            "No calls were recorded, so the time in a job cannot be split, and a limit cannot be seen."
        )
    return TimeSpent(described(best), " ".join(filter(None, details)), runs, seconds, _by_class(runs))


def _by_class(runs: list[Run]) -> pd.DataFrame:
    attempts = pd.concat([run.attempts for run in runs], ignore_index=True)
    took_s = pd.concat(
        [(run.attempts.finished_at - run.attempts.started_at) * run.info.speedup for run in runs],
        ignore_index=True,
    )
    grouped = took_s.groupby(attempts.job.astype("string").fillna("unnamed"))
    columns = {
        "attempts": grouped.count(),
        "mean_s": grouped.mean(),
        "p95_s": grouped.quantile(0.95),
        "share": grouped.sum() / took_s.sum(),
    }
    return pd.DataFrame(columns).dropna().sort_values("share", ascending=False)


def length_s(run: Run) -> float:
    """From the first start to the last finish. For a backlog, this is the time to drain it."""
    return float(run.attempts.finished_at.max() - run.attempts.started_at.min())


def _parts(run: Run) -> dict[str, float]:
    rows = run.attempts.assign(job=job_numbers(run.attempts.job_id)).dropna(
        subset=["started_at", "finished_at"]
    )
    rows = rows.sort_values(["job", "started_at"])
    jobs, running_s = rows.job.nunique(), float((rows.finished_at - rows.started_at).sum())
    first = rows.drop_duplicates("job")
    inside = {CPU: float(rows.cpu_s.sum())}
    if (calls := run.calls) is not None:
        waited = calls.waited_s.fillna(0.0)
        took, rejected = calls.finished_at - calls.started_at - waited, calls.status.isin(["throttled"])
        by_name = (
            took[~rejected]
            .groupby(calls.downstream.fillna("a downstream"))
            .sum()
            .sort_values(ascending=False)
        )
        inside |= {f"calls to {name}": float(total) for name, total in by_name.iloc[:MOST_NAMED].items()}
        inside |= {
            "other calls": by_name.iloc[MOST_NAMED:].sum(),
            CONNECTION: waited.sum(),
            REJECTED: took[rejected].sum(),
        }
    # Calls in parallel, and CPU spent within calls, can add up to more than the attempts took.
    scale = min(1.0, running_s / (sum(inside.values()) or 1.0))
    totals = {part: total * scale for part, total in inside.items()}
    totals[REST] = running_s - sum(totals.values())
    totals[BACKOFF] = (rows.started_at - rows.groupby("job").finished_at.shift()).clip(lower=0).sum()
    means = {QUEUE: (first.started_at - first.enqueued_at).mask(first.attempt.fillna(1) > 1).mean()}
    means |= {part: total / jobs for part, total in totals.items()}
    return {part: float(mean) for part, mean in means.items() if mean > 1e-9}


def progress(run: Run) -> pd.DataFrame:
    """Jobs that succeeded and failed, and calls throttled, per second over the run."""
    rows, start = run.attempts, run.attempts.started_at.min()
    edges = np.linspace(0, rows.finished_at.max() - start, int(np.clip(len(rows) // 15, 4, BINS)) + 1)
    events = {
        "succeeded": rows.finished_at[rows.outcome.isin(["ok"]) | rows.outcome.isna()],
        "failed": rows.finished_at[rows.outcome.isin(["failed"])],
        "throttled": None
        if run.calls is None
        else run.calls.finished_at[run.calls.status.isin(["throttled"])],
    }
    rates = {
        k: np.histogram(t.dropna() - start, edges)[0] / edges[1] for k, t in events.items() if t is not None
    }
    return pd.DataFrame({"time_s": (edges[1:] + edges[:-1]) / 2} | rates)
