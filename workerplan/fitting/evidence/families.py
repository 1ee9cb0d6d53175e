"""A run's jobs, and which of them other jobs enqueued. The others are *roots*: they came from outside."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workerplan.fitting.intervals import Array
from workerplan.fitting.notes import Notes
from workerplan.runs import Run
from workerplan.runs.families import job_numbers, positions
from workerplan.scenario import Scenario

ENDLESS = 0.98  # a cycle whose every round enqueues this many jobs again is not seen to end


@dataclass(frozen=True, eq=False)
class Jobs:
    """Every job of one run, started or not."""

    run: Run
    rows: pd.DataFrame
    """`job_class`, `tenant`, `enqueued_at`, the first `started_at`, the last `finished_at`, `tries`, `succeeded`,
    `parent` (a row, or -1), `is_root`, and `weight`: how many jobs it stands for, where the run is a sample."""
    of_attempt: Array
    """The row here of each of the run's attempts."""

    @property
    def roots(self) -> pd.DataFrame:
        """The jobs that came from outside."""
        return self.rows[self.rows.is_root]

    @property
    def names_parents(self) -> bool:
        """Whether the run says which job enqueued which."""
        return bool(self.run.attempts.parent_id.notna().any())


def read_jobs(run: Run, scenario: Scenario, notes: Notes) -> Jobs:
    """The jobs of a run whose classes already have the scenario's names."""
    attempts = run.attempts
    class_codes, classes = pd.factorize(attempts.job)
    of_attempt = pd.factorize(job_numbers(attempts.job_id) * len(classes) + class_codes)[
        0
    ]  # ids may be per class
    by_job = attempts.assign(ok=attempts.outcome.isin(["ok"]) | attempts.outcome.isna()).groupby(of_attempt)
    first = attempts[~pd.Series(of_attempt).duplicated()].reset_index(drop=True)
    rows = pd.DataFrame(
        {
            "job_class": first.job,
            "tenant": first.tenant,
            "enqueued_at": by_job.enqueued_at.min(),
            "started_at": by_job.started_at.min(),
            "finished_at": by_job.finished_at.max(),
            "tries": np.fmax(by_job.size(), by_job.attempt.max().astype(float)),
            "succeeded": by_job.ok.any() & by_job.finished_at.max().notna(),
            "weight": 1 / first.job.map(run.info.sampled).astype(float).fillna(1.0),
        }
    )
    if first.parent_id.notna().any():
        parent = positions(first.parent_id, first.job_id)
        rows["parent"] = _without_endless_cycles(rows, parent, notes)
        rows["is_root"] = _are_roots(rows, is_orphan=first.parent_id.notna() & (parent < 0))
    else:
        rows["parent"] = -1
        rows["is_root"] = ~rows.job_class.isin(_only_enqueued(scenario, list(classes)))
    return Jobs(run, rows, of_attempt)


def _without_endless_cycles(rows: pd.DataFrame, parent: Array, notes: Notes) -> Array:
    """A poller that enqueues its own next run has no end. Its runs are then taken as arrivals."""
    from scipy.sparse.csgraph import connected_components

    codes, classes = pd.factorize(rows.job_class)
    linked = parent >= 0
    offspring = np.zeros((len(classes), len(classes)))
    np.add.at(offspring, (codes[parent[linked]], codes[linked]), 1)
    offspring /= np.bincount(codes, rows.succeeded).clip(1)[:, None]
    count, cycle_of = connected_components(offspring, connection="strong")
    for cycle in range(count):
        members = cycle_of == cycle
        if np.abs(np.linalg.eigvals(offspring[np.ix_(members, members)])).max() < ENDLESS:
            continue
        notes.say(
            f"Jobs of '{classes[members][0]}' lead to more of their own with no end in sight, so they are "
            "taken as arrivals."
        )
        parent = np.where(linked & members[codes] & members[codes[parent]], -1, parent)
    return parent


def _are_roots(rows: pd.DataFrame, is_orphan: pd.Series) -> pd.Series:
    """An orphan's parent is not on record. Where most of a class's are not, nothing in the model enqueues them."""
    linked = rows.parent >= 0
    mostly_linked = linked.groupby(rows.job_class).transform("sum") >= is_orphan.groupby(
        rows.job_class
    ).transform("sum")
    return ~linked & ~(is_orphan & mostly_linked)


def _only_enqueued(scenario: Scenario, recorded: list[str]) -> list[str]:
    """The classes that the scenario says only other jobs enqueue, where those ran here or on another fleet."""
    return [
        child
        for parent, step in scenario.enqueues()
        if scenario.job[child := str(step.enqueue)].share == 0
        and (parent in recorded or scenario.fleet_of(parent).name != scenario.fleet_of(child).name)
    ]
