"""A run's attempts and calls, on a clock that starts with the run, and with each call joined to its attempt."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from workerplan.fitting.evidence.families import Jobs
from workerplan.fitting.evidence.weights import survival_weights, uncut_weights
from workerplan.fitting.evidence.workers import Workers, fleet_names, workers_of
from workerplan.fitting.intervals import Array
from workerplan.fitting.notes import Notes
from workerplan.runs import Run, RunInfo
from workerplan.runs.columns import SCHEMAS
from workerplan.runs.run import conform
from workerplan.scenario import Scenario

ROUNDING_S = 0.001  # a call may be stamped this long before the start of its attempt
MANY_LOST_CALLS = 0.02  # of all calls


@dataclass(frozen=True, eq=False)
class Evidence:
    """One run. Its frames are never changed: a stage that learns more returns new ones."""

    jobs: Jobs
    origin: float
    """The epoch time of 0."""
    attempts: pd.DataFrame
    """Those with both ends, by `fleet`, `lane` and `start`. Each has `job_class`, `job` (a row of `jobs`),
    `attempt`, `enqueued`, `end`, `cpu`, the flags `failed`, `gave_up`, `cut`, `bad_call` and `whole`, and
    `uncut_weight` and `weight`."""
    calls: pd.DataFrame
    """By `row` (that of the attempt, or -1), then `start`. Each has `downstream`, `end`, `latency`, `cost`,
    `waited`, and the flags `ok`, `throttled` and `timed_out`."""
    traced: bool
    """Whether calls are known by the attempt that made them."""
    fleets: dict[str, Workers]
    clock_s: float
    """The step of the record's clock, where that is coarse."""

    @property
    def run(self) -> Run:
        """The run that it was read from."""
        return self.jobs.run

    @property
    def info(self) -> RunInfo:
        """What is known of the run apart from its rows."""
        return self.run.info

    @property
    def speedup(self) -> float:
        """How many times faster than life the run's clock went."""
        return self.info.speedup

    @property
    def is_sample(self) -> bool:
        """Whether jobs ran that the record leaves out, so that it cannot show what else was running."""
        return min(self.info.sampled.values(), default=1.0) < 1

    @property
    def workers(self) -> Workers:
        """The only fleet. See `of_fleet`."""
        [workers] = self.fleets.values()
        return workers

    def of_fleet(self, name: str) -> "Evidence":
        """One fleet's attempts, and the calls that they are known to have made."""
        rows = np.flatnonzero(self.attempts.fleet == name)
        calls = self.calls[self.calls.row.between(rows[0], rows[-1]) & self.traced]
        return replace(
            self,
            attempts=self.attempts.iloc[rows].reset_index(drop=True),
            calls=calls.assign(row=calls.row - rows[0]).reset_index(drop=True),
            fleets={name: self.fleets[name]},
        )


def read_evidence(jobs: Jobs, scenario: Scenario, notes: Notes) -> Evidence:
    """The evidence of a run that has at least one attempt with both ends."""
    run = jobs.run
    origin = float(run.attempts.started_at.min())
    started = _started(jobs, origin)
    attempts = started[started.end.notna()].drop(columns="job_id").reset_index(drop=True)
    calls = _calls(run, started, origin, scenario)
    joined = calls[calls.row >= 0]
    traced = len(joined) > len(calls) / 2
    if traced and not started.cut.any() and (lost := len(calls) - len(joined)) > MANY_LOST_CALLS * len(calls):
        notes.say(
            f"It is unknown which job made {lost:,} of the {len(calls):,} calls in {run.name}. They are in no "
            "class's steps, so the calls of each class may be too few."
        )

    attempts["bad_call"] = np.bincount(joined.row, ~joined.ok, len(attempts)) > 0
    attempts["whole"] = _are_whole(attempts, scenario, notes)
    attempts["uncut_weight"] = 1.0
    if started.cut.any() or not run.info.complete:
        attempts["uncut_weight"] = uncut_weights(attempts, started)
        notes.say(
            f"{int(started.cut.sum()):,} attempts in {run.name} were cut off, or it ended early. Long "
            "attempts are weighted up for those that could not finish; any longer than the run are unseen."
        )
    attempts["weight"] = attempts.uncut_weight * survival_weights(attempts, joined) * attempts.whole

    clock_s = run.info.clock_s
    if len(attempts) > 1 and (run.attempts[["started_at", "finished_at"]].dropna() % 1 == 0).all(axis=None):
        clock_s = 1.0
    fleets = {
        str(name): workers_of(run, str(name), own, scenario.fleet_of(own.job_class.mode().iloc[0]), clock_s)
        for name, own in attempts.groupby("fleet")
    }
    return Evidence(jobs, origin, attempts, calls, traced, fleets, clock_s)


def _started(jobs: Jobs, origin: float) -> pd.DataFrame:
    rows = jobs.run.attempts
    codes, classes = pd.factorize(rows.job)
    fleet_of = fleet_names(rows)
    fleet_codes, fleets = pd.factorize(np.array([fleet_of[name] for name in classes]), sort=True)
    instance = pd.factorize(rows.instance, use_na_sentinel=False)[0]
    table = pd.DataFrame(
        {
            "job_class": rows.job,
            "job": jobs.of_attempt,
            "job_id": rows.job_id,
            "attempt": rows.attempt.astype(float),
            "fleet": pd.Categorical.from_codes(fleet_codes[codes], fleets),
            "lane": pd.factorize(instance * len(fleets) + fleet_codes[codes])[0],
            "enqueued": rows.enqueued_at - origin,
            "start": rows.started_at - origin,
            "end": np.maximum(rows.finished_at, rows.started_at) - origin,
            "failed": rows.outcome.isin(["retry", "failed"]),
            "gave_up": rows.outcome.isin(["failed"]),
            "cut": rows.outcome.isin(["interrupted", "unfinished"]) | rows.finished_at.isna(),
            "cpu": rows.cpu_s,
        }
    )
    return table[table.start.notna()].sort_values(["fleet", "lane", "start"])


def _are_whole(attempts: pd.DataFrame, scenario: Scenario, notes: Notes) -> pd.Series:
    whole = ~attempts.cut & ~attempts.failed
    resuming = [name for name in attempts.job_class.unique() if scenario.fleet_of(name).retry.resume]
    whole &= ~(attempts.job_class.isin(resuming) & (attempts.attempt > 1))
    ended = attempts.job_class[~attempts.cut]
    for name in sorted(set(ended.unique()) - set(attempts.job_class[whole].unique())):
        whole |= (attempts.job_class == name) & ~attempts.cut
        notes.say(
            f"No attempt of '{name}' succeeded. Its steps are those of failed attempts, and may be too few."
        )
    return whole


def _calls(run: Run, started: pd.DataFrame, origin: float, scenario: Scenario) -> pd.DataFrame:
    rows = run.calls
    if rows is None:
        rows = conform(pd.DataFrame(), SCHEMAS["calls"])
    rows = rows[rows.started_at.notna() & rows.finished_at.notna()].reset_index(drop=True)
    calls = pd.DataFrame(
        {
            "downstream": rows.downstream.astype("category"),
            "start": rows.started_at - origin,
            "end": np.maximum(rows.finished_at, rows.started_at) - origin,
            "ok": ~rows.status.isin(["throttled", "error"]),
            "throttled": rows.status.isin(["throttled"]),
            "cost": rows.cost,
            "waited": rows.waited_s,
        }
    )
    calls["latency"] = calls.end - calls.start
    calls["row"] = _attempt_rows(rows.job_id, calls.start, started)
    # An error that took the whole timeout is a slow call, and belongs to the latency.
    timeouts_s = {name: each.timeout for name, each in scenario.downstream.items() if each.timeout}
    timeout_s = rows.downstream.map(timeouts_s).astype(float) / run.info.speedup
    calls["timed_out"] = ~calls.ok & ~calls.throttled & (calls.latency >= 0.98 * timeout_s)
    return calls.iloc[np.lexsort((calls.start, calls.row))].reset_index(drop=True)


def _attempt_rows(job_ids: pd.Series, starts: pd.Series, started: pd.DataFrame) -> Array:
    """A call belongs to its job's latest attempt to have started, since attempt numbers may be absent."""
    if job_ids.isna().all():
        return np.full(len(job_ids), -1)
    ids = pd.factorize(pd.concat([started.job_id, job_ids], ignore_index=True))[0]
    calls = pd.DataFrame({"id": ids[len(started) :], "start": starts + ROUNDING_S}).sort_values("start")
    rows = np.where(started.end.notna(), started.end.notna().cumsum() - 1, -1)
    attempts = pd.DataFrame({"id": ids[: len(started)], "start": started.start.to_numpy(), "row": rows})
    joined = pd.merge_asof(calls, attempts[attempts.id >= 0].sort_values("start"), on="start", by="id")
    return joined.row.fillna(-1).set_axis(calls.index).sort_index().to_numpy(int)
