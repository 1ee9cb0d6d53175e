"""How long to simulate: the warm-up, the measured time, and its bins.

Work with an end starts empty and runs until it is done. Endless work starts warm, and is measured until what comes
only once has drained and every profile, schedule and limit has then had a whole period.
"""

import math
from dataclasses import dataclass

import numpy as np

from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.skipping import SAMPLE_SETTLINGS
from workerplan.models.sim.timescales import Timescales, may_bind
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
RELAXATIONS = 3
"""A queue is within 5% of its steady state after this many relaxation times."""
MOST_RELAXATION_JOBS = 300_000
"""A queue that needs longer than this to settle is within a few thousandths of being unstable."""
WINDOWS_AFTER_A_DRILL = 2
"""One holds the drill's own harm, and the next shows whether the fleet has caught up."""
GRID = 288


@dataclass(frozen=True)
class Horizon:
    """The stretch of the scenario's time that one replication covers."""

    endless: bool
    repeats: bool
    """Whether its end is followed by what its start is like."""
    warm_up_s: float
    class_warm_up_s: Floats
    """The part of it that each class needs. Short jobs need not arrive while rare long ones build up."""
    end_s: float
    """When the measured load ends. With a stated duration or none at all, the run goes on until its jobs are done."""
    arrivals_until: float
    window_s: float
    window_jobs: int
    bins: int
    bin_s: float
    timescales: Timescales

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
    times = Timescales(prepared, list(prepared.fleets))
    settle_s = times.settle_s
    warm_ups_s = np.zeros(1 + len(scenario.job))
    is_whole = True
    end_s = work.duration_s
    arrivals_until = work.duration_s + 1e-9
    if work.endless:
        slow = [c for c in ceilings if c.period_s > settle_s and may_bind(prepared, c)]
        cycle_s = common_period_s([*work.periods_s, *(c.period_s for c in slow if c.period_s > window_s)])
        warm_ups_s = stretch * _warm_up_s(times, ceilings, np.array([settle_s, *times.class_settle_s()]))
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
        warm_up_s=float(warm_ups_s[0]),
        class_warm_up_s=warm_ups_s[1:],
        end_s=end_s,
        arrivals_until=arrivals_until,
        window_s=window_s,
        window_jobs=STATED_WINDOW_JOBS if scenario.goal.window else WINDOW_JOBS,
        bins=bins,
        bin_s=bin_s,
        timescales=times,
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


def _warm_up_s(times: Timescales, ceilings: list[Ceiling], settle_s: Floats) -> Floats:
    """The warm-up of jobs that take each of these times to settle."""
    prepared = times.prepared
    work = prepared.work
    load = max((each for ceiling in ceilings if (each := ceiling.load(work.rates)) < 1), default=0.0)
    # The relaxation time of reflected Brownian motion, in jobs.
    relaxation_jobs = min(MOST_RELAXATION_JOBS, RELAXATIONS * times.variability * load**2 / (1 - load) ** 2)
    warm_up_s = settle_s + relaxation_jobs / work.rates.sum() + times.background_retries_s
    if any(fleet.worker.autoscale for fleet in prepared.fleets.values()):
        # A scaler starts from the count that it is given, overshoots while it catches up, and then comes down.
        warm_up_s += RELAXATIONS * settle_s
    cycle_s = common_period_s(work.periods_s)
    if cycle_s and any(_carries_over(prepared, ceiling, cycle_s) for ceiling in ceilings):
        warm_up_s += cycle_s
    remembering = [c for c in ceilings if c.limit and c.limit.algorithm != "fixed-window"]
    memory_s = max((c.period_s for c in remembering if may_bind(prepared, c)), default=0.0)
    return np.clip(warm_up_s, min(memory_s, MAX_SECONDS), MAX_SECONDS)


def _carries_over(prepared: PreparedScenario, ceiling: Ceiling, cycle_s: float) -> bool:
    """Whether a queue may be left at the end of a cycle, if the ceiling is a fifth lower than arithmetic says."""
    edges = np.linspace(-cycle_s, 0.0, GRID + 1)
    excess = prepared.work.arriving(edges) @ ceiling.per_job - 0.8 * ceiling.per_s * cycle_s / GRID
    return bool((np.cumsum(excess[::-1]) > 0).any())
