"""Where the jobs' time went in each run: in the queue, on a core, in calls, or waiting to be retried."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from workerplan import words
from workerplan.analysis.evidence.replay import name_of
from workerplan.analysis.evidence.study import Study
from workerplan.analysis.result import Result
from workerplan.experiments.sampling import sample_of
from workerplan.models.sim.history import record
from workerplan.runs import Run
from workerplan.runs.families import job_numbers
from workerplan.scenario import Deployment, Fleet, FleetSpec, Scenario
from workerplan.scenario.miniatures import with_fleets

QUEUE = "the queue"
CPU = "CPU"
REJECTED = "rejected calls"
BACKOFF = "waiting to be retried"
CONNECTION = "waiting for a connection"
REST = "the rest of the job"
SIMULATED = "Nothing was recorded, so this is a simulated sample: it only repeats what the scenario states."
NO_CALLS = "No calls were recorded, so the time in a job cannot be split, and a limit cannot be seen."
SMALL_FLEET = Fleet(1, 4)
NOTABLY_SLOWER = 1.2
MOST_BINS = 30
JOBS_PER_BIN = 15
MOST_NAMED = 3


@dataclass(frozen=True, repr=False)
class TimeSpent(Result):
    """What the runs show of the jobs' time."""

    runs: list[Run]
    """Those that record single jobs."""
    seconds: list[dict[str, float]]
    """For each run, the mean per job of each part that it recorded."""
    classes: pd.DataFrame
    """A row per class of job: `attempts`, the `mean_s` and `p95_s` of one, and its `share` of all slot time."""

    def rows(self) -> list[dict[str, Any]]:
        return [{"run": name_of(run)} | parts for run, parts in zip(self.runs, self.seconds, strict=True)]


def time_spent(source: Study | list[Run]) -> TimeSpent:
    """Where the time went in each run. For a study with no runs, a simulated one stands in, and is named as such."""
    every_run = source.runs if isinstance(source, Study) else source
    details = []
    if isinstance(source, Study) and not every_run and source.stated.job:
        every_run = [_simulated(source.stated)]
        details.append(SIMULATED)
    runs = [run for run in every_run if (run.attempts.finished_at - run.attempts.started_at).sum() > 0]
    if not runs:
        return _from_metrics(every_run)

    seconds = [_parts(run) for run in runs]
    by_time = sorted(zip(runs, seconds, strict=True), key=lambda pair: _once_started_s(pair[1]))
    if _once_started_s(by_time[-1][1]) > NOTABLY_SLOWER * _once_started_s(by_time[0][1]):
        details.insert(0, _described(*by_time[-1]))
    if all(run.calls is None for run in runs):
        details.append(NO_CALLS)
    return TimeSpent(_described(*by_time[0]), " ".join(details), runs, seconds, _by_class(runs))


def _simulated(scenario: Scenario) -> Run:
    deployment = Deployment({name: spec.today or SMALL_FLEET for name, spec in scenario.fleets.items()})
    sample = sample_of(with_fleets(scenario, FleetSpec.without_scaler), deployment)
    run = record(sample.scenario, sample.deployment)
    return replace(run, info=run.info.model_copy(update={"speedup": sample.speedup}))


def _once_started_s(parts: dict[str, float]) -> float:
    return sum(seconds for part, seconds in parts.items() if part != QUEUE)


def _described(run: Run, parts: dict[str, float]) -> str:
    total_s = _once_started_s(parts)
    took = f"In {name_of(run)}, a job took {words.duration(total_s)} once started"
    largest = max((part for part in parts if part != QUEUE), key=parts.__getitem__)
    if largest == REST:
        return f"{took}."
    where = largest if largest in (BACKOFF, CONNECTION) else f"in {largest}"
    return f"{took}, {words.percent(parts[largest] / total_s)} of it {where}."


def _from_metrics(runs: list[Run]) -> TimeSpent:
    """Counters give each class's mean time, and nothing of a single job."""
    counts = [run.counts for run in runs if run.counts is not None and run.counts.timed_s.sum() > 0]
    if not counts:
        return TimeSpent(
            "No job has been timed yet.", "Measure a fleet, or import a log.", [], [], pd.DataFrame()
        )
    totals = pd.concat(counts).fillna({"job": "unnamed"}).groupby("job")[["timed", "timed_s"]].sum()
    columns = {
        "attempts": totals.timed,
        "mean_s": totals.timed_s / totals.timed,
        "p95_s": np.nan,
        "share": totals.timed_s / totals.timed_s.sum(),
    }
    classes = pd.DataFrame(columns)[totals.timed > 0].sort_values("share", ascending=False)
    finding = f"A job took {words.duration(totals.timed_s.sum() / totals.timed.sum())} on average."
    return TimeSpent(finding, "Metrics show no single job, so its time cannot be split.", [], [], classes)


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
    rows = run.attempts.assign(job=job_numbers(run.attempts.job_id))
    rows = rows.dropna(subset=["started_at", "finished_at"]).sort_values(["job", "started_at"])
    running_s = float((rows.finished_at - rows.started_at).sum())
    inside = {CPU: float(rows.cpu_s.sum())}
    if run.calls is not None:
        inside |= _in_calls(run.calls)
    # Calls in parallel, and CPU spent within calls, can add up to more than the attempts took.
    scale = min(1.0, running_s / (sum(inside.values()) or 1.0))
    totals = {part: total * scale for part, total in inside.items()}
    totals[REST] = running_s - sum(totals.values())
    totals[BACKOFF] = (rows.started_at - rows.groupby("job").finished_at.shift()).clip(lower=0).sum()
    first = rows.drop_duplicates("job")
    means = {QUEUE: (first.started_at - first.enqueued_at).mask(first.attempt.fillna(1) > 1).mean()}
    means |= {part: total / len(first) for part, total in totals.items()}
    # A sample may have run on a faster clock.
    return {part: float(mean) * run.info.speedup for part, mean in means.items() if mean > 1e-9}


def _in_calls(calls: pd.DataFrame) -> dict[str, float]:
    waited_s = calls.waited_s.fillna(0.0)
    took_s = calls.finished_at - calls.started_at - waited_s
    rejected = calls.status.isin(["throttled"])
    by_name = took_s[~rejected].groupby(calls.downstream.fillna("a downstream")).sum()
    by_name = by_name.sort_values(ascending=False)
    return {
        **{f"calls to {name}": float(total) for name, total in by_name.iloc[:MOST_NAMED].items()},
        "other calls": by_name.iloc[MOST_NAMED:].sum(),
        CONNECTION: waited_s.sum(),
        REJECTED: took_s[rejected].sum(),
    }


def progress(run: Run) -> pd.DataFrame:
    """Jobs that succeeded and failed, and calls throttled, per second over the run."""
    rows = run.attempts
    start = rows.started_at.min()
    bins = int(np.clip(len(rows) // JOBS_PER_BIN, 4, MOST_BINS))
    edges = np.linspace(0, rows.finished_at.max() - start, bins + 1)
    events = {
        "succeeded": rows.finished_at[rows.outcome.isin(["ok"]) | rows.outcome.isna()],
        "failed": rows.finished_at[rows.outcome.isin(["failed"])],
    }
    if run.calls is not None:
        events["throttled"] = run.calls.finished_at[run.calls.status.isin(["throttled"])]
    rates = {
        name: np.histogram(times.dropna() - start, edges)[0] / edges[1] for name, times in events.items()
    }
    return pd.DataFrame({"time_s": (edges[1:] + edges[:-1]) / 2} | rates)
