"""How long to simulate: the warm-up, the measured time, its bins, and where steady stretches may be skipped.

Work with an end starts empty and runs until it is done. Endless work starts warm, and is measured until what comes
only once has drained and every profile, schedule and limit has then had a whole period.
"""

import math
from dataclasses import dataclass

import numpy as np

from workerplan.models.backoff import mean_delays_s
from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import HOUR_S, common_period_s
from workerplan.scenario import Deployment
from workerplan.scenario.distributions import Floats
from workerplan.scenario.units import MAX_SECONDS

WINDOW_JOBS = 1000
"""A default window holds at least this many jobs, so that its p95 rests on fifty of them."""
STATED_WINDOW_JOBS = 20
"""A stated window is stretched only where it would hold too few jobs to have a p95 at all."""
BINS_PER_WINDOW = 4
SPARE_BINS = 24
"""Up to this many more are used, so that a window is a whole number of bins however long the cycle is."""
MOST_BINS = 6000
MOST_DEFAULT_BINS = 800
MAY_BIND = 0.5
"""Retries would have to double the load before a limit that is used less than this mattered."""
FORGOTTEN = 0.002
"""A warm-up lasts until jobs from before it would be no more than this share of the running ones."""
RELAXATIONS = 3
"""A queue is within 5% of its steady state after this many relaxation times."""
MOST_RELAXATION_JOBS = 300_000
"""A queue that needs longer than this to settle is within a few thousandths of being unstable."""
SAMPLE_SETTLINGS = 8
"""A sample lasts at least this many times as long as the system takes to settle."""
RARE_CLASS_JOBS = 100
"""A sample holds at least this many jobs of each class that has a goal or much of the work."""
QUICK_LIMIT_S = 120.0
"""A sample covers several periods of a limit this quick. A slower one is carried through a skip by arithmetic."""
WINDOWS_AFTER_A_DRILL = 2
"""One holds the drill's own harm, and the next shows whether the fleet has caught up."""
GRID = 288


@dataclass(frozen=True)
class Sampling:
    """What the engine needs in order to skip steady stretches. See `engine.sampling`."""

    settle_s: float
    sample_s: float
    job_factor: float
    """How many times more jobs than usual a sample needs, because the work varies so much."""
    variability: float
    rhythm_s: float
    routine_s: float
    breakpoints: Floats
    may_skip: bool


@dataclass(frozen=True)
class Horizon:
    """The stretch of the scenario's time that one replication covers."""

    endless: bool
    repeats: bool
    """Whether its end is followed by what its start is like."""
    warm_up_s: float
    end_s: float
    """When the measured load ends. With a stated duration or none at all, the run goes on until its jobs are done."""
    arrivals_until: float
    window_s: float
    window_jobs: int
    bins: int
    bin_s: float
    job_settle_s: float
    """How long running jobs take to forget how things were."""
    sampling: Sampling

    @property
    def edges(self) -> Floats:
        """The times between bins, from zero."""
        return np.arange(self.bins + 1, dtype=np.float64) * self.bin_s

    @property
    def window_bins(self) -> int:
        """The bins in one window."""
        return max(1, min(self.bins, round(self.window_s / self.bin_s)))


def horizon_for(
    prepared: PreparedScenario, deployment: Deployment, stretch: float = 1.0, ends_after_events: bool = False
) -> Horizon:
    """The horizon of a deployment. `stretch` makes an endless one that many times longer, to check it.

    A drill `ends_after_events`, since the rest of the cycle would only repeat the run without one.
    """
    scenario = prepared.scenario
    work = prepared.work
    ceilings = prepared.ceilings(deployment)
    window_s = scenario.goal.window or _default_window_s(prepared)
    settle_s = _settle_s(prepared)
    variability = _variability(prepared)
    warm_up_s = 0.0
    is_whole = True
    end_s = work.duration_s
    arrivals_until = work.duration_s + 1e-9
    if work.endless:
        slow = [c for c in ceilings if c.period_s > settle_s and _may_bind(prepared, c)]
        cycle_s = common_period_s([*work.periods_s, *(c.period_s for c in slow if c.period_s > window_s)])
        warm_up_s = stretch * _warm_up_s(prepared, ceilings, slow, settle_s, variability)
        end_s = span_s = _whole(
            stretch * _measured_s(prepared, ceilings, window_s, cycle_s),
            cycle_s or window_s / BINS_PER_WINDOW,
        )
        cycle_end_s = end_s
        if ends_after_events:
            last_s = max(event.at for event in scenario.event) + settle_s
            end_s = span_s = min(
                end_s, _whole(stretch * (last_s + WINDOWS_AFTER_A_DRILL * window_s), window_s)
            )
        is_whole = end_s == cycle_end_s
        # Jobs that are still waiting when as long again has passed would wait for ever.
        arrivals_until = end_s + max(
            cycle_end_s, 2 * _longest_deadline_s(prepared), SAMPLE_SETTLINGS * settle_s
        )
    else:
        # Bins have to reach the end of a run, which is not known. A slower run ends in one long last bin.
        jobs = work.one_off_jobs + work.rates * end_s
        span_s = end_s + 2 * (_drain_s(ceilings, jobs, 0 * work.rates) + settle_s)
    most_bins = MOST_BINS if scenario.goal.window else MOST_DEFAULT_BINS
    span_s = min(max(span_s, 1e-3), 10 * MAX_SECONDS)
    bins = max(1, min(most_bins, math.ceil(span_s / window_s * BINS_PER_WINDOW - 1e-9)))
    if work.endless:
        bins = min(range(bins, bins + SPARE_BINS), key=lambda count: _misfit(window_s, span_s / count))
    bin_s = span_s / bins
    if not work.endless and bins < most_bins:
        bin_s = window_s / BINS_PER_WINDOW
    return Horizon(
        endless=work.endless,
        repeats=work.endless and is_whole and not work.one_off_jobs.any(),
        warm_up_s=warm_up_s,
        end_s=end_s,
        arrivals_until=arrivals_until,
        window_s=window_s,
        window_jobs=STATED_WINDOW_JOBS if scenario.goal.window else WINDOW_JOBS,
        bins=bins,
        bin_s=bin_s,
        job_settle_s=settle_s,
        sampling=_sampling(prepared, deployment, ceilings, settle_s, variability, -warm_up_s, arrivals_until),
    )


def _whole(span_s: float, unit_s: float) -> float:
    return math.ceil(span_s / unit_s - 1e-9) * unit_s


def _misfit(window_s: float, bin_s: float) -> float:
    """By how many hundredths a window of whole bins is too long or too short."""
    return round(100 * abs(round(window_s / bin_s) * bin_s / window_s - 1))


def _default_window_s(prepared: PreparedScenario) -> float:
    per_s = prepared.work.rates.sum()
    if not prepared.work.endless:
        return HOUR_S
    return min(MAX_SECONDS, max(HOUR_S, WINDOW_JOBS / per_s))


def _longest_deadline_s(prepared: PreparedScenario) -> float:
    goals = [prepared.scenario.goal, *(job.goal for job in prepared.scenario.job.values() if job.goal)]
    limits = [(goal.drain_within, goal.finish_p95, goal.wait_p95, goal.wait_mean) for goal in goals]
    return max(limit or 0.0 for each in limits for limit in each)


def _may_bind(prepared: PreparedScenario, ceiling: Ceiling) -> bool:
    work = prepared.work
    used = float(ceiling.per_job @ (work.one_off_jobs + work.rates * ceiling.period_s))
    return used > MAY_BIND * ceiling.at_once


def _drain_s(ceilings: list[Ceiling], jobs: Floats, rates: Floats) -> float:
    """How long these jobs take beside a steady load, by the fluid model. An overloaded ceiling never drains."""
    spare = {ceiling: 1 - ceiling.load(rates) for ceiling in ceilings}
    return max((c.earliest_s(jobs) / max(part, 0.01) for c, part in spare.items() if part > 0), default=0.0)


def _measured_s(
    prepared: PreparedScenario, ceilings: list[Ceiling], window_s: float, cycle_s: float
) -> float:
    scenario = prepared.scenario
    work = prepared.work
    firsts = [
        batch.at for batch in work.batches if batch.every is None or batch.missed or batch.at >= batch.every
    ]
    moments = [event.at for event in scenario.event]
    moments += [out.at + out.lasts for each in scenario.downstream.values() for out in each.outages]
    needed_s = [window_s, cycle_s, *(moment + window_s for moment in moments)]
    if firsts or work.backlog:
        drained_at = max(firsts, default=0.0) + _drain_s(ceilings, work.one_off_jobs, work.rates)
        needed_s.append(drained_at + max(window_s, cycle_s))
    # A class with a goal of its own needs a window's worth of its own jobs.
    jobs = STATED_WINDOW_JOBS if scenario.goal.window else WINDOW_JOBS
    for job, per_s in zip(scenario.job.values(), work.rates.tolist(), strict=True):
        if job.goal and per_s and not cycle_s:
            needed_s.append(jobs / per_s)
    return min(MAX_SECONDS, max(needed_s))


def _settle_s(prepared: PreparedScenario) -> float:
    """The time after which running jobs, their children and any scaler have forgotten how things were."""
    durations = prepared.class_durations
    mix = prepared.work.mix[:, None]
    candidates = np.geomspace(1e-3, max(2e-3, durations.max()), 40)
    outlasting = np.array([(mix * np.maximum(0.0, durations - length)).sum() for length in candidates])
    settle_s = float(candidates[np.argmax(outlasting <= FORGOTTEN * outlasting[0] + 1e-12)])
    generations = min(10, 1 + len({name for name, _ in prepared.scenario.enqueues()}))
    for fleet in prepared.fleets.values():
        if autoscale := fleet.worker.autoscale:
            rule = autoscale.rule
            reacts_s = rule.scale_down_after_s + rule.scale_up_after_s + rule.every_s + fleet.host.boot
            settle_s = max(settle_s, reacts_s)
    return settle_s * generations


def _variability(prepared: PreparedScenario) -> float:
    """The variance of the work that arrives in a stretch over that of a stream of equal, evenly spaced jobs."""
    work = prepared.work
    durations = prepared.class_durations
    mean_s = float(work.mix @ durations.mean(axis=1))
    of_jobs = float(work.mix @ (durations**2).mean(axis=1)) / max(mean_s**2, 1e-300) - 1
    # Children come in bursts: what counts is the size of the family that a typical job belongs to.
    burst = 1.0
    for name, step in prepared.scenario.enqueues():
        children = prepared.shares[name] * step.times
        burst += children * step.times * (1 + step.count.scv)
    return max(0.0, of_jobs) + max(1.0, work.gaps.scv) * burst


def _warm_up_s(
    prepared: PreparedScenario,
    ceilings: list[Ceiling],
    slow: list[Ceiling],
    settle_s: float,
    variability: float,
) -> float:
    work = prepared.work
    per_s = work.rates.sum()
    load = max((each for ceiling in ceilings if (each := ceiling.load(work.rates)) < 1), default=0.0)
    # The relaxation time of reflected Brownian motion, in jobs.
    relaxation_jobs = min(MOST_RELAXATION_JOBS, RELAXATIONS * variability * load**2 / (1 - load) ** 2)
    needed_s = [settle_s + relaxation_jobs / per_s + background_retries_s(prepared, settle_s)]
    needed_s += [c.period_s for c in slow if c.limit and c.limit.algorithm != "fixed-window"]
    if any(fleet.worker.autoscale for fleet in prepared.fleets.values()):
        # A scaler starts from the count that it is given, overshoots while it catches up, and then comes down.
        needed_s[0] += RELAXATIONS * settle_s
    cycle_s = common_period_s(work.periods_s)
    if cycle_s and any(_carries_over(prepared, ceiling, cycle_s) for ceiling in ceilings):
        needed_s.append(cycle_s + needed_s[0])
    return min(MAX_SECONDS, max(needed_s))


def longest_background_delay_s(settle_s: float) -> float:
    """Under endless load, a retry after a background error comes no later than this. See `engine.broker.retry`."""
    return max(settle_s, 5.0)


def background_retries_s(prepared: PreparedScenario, settle_s: float) -> float:
    """How long until the retries of background errors have built up to their steady rate."""
    scenario = prepared.scenario
    if any(job.always_fails for job in scenario.job.values()):
        depth = 30
    elif any(downstream.error_rate for downstream in scenario.downstream.values()):
        depth = 3
    else:
        return 0.0
    longest_s = longest_background_delay_s(settle_s)
    delays_s = [
        mean_delays_s(fleet.retry.but(max_retries=min(depth, fleet.retry.max_retries)))
        for fleet in prepared.fleets.values()
    ]
    return max(sum(min(delay_s, longest_s) for delay_s in each) for each in delays_s)


def _carries_over(prepared: PreparedScenario, ceiling: Ceiling, cycle_s: float) -> bool:
    """Whether a queue may be left at the end of a cycle, if the ceiling is a fifth lower than arithmetic says."""
    edges = np.linspace(-cycle_s, 0.0, GRID + 1)
    excess = prepared.work.arriving(edges) @ ceiling.per_job - 0.8 * ceiling.per_s * cycle_s / GRID
    return bool((np.cumsum(excess[::-1]) > 0).any())


def _sampling(
    prepared: PreparedScenario,
    deployment: Deployment,
    ceilings: list[Ceiling],
    settle_s: float,
    variability: float,
    start_s: float,
    end_s: float,
) -> Sampling:
    scenario = prepared.scenario
    work = prepared.work
    binding = [c for c in ceilings if c.limit and (c.period_s <= QUICK_LIMIT_S or _may_bind(prepared, c))]
    quick_s = max((c.period_s for c in binding if c.period_s <= QUICK_LIMIT_S), default=0.0)
    own_periods = [c.period_s for c in binding if c.limit and c.limit.per == "tenant"]
    quick_s = max([quick_s, *own_periods])
    pace_s = [pacer.rate.period_s for each in prepared.pacers.values() for pacer in each]
    sample_s = SAMPLE_SETTLINGS * max(
        [settle_s, quick_s / 2, *(min(each, QUICK_LIMIT_S) / 2 for each in pace_s)]
    )
    work_shares = work.mix * prepared.slot_s / max(float(work.mix @ prepared.slot_s), 1e-300)
    job_factor = max(1.0, variability / 3)
    for job, per_s, part in zip(
        scenario.job.values(), work.rates.tolist(), work_shares.tolist(), strict=True
    ):
        if job.share and per_s and (job.goal or part > 0.02):
            sample_s = max(sample_s, RARE_CLASS_JOBS / per_s)
    # Batches that come many times an hour are part of the steady load, and a sample covers whole rounds of them.
    routine_s = HOUR_S / SAMPLE_SETTLINGS
    rounds_s = [batch.every for batch in work.batches if batch.every and batch.every <= routine_s]
    rhythm_s = common_period_s([*rounds_s])
    is_regular = all(abs(rhythm_s / each - round(rhythm_s / each)) < 1e-9 for each in rounds_s)
    return Sampling(
        settle_s=max(settle_s, quick_s) + background_retries_s(prepared, settle_s),
        sample_s=sample_s,
        job_factor=job_factor,
        variability=variability,
        rhythm_s=rhythm_s,
        routine_s=routine_s,
        breakpoints=_breakpoints(prepared, routine_s, start_s, end_s),
        may_skip=is_regular and not len(work.trace),
    )


def _breakpoints(prepared: PreparedScenario, routine_s: float, start_s: float, end_s: float) -> Floats:
    """Each moment at which the load changes."""
    work = prepared.work
    batches = work.batch_rows(start_s, end_s)
    moments = [
        batches["at"][batches["every_s"] > routine_s],
        np.array([batch.at for batch in work.batches if batch.every and batch.at >= batch.every]),
    ]
    for downstream in prepared.scenario.downstream.values():
        moments += [np.array([outage.at, outage.at + outage.lasts]) for outage in downstream.outages]
    if not work.is_flat and not len(work.trace):
        rates = np.diff(work.profile)
        changes = np.flatnonzero(~np.isclose(rates, np.roll(rates, 1), rtol=1e-9, atol=0)) / len(rates)
        periods = np.arange(math.floor(start_s / work.period_s), math.ceil(end_s / work.period_s))
        if len(periods) * len(changes) > 2_000_000:
            raise prepared.scenario.error("work.arrivals.period", "the profile changes too often to simulate")
        moments.append(((periods[:, None] + changes) * work.period_s).ravel())
    return np.unique(np.concatenate(moments))
