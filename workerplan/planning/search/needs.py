"""What arithmetic and queueing formulas say that the goal needs.

`least_share` is a floor that no deployment can beat, so it rules candidates out. The others are estimates, and
only say where the search starts.
"""

import math

import numpy as np

from workerplan.models.bisection import first_true
from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.models.queueing.stations import ggc
from workerplan.models.workload import HOUR_S, Burst
from workerplan.prediction.goals import FAMILY_METRICS, Target, classes_behind, running_s
from workerplan.scenario.deployment import MAX_SLOTS
from workerplan.scenario.distributions import Floats

P95_METRICS = ("wait_p95_s", "finish_p95_s")
AIMED_LOAD = 0.95
"""An estimate leaves this much for the allowance on times and for chance."""


def _available(ceiling: Ceiling, within_s: float) -> float:
    """What a ceiling lets through in a time. The last window of a limit opens, and is of use, only before the end."""
    if ceiling.limit and ceiling.limit.is_window:
        within_s = (math.ceil(within_s / ceiling.period_s) - 1) * ceiling.period_s
    return max(1e-300, ceiling.at_once + ceiling.per_s * within_s)


def _least_at_peak(prepared: PreparedScenario, targets: list[Target], ceiling: Ceiling) -> float:
    """Jobs that must start or end promptly have to be served about as fast as they come, even in the busiest window."""
    scenario = prepared.scenario
    if not scenario.work.arrivals or prepared.work.is_flat:
        return 0.0
    is_one_queue = (
        len(prepared.fleets) == 1 and len({(j.priority, j.weight) for j in scenario.job.values()}) == 1
    )
    waits = [each for each in targets if each.metric in P95_METRICS and (each.job or is_one_queue)]
    prompt = prepared.mask(job for each in waits for job in classes_behind(scenario, each))
    window_s = min(_window_s(prepared), prepared.work.duration_s)
    # All but a twentieth of that window's jobs start by its end plus the wait, and are done one job's time later.
    allowed_s = window_s + max((each.limit for each in waits), default=0.0) + float(prepared.slot_s.max())
    jobs = 0.95 * window_s * prepared.work.peak_rates(window_s) * prompt
    return float(ceiling.per_job @ jobs) / (ceiling.per_s * (allowed_s + ceiling.period_s) + ceiling.at_once)


def least_share(prepared: PreparedScenario, targets: list[Target], ceiling: Ceiling) -> float:
    """The share of a ceiling that the goal needs at the very least. Above 1, that ceiling forbids the goal."""
    work = prepared.work
    shares = [
        ceiling.load(work.rates) * prepared.scenario.work.recurs,
        _least_at_peak(prepared, targets, ceiling),
    ]
    for target in targets:
        for burst in work.bursts * (target.metric == "drain_s"):
            jobs = burst.jobs
            if target.job is not None:
                place = work.class_names.index(target.job)
                jobs = work.descendants[place] * jobs[place] / work.descendants[place, place]
            available = _available(ceiling, target.limit)
            if (
                burst.at > 0 and ceiling.period_s
            ):  # a later batch may straddle two windows, or find a full bucket
                available += ceiling.per_s * ceiling.period_s
            shares.append(prepared.used_by(burst._replace(jobs=jobs), ceiling) / available)
    return max(shares)


def forbidding(prepared: PreparedScenario, targets: list[Target]) -> list[Ceiling]:
    """The ceilings that put the goal out of any fleet's reach, worst first."""
    shares = {ceiling: least_share(prepared, targets, ceiling) for ceiling in prepared.reachable()}
    return sorted(
        (ceiling for ceiling, share in shares.items() if share > 1), key=lambda ceiling: -shares[ceiling]
    )


def longest_job_s(prepared: PreparedScenario, target: Target) -> float:
    """What jobs take with nothing in their way, as a goal counts it. No fleet can meet a shorter goal.

    For a deadline, that is the time that a burst's longest job passes in one run of twenty.
    """
    if target.metric == "drain_s":
        return max(map(prepared.longest_in_burst_s, classes_behind(prepared.scenario, target)), default=0.0)
    return running_s(prepared, target)


def _window_s(prepared: PreparedScenario) -> float:
    return prepared.scenario.goal.window or HOUR_S


def _allowed_s(prepared: PreparedScenario, targets: list[Target], burst: Burst, ceiling: Ceiling) -> float:
    """How long a burst may take: its deadline, or the wait allowed to the jobs that it holds up."""
    scenario = prepared.scenario
    users = {name for name, used in zip(scenario.job, ceiling.per_job, strict=True) if used}
    own = {name for name, jobs in zip(scenario.job, burst.jobs, strict=True) if jobs} & users
    rank = max((scenario.job[name].priority for name in own), default=0)
    # A class with a weight has a queue of its own, which is served in turn with the burst's.
    held_up = own | {
        name
        for name in users
        if scenario.job[name].priority < rank
        or (scenario.job[name].priority == rank and not scenario.job[name].weight)
    }
    if ceiling.fleet is None or any(scenario.job[name].max_running for name in own):
        held_up = own
    # A fleet that takes a burst faster than a limit allows only has its calls rejected.
    rejecting = [each for each in prepared.shared_ceilings if each.rejects and ceiling.fleet]
    soonest_s = max((each.earliest_s(burst.jobs) for each in rejecting), default=0.0)
    limits = [burst.every_s]
    for target in targets:
        affected = own if target.metric in FAMILY_METRICS else held_up
        if target.is_time and affected & set(classes_behind(scenario, target)):
            limits.append(max(target.limit, soonest_s))
    allowed_s = min(limits)
    return max(allowed_s, 1e-3) if allowed_s < math.inf else _window_s(prepared)


def _overtaking(prepared: PreparedScenario, burst: Burst) -> Floats:
    """One for each class whose later jobs can run before a burst is done. The others queue behind it."""
    jobs = prepared.scenario.job
    own = [name for name, count in zip(jobs, burst.jobs, strict=True) if count]
    if any(prepared.scenario.enqueues()) or any(
        job.weight or job.max_running or job.pace for job in jobs.values()
    ):
        return np.ones(len(jobs))
    lowest = min(jobs[name].priority for name in own)
    fleets = {prepared.fleet_names[name] for name in own}
    return prepared.mask(
        n for n, job in jobs.items() if job.priority > lowest or prepared.fleet_names[n] not in fleets
    )


def likely_share(prepared: PreparedScenario, targets: list[Target], ceiling: Ceiling) -> float:
    """The share of a ceiling that the goal needs at the worst time: the peak, with the hardest burst on top."""
    work = prepared.work
    if ceiling.period_s > _window_s(prepared) and work.endless:
        once = float(ceiling.per_job @ work.one_off_jobs) / _available(ceiling, ceiling.period_s)
        return ceiling.load(work.rates) + once
    bursts = [0.0]
    for burst in work.bursts:
        allowed_s = _allowed_s(prepared, targets, burst, ceiling)
        during = work.stream_by(np.array([burst.at, burst.at + allowed_s]))
        stream = ceiling.load(
            float(during[1] - during[0]) / allowed_s * work.family(None) * _overtaking(prepared, burst)
        )
        bursts.append(stream + prepared.used_by(burst, ceiling) / _available(ceiling, allowed_s))
    return max(ceiling.load(work.peak_rates(_window_s(prepared))), ceiling.load(work.rates), *bursts)


def likely_slots(prepared: PreparedScenario, targets: list[Target], one_slot: Ceiling) -> int:
    """The slots that one fleet probably needs: for its bursts by the fluid model, and for its stream by G/G/c."""
    fleet = str(one_slot.fleet)
    on_slots = [each.limit for each in targets if (each.metric, each.fleet) == ("busy_share", fleet)]
    busiest = min([AIMED_LOAD, *filter(None, on_slots)])
    fluid = likely_share(prepared, targets, one_slot) / busiest
    # No burst needs more than a slot for each of its jobs.
    rates = prepared.work.peak_rates(_window_s(prepared)) * prepared.fleet_mask(fleet)
    load = one_slot.load(rates)
    jobs_at_once = max(
        (float(burst.jobs @ prepared.fleet_mask(fleet)) for burst in prepared.work.bursts), default=0
    )
    slots = min(MAX_SLOTS, max(1, math.ceil(min(fluid, load / busiest + jobs_at_once))))
    if not 0 < load < MAX_SLOTS / 2:
        return slots
    return slots_for_short_waits(prepared, targets, fleet, float(rates.sum()), load, slots) or slots


def slots_for_short_waits(
    prepared: PreparedScenario, targets: list[Target], fleet: str, per_s: float, load: float, least: int
) -> int | None:
    """The slots, from `least` up, at which G/G/c meets a fleet's goals on waits. None if it has no such goal."""
    own = set(prepared.fleets[fleet].jobs)
    waits = [
        target
        for target in targets
        if target.metric.startswith("wait") and own & set(classes_behind(prepared.scenario, target))
    ]
    if not waits:
        return None
    durations = prepared.durations(fleet)
    job_scv = float(durations.var() / max(durations.mean() ** 2, 1e-300))

    def is_enough(count: int) -> bool:
        queue = ggc(per_s, load / per_s, count, prepared.work.gaps.scv, job_scv)
        figures = {"wait_p95_s": queue.wait_quantile_s(0.95), "wait_mean_s": queue.wait_mean_s}
        return queue.stable and all(figures[each.metric] <= max(each.limit, 1e-3) for each in waits)

    return first_true(least, MAX_SLOTS - 1, least, is_enough)


def needed_rates(prepared: PreparedScenario, targets: list[Target]) -> Floats:
    """Jobs per second of each class at its busiest: the peak of arrivals, or a backlog or a batch by its deadline."""
    one_a_second = (
        Ceiling(name, "pace", "pace", name, 1.0, prepared.mask([name]), prepared.work.mix)
        for name in prepared.scenario.job
    )
    return np.array([likely_share(prepared, targets, ceiling) for ceiling in one_a_second])
