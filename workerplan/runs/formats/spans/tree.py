"""Which spans are attempts, and which attempt each of the others belongs to. Spans go by their row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workerplan.runs.families import nearest, positions
from workerplan.runs.formats.base import Import
from workerplan.runs.formats.spans.collecting import (
    ACTIVE_JOB,
    CLIENT,
    CONSUMER,
    INTERNAL,
    PRODUCER,
    SERVER,
    Spans,
)

SLACK_S = 0.002  # spans of one process may be stamped this far out of order


@dataclass(frozen=True)
class Tree:
    """Each array has an entry for each span. Where it holds rows, -1 is none."""

    role: np.ndarray
    """`INTERNAL` for a span that turned out not to count."""
    above: np.ndarray
    """The nearest ancestor that is not internal."""
    origin: np.ndarray
    """The producer span that it descends from or links to."""
    attempt: np.ndarray
    """The consumer span that it ran in."""


def build(task: Import, spans: Spans) -> Tree:
    """Join the spans by their ids."""
    rows = spans.tree
    parent = positions(rows.parent, rows.id)
    role = rows.role.to_numpy().copy()
    _ignore(task, role, rows.id.duplicated().to_numpy(), "a repeat of another")
    timed = (rows.started_at > 0) & (rows.finished_at >= rows.started_at)
    _ignore(task, role, ~timed.to_numpy(), "it has no start or no end")
    _ignore(task, role, _not_of_jobs(spans), "it is of a message that no known job library handled")
    role[_under_active_job(spans)] = INTERNAL
    role[_run_inline(rows, role, _above(parent, role))] = INTERNAL

    above = _above(parent, role)
    link = positions(rows.link, rows.id)
    origin = np.where(_has_role(role, link, PRODUCER), link, -1)
    origin = np.where(_has_role(role, above, PRODUCER), above, origin)
    # A call may be made inside another call, but what a server does for it is not the job's doing.
    top = nearest(parent, np.isin(role, (CONSUMER, PRODUCER, SERVER)))
    top = np.where(np.isin(role, (CONSUMER, PRODUCER)) & (parent >= 0), top[parent], top)
    attempt = np.where((role[top] == CONSUMER) & (top != np.arange(len(top))), top, -1)
    is_cut_off = (parent[top] < 0) & (rows.parent.to_numpy()[top] != 0) & (attempt < 0)
    orphans = is_cut_off & np.isin(role, (CLIENT, PRODUCER))
    orphans &= (top == np.arange(len(top))) | ~np.isin(role[top], (SERVER, PRODUCER))
    attempt[orphans] = _only_open_attempt(rows, role, orphans)
    return Tree(role, above, origin, attempt)


def _ignore(task: Import, role: np.ndarray, marked: np.ndarray, reason: str) -> None:
    task.skip((marked & (role != INTERNAL)).sum(), "span", reason)
    role[marked] = INTERNAL


def _has_role(role: np.ndarray, rows: np.ndarray, wanted: int) -> np.ndarray:
    return (rows >= 0) & (role[rows] == wanted)


def _above(parent: np.ndarray, role: np.ndarray) -> np.ndarray:
    reached = nearest(parent, role != INTERNAL)[parent]
    return np.where((parent >= 0) & (role[reached] != INTERNAL), reached, -1)


def _not_of_jobs(spans: Spans) -> np.ndarray:
    """Beside a job library's spans, any other consumer is some other service's."""
    marked = np.zeros(len(spans.tree), bool)
    if spans.consumers.library.notna().any():
        marked[spans.consumers.span[spans.consumers.library.isna()]] = True
    return marked


def _under_active_job(spans: Spans) -> np.ndarray:
    """Active Job on Sidekiq has two spans for each run. Its own holds the calls, so Sidekiq's does not count."""
    jobs = pd.concat(
        [spans.consumers[["span", "library", "job"]], spans.producers[["span", "library", "job"]]]
    )
    classes = spans.consumers.job[spans.consumers.library == ACTIVE_JOB].unique()
    if not len(classes):
        return np.array([], int)
    wraps = jobs.job.isin(classes) | jobs.job.str.contains("^(?:Sidekiq::)?ActiveJob::.*Wrapper$")
    return jobs.span[wraps & (jobs.library == "sidekiq")].to_numpy()


def _run_inline(rows: pd.DataFrame, role: np.ndarray, above: np.ndarray) -> np.ndarray:
    """A job that another ran inside itself, as by `perform_now`, is part of that one."""
    inside = rows.finished_at.to_numpy() <= rows.finished_at.to_numpy()[above] + SLACK_S
    same_process = rows.process.to_numpy() == rows.process.to_numpy()[above]
    return (role == CONSUMER) & _has_role(role, above, CONSUMER) & inside & same_process


def _only_open_attempt(rows: pd.DataFrame, role: np.ndarray, orphans: np.ndarray) -> np.ndarray:
    """A span whose parent is missing belongs to the attempt that its trace and process had open, if only one."""
    if not orphans.any():
        return np.array([], int)
    keys = ["trace", "process"]
    attempts = rows.loc[role == CONSUMER, [*keys, "started_at", "finished_at"]].sort_values("started_at")
    attempts["others_until"] = attempts.groupby(keys).finished_at.cummax()
    attempts["others_until"] = attempts.groupby(keys).others_until.shift()
    lost = rows.loc[orphans, [*keys, "started_at"]].sort_values("started_at")
    joined = pd.merge_asof(lost, attempts.reset_index(names="attempt"), on="started_at", by=keys)
    is_alone = (joined.started_at <= joined.finished_at) & ~(joined.started_at < joined.others_until)
    return joined.attempt.where(is_alone, -1).set_axis(lost.index).sort_index().to_numpy(int)
