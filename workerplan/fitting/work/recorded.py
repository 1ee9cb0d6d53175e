"""The work that one record shows: a backlog, batches and a stream."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from workerplan import words
from workerplan.fitting.distributions import rounded, seconds, uncertain
from workerplan.fitting.evidence import Jobs
from workerplan.fitting.intervals import Array, Occupancy, open_at
from workerplan.fitting.work.bursts import Schedule, find_bursts, find_schedules, find_spikes
from workerplan.fitting.work.clock import Clock
from workerplan.fitting.work.holes import Holes, find_holes
from workerplan.fitting.work.stream import (
    ENOUGH,
    MAX_PARTS,
    fit_counted_stream,
    fit_stream,
    has_room,
    readable_rate,
)
from workerplan.runs import Run
from workerplan.runs.metrics import counted_jobs
from workerplan.scenario.work import Arrivals, Batch

MOST_BATCHES = 60
MOST_PIECES = 8
PIECE_S = 0.4  # a batch that takes a while to enqueue comes in pieces, at least this far apart
ALWAYS_A_BATCH_S = 5.0
FIRST_MOMENT_S = 1.0
NEARLY_FULL = 0.8
SELDOM = 0.5
"""The share of jobs that may run while slots are nearly full, if starts are to stand for arrivals."""


@dataclass(frozen=True, eq=False)
class RecordedWork:
    """The jobs that came from outside in one record. Counts are by class, and have every class on record."""

    source: Literal["mock", "production"]
    shown_by: Literal["enqueues", "counters", "starts", "nothing"]
    jobs: pd.Series
    unbatched: pd.Series
    backlog: int = 0
    arrivals: Arrivals | None = None
    batches: tuple[Batch, ...] = ()
    span_s: float = 0.0
    """How long jobs kept coming, less any holes."""
    lasts_s: float = 0.0
    """How long the same stretch is on the scenario's clock."""
    notes: tuple[str, ...] = ()


class _Found(NamedTuple):
    """A batch on record."""

    job: str
    schedule: Schedule
    weight: float = 1.0
    """How many jobs each recorded one stands for."""
    in_pieces: bool = True
    """Whether the time that it takes to enqueue matters. It does not if its jobs then wait far longer."""


def work_in_jobs(jobs: Jobs, rng: np.random.Generator, duration_s: float | None = None) -> RecordedWork:
    """The work in a run's own rows. Batches and a profile are found only if `duration_s` has room for them."""
    info = jobs.run.info
    counts = _by_class(jobs.roots, jobs)
    column, shown_by = _arrival_column(jobs)
    if column is None:
        return RecordedWork(info.source, "nothing", counts, counts)
    roots = jobs.roots.dropna(subset=column).sort_values(column, kind="stable")
    starts = np.sort(jobs.rows.started_at.dropna().to_numpy())
    origin = info.time_zero or np.append(starts, roots[column].iloc[0])[0]
    times = (roots[column].to_numpy() - origin) * info.speedup
    if _is_backlog(times, (roots.started_at.max() - origin) * info.speedup):
        return RecordedWork(info.source, shown_by, counts, counts, backlog=round(counts.sum()))
    # Those with a time also stand for the few of their class with none.
    weights = roots.job_class.map(counts / roots.job_class.value_counts()).astype(float)
    roots = roots.assign(time=_unrounded(times, rng), weight=weights, burst=-1).reset_index(drop=True)
    span_s = float(roots.time.iloc[-1])

    bursts = {}
    for name, own in roots.groupby("job_class"):
        bursts[str(name)], roots.loc[own.index, "burst"] = find_bursts(own.time.to_numpy(), span_s)
    steady = roots.time[(roots.burst < 0) & (roots.time > 0)].to_numpy()
    holes = find_holes(steady, np.ones(len(steady)), (starts - origin) * info.speedup)
    found = []
    batched = np.zeros(len(roots), bool)
    waiting = roots.time <= 0
    for name, schedule in _schedules(bursts, span_s, holes, duration_s):
        inside = (roots.job_class == name) & roots.burst.isin(schedule.bursts)
        if schedule.every_s is None and schedule.at_s <= FIRST_MOMENT_S:
            waiting |= inside
            continue
        batched |= inside
        wait_s = (roots.started_at - roots[column])[inside].median() * info.speedup
        in_pieces = not wait_s > 10 * schedule.length_s
        found.append(_Found(name, schedule, roots.weight[inside].mean(), in_pieces))

    clock = Clock(span_s, holes)
    notes = [*_of_clock(clock), *_of_batches(found, clock)]
    if shown_by == "starts":
        notes.append(
            "There are no enqueue times. Slots were mostly free, so starts stand in for them, which hides bursts."
        )
    return RecordedWork(
        info.source,
        shown_by,
        counts,
        _by_class(roots[~batched], jobs),
        round(roots.weight[waiting & ~batched].sum()),
        _stream(roots[~batched & ~waiting], clock, rng, duration_s),
        _batches(found, clock),
        clock.recorded_s,
        clock.in_scenario(span_s),
        tuple(notes),
    )


def _is_backlog(times: Array, last_start_s: float) -> bool:
    """Whether the jobs were there as work began, or soon after, but for a few."""
    later = times[times > 0]
    if len(later) < max(min(ENOUGH, len(times) / 2), 2):
        return True
    return bool(np.ptp(later) <= np.fmax(last_start_s / 2, 0.0))


def _stream(
    roots: pd.DataFrame, clock: Clock, rng: np.random.Generator, duration_s: float | None
) -> Arrivals | None:
    if roots.empty:
        return None
    if len(roots) < ENOUGH:
        return Arrivals(
            rate=readable_rate(roots.weight.sum() / clock.recorded_s), **uncertain(len(roots) ** -0.5)
        )
    times = np.concatenate([[0.0], clock.holes.closed(roots.time.to_numpy())[:-1], [clock.recorded_s]])
    return fit_stream(times, rng, duration_s, roots.weight.mean(), clock.holes)


def _by_class(rows: pd.DataFrame, jobs: Jobs) -> pd.Series:
    return rows.groupby("job_class").weight.sum().reindex(jobs.rows.job_class.unique(), fill_value=0.0)


def _arrival_column(jobs: Jobs) -> tuple[str | None, Literal["enqueues", "starts", "nothing"]]:
    """Starts only repeat the workers' own pace while jobs queue, so they serve only where few did."""
    roots = jobs.roots
    if roots.enqueued_at.count() > len(roots) / 2:
        return "enqueued_at", "enqueues"
    timed = jobs.run.attempts[["started_at", "finished_at"]].dropna().to_numpy().T
    if roots.started_at.count() < ENOUGH / 2 or jobs.run.info.source == "mock" or not timed.size:
        return None, "nothing"
    info = jobs.run.info
    running = open_at(timed[0], timed[1], timed[0])
    slots = (info.instances or 1) * (info.concurrency or 0) or (info.imported and info.imported.slots)
    slots = max(slots or np.quantile(running, 0.99), 1)
    # Each start is judged by how busy the slots were over the jobs around it, which a coarse clock also shows.
    starts = np.sort(timed[0])
    reach = min(int(10 * slots), len(starts) - 1)
    since = starts[: len(starts) - reach]
    until = starts[reach:] + 1e-6
    busy = Occupancy(timed[0] - starts[0], timed[1] - starts[0]).over(since - starts[0], until - starts[0])
    if (busy > NEARLY_FULL * slots * (until - since)).mean() < SELDOM:
        return "started_at", "starts"
    return None, "nothing"


def _unrounded(times: Array, rng: np.random.Generator) -> Array:
    """A clock of whole seconds only seems to bunch jobs. Those of one second are spread over it, in order."""
    gaps = np.diff(times)
    if gaps.min() == 0 and np.allclose(gaps, gaps.round(), atol=1e-6, rtol=0):
        return np.sort(times + rng.random(len(times)) * (times > 0))
    return times


def work_in_counters(run: Run, root_shares: pd.Series, duration_s: float | None = None) -> RecordedWork:
    """The work in a run of metrics. `root_shares` says how much of a class comes from outside, where known."""
    assert run.counts is not None
    rows = run.counts.assign(
        jobs=counted_jobs(run.counts) * run.counts.job.map(root_shares).astype(float).fillna(1)
    )
    ranged = rows[rows.started_at.notna()]
    counts = rows.groupby("job").jobs.sum()
    table = ranged.pivot_table("jobs", ["started_at", "finished_at"], "job", "sum", fill_value=0.0)
    active = np.flatnonzero(table.sum(axis=1))
    if table.to_numpy().sum() < ENOUGH:
        return RecordedWork("production", "nothing", counts, counts)
    edges = np.append(table.index.get_level_values(0), table.index[-1][1])
    edges -= edges[0]
    span_s = float(edges[-1])
    holes = find_holes(edges[active + 1], table.sum(axis=1).to_numpy()[active], np.zeros(0))
    holes = Holes(holes.starts - edges[1], holes.ends - edges[1])

    spikes = {name: find_spikes(edges, column.to_numpy()) for name, column in table.items()}
    schedules = _schedules(
        {name: own[0] for name, own in spikes.items()}, span_s, holes, duration_s, edges[1]
    )
    in_batches = 0 * table
    for name, schedule in schedules:
        _, spike_of, excess = spikes[name]
        in_batches[name] = np.where(np.isin(spike_of, schedule.bursts), excess, in_batches[name])
    stream = table - in_batches
    clock = Clock(span_s, holes)
    arrivals = None
    if stream.to_numpy().sum() >= 1:
        arrivals = fit_counted_stream(holes.closed(edges), stream.sum(axis=1).to_numpy(), duration_s, holes)
    batches = [_Found(name, schedule) for name, schedule in schedules]
    notes = [*_of_clock(clock), *_of_batches(batches, clock)]
    notes.append(f"Metrics hide bursts shorter than their step of {words.duration(edges[1])}.")
    return RecordedWork(
        "production",
        "counters",
        table.sum().reindex(counts.index, fill_value=0.0),
        stream.sum().reindex(counts.index, fill_value=0.0),
        arrivals=arrivals,
        batches=_batches(batches, clock),
        span_s=clock.recorded_s,
        lasts_s=clock.in_scenario(span_s),
        notes=tuple(notes),
    )


def _schedules(
    bursts: dict[str, pd.DataFrame],
    span_s: float,
    holes: Holes,
    duration_s: float | None,
    step_s: float = 0.0,
) -> list[tuple[str, Schedule]]:
    """The largest batches of all classes. One that is slow enough for a profile to draw is left to that."""
    if not has_room(duration_s, span_s - holes.total_s):
        return []
    longest_s = max(ALWAYS_A_BATCH_S, 4 * span_s / MAX_PARTS)
    schedules = [
        (name, schedule)
        for name, own in bursts.items()
        for schedule in find_schedules(own[own.length_s <= longest_s], span_s, holes, step_s)
    ]
    return sorted(schedules, key=lambda pair: -pair[1].jobs * len(pair[1].bursts))[:MOST_BATCHES]


def _batches(found: list[_Found], clock: Clock) -> tuple[Batch, ...]:
    batches = []
    most_pieces = min(MOST_PIECES, MOST_BATCHES // max(len(found), 1))
    for name, schedule, weight, in_pieces in found:
        every_s = rounded(schedule.every_s or clock.period_s, 6)
        at_s = schedule.at_s
        if schedule.every_s is None:
            at_s = clock.in_scenario(at_s)
        pieces = 1
        if in_pieces:
            pieces = int(np.clip(min(schedule.length_s / PIECE_S, schedule.jobs / ENOUGH), 1, most_pieces))
        for piece in range(pieces):
            due_s = round((round(at_s) + piece * schedule.length_s / pieces) % every_s, 1)
            jobs = max(round(schedule.jobs * weight / pieces), 1)
            batches.append(Batch(jobs=jobs, at=seconds(due_s, 9), every=seconds(every_s, 9), job=name))
    return tuple(sorted(batches, key=lambda batch: batch.at))


def _of_clock(clock: Clock) -> list[str]:
    notes = []
    if clock.holes.total_s:
        notes.append(
            f"The record has nothing at all for {words.duration(clock.holes.total_s)}, in "
            f"{words.count(len(clock.holes.starts), 'gap')}. That is taken as missing from it, and not as a lull."
        )
    if clock.period_s > clock.span_s + 3600:
        notes.append(
            "The record ends part of the way through a day. The rest of that day is like the others."
        )
    return notes


def _of_batches(found: list[_Found], clock: Clock) -> list[str]:
    notes = []
    for name, schedule, weight, _ in found:
        jobs = f"{round(schedule.jobs * weight):,} '{name}' jobs"
        if schedule.every_s:
            notes.append(f"About {jobs} come together every {words.duration(schedule.every_s)}, as a batch.")
        else:
            notes.append(
                f"Once, {jobs} came together. That batch is taken to come every {words.duration(clock.period_s)}, "
                "as the rest of the record does. Correct its `every` if it is rarer."
            )
    return notes
