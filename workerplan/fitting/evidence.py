"""A run as the fit reads it: times from the run's start, and each call joined to its attempt.

Only a *whole* attempt, one that ran every step, shows what a job does. Whole attempts are a biased sample:
the more calls a job makes, the likelier one fails, and the longer it takes, the likelier the run ends first.
Each has a `weight`, the inverse of its chance of being whole, which undoes that.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from workerplan.errors import InputError
from workerplan.fitting.timeline import Array, apart, open_at, ordinals
from workerplan.runs import Run
from workerplan.runs.families import job_numbers
from workerplan.scenario import Scenario

MAX_CLASSES = 100
MAX_DOWNSTREAMS = 30
UNNAMED_CLASS, UNNAMED_DOWNSTREAM, THE_REST = "job", "api", "other"


class Notes(list[str]):
    """What the fit assumed. Each thing is said once."""

    def say(self, note: str) -> None:
        if note not in self:
            self.append(note)


@dataclass(eq=False)
class Evidence:
    run: Run
    origin: float  # the epoch time of 0
    jobs: pd.DataFrame  # one row per job, started or not: kind, enqueued
    attempts: pd.DataFrame  # those with both ends, in order of lane, then of start
    calls: pd.DataFrame  # in order of `row`, then of start; `row` is the attempt's, or -1
    lanes: int  # instances that can be told apart
    instances_per_lane: int
    slots_per_lane: int
    overhead_s: float | None = None
    unseen_cpu_s: float | None = None  # per attempt: what the processes used beyond their attempts
    start_delay_s: float = 0.0  # waiting for a core before an attempt's clock started
    contended: bool = False  # some waiting could not be taken out exactly
    busy: list[Array] = field(default_factory=list)  # lane, start and end of the stretches that held a core

    @property
    def speedup(self) -> float:
        return self.run.info.speedup

    def cores(self, scenario: Scenario) -> float:
        """What one instance had in this run, which need not be what the scenario gives it."""
        info = self.run.info
        return info.cores or (scenario.cores if info.source == "production" else max(scenario.cores, 1.0))

    @property
    def traced(self) -> bool:
        """Whether calls are known by the attempt that made them."""
        return len(self.calls) > 0 and bool((self.calls.row >= 0).mean() > 0.5)


def label(run: Run) -> str:
    return run.path.name if run.path and run.path.name else "the run"


def read(run: Run, scenario: Scenario, notes: Notes) -> Evidence:
    rows = run.attempts
    origin = float(rows.started_at.min())
    kinds = _class_names(rows.job, scenario, run, notes)
    table = pd.DataFrame(
        {
            "kind": kinds,
            "job": job_numbers(rows.job_id) * kinds.nunique()
            + pd.factorize(kinds)[0],  # ids may be per class
            "attempt": rows.attempt.astype(float),
            "lane": pd.factorize(rows.instance, use_na_sentinel=False)[0],
            "enqueued": rows.enqueued_at - origin,
            "start": rows.started_at - origin,
            "end": np.maximum(rows.finished_at, rows.started_at) - origin,
            "failed": rows.outcome.isin(["retry", "failed"]),
            "gave_up": rows.outcome.isin(["failed"]),
            "cut": rows.outcome.isin(["interrupted", "unfinished"]) | rows.finished_at.isna(),
            "cpu": rows.cpu_s,
            "job_id": rows.job_id,
        }
    )
    jobs = table.sort_values("enqueued", kind="stable").drop_duplicates("job")[["kind", "enqueued"]]
    started = table[table.start.notna()].sort_values(["lane", "start"])
    attempts = started[started.end.notna()].reset_index(drop=True)
    calls = _calls(run, attempts, started, origin, scenario)
    attempts = attempts.drop(columns="job_id")

    joined = calls[calls.row >= 0]
    bad_call = np.bincount(joined.row, ~joined.ok, len(attempts)) > 0
    attempts["bad_call"] = bad_call
    attempts["whole"] = ~attempts.cut & ~attempts.failed
    if scenario.retry.resume:
        attempts["whole"] &= ~(attempts.attempt > 1)
    for kind in sorted(set(attempts.kind.unique()) - set(attempts.kind[attempts.whole].unique())):
        attempts["whole"] |= (attempts.kind == kind) & ~attempts.cut
        notes.say(
            f"No attempt of '{kind}' succeeded. Its steps are those of failed attempts, and may be too few."
        )
    attempts["uncut_weight"] = _uncut_weights(attempts, started, run, notes)
    attempts["weight"] = attempts.uncut_weight * _survival_weights(attempts, joined) * attempts.whole

    lanes = int(attempts.lane.nunique())
    per_lane = (run.info.instances or 1) if lanes == 1 and rows.instance.isna().all() else 1
    starts, ends = apart(attempts.lane, attempts.start, attempts.end)
    seen = int(open_at(starts, ends, starts + 1e-3).max(initial=1))
    slots = run.info.concurrency * per_lane if run.info.concurrency else max(seen, 1)
    return Evidence(run, origin, jobs, attempts, calls, lanes, per_lane, slots)


def _class_names(names: pd.Series, scenario: Scenario, run: Run, notes: Notes) -> pd.Series:
    stated = [name for name in scenario.job if name.rpartition("/")[0] not in scenario.job]
    if names.isna().all() and len(stated) > 1:
        raise InputError(
            f"{label(run)}: the attempts do not name their job, and the scenario has {len(stated)} classes. "
            "Fill in the job column, or state one class."
        )
    names = _matched(names.fillna(UNNAMED_CLASS), list(scenario.job), MAX_CLASSES)
    if len(stated) == 1 and names.nunique() == 1 and names.iloc[0] not in scenario.job:
        if names.iloc[0] != UNNAMED_CLASS:
            notes.say(f"The run's one class, '{names.iloc[0]}', is taken to be the scenario's '{stated[0]}'.")
        return names.replace(names.iloc[0], stated[0])
    return names


def _matched(names: pd.Series, stated: list[str], most: int) -> pd.Series:
    """Names as the scenario spells them ('tasks.Export' is 'export'). The rarest past `most` become one."""
    spelling = {name.lower(): name for name in stated}
    seen = list(names.value_counts().index)
    mapping = {}
    for rank, name in enumerate(seen):
        near = spelling.get(name.lower()) or spelling.get(name.lower().rpartition(".")[2])
        if name in stated or (near and near not in seen):
            mapping[name] = name if name in stated else near
        else:
            mapping[name] = name if rank < most - len(stated) else THE_REST
    return names if all(old == new for old, new in mapping.items()) else names.map(mapping)


def _calls(
    run: Run, attempts: pd.DataFrame, started: pd.DataFrame, origin: float, scenario: Scenario
) -> pd.DataFrame:
    rows = (run if run.calls is not None else Run(run.info, calls=pd.DataFrame())).calls
    assert rows is not None
    rows = rows[rows.started_at.notna() & rows.finished_at.notna()].reset_index(drop=True)
    known = list(scenario.downstream)
    names = rows.downstream.fillna(known[0] if len(known) == 1 else UNNAMED_DOWNSTREAM)
    calls = pd.DataFrame(
        {
            "downstream": _matched(names, known, MAX_DOWNSTREAMS).astype("category"),
            "start": rows.started_at - origin,
            "end": np.maximum(rows.finished_at, rows.started_at) - origin,
            "ok": ~rows.status.isin(["throttled", "error"]),
            "throttled": rows.status.isin(["throttled"]),
            "cost": rows.cost,
            "waited": rows.waited_s,
            "row": -1,
        }
    )
    if rows.job_id.notna().any() and len(attempts):
        # A call belongs to its job's latest attempt to have started: numbers may be absent or repeated.
        ids = pd.factorize(pd.concat([started.job_id, rows.job_id], ignore_index=True))[0]
        left = pd.DataFrame({"id": ids[len(started) :], "start": calls.start + 1e-3}).sort_values("start")
        numbers = np.where(started.end.notna(), started.end.notna().cumsum() - 1, -1)
        right = pd.DataFrame({"id": ids[: len(started)], "start": started.start.to_numpy(), "row": numbers})
        found = pd.merge_asof(left, right[right.id >= 0].sort_values("start"), on="start", by="id").row
        calls["row"] = pd.Series(found.fillna(-1).to_numpy(int), left.index)
    calls["latency"], calls["doubt"] = (
        calls.end - calls.start,
        0.0,
    )  # doubt: the error of an estimated latency
    return calls.iloc[np.lexsort((calls.start, calls.row))].reset_index(drop=True)


def _uncut_weights(attempts: pd.DataFrame, started: pd.DataFrame, run: Run, notes: Notes) -> Array:
    """One over the share of attempts that started early enough to last as long as each did."""
    weights = np.ones(len(attempts))
    if not started.cut.any() and run.info.complete:
        return weights
    over = max(started.start.max(), attempts.end.max())
    for kind, rows in attempts.groupby("kind").indices.items():
        room = np.sort(over - started.start[started.kind == kind].to_numpy())
        took = (attempts.end - attempts.start).to_numpy()[rows]
        weights[rows] = len(room) / (len(room) - np.searchsorted(room, took - 1e-9)).clip(1)
    notes.say(
        f"{int(started.cut.sum()):,} attempts in {label(run)} were cut off, or it ended early. Long "
        "attempts are weighted up for those that could not finish; any longer than the run are unseen."
    )
    return weights * ~attempts.cut.to_numpy()


def _survival_weights(attempts: pd.DataFrame, calls: pd.DataFrame) -> Array:
    """One over the chance of getting through as many calls as each attempt made (Kaplan-Meier, by class)."""
    made = np.bincount(calls.row, calls.ok, len(attempts)).astype(int)
    stopped = (attempts.failed & attempts.bad_call & ~attempts.whole).to_numpy()
    weights = np.ones(len(attempts))
    for rows in attempts.groupby("kind").indices.values() if stopped.any() else ():
        stops = np.bincount(made[rows], stopped[rows], made[rows].max() + 2)
        passed = len(rows) - np.cumsum(np.bincount(made[rows], minlength=len(stops)))
        chance = np.append(1.0, np.cumprod(passed.clip(1) / (passed.clip(1) + stops)))
        weights[rows] = 1 / chance[made[rows]]
    return weights


def retried(calls: pd.DataFrame) -> Array:
    """The calls that follow a failed one to the same downstream, within an attempt."""
    same = (calls.downstream == calls.downstream.shift()) & (calls.start >= calls.end.shift() - 1e-3)
    follows = same & ~calls.ok.shift(fill_value=True) & (calls.row >= 0)
    return follows.to_numpy() & (ordinals(calls.row.to_numpy()) > 0)
