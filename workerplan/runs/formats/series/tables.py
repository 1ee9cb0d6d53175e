"""Series as a run's `counts` and `histogram`.

Every series becomes a running total, which fixes a counter's resets and integrates a rate. Totals can be read off
at any times, so series that were scraped at different moments add up on one grid.
"""

import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from workerplan.errors import InputError
from workerplan.runs.formats.base import SERIES_UNITS, Import, Tables
from workerplan.runs.formats.series.dialects import LEGEND
from workerplan.runs.formats.series.exporters import EXPORTERS, TITLES, Exporter, Series
from workerplan.spelling import option

MAX_INTERVALS = 11_000  # as many as Prometheus gives for one query
MAX_CELLS = 2_000_000
MISSED_STEPS = 2.5  # a longer silence in a rate is a hole, and nothing is known of it
CLASS_LABELS = ("name", "task", "job_class", "class", "worker", "queue", "queue_name", LEGEND)
ENVIRONMENT_LABELS = ("cluster", "namespace", "env", "environment")
ENOUGH_STEPS = 10
OUTCOME_LABELS = (LEGEND, "type", "state", "status")
OUTCOMES = {
    "enqueued": ("sent", "enqueued", "published", "queued", "received", "incoming"),
    "succeeded": ("succeeded", "success", "successful", "completed", "processed", "done", "ok"),
    "retried": ("retried", "retry", "retries"),
    "failed": ("failed", "failure", "failures", "errors"),
    "started": ("started", "active", "running", "waiting"),
}
"""Legends and labels that say what became of jobs, and name no class."""
COUNTED = ("enqueued", "succeeded", "retried", "failed", "timed", "timed_s")


class Reading(NamedTuple):
    """A series, and what it counts."""

    series: Series
    job: str
    meaning: str
    """A column of `counts`, or "bucket"."""
    identity: tuple[object, ...]
    """The same for series that count the same jobs."""


def tables(task: Import, series: list[Series], where: str) -> Tables:
    """The counts, and the histogram if there is one. `where` names the source in messages."""
    readings = _readings(task, _merged(series), where)
    ranged = [reading for reading in readings if len(reading.series.times) > 1]
    covered = {(reading.job, reading.meaning) for reading in ranged}
    instants = [reading for reading in readings if (reading.job, reading.meaning) not in covered]
    grid = _grid(ranged)
    amounts = _summed(ranged, [_increases(reading.series, grid) for reading in ranged])
    totals = _summed(instants, [_total(reading.series) for reading in instants])
    counts = _counts(task, grid, amounts, totals)
    if not counts[["enqueued", "succeeded", "failed", "timed"]].sum().any():
        raise InputError(f"{where}: its counters of jobs never rise. Choose a period in which jobs ran.")
    buckets = {name: amount.sum() for name, amount in (amounts | totals).items() if name[1] == "bucket"}
    if not buckets:
        return {"counts": counts}
    return {"counts": counts, "histogram": _histogram(buckets)}


def _merged(series: list[Series]) -> list[Series]:
    """One for each name and set of labels, without repeats. Of scrapes with no time, the highest is the last."""
    copies = defaultdict(list)
    for each in series:
        copies[each.name, tuple(sorted(each.labels.items())), each.per_s].append(each)
    merged = []
    for same in copies.values():
        times = np.concatenate([each.times for each in same])
        amounts = np.concatenate([each.values for each in same])
        known = np.isfinite(amounts) & (amounts >= 0)
        timed = known & np.isfinite(times)
        if timed.any():
            distinct, first = np.unique(times[timed], return_index=True)
            merged.append(replace(same[0], times=distinct, values=amounts[timed][first]))
        elif known.any():
            merged.append(
                replace(same[0], times=np.array([np.nan]), values=amounts[known].max(keepdims=True))
            )
    return merged


def _readings(task: Import, series: list[Series], where: str) -> list[Reading]:
    if not series:
        raise InputError(
            f"{where}: it has no series with a value. Check the query, its labels and its period."
        )
    exporters = [exporter for exporter in EXPORTERS if any(map(exporter.meaning, series))]
    if exporters:
        exporter = exporters[0]
        readings = [_of_exporter(exporter, _in_unit(task, each)) for each in series if exporter.meaning(each)]
        task.runtime = exporter.runtime
        task.notes.append(f"They are the metrics of {exporter.title}.")
    elif unnamed := [each for each in series if each.name is None or task.options.unit]:
        readings = _of_arrivals(task, unnamed, where)
    else:
        raise InputError(
            f"{where}: it holds metrics, but none of the counters or histograms of jobs that {TITLES} publish, "
            "such as celery_task_succeeded_total."
        )
    _check_kinds(task, readings, where)
    task.skip(len(series) - len(readings), "series", "it is no count or time of jobs that is read")
    for label in ENVIRONMENT_LABELS:
        if len(seen := {reading.series.labels.get(label) for reading in readings} - {None}) > 1:
            task.notes.append(
                f"Jobs of {len(seen)} values of '{label}' are added up. Select one if they differ."
            )
    return readings


def _in_unit(task: Import, series: Series) -> Series:
    """A series that does not state its unit has the user's."""
    unit = task.options.unit
    if series.per_s is not None or unit not in SERIES_UNITS:
        return series
    if unit == "jobs" and len(series.times) > 1:
        return replace(series, per_s=float(np.median(np.diff(series.times))))
    return replace(series, per_s=SERIES_UNITS[unit])


def _check_kinds(task: Import, readings: list[Reading], where: str) -> None:
    """A counter seldom falls, and a rate does not only rise."""
    for series in (reading.series for reading in readings if len(reading.series.times) > ENOUGH_STEPS):
        changes = np.sign(np.diff(series.values))
        if series.per_s is None and (changes < 0).sum() > max(
            0.25 * np.count_nonzero(changes), ENOUGH_STEPS / 2
        ):
            raise InputError(
                f"{where}: it is named or given as a counter, but falls too often to be one. "
                f"If it is a rate, give its unit, as in {option('unit', 'jobs/s')}."
            )
        if series.per_s is not None and (changes >= 0).all() and changes.mean() > 0.5:
            task.notes.append(
                "A series that is taken as a rate only ever rises. "
                f"If it is a total, use {option('unit', 'counter')}."
            )


def _of_exporter(exporter: Exporter, series: Series) -> Reading:
    labels = series.labels
    identity: tuple[object, ...] = tuple(labels.items())
    if exporter.own_labels:
        identity = tuple(labels.get(label) for label in (*exporter.own_labels, *ENVIRONMENT_LABELS))
    return Reading(series, labels.get(exporter.class_label, ""), str(exporter.meaning(series)), identity)


def _of_arrivals(task: Import, series: list[Series], where: str) -> list[Reading]:
    """The result of a query does not say what it counts. It is taken as jobs, in the unit that the user gives."""
    unit = task.options.unit
    if any("le" in each.labels for each in series):
        raise InputError(f"{where}: its buckets have lost their metric's name. Query the metric itself.")
    if unit not in SERIES_UNITS and any(each.per_s is None for each in series):
        raise InputError(
            f"{where}: it holds series of numbers with no unit. If they count jobs, say how: "
            f"{option('unit', 'jobs/s')}, jobs/min or jobs/h for a rate, "
            f"{option('unit', 'jobs')} for the jobs in each step, or {option('unit', 'counter')}."
        )
    parts = [each for each in series if not re.match(r"(?i)(total|sum|all)$", each.labels.get(LEGEND, ""))]
    readings = []
    for each in parts or series:
        outcome = _outcome_of(each)
        labels = {label: text for label, text in each.labels.items() if not (outcome and label == LEGEND)}
        job = ""
        if len(parts) > 1 or LEGEND not in labels:
            job = next((labels[label] for label in CLASS_LABELS if label in labels), "")
        # Two words for one outcome, such as "sent" and "received", count the same jobs.
        identity = tuple(pair for pair in labels.items() if not (outcome and pair[0] in OUTCOME_LABELS))
        if outcome != "started":
            readings.append(Reading(_in_unit(task, each), job, outcome or "enqueued", (each.name, *identity)))
    if classes := [job for job in dict.fromkeys(reading.job for reading in readings) if job]:
        task.notes.append(f"Its series are added up, as these kinds of job: {', '.join(classes[:12])}.")
    task.notes.append("The series do not name a known metric, and are taken to count jobs.")
    return readings


def _outcome_of(series: Series) -> str | None:
    said = {
        word
        for label in OUTCOME_LABELS
        for word in re.findall("[a-z]+", series.labels.get(label, "").lower())
    }
    said -= {"job", "jobs", "task", "tasks", "total"}
    return next((outcome for outcome, names in OUTCOMES.items() if said and said <= set(names)), None)


def _grid(readings: list[Reading]) -> np.ndarray:
    """The edges of the intervals. A rate is that of the step before its time."""
    if not readings:
        return np.array([])
    edges = np.unique(np.concatenate([_running_total(reading.series)[0] for reading in readings]))
    step_s = np.median([np.median(np.diff(reading.series.times)) for reading in readings])
    most = min(MAX_INTERVALS, MAX_CELLS // len({reading.job for reading in readings}))
    intervals = min(max(round((edges[-1] - edges[0]) / step_s), 1), most)
    return np.linspace(edges[0], edges[-1], intervals + 1)


def _running_total(series: Series) -> tuple[np.ndarray, np.ndarray]:
    """Times, and how much the series had counted by each."""
    steps_s = np.diff(series.times)
    if series.per_s is None:
        rises = np.diff(series.values)
        rises = np.where(rises < 0, series.values[1:], rises)  # a counter starts again from 0
        return series.times, np.append(0.0, np.cumsum(rises))
    step_s = np.median(steps_s)
    covered_s = np.append(step_s, np.where(steps_s > MISSED_STEPS * step_s, step_s, steps_s))
    after = np.cumsum(series.values / series.per_s * covered_s)
    before = np.append(0.0, after[:-1])
    times = np.maximum.accumulate(np.column_stack([series.times - covered_s, series.times]).ravel())
    return times, np.column_stack([before, after]).ravel()


def _increases(series: Series, grid: np.ndarray) -> np.ndarray:
    """What the series counted in each interval."""
    times, totals = _running_total(series)
    step_s = grid[1] - grid[0]
    if series.per_s is None and times[0] > grid[0] + 1.5 * step_s:
        # A counter that appears late began at 0, unless it shows more than it could have counted in a step.
        first = min(series.values[0], max(np.diff(totals).max(), 1.0))
        times = np.append(times[0] - step_s, times)
        totals = np.append(0.0, totals + first)
    return np.diff(np.interp(grid, times, totals))


def _total(series: Series) -> np.ndarray:
    """One sample of a counter is all that it ever counted. One sample of a rate counts nothing."""
    return series.values * (series.per_s is None)


Amounts = dict[tuple[str, str, float], np.ndarray]
"""By class, meaning and, for a bucket, its upper bound."""


def _summed(readings: list[Reading], amounts: list[np.ndarray]) -> Amounts:
    """Series of one class and meaning add up, but copies of an exporter count the same jobs."""
    distinct: dict[tuple[tuple[str, str, float], tuple[object, ...]], np.ndarray] = {}
    for reading, amount in zip(readings, amounts, strict=True):
        bound = 0.0
        if reading.meaning == "bucket":
            bound = float(pd.to_numeric(reading.series.labels.get("le", "inf"), errors="coerce"))
        name = ((reading.job, reading.meaning, bound), reading.identity)
        distinct[name] = np.maximum(distinct.get(name, amount), amount)
    summed: Amounts = {}
    for (name_without_identity, _), amount in distinct.items():
        summed[name_without_identity] = summed.get(name_without_identity, 0.0) + amount
    return summed


def _counts(task: Import, grid: np.ndarray, amounts: Amounts, totals: Amounts) -> pd.DataFrame:
    """A row for each class and interval, and one with no times for what only a single scrape gives."""
    frames = []
    for columns, edges in ((amounts, grid), (totals, np.array([np.nan, np.nan]))):
        for job in dict.fromkeys(job for job, _, _ in columns):
            known = {name: columns.get((job, name, 0.0), np.nan) for name in COUNTED}
            if columns is totals and amounts:  # beside a range, a scrape can only add the run times
                known |= dict.fromkeys(["enqueued", "succeeded", "retried", "failed"], np.nan)
            frame = pd.DataFrame(
                {"job": job or None, "started_at": edges[:-1], "finished_at": edges[1:]} | known
            )
            if frame[list(COUNTED)].sum().any():
                frames.append(_first_enqueues(task, frame))
    if not frames:
        return pd.DataFrame(columns=COUNTED)
    return pd.concat(frames, ignore_index=True)


def _first_enqueues(task: Import, counts: pd.DataFrame) -> pd.DataFrame:
    """A retry is sent like a new job. And senders may not be counted at all, or only some of them."""
    sent = counts.enqueued.sum()
    ended = counts.succeeded.sum() + counts.failed.sum()
    if sent < 0.9 * ended or (not sent and counts.started_at.notna().any()):
        task.notes.append(
            "Not every job was counted when it was sent, so jobs are counted as they ended. "
            "While a queue grew, that hides how fast they came."
        )
        return counts.assign(enqueued=np.nan)
    retried = min(counts.retried.sum(), max(sent - ended, 0.0))
    return counts.assign(enqueued=counts.enqueued * (1 - retried / max(sent, 1e-9)))


def _histogram(buckets: dict[tuple[str, str, float], float]) -> pd.DataFrame:
    """Prometheus's buckets each hold all those below. The last has no upper bound."""
    rows = [(job or None, bound, jobs) for (job, _, bound), jobs in buckets.items() if bound >= 0]
    frame = pd.DataFrame(rows, columns=["job", "up_to_s", "jobs"]).sort_values(["job", "up_to_s"])
    below = frame.groupby("job", dropna=False).jobs.cummax()
    frame["jobs"] = below - below.groupby(frame.job, dropna=False).shift(fill_value=0.0)
    return frame.assign(up_to_s=frame.up_to_s.replace(np.inf, np.nan))
