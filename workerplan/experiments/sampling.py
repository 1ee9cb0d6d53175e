"""A scenario scaled down to a real run of about a minute on this machine.

Three things shrink, each only if it must. The clock speeds up when jobs are long. The fleet narrows, and its
limits and arrivals with it, when it would fill the machine. The work is cut to what fits the time. Then, so
that a short run cannot flatter a plan, long limits that the real work would reach are shortened until the
sample reaches them too, and a bucket that the real work would empty starts nearly empty.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from workerplan import words
from workerplan.errors import InputError
from workerplan.models.sim.running import CORES, simulate
from workerplan.models.workload import workload
from workerplan.prediction.system import System
from workerplan.scenario import Fleet, Pace, Retry, Scenario, Seconds
from workerplan.scenario.scaling import faster, narrower, resized

DEFAULT_SECONDS = 60.0
MAX_SECONDS = 86_400.0
ROUNDS_OF_JOBS = 20
MAX_INSTANCES = 4 * CORES
MAX_PROCESSES = 16 * CORES
MAX_SLOTS = 256 * CORES
MAX_CALLS_PER_S = 300.0 * CORES
SPARE_CORES = 0.6 * CORES
APP_JOBS_PER_SLOT = 50


@dataclass(frozen=True)
class Sample:
    scenario: Scenario
    fleet: Fleet
    limit_s: float
    """When the run is cut off."""
    speedup: float = 1.0
    notes: list[str] = field(default_factory=list)

    def changed(self, scenario: Scenario, note: str, **others: Any) -> "Sample":
        return replace(self, scenario=scenario, notes=[*self.notes, note], **others)


def sample_of(
    scenario: Scenario, fleet: Fleet, seconds: float = DEFAULT_SECONDS, full: bool = False
) -> Sample:
    if not 1 <= seconds <= MAX_SECONDS:
        raise InputError(f"A run's length must be from 1 s to {words.duration(MAX_SECONDS)}.")
    sample = Sample(scenario, fleet, limit_s=3 * seconds + 20)
    if scenario.app:
        return replace(sample, limit_s=MAX_SECONDS) if full else _sample_of_app(sample, seconds)
    if not full:
        for shrink in (_speed_up, _narrow, _cut_work, _hurry_timers):
            sample = shrink(sample, seconds)
    System.of(sample.scenario)
    expected_s = simulate(sample.scenario, sample.fleet)[0].ended_s
    return replace(
        sample,
        limit_s=min(MAX_SECONDS, 2 * expected_s + 60)
        if full
        else min(5 * seconds + 20, max(sample.limit_s, 2 * expected_s)),
    )


def _with_presets_stated(scenario: Scenario) -> Scenario:
    return scenario.but(
        runtime_overrides=scenario.runtime, retry_overrides=scenario.retry, host_overrides=scenario.host
    )


def _speed_up(sample: Sample, seconds: float) -> Sample:
    system = System.of(sample.scenario)
    scenario, work = sample.scenario, system.work
    slowest = min(
        [c.jobs_per_s for c in system.binding(sample.fleet)]
        + ([work.arriving_per_s] if work.arriving and not work.backlog else []),
        default=math.inf,
    )
    # Jobs must stay long beside the real overhead of a call, which no clock can shrink.
    wanted = max(
        system.per_job.slot_s * ROUNDS_OF_JOBS / seconds,
        min(ROUNDS_OF_JOBS / slowest / seconds, system.per_job.slot_s / 0.2),
    )
    if wanted < 1.5:
        return sample
    factor = float(round(wanted))
    quick = faster(
        _with_presets_stated(
            scenario.but(
                work=scenario.work.but(duration=Seconds(work.duration_s))
                if work.duration_s
                else scenario.work
            )
        ),
        factor,
    )
    arrivals = quick.work.arrivals
    if arrivals and arrivals.trace:
        quick = quick.but(work=quick.work.but(arrivals=arrivals.but(speed=arrivals.speed * factor)))
    # Real overhead, and a real scheduler's slices, keep their length.
    quick = quick.but(
        worker=quick.worker.but(overhead=scenario.worker.overhead, pickup=scenario.worker.pickup),
        runtime_overrides=quick.runtime.but(
            cpu_slice=scenario.runtime.cpu_slice,
            visibility_timeout=Seconds(max(quick.runtime.visibility_timeout, 5.0)),
        ),
    )
    return sample.changed(
        quick, f"The clock ran {factor:g} times as fast: every duration was divided by that.", speedup=factor
    )


def _narrow(sample: Sample, seconds: float) -> Sample:
    system, scenario, fleet = System.of(sample.scenario), sample.scenario, sample.fleet
    per_job, work = system.per_job, system.work
    able = min((c.jobs_per_s for c in system.ceilings(fleet) if c.kind != "limit"), default=math.inf)
    if system.sustained and not work.backlog:
        able = min(able, 1.5 * work.busiest(min(seconds, work.duration_s))[1] / min(seconds, work.duration_s))
    process_per_slot = not scenario.runtime.one_core and scenario.runtime.prefetch > 0
    load = max(
        fleet.instances / MAX_INSTANCES,
        fleet.slots / (MAX_PROCESSES if process_per_slot else MAX_SLOTS),
        able * per_job.cpu_s / SPARE_CORES,
        able * (2 + sum(per_job.calls.values())) / MAX_CALLS_PER_S,
    )
    if load <= 1 or not math.isfinite(load):
        return sample
    instances = max(1, math.floor(fleet.instances / load))
    smaller = Fleet(instances, max(1, min(fleet.concurrency, math.floor(fleet.slots / load / instances))))
    share, thinner = smaller.slots / fleet.slots, smaller.concurrency / fleet.concurrency
    if share == 1:
        return sample

    def scaled(pace: Pace | None) -> Pace | None:
        per_instance = pace and (pace.per or scenario.runtime.pace_per) == "instance"
        return pace and pace.but(rate=pace.rate.times(thinner if per_instance else share))

    if thinner < 1 and per_job.cpu_s:
        scenario = scenario.on_cores(max(0.01, scenario.cores * thinner))
    stated, arrivals = scenario.work, scenario.work.arrivals
    if arrivals and arrivals.trace:
        arrivals = arrivals.but(speed=arrivals.speed * share)
    narrow = scenario.but(
        worker=scenario.worker.but(pace=scaled(scenario.worker.pace)),
        job={name: job.but(pace=scaled(job.pace)) for name, job in scenario.job.items()},
        downstream={name: narrower(d, share, thinner) for name, d in scenario.downstream.items()},
        event=tuple(
            e.but(instances=max(1, round(e.instances * instances / fleet.instances))) if e.instances else e
            for e in scenario.event
        ),
        work=stated.but(
            backlog=math.ceil(stated.backlog * share),
            arrivals=arrivals.but(rate=arrivals.rate.times(share))
            if arrivals and arrivals.rate
            else arrivals,
            batches=tuple(batch.but(jobs=math.ceil(batch.jobs * share)) for batch in stated.batches),
        ),
    )
    note = (
        f"{fleet} would fill this machine, so {smaller} ran, with limits and load at {words.percent(share)}."
    )
    return sample.changed(narrow, note, fleet=smaller)


def _cut_work(sample: Sample, seconds: float) -> Sample:
    system, scenario = System.of(sample.scenario), sample.scenario
    work, stated, ceilings = system.work, scenario.work, system.binding(sample.fleet)
    whole_s = max(work.duration_s, *(c.earliest_s(work.jobs) for c in ceilings), 0.0)
    if whole_s <= 1.25 * seconds:
        return sample
    part = seconds / whole_s
    backlog = max(min(work.backlog, 3 * sample.fleet.slots), round(work.backlog * part))
    cut = _first_seconds(
        scenario.but(work=stated.but(backlog=backlog)),
        min(seconds, work.duration_s * part if work.backlog > work.arriving else seconds),
        part,
    )
    able = min((c.jobs_per_s for c in ceilings if c.kind != "limit"), default=math.inf)
    able = min(able, work.arriving_per_s * 1.5) if system.sustained and not work.backlog else able
    notes, downstreams = [], dict(scenario.downstream)
    for ceiling in ceilings:
        limit, name = ceiling.limit, ceiling.resource
        if limit is None or limit.rate is None:
            continue
        refill_s, new = ceiling.head_start / ceiling.jobs_per_s, limit
        if refill_s > seconds / 5 and ceiling.jobs_per_s < 1.25 * able:
            one_call = system.per_job.spends(name, limit) * 3 / limit.capacity()
            new = resized(limit, 1.0, min(1.0, max(part, seconds / 20 / refill_s, one_call)))
            notes.append(
                f"{ceiling.label} was shortened to refill in about "
                f"{words.duration(refill_s * new.capacity() / limit.capacity())}, so that the sample "
                "reaches it."
            )
        elif limit.algorithm == "token-bucket" and ceiling.jobs_per_s < able and work.backlog:
            new = limit.but(spent=round(1 - part, 6))
            notes.append(f"{ceiling.label} started nearly empty, as it would be for most of the real run.")
        downstreams[name] = downstreams[name].but(
            limits=tuple(new if old is limit else old for old in downstreams[name].limits)
        )
    for name, downstream in downstreams.items():
        downstreams[name] = downstream.but(outages=faster(downstream.outages, 1 / part))
    cut = cut.but(downstream=downstreams, event=faster(scenario.event, 1 / part))
    note = f"A sample ran: about {workload(cut).jobs:,.0f} of {work.jobs:,.0f} jobs."
    return replace(sample, scenario=cut, notes=[*sample.notes, note, *notes])


def _first_seconds(scenario: Scenario, seconds: float, part: float) -> Scenario:
    """Arrivals cut to `seconds`. A profile is squeezed into them whole, and batches shrink and come sooner."""
    stated, arrivals = scenario.work, scenario.work.arrivals
    if not stated.keeps_coming:
        return scenario
    if arrivals and arrivals.profile:
        arrivals = arrivals.but(period=Seconds(min(arrivals.period, seconds)))
    batches = tuple(
        batch.but(jobs=math.ceil(batch.jobs * part)) for batch in faster(stated.batches, 1 / part)
    )
    duration_s = max(seconds, *(batch.at for batch in batches), 0.0)
    return scenario.but(work=stated.but(arrivals=arrivals, batches=batches, duration=Seconds(duration_s)))


def _hurry_timers(sample: Sample, seconds: float) -> Sample:
    """Shorten the deploy, recovery and retry timers that would keep a run waiting long after its work."""
    scenario = sample.scenario
    if scenario.event:
        host, runtime = scenario.host, scenario.runtime
        waves = sample.fleet.instances if host.surge + host.unavailable < 1 else 1
        squeeze = max(1.0, waves * (host.boot + host.overlap) / (seconds / 4))
        timeout_s = min(
            runtime.visibility_timeout,
            max(seconds / 4, 4 * (runtime.prefetch + 1) * System.of(scenario).per_job.slot_s),
        )
        scenario = scenario.but(
            host_overrides=host.but(
                boot=Seconds(host.boot / squeeze), overlap=Seconds(host.overlap / squeeze)
            ),
            runtime_overrides=runtime.but(
                visibility_timeout=Seconds(timeout_s),
                sweep_every=Seconds(min(runtime.sweep_every, timeout_s)),
            ),
        )
        sample = sample.changed(scenario, "Boot, overlap and visibility times were cut to fit the run.")
    if simulate(scenario, sample.fleet)[0].ended_s <= 2 * seconds or not scenario.retry.max_retries:
        return sample

    def hurried(retry: Retry) -> Retry:
        times, longest = min(retry.max_retries, 5), Seconds(max(1, round(seconds / 12)))
        jitter = "none" if retry.jitter == "added-seconds" else retry.jitter
        return retry.but(
            max_retries=times,
            base=min(retry.base, longest),
            cap=min(retry.cap or longest, longest),
            jitter=jitter,
        )

    return sample.changed(
        scenario.but(retry_overrides=hurried(scenario.retry)),
        "Retries were cut to fit the run: at most five, with short delays.",
    )


def _sample_of_app(sample: Sample, seconds: float) -> Sample:
    """The user's own jobs cannot be scaled, and until they are measured their length is unknown."""
    scenario, work = sample.scenario, workload(sample.scenario)
    if scenario.job:
        return _cut_work(sample, seconds)
    jobs = round(APP_JOBS_PER_SLOT * sample.fleet.slots * seconds / DEFAULT_SECONDS)
    cut = scenario.but(work=scenario.work.but(backlog=min(work.backlog, max(jobs, 20))))
    if work.duration_s > seconds:
        cut = _first_seconds(cut, seconds, seconds / work.duration_s)
    if cut.work == scenario.work:
        return sample
    return sample.changed(cut, f"A sample ran: about {workload(cut).jobs:,.0f} of {work.jobs:,.0f} jobs.")
