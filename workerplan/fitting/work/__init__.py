"""The work: how jobs come from outside.

    holes      finds where a record is missing, so that a gap is not taken for a lull
    clock      keeps the time of day, and decides when the record repeats
    bursts     finds cron's batches, so that they are not taken for Poisson arrivals
    stream     fits a rate, a profile and burstiness to what is left
    recorded   does all three for one run

Stated work is the user's question, so a record supplies only what the scenario leaves open.
"""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from workerplan.fitting.notes import Notes
from workerplan.fitting.work.recorded import RecordedWork, work_in_counters, work_in_jobs
from workerplan.fitting.work.stream import ENOUGH, readable_rate
from workerplan.scenario import Scenario
from workerplan.scenario.work import Arrivals, Batch, Work

__all__ = ["FittedWork", "RecordedWork", "fit_work", "work_in_counters", "work_in_jobs"]

WORTH = {"enqueues": 1.0, "counters": 0.5, "starts": 0.25, "nothing": 0.0}
"""What a second of each kind of record is worth, in choosing between them."""


class FittedWork(NamedTuple):
    """The scenario's work."""

    work: Work
    roots: pd.Series
    """For each class on record, its jobs in the part of that work which takes the scenario's mix."""


def fit_work(records: list[RecordedWork], scenario: Scenario, notes: Notes) -> FittedWork:
    """The stated work, with what it leaves open filled in from the records."""
    seen = _combined(records)
    work = scenario.work
    stated = work.arrivals
    if not (work.backlog or work.keeps_coming):
        work = _as_recorded(work, seen, notes)
    elif stated and stated.rate and seen.source == "production" and seen.shown_by != "starts":
        work = _in_recorded_shape(work, seen, notes)
    one_class = (seen.jobs > 0).sum() == 1 and set(scenario.job) <= set(seen.jobs.index)
    if one_class and work.batches and not scenario.work.batches:
        work = work.but(batches=tuple(batch.but(job=None) for batch in work.batches))
    batched = [batch.job for batch in work.batches]
    return FittedWork(work, seen.jobs.mask(seen.jobs.index.isin(batched), seen.unbatched))


def _combined(records: list[RecordedWork]) -> RecordedWork:
    """Each class's load comes from the best record that has it."""

    def merit(record: RecordedWork) -> tuple[float, ...]:
        worth = WORTH[record.shown_by]
        return record.source == "production", worth * record.span_s, worth, record.jobs.sum()

    best, *others = sorted(records, key=merit, reverse=True)
    for other in others:
        new = other.jobs.index.difference(best.jobs.index)
        scale = best.jobs.sum() / max(other.jobs.sum() - other.jobs[new].sum(), 1.0)
        if other.source != best.source:
            scale = 0.0
        elif best.span_s and other.span_s:
            scale = best.span_s / other.span_s
        elif len(new) == len(other.jobs):
            scale = 1.0
        arrivals = best.arrivals
        if best.span_s and (added := other.unbatched[new].sum() * scale / best.span_s):
            arrivals = arrivals or Arrivals(rate=readable_rate(added))
            arrivals = arrivals.but(rate=readable_rate(_per_s(best.arrivals) + added))
        best = replace(
            best,
            jobs=pd.concat([best.jobs, other.jobs[new] * scale]),
            unbatched=pd.concat([best.unbatched, other.unbatched[new] * scale]),
            arrivals=arrivals,
            batches=(*best.batches, *(batch for batch in other.batches if batch.job in new and scale)),
        )
    return best


def _per_s(arrivals: Arrivals | None, batches: tuple[Batch, ...] = ()) -> float:
    per_s = sum(batch.jobs / batch.every for batch in batches if batch.every)
    if arrivals and arrivals.rate:
        per_s += arrivals.rate.per_s
    return per_s


def _as_recorded(work: Work, seen: RecordedWork, notes: Notes) -> Work:
    if not seen.span_s:
        if seen.backlog <= 1:
            notes.say("The run does not show when jobs were enqueued. State work.backlog or work.arrivals.")
            return work
        notes.say(f"The scenario states no work, so it takes the run's backlog of {seen.backlog:,} jobs.")
        return work.but(backlog=seen.backlog)
    if seen.arrivals:
        notes.say(
            f"The scenario states no work, so it takes the run's arrivals: {_described(seen.arrivals)}."
        )
        work = work.but(arrivals=seen.arrivals.but(source=seen.source))
    if seen.batches:
        work = work.but(batches=seen.batches)
    if seen.backlog >= ENOUGH:
        work = work.but(backlog=seen.backlog)
    for note in seen.notes:
        notes.say(note)
    return work


def _in_recorded_shape(work: Work, seen: RecordedWork, notes: Notes) -> Work:
    """A bare rate says how much comes, and the record says how."""
    stated = work.arrivals
    assert stated and stated.rate
    if not seen.arrivals or {"burstiness", "profile"} & stated.model_fields_set:
        return work
    shape = {
        key: getattr(seen.arrivals, key) for key in seen.arrivals.model_fields_set - {"rate", "uncertainty"}
    }
    notes.say(
        f"The run's arrivals were {_described(seen.arrivals)}. Their shape is kept, at the stated {stated.rate}."
    )
    if work.batches or not seen.batches:
        return work.but(arrivals=stated.but(**shape))
    growth = stated.rate.per_s / _per_s(seen.arrivals, seen.batches)
    batches = tuple(batch.but(jobs=max(round(batch.jobs * growth), 1)) for batch in seen.batches)
    for note in seen.notes:
        notes.say(note)
    notes.say("The stated rate is divided between those batches and the stream, as the run's own was.")
    rate = readable_rate(_per_s(seen.arrivals) * growth)
    return work.but(arrivals=stated.but(rate=rate, **shape), batches=batches)


def _described(arrivals: Arrivals) -> str:
    parts = [str(arrivals.rate), "Poisson"]
    if arrivals.burstiness != 1:
        parts[1] = f"burstiness {arrivals.burstiness:g}"
    if arrivals.profile:
        parts.append("in busy and quiet stretches")
    return ", ".join(parts)
