"""When jobs arrive, from a scenario's `[work]`.

Work has two parts. Batches are jobs at known times: the backlog, and cron. The stream is a replayed trace, or a
renewal process: its gaps have mean 1 on a clock that counts expected jobs, and the profile maps that clock to
time. Unless `work.duration` ends it, all of it repeats for ever, before time zero too.

Counts by class are arrays in the order of the scenario's classes, and include the jobs that other jobs enqueue.
"""

import math
import os
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workerplan.scenario import Amount, Scenario
from workerplan.scenario.distributions import Floats
from workerplan.scenario.work import MAX_BATCHES, MAX_JOBS, Batch

ANY = -1
"""In place of a class or a tenant: the scenario's mix."""
BATCH = np.dtype(
    [
        ("at", "f8"),
        ("jobs", "i8"),
        ("first_number", "i8"),  # of its first job, counting over all batches
        ("every_s", "f8"),  # infinite if it comes only once
        ("job_class", "i4"),
        ("tenant", "i4"),
        ("is_backlog", "?"),
    ],
    align=True,
)
TRACE_ROW = np.dtype([("at", "f8"), ("cost", "f8")], align=True)
HOUR_S = 3600.0
FEW_CYCLES = 8
"""A common period of up to this many of the longest is always covered whole."""


class Schedule(NamedTuple):
    """Every job that comes from outside in one run, in order of arrival. The backlog comes first."""

    times: Floats
    classes: NDArray[np.int64]
    """Indexes into the scenario's classes."""
    costs: Floats
    """What multiplies the cost of each job's calls."""
    tenants: NDArray[np.int64]
    """Indexes from 0; all 0 if there are no tenants."""


class Burst(NamedTuple):
    """Jobs that come all at once: the backlog, or the first round of a batch."""

    at: float
    jobs: Floats
    """Of each class, with the jobs that they enqueue."""
    every_s: float
    job: str | None = None
    tenant: int | None = None


def common_period_s(periods_s: list[float], up_to_s: float = 0.0) -> float:
    """The time after which these repeat together.

    A period is left out if it would take that time past both a few cycles and `up_to_s`.
    """
    common = Fraction()
    for period_s in sorted(periods_s, reverse=True):
        period = Fraction(period_s).limit_denominator(1000) or Fraction(period_s)
        both = common * (common / period).denominator or period
        if both <= max(FEW_CYCLES * max(periods_s), up_to_s):
            common = both
    return float(common)


@dataclass(frozen=True)
class Workload:
    """The arithmetic of a scenario's `[work]`."""

    backlog: int
    duration_s: float
    """How long jobs keep coming: 0 for a backlog alone, and infinite if they never stop."""
    batches: tuple[Batch, ...]
    class_names: tuple[str, ...]
    shares: Floats
    """Each class's part of the stream, the backlog and mixed batches."""
    descendants: Floats
    """The jobs of each class (columns) that one job of each class (rows) leads to, itself included."""
    gaps: Amount
    profile: Floats
    """The stream's expected jobs up to each of the equally spaced points of one period, from 0."""
    period_s: float
    trace: NDArray[np.void]
    """One period's arrivals, in place of `gaps` and `profile`."""

    @property
    def endless(self) -> bool:
        """Whether the load never stops."""
        return self.duration_s == math.inf

    @property
    def stream_per_s(self) -> float:
        """The mean rate of the stream."""
        return float(len(self.trace) or self.profile[-1]) / self.period_s

    @property
    def is_flat(self) -> bool:
        """Whether the stream's rate never changes."""
        return len(self.profile) == 2 and not len(self.trace)

    @property
    def periods_s(self) -> list[float]:
        """The period of each thing that repeats."""
        cron = [float(batch.every) for batch in self.batches if batch.every]
        return cron if self.is_flat else [self.period_s, *cron]

    @property
    def job_cost(self) -> float:
        """The mean factor by which a trace multiplies the cost of calls."""
        return float(self.trace["cost"].mean()) if len(self.trace) else 1.0

    @property
    def most_job_cost(self) -> float:
        """The largest such factor."""
        return float(self.trace["cost"].max(initial=1.0))

    def family(self, job: str | None) -> Floats:
        """The jobs of each class that one job of this class, or of the mix, leads to."""
        if job is None or job not in self.class_names:
            return self.shares @ self.descendants
        return self.descendants[self.class_names.index(job)]

    @cached_property
    def rates(self) -> Floats:
        """Jobs per second of each class, from what recurs. Over a stated duration, it is the mean over that."""
        recurring = [batch for batch in self.batches if batch.every]
        if not self.endless and self.duration_s:
            whole = np.array([0.0, self.duration_s])
            return self._arriving(whole, recurring)[0] / self.duration_s
        rates = self.stream_per_s * self.family(None)
        for batch in recurring:
            rates = rates + batch.jobs / (batch.every or math.inf) * self.family(batch.job)
        return rates

    @cached_property
    def one_off_jobs(self) -> Floats:
        """The jobs of each class that come only once: the backlog, single batches and missed ones."""
        jobs = self.backlog * self.family(None)
        for batch in self.batches:
            jobs = jobs + batch.jobs * (batch.missed + (batch.every is None)) * self.family(batch.job)
        return jobs

    @cached_property
    def bursts(self) -> list[Burst]:
        """The backlog, and each batch."""
        bursts = [Burst(0.0, self.backlog * self.family(None), math.inf)] * (self.backlog > 0)
        for batch in self.batches:
            jobs = batch.jobs * (1 + batch.missed) * self.family(batch.job)
            bursts.append(Burst(float(batch.at), jobs, batch.every or math.inf, batch.job, batch.tenant))
        return bursts

    @property
    def in_bursts(self) -> NDArray[np.bool_]:
        """For each class, whether the backlog or a batch leads to jobs of it."""
        return sum((burst.jobs for burst in self.bursts), 0 * self.shares) > 0

    def peak_rates(self, window_s: float) -> Floats:
        """Jobs per second of each class that the stream brings in its busiest stretch of this length."""
        if self.is_flat:
            return self.stream_per_s * self.family(None)
        span_s = min(self.period_s, self.duration_s)
        window_s = min(window_s, self.duration_s)
        starts = np.linspace(0, span_s, 2881)
        jobs = self.stream_by(starts + window_s) - self.stream_by(starts)
        return float(jobs.max()) / window_s * self.family(None)

    @cached_property
    def mix(self) -> Floats:
        """Each class's part of all jobs. Endless load counts for one cycle, and at least an hour."""
        span_s = max(HOUR_S, common_period_s(self.periods_s)) if self.endless else self.duration_s
        jobs = self.one_off_jobs + self.rates * span_s
        return jobs / max(jobs.sum(), 1e-300)

    @property
    def jobs(self) -> float:
        """How many jobs there are in all: infinite if the load never stops."""
        if self.endless:
            return math.inf
        return float(self.one_off_jobs.sum() + self.rates.sum() * self.duration_s)

    def stream_by(self, times: Floats) -> Floats:
        """The stream's expected jobs from time zero up to each time; negative before it."""
        if not self.endless:
            times = np.clip(times, 0, self.duration_s)
        periods, rest = np.divmod(times, self.period_s)
        if len(self.trace):
            return periods * len(self.trace) + np.searchsorted(self.trace["at"], rest)
        return periods * self.profile[-1] + np.interp(rest, self._profile_edges, self.profile)

    def arriving(self, edges: Floats) -> Floats:
        """The expected jobs of each class (columns) between each two edges (rows), the backlog aside."""
        jobs = self._arriving(edges, list(self.batches))
        for batch in self.batches:
            within = (edges[:-1] <= batch.at) & (batch.at < edges[1:])
            jobs += np.outer(within * batch.jobs * batch.missed, self.family(batch.job))
        return jobs

    def _arriving(self, edges: Floats, batches: list[Batch]) -> Floats:
        jobs = np.outer(np.diff(self.stream_by(edges)), self.family(None))
        for batch in batches:
            jobs += np.outer(np.diff(self._rounds_before(batch, edges)) * batch.jobs, self.family(batch.job))
        return jobs

    def _rounds_before(self, batch: Batch, times: Floats) -> Floats:
        """The number of the first round that is due at or after each time. Round 0 is due at `batch.at`."""
        if batch.every is None:
            return (times > batch.at).astype(float)
        rounds = np.ceil((np.minimum(times, self.duration_s) - batch.at) / batch.every - 1e-9)
        ran_before = self.endless and batch.at < batch.every and not batch.missed
        if ran_before:
            return rounds
        return np.maximum(rounds, times > batch.at)

    def batch_rows(self, start_s: float, end_s: float) -> NDArray[np.void]:
        """Every batch that is due from `start_s` until just before `end_s`, by time. The backlog is one."""
        parts = [np.array([(0.0, self.backlog, 0, math.inf, ANY, ANY, True)] * (self.backlog > 0), BATCH)]
        for batch in self.batches:
            rounds = np.arange(*self._rounds_before(batch, np.array([start_s, end_s])))
            rows = np.zeros(len(rounds), BATCH)
            rows["at"] = batch.at + rounds * (batch.every or 0.0)
            rows["jobs"] = batch.jobs * (1 + batch.missed * (rounds == 0))
            rows["every_s"] = np.where((rounds == 0) & (batch.missed > 0), math.inf, batch.every or math.inf)
            rows["job_class"] = self.class_names.index(batch.job) if batch.job in self.class_names else ANY
            rows["tenant"] = ANY if batch.tenant is None else batch.tenant - 1
            parts.append(rows)
        rows = np.concatenate(parts, dtype=BATCH)
        rows = rows[np.argsort(rows["at"], kind="stable")]
        rows["first_number"] = np.cumsum(rows["jobs"]) - rows["jobs"]
        return rows

    @property
    def _profile_edges(self) -> Floats:
        return np.linspace(0, self.period_s, len(self.profile))

    def draw_stream(self, rng: np.random.Generator, end_s: float) -> tuple[Floats, Floats]:
        """One realisation of the stream from time zero: arrival times, and each job's factor on its costs."""
        total = float(self.stream_by(np.array(end_s)))
        if len(self.trace):
            periods, place = np.divmod(np.arange(round(total)), len(self.trace))
            return periods * self.period_s + self.trace["at"][place], self.trace["cost"][place]
        clock = np.zeros(1)
        while clock[-1] < total:
            clock = np.append(clock, clock[-1] + np.cumsum(self.gaps.sample(rng, int(total) + 100)))
        periods, rest = np.divmod(clock[1:][clock[1:] < total], max(self.profile[-1], 1e-300))
        return periods * self.period_s + np.interp(rest, self.profile, self._profile_edges), np.ones(
            len(rest)
        )


def workload(scenario: Scenario) -> Workload:
    """The scenario's work. Refuses more than can be simulated."""
    work = scenario.work
    arrivals = work.arrivals
    trace = np.empty(0, TRACE_ROW)
    shape = np.ones(1)
    period_s = HOUR_S
    if arrivals and arrivals.trace is not None:
        trace = _trace(scenario)
        # The trace repeats after one more mean gap.
        period_s = max(1e-3, trace["at"][-1] * len(trace) / max(1, len(trace) - 1))
    elif arrivals and len(set(arrivals.profile)) > 1:
        shape = np.array(arrivals.profile)
        period_s = arrivals.period
    per_s = arrivals.rate.per_s if arrivals and arrivals.rate else 0.0
    duration_s = _duration_s(scenario)
    if len(trace) and duration_s < math.inf and duration_s > trace["at"][-1]:
        period_s = duration_s + 1  # within a stated duration, a trace is played once
    classes = max(1, len(scenario.job))
    result = Workload(
        backlog=work.backlog,
        duration_s=duration_s,
        batches=work.batches,
        class_names=tuple(scenario.job),
        shares=np.array(list(scenario.shares.values()) or [1.0]),
        descendants=_descendants(scenario) if any(scenario.enqueues()) else np.eye(classes),
        gaps=_gaps(arrivals.burstiness if arrivals else 1.0),
        profile=np.append(0.0, np.cumsum(shape)) / shape.sum() * per_s * period_s,
        period_s=float(period_s),
        trace=trace,
    )
    finite_jobs = result.one_off_jobs.sum() if result.endless else result.jobs
    if finite_jobs > MAX_JOBS:
        raise scenario.error(
            "work", f"{finite_jobs:.3g} jobs is past the limit of {MAX_JOBS:,}. Shorten duration"
        )
    return result


def _duration_s(scenario: Scenario) -> float:
    work = scenario.work
    if work.endless:
        return math.inf
    if not work.keeps_coming:
        return 0.0
    if work.duration is None:
        return max(batch.at for batch in work.batches) + 1e-3
    for index, batch in enumerate(work.batches):
        if batch.at > work.duration:
            raise scenario.error(f"work.batches.{index}.at", "is after the end of work.duration")
        if batch.every and (work.duration - batch.at) / batch.every > MAX_BATCHES:
            raise scenario.error(f"work.batches.{index}", f"is past the limit of {MAX_BATCHES:,} batches")
    return float(work.duration)


def _descendants(scenario: Scenario) -> Floats:
    offspring = scenario.offspring()
    return np.maximum(0.0, np.linalg.inv(np.eye(len(offspring)) - offspring).round(12))


def _trace(scenario: Scenario) -> NDArray[np.void]:
    arrivals = scenario.work.arrivals
    assert arrivals and arrivals.trace
    changed_at = os.path.getmtime(arrivals.trace) if os.path.exists(arrivals.trace) else 0.0
    rows = _read_trace(
        arrivals.trace, changed_at, arrivals.column, arrivals.cost_columns, arrivals.unit
    ).copy()
    rows["at"] /= arrivals.speed
    return rows


@lru_cache(maxsize=2)
def _read_trace(
    path: str, changed_at: float, column: str | None, cost_columns: tuple[str, ...], unit: str | None
) -> NDArray[np.void]:
    """A plan asks for the same trace many times, so it is read again only when the file has changed."""
    from workerplan.runs.traces import read_trace

    times, costs = read_trace(path, column, cost_columns, unit)
    rows = np.empty(len(times), TRACE_ROW)
    rows["at"] = times
    rows["cost"] = costs
    return rows


def _gaps(burstiness: float) -> Amount:
    if burstiness == 1:
        return Amount(distribution="exponential", mean=1.0)
    return Amount(distribution="gamma", mean=1.0, cv=math.sqrt(burstiness))


def schedule(scenario: Scenario, seed: int) -> Schedule:
    """The jobs for a real run, which must have an end. A batch has its exact shares, in a random order."""
    work = workload(scenario)
    if work.endless:
        raise scenario.error("work.duration", "a real run needs an end. Say how long jobs keep coming")
    rng = np.random.default_rng(seed)
    tenant_shares = scenario.tenants.weights() if scenario.tenants else np.ones(1)
    stream_times, stream_costs = work.draw_stream(rng, work.duration_s)
    batches = work.batch_rows(0.0, work.duration_s + 1e-9)
    classes = [_dealt(rng, work.shares, batch["jobs"], batch["job_class"]) for batch in batches]
    classes.append(rng.choice(len(work.shares), len(stream_times), p=work.shares))
    tenants = [_dealt(rng, tenant_shares, batch["jobs"], batch["tenant"]) for batch in batches]
    tenants.append(rng.choice(len(tenant_shares), len(stream_times), p=tenant_shares))
    times = np.append(np.repeat(batches["at"], batches["jobs"]), stream_times)
    costs = np.append(np.ones(batches["jobs"].sum()), stream_costs)
    order = np.argsort(times, kind="stable")
    return Schedule(
        times[order], np.concatenate(classes)[order], costs[order], np.concatenate(tenants)[order]
    )


def _dealt(rng: np.random.Generator, shares: Floats, jobs: int, stated: int) -> NDArray[np.int64]:
    if stated != ANY:
        return np.full(jobs, stated, np.int64)
    places = (rng.permutation(jobs) + rng.random()) / jobs
    return np.searchsorted(np.cumsum(shares)[:-1], places, side="right")
