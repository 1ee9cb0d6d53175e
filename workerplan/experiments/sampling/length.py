"""The work is cut to what fits the time.

A short run could then flatter a plan: it never reaches a daily limit, and starts with every bucket full. So a
long limit that the whole work would reach is shortened until the sample reaches it too, and a bucket that the
whole work would empty starts nearly empty.
"""

import math

from workerplan import words
from workerplan.experiments.sampling.sample import Sample
from workerplan.models.ceilings import Ceiling
from workerplan.models.horizon import horizon_for
from workerplan.models.workload import HOUR_S, common_period_s, workload
from workerplan.scenario import Limit, Scenario, Seconds
from workerplan.scenario.miniatures import least_capacity, resized, shortened

CLOSE_ENOUGH = 1.25
"""Work that takes up to this many times the time that was asked for is run whole."""
CYCLES_IN_A_RUN = 4
"""Cron and profiles are not squeezed into more cycles than this."""
FEWEST_ROUNDS = 3
"""A backlog keeps this many jobs for each slot."""
LONG_LIMIT = 1 / 5
SHORTEST_LIMIT = 1 / 20
"""A limit's period, as a part of the run: past the first it is shortened, and never below the second."""
MAY_BIND = 0.8
"""The load on a limit, at the fleet's full speed, from which chance alone can reach it."""
UNMEASURED_JOB_S = 1.2
"""What the user's own job is taken to last until the run's trial job has shown it."""
FEWEST_UNMEASURED_JOBS = 20


def with_an_end(sample: Sample) -> Sample:
    """Endless load lasts for the simulator's horizon: a whole period of every profile, schedule and limit."""
    scenario = sample.scenario
    if not scenario.work.endless:
        return sample
    if scenario.job:
        end_s = horizon_for(sample.prepared, sample.deployment).end_s
    else:
        end_s = max(HOUR_S, common_period_s(sample.prepared.work.periods_s))
    end_s = max([end_s, *(batch.at for batch in scenario.work.batches)])
    return sample.changed(_lasting(scenario, end_s), endless=True)


def _lasting(scenario: Scenario, duration_s: float) -> Scenario:
    return scenario.but(work=scenario.work.but(duration=Seconds(duration_s)))


def cut(sample: Sample) -> Sample:
    """A part of the work, at the same rates."""
    if sample.endless and sample.prepared.work.duration_s < sample.seconds:  # as on a faster clock
        sample = sample.changed(_lasting(sample.scenario, sample.seconds))
    part = sample.seconds / _whole_s(sample)
    smaller = _part_of(sample, part)
    expected_s = smaller.expected_s or sample.seconds
    if expected_s * CLOSE_ENOUGH < sample.seconds:  # jobs that fail fast end it early
        return _part_of(sample, part * sample.seconds / expected_s)
    return smaller


def _part_of(sample: Sample, part: float) -> Sample:
    if part * CLOSE_ENOUGH >= 1:
        return sample
    whole = sample.prepared.work
    scenario = shortened(sample.scenario, part, sample.seconds / CYCLES_IN_A_RUN)
    fewest = FEWEST_UNMEASURED_JOBS
    if scenario.job:
        family = whole.family(None)
        slots = sum(
            fleet.slots
            for name, fleet in sample.deployment.items()
            if family @ sample.prepared.fleet_mask(name)
        )
        fewest = math.ceil(FEWEST_ROUNDS * slots / family.sum())
    backlog = max(scenario.work.backlog, min(whole.backlog, fewest))
    scenario = scenario.but(work=scenario.work.but(backlog=backlog))
    notes: list[str] = []
    if scenario.job:
        scenario, notes = _within_reach(sample, scenario, part)
    note = f"A sample ran: about {workload(scenario).jobs:,.0f} of {whole.jobs:,.0f} jobs."
    return sample.changed(scenario, note, *notes)


def _whole_s(sample: Sample) -> float:
    """About how long all the work takes."""
    work = sample.prepared.work
    if not sample.scenario.job:
        return max(
            work.duration_s, float(work.one_off_jobs.sum()) * UNMEASURED_JOB_S / sample.deployment.slots
        )
    jobs = work.one_off_jobs + work.rates * work.duration_s
    ceilings = sample.prepared.reachable(sample.deployment)
    return max(1e-9, work.duration_s, *(ceiling.earliest_s(jobs) for ceiling in ceilings))


def _within_reach(whole: Sample, scenario: Scenario, part: float) -> tuple[Scenario, list[str]]:
    """The cut scenario with limits that it reaches as the whole would, and a note for each that changed."""
    limits = {name: list(each.limits) for name, each in scenario.downstream.items()}
    notes = []
    for ceiling in whole.prepared.reachable(whole.deployment):
        limit = ceiling.limit
        if ceiling.kind != "limit" or limit is None or limit.rate is None:
            continue
        place = limits[ceiling.resource].index(limit)
        load = ceiling.load(whole.peak_rates)
        if ceiling.period_s > LONG_LIMIT * whole.seconds and load > MAY_BIND:
            factor = _shortening(whole, ceiling, limit, part)
            limits[ceiling.resource][place] = resized(limit, 1.0, factor)
            period = words.duration(ceiling.period_s * factor)
            notes.append(
                f"{ceiling.label} was shortened to refill in about {period}, so that the sample reaches it."
            )
        elif not limit.is_window and load > 1 and scenario.work.backlog:
            limits[ceiling.resource][place] = limit.but(spent=round(1 - part, 6))
            notes.append(f"{ceiling.label} started nearly empty, as it would be for most of the real run.")
    downstreams = {name: each.but(limits=tuple(limits[name])) for name, each in scenario.downstream.items()}
    return scenario.but(downstream=downstreams), notes


def _shortening(whole: Sample, ceiling: Ceiling, limit: Limit, part: float) -> float:
    """What a long limit's period and capacity are multiplied by."""
    for_the_run = SHORTEST_LIMIT * whole.seconds / ceiling.period_s
    for_its_calls = least_capacity(whole.scenario, ceiling.resource, limit)
    return min(1.0, max(part, for_the_run, for_its_calls))
