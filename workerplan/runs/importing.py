"""A user's logs or exports as a run.

Each format reads its own files into rows. What follows is the same for all: rows that cannot be right are
dropped, a job's attempts are put in order, and the run's notes say what was read, what was skipped, and what
the source cannot tell. Only ids, job names, instance names, times and outcomes are ever taken from a file.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.runs.columns import SCHEMAS
from workerplan.runs.folder import CLOCK_SLACK_S
from workerplan.runs.formats import (
    bullmq,
    celery_events,
    celery_log,
    flower,
    job_table,
    locust_history,
    sidekiq,
)
from workerplan.runs.formats.base import Format, Import, counted
from workerplan.runs.info import RunInfo
from workerplan.runs.metrics import job_numbers
from workerplan.runs.run import Run, conform, require_vacant
from workerplan.runs.source import Source
from workerplan.runs.values import LATEST_EPOCH_S
from workerplan.version import __version__

# The particular before the general. A table goes before the logs, whose lines it may quote.
FORMATS = [
    module.FORMAT
    for module in (locust_history, bullmq, flower, job_table, celery_events, sidekiq, celery_log)
]
NO_CALLS = "No downstream calls are recorded. State them in the scenario, or a plan cannot see their limits."


def import_run(
    files: PathLike | Iterable[PathLike],
    *,
    output: PathLike | None = None,
    fleet: tuple[int, int] | None = None,
    columns: Mapping[str, str] | None = None,
) -> Run:
    """Read files of one format as one run, and save it if `output` names a folder.

    `fleet` is (instances, concurrency). `columns` maps a run's column to a table's own name for it, as in
    `{"started_at": "begin", "duration_ms": "took"}`.
    """
    paths = [files] if isinstance(files, str | os.PathLike) else files
    sources = list({os.path.realpath(path): Source(Path(path)) for path in paths}.values())
    if not sources:
        raise InputError("Name at least one file to import.")
    if output is not None:
        require_vacant(output)
    size = dict(zip(("instances", "concurrency"), fleet or (), strict=False))
    info = RunInfo.checked(size, where="fleet")
    job_table.check_mapping(columns or {})

    kind = job_table.FORMAT if columns else _common_format(sources)
    task = Import(sources, columns or {})
    rows = conform(kind.read(task), SCHEMAS[kind.gives])
    if kind.gives == "attempts":
        rows = _in_order(task, _plausible(task, rows))
        if rows.finished_at.isna().all():
            why = " ".join(task.skipped())
            raise InputError(
                f"{sources[0].path}: read as a {kind.origin}, it has no finished job. {why}".strip()
            )
        summary = _summary(rows, fleet, explained=bool(kind.cannot_tell))
    else:
        summary = [f"Throughput at {counted(len(rows), 'level')} of concurrency."]

    names = sources[0].path.name + (f" and {counted(len(sources) - 1, 'more file')}" if sources[1:] else "")
    notes = [f"Read {names} as a {kind.origin}.", *summary, *task.skipped(), *task.notes, *kind.cannot_tell]
    notes += [NO_CALLS] if kind.gives == "attempts" else []
    notes = [note.encode(errors="replace").decode() for note in dict.fromkeys(notes)]
    known = {"origin": kind.origin, "runtime": kind.runtime, "version": __version__, "notes": notes}
    run = Run(info.model_copy(update=known), **{kind.gives: rows})
    return run if output is None else replace(run, path=run.save(output))


def _common_format(sources: list[Source]) -> Format:
    found = {source: next((kind for kind in FORMATS if kind.recognises(source)), None) for source in sources}
    kinds = {kind: source.path for source, kind in found.items() if kind}
    if len(kinds) > 1:
        each = " and ".join(f"{path} is a {kind.origin}" for kind, path in kinds.items())
        raise InputError(f"{each}. Import them as separate runs, so that no job is counted twice.")
    for source, kind in found.items():
        if kind is None and not any(other.is_log for other in kinds):  # a rotated log may hold no job
            raise _unrecognised(source)
    return next(iter(kinds))


def _unrecognised(source: Source) -> InputError:
    if not (source.is_parquet or source.head.strip()):
        return InputError(f"{source.path}: the file is empty.")
    if not source.is_json and (late := re.search(r'(?m)^(?:\[\s*)?\{\s*"', source.head)):
        line = source.head.count("\n", 0, late.start()) + 1
        return InputError(f"{source.path}: JSON begins at line {line}, after other text. Remove that text.")
    return InputError(
        f"{source.path}: not recognised. Its first MiB has no job lines of Celery or Sidekiq (log at level "
        "INFO, in the default format), and it is no export of BullMQ, Flower or Locust. "
        f"If it is a table, it needs two of a start time, an end time and a duration. {job_table.MAP_HINT}"
    )


def _plausible(task: Import, rows: pd.DataFrame) -> pd.DataFrame:
    times = rows[["enqueued_at", "started_at", "finished_at"]]
    jobs = job_numbers(rows.job_id)
    # Of two copies of an attempt, as in overlapping exports, the one that has ended is the later.
    same = pd.DataFrame({"job": jobs, "start": rows.started_at.fillna(rows.finished_at), "on": rows.instance})
    repeated = (
        same.iloc[np.argsort(rows.finished_at.isna().to_numpy(), kind="stable")].duplicated().sort_index()
    )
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
    return rows if good.all() else rows[good]


def _in_order(task: Import, rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by time. An attempt that is not its job's last was retried or, lacking an end, interrupted."""
    when = rows.started_at.fillna(rows.finished_at).fillna(rows.enqueued_at)
    rows = rows.iloc[np.argsort(when.to_numpy(), kind="stable")].reset_index(drop=True)
    by_job = rows.groupby(job_numbers(rows.job_id))
    followed = by_job.cumcount(ascending=False) > 0
    rows["outcome"] = rows.outcome.mask(followed & (rows.outcome == "failed"), "retry").mask(
        followed & (rows.outcome == "unfinished"), "interrupted"
    )
    if rows.attempt.isna().all():
        ran = rows.started_at.notna() | rows.finished_at.notna()
        rows["attempt"] = (by_job.cumcount() + 1).where(ran & rows.job_id.notna())
    if again := (followed & (rows.outcome == "ok")).sum():
        task.notes.append(
            f"{counted(again, 'job')} ran again after succeeding: delivered twice, or ids are reused."
        )
    if early := (rows.started_at < rows.enqueued_at - 1).sum():
        task.notes.append(
            f"{counted(early, 'attempt')} started before being enqueued, so the clocks or time zones differ. "
            "Enqueue times were left out."
        )
        rows["enqueued_at"] = np.nan
        rows = rows[rows.started_at.notna() | rows.finished_at.notna()]
    return rows


def _summary(rows: pd.DataFrame, fleet: tuple[int, int] | None, explained: bool) -> list[str]:
    jobs = len(np.unique(job_numbers(rows.job_id)))
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in rows.outcome.value_counts().items())
    notes = [f"{counted(jobs, 'job')} in {counted(len(rows), 'attempt')}{outcomes and f': {outcomes}'}."]

    timed = rows[["started_at", "finished_at"]].dropna()
    durations_s = timed.finished_at - timed.started_at
    if (mean_s := durations_s.mean()) > 0:
        span_s, busiest = timed.finished_at.max() - timed.started_at.min(), _busiest(timed)
        notes.append(
            f"Attempts took {mean_s:,.{2 if mean_s >= 1 else 3}f} s on average, and kept "
            f"up to {counted(busiest, 'slot')} busy ({durations_s.sum() / span_s:.3g} on average, "
            f"over {span_s:,.1f} s)."
        )
        if fleet and busiest > fleet[0] * fleet[1]:
            notes.append(f"That is more than a fleet of {fleet[0]}x{fleet[1]} has. Check the fleet.")
    if len(timed) and (timed % 1 == 0).all().all() and mean_s < 10:
        notes.append("Times are whole seconds or coarser, which is rough for jobs this short.")
    if rows.outcome.isna().any() and rows.finished_at[rows.outcome.isna()].notna().any():
        notes.append(f"Whether {counted(rows.outcome.isna().sum(), 'attempt')} succeeded is unknown.")
    if rows.enqueued_at.isna().all() and not explained:
        notes.append("There are no enqueue times, so the arrival rate and the wait in the queue are unknown.")
    return notes


def _busiest(timed: pd.DataFrame) -> int:
    """Attempts running at once, but for 1% of busy time: log lines lag, and so seem to overlap."""
    edges = np.concatenate([timed.finished_at, timed.started_at])
    order = np.argsort(edges, kind="stable")
    running = np.cumsum(np.repeat([-1, 1], len(timed))[order])[:-1].clip(0)
    time_at = np.bincount(running, np.diff(edges[order]), minlength=2)[1:].cumsum()
    return int(np.searchsorted(time_at, 0.99 * time_at[-1])) + 1
