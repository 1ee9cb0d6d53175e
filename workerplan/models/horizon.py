"""How long to simulate: the warm-up, the measured time, and its bins.

Work with an end starts empty and runs until it is done. Endless work starts warm, and is measured until what comes
only once has drained and every profile, schedule and limit has then had a whole period.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.models.timescales import Timescales
from workerplan.models.windows import Windows, windows_of
from workerplan.models.workload import HOUR_S, common_period_s
from workerplan.scenario import Deployment
from workerplan.scenario.distributions import Floats
from workerplan.scenario.hosts import HOURS_PER_MONTH
from workerplan.scenario.units import MAX_SECONDS

ENOUGH_JOBS = 1000
"""A p95 of this many jobs rests on fifty of them. An endless horizon holds as many."""
BINS_PER_WINDOW = 4
SPARE_BINS = 24
"""Up to this many more are used, so that a window is a whole number of bins however long the cycle is."""
MOST_BINS = 3000
RELAXATIONS = 3
"""A queue is within 5% of its steady state after this many relaxation times."""
MOST_RELAXATION_JOBS = 300_000
"""A queue that needs longer than this to settle is within a few thousandths of being unstable."""
NEARLY_REACHED = 0.8
"""A limit that arithmetic finds this full gets a whole period. The use of any other is measured, and projected."""
GRID = 288
CHEAP_CYCLE_JOBS = 1_500_000
"""A verdict can afford all its runs of a cycle with this many jobs."""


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
    lasting_s: float
    """Where endless work begins with some that comes only once: the last stretch, which shows the load that stays."""
    span_s: float
    """The time that the bins must cover."""
    bins: int
    bin_s: float
    """Under endless load, the last bin may be longer."""
    is_stationary: bool
    """Whether every stretch of it is alike, so that none can be worse than the whole."""
    settle_s: float
    longest_background_delay_s: float

    @property
    def edges(self) -> Floats:
        """The times between bins, from zero."""
        edges = np.arange(self.bins + 1, dtype=np.float64) * self.bin_s
        if self.endless:
            edges = np.minimum(edges, self.end_s)
            edges[-1] = self.end_s
        return edges

    @property
    def window_bins(self) -> int:
        """The bins in one window."""
        return max(1, min(self.bins, round(self.window_s / self.bin_s)))

    def windows(self, jobs: Floats, length: int = 0) -> Windows:
        """The windows, of `length` bins or the usual, where the bins hold these numbers of jobs."""
        if self.is_stationary or len(jobs) == 1:
            return windows_of(jobs, len(jobs), wraps=False)
        wraps = self.repeats and math.isclose(self.bins * self.bin_s, self.end_s)
        return windows_of(np.diff(self.edges) if self.endless else jobs, length or self.window_bins, wraps)

    def over_a_month(self, mean: Floats, lasting: Floats) -> Floats:
        """A figure's mean over the first month, from its means over the horizon and over the last `lasting_s`."""
        share = min(1.0, self.end_s / (HOURS_PER_MONTH * HOUR_S))
        return share * mean + (1 - share) * lasting

    def of_drill(self, at: float) -> "Horizon":
        """A drill is measured for one window after it has settled. The rest would repeat the run without it.

        An early drill also lies in the windows that begin at the end of a cycle, so it needs the whole.
        """
        end_s = _whole(at + self.settle_s + self.window_s - self.bin_s / 2, self.bin_s)
        is_early = self.repeats and not self.is_stationary and at < self.window_s - self.bin_s
        if is_early or not self.endless or end_s >= self.bins * self.bin_s:
            return replace(self, is_stationary=False)
        return replace(self, end_s=end_s, repeats=False, is_stationary=False)


def horizon_for(prepared: PreparedScenario, deployment: Deployment, stretch: float = 1.0) -> Horizon:
    """The horizon of a deployment. `stretch` makes an endless one that many times longer, to check it."""
    scenario = prepared.scenario
    work = prepared.work
    ceilings = prepared.ceilings(deployment)
    window_s = scenario.goal.window or HOUR_S
    times = Timescales(prepared)
    warm_ups_s = np.zeros(1 + len(scenario.job))
    repeats = is_stationary = False
    lasting_s = 0.0
    if work.endless:
        slow = _slow_limits(times)
        cycle_s = whole_cycle_s(prepared)
        warm_ups_s = stretch * _warm_up_s(times, ceilings, slow)
        unit_s = cycle_s or window_s / BINS_PER_WINDOW
        needed_s = _whole(_measured_s(prepared, ceilings, window_s, cycle_s), unit_s)
        for_enough_jobs_s = min(MAX_SECONDS, (ENOUGH_JOBS - work.one_off_jobs.sum()) / work.rates.sum())
        end_s = _whole(stretch * max(needed_s, for_enough_jobs_s), unit_s)
        repeats = not work.one_off_jobs.any()
        if not repeats:
            lasting_s = max(1, window_s // cycle_s) * cycle_s if cycle_s else window_s
        is_stationary = repeats and not (cycle_s or _disturbances_s(prepared))
        span_s = min(end_s, stretch * needed_s + window_s * (for_enough_jobs_s > needed_s))
        bins = max(1, min(MOST_BINS, math.ceil(span_s / window_s * BINS_PER_WINDOW - 1e-9)))
        bins = min(range(bins, bins + SPARE_BINS), key=lambda count: _misfit(window_s, span_s / count))
        bin_s = span_s / bins
        bins += span_s < end_s
        # Jobs that are still waiting when as long again has passed would wait for ever.
        arrivals_until = end_s + max(
            end_s, 2 * longest_deadline_s(prepared), 2 * RELAXATIONS * times.settle_s
        )
    else:
        end_s = work.duration_s
        arrivals_until = end_s + 1e-9
        # Bins have to reach the end of a run, which is not known. A slower run ends in one long last bin.
        jobs = (work.one_off_jobs + work.rates * end_s) * prepared.attempts
        span_s = end_s + 2 * (_drain_s(ceilings, jobs, 0 * work.rates) + times.settle_s)
        bin_s = max(window_s / BINS_PER_WINDOW, min(span_s, 10 * MAX_SECONDS) / MOST_BINS)
        bins = max(1, min(MOST_BINS, math.ceil(span_s / bin_s - 1e-9)))
    return Horizon(
        endless=work.endless,
        repeats=repeats,
        warm_up_s=float(warm_ups_s[0]),
        class_warm_up_s=warm_ups_s[1:],
        end_s=end_s,
        arrivals_until=arrivals_until,
        window_s=window_s,
        lasting_s=min(lasting_s, end_s),
        span_s=span_s,
        bins=bins,
        bin_s=bin_s,
        is_stationary=is_stationary,
        settle_s=times.settle_s,
        longest_background_delay_s=times.longest_background_delay_s if work.endless else math.inf,
    )


def whole_cycle_s(prepared: PreparedScenario) -> float:
    """After how long the profile, the schedules and the limits' windows all repeat, as far as that can be simulated.

    Only a run shows in which cycle a quota is fullest, so then the number of jobs is no reason to leave one out.
    """
    periods_s = prepared.work.periods_s
    window_s = prepared.scenario.goal.window or HOUR_S
    limits_s = [
        each.period_s
        for each in _slow_limits(Timescales(prepared))
        if each.period_s > window_s or (periods_s and each.limit and each.limit.algorithm == "fixed-window")
    ]
    up_to_s = min(MAX_SECONDS, MOST_BINS / BINS_PER_WINDOW * window_s)
    if max(limits_s, default=0.0) < min([window_s, *periods_s]):
        up_to_s = min(up_to_s, CHEAP_CYCLE_JOBS / prepared.work.rates.sum())
    return common_period_s([*periods_s, *limits_s], up_to_s)


def _slow_limits(times: Timescales) -> list[Ceiling]:
    """Those that may be reached, and that remember for longer than the system takes to settle."""
    prepared = times.prepared
    return [
        c for c in prepared.shared_ceilings if c.period_s > times.settle_s and may_be_reached(prepared, c)
    ]


def may_be_reached(prepared: PreparedScenario, ceiling: Ceiling) -> bool:
    """Whether the work, with its retries, comes near to using up a limit within one of its periods."""
    work = prepared.work
    per_job = ceiling.per_job * prepared.attempts
    used = float(per_job @ work.peak_rates(ceiling.period_s)) * ceiling.period_s
    for burst in work.bursts:
        rounds = max(1, math.ceil(ceiling.period_s / burst.every_s))
        used += rounds * prepared.used_by(burst._replace(jobs=burst.jobs * prepared.attempts), ceiling)
    by_chance = RELAXATIONS * math.sqrt(used * per_job.max() * max(1.0, work.gaps.scv))
    return used + by_chance > NEARLY_REACHED * ceiling.at_once


def _whole(span_s: float, unit_s: float) -> float:
    return math.ceil(span_s / unit_s - 1e-9) * unit_s


def _misfit(window_s: float, bin_s: float) -> float:
    """By how many hundredths a window of whole bins is too long or too short."""
    return round(100 * abs(round(window_s / bin_s) * bin_s / window_s - 1))


def _disturbances_s(prepared: PreparedScenario) -> list[float]:
    """When each of the scenario's events comes, and each outage ends."""
    scenario = prepared.scenario
    ends = [out.at + out.lasts for each in scenario.downstream.values() for out in each.outages]
    return [*(event.at for event in scenario.event), *ends]


def longest_deadline_s(prepared: PreparedScenario) -> float:
    """The longest time that any goal allows."""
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
    work = prepared.work
    firsts = [
        batch.at for batch in work.batches if batch.every is None or batch.missed or batch.at >= batch.every
    ]
    needed_s = [window_s, cycle_s, *(moment + window_s for moment in _disturbances_s(prepared))]
    if firsts or work.backlog:
        attempts = prepared.attempts
        drain_s = _drain_s(ceilings, work.one_off_jobs * attempts, work.rates * attempts)
        if prepared.scaled_fleets:
            # The price rests on the last stretch, so by then a scaler must have come down again.
            drain_s = drain_s / NEARLY_REACHED + RELAXATIONS * Timescales(prepared).settle_s
        needed_s.append(max(firsts, default=0.0) + drain_s + max(window_s, cycle_s))
    return min(MAX_SECONDS, max(needed_s))


def _warm_up_s(times: Timescales, ceilings: list[Ceiling], slow_limits: list[Ceiling]) -> Floats:
    """The warm-up of the whole system, and then the part of it that each class needs."""
    prepared = times.prepared
    work = prepared.work
    settle_s = np.array([times.settle_s, *times.class_settle_s()])
    rates = work.rates * prepared.attempts
    waited_for = [
        ceiling for ceiling in ceilings if ceiling.period_s <= times.settle_s or ceiling in slow_limits
    ]
    load = max((each for ceiling in waited_for if (each := ceiling.load(rates)) < 1), default=0.0)
    # The relaxation time of reflected Brownian motion, in jobs.
    relaxation_jobs = min(MOST_RELAXATION_JOBS, RELAXATIONS * times.variability * load**2 / (1 - load) ** 2)
    warm_up_s = settle_s + relaxation_jobs / work.rates.sum() + times.background_retries_s
    if prepared.scaled_fleets:
        # A scaler starts from the count that it is given, overshoots while it catches up, and then comes down.
        warm_up_s += RELAXATIONS * settle_s
    if cycle_s := common_period_s(work.periods_s):
        warm_up_s += _carried_over_s(prepared, waited_for, cycle_s)
    memory_s = max(
        (c.period_s for c in slow_limits if c.limit and c.limit.algorithm != "fixed-window"), default=0.0
    )
    return np.clip(warm_up_s, min(memory_s, MAX_SECONDS), MAX_SECONDS)


def _carried_over_s(prepared: PreparedScenario, ceilings: list[Ceiling], cycle_s: float) -> float:
    """How long before time zero a queue may have begun, if each ceiling is a fifth lower than arithmetic says."""
    step_s = cycle_s / GRID
    attempts = prepared.work.arriving(np.linspace(-cycle_s, 0.0, GRID + 1))[::-1] * prepared.attempts
    steps = 0
    for ceiling in ceilings:
        left_over = np.cumsum(attempts @ ceiling.per_job - NEARLY_REACHED * ceiling.per_s * step_s)
        steps = max(steps, len(np.trim_zeros(left_over > 0, "b")))
    return steps * step_s
