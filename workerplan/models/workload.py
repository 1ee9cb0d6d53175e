"""When jobs arrive, from a scenario's `[work]`.

Work has two parts. Batches are jobs at known times: the backlog, cron, a replayed trace. The stream is a
renewal process: its gaps have mean 1 on a clock that counts expected jobs, and the profile maps that clock to
time. A trace is the one file that the models need; `runs` reads it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workerplan.scenario import Amount, Scenario
from workerplan.scenario.distributions import Floats
from workerplan.scenario.work import MAX_BATCHES, MAX_JOBS

BATCH = np.dtype([("at", "f8"), ("jobs", "i8"), ("cost", "f4"), ("kind", "i4")], align=True)
ANY_KIND = -1


class Schedule(NamedTuple):
    """Every job of one run, in order of arrival. The backlog comes first."""

    times: Floats
    kinds: NDArray[np.int64]
    """Indexes into the scenario's classes."""
    costs: Floats
    """What multiplies the cost of each job's calls."""


@dataclass(frozen=True)
class Workload:
    backlog: int
    duration_s: float
    """How long jobs keep coming; 0 for a backlog alone."""
    batches: NDArray[np.void]
    """Sorted by time. The backlog is the first, even when it is empty."""
    stream_per_s: float
    gaps: Amount
    profile: Floats
    """The stream's expected jobs up to each of the equally spaced points of one period, from 0."""
    period_s: float

    @property
    def arriving(self) -> float:
        """The expected number of jobs beyond the backlog."""
        return float(self.batches["jobs"][1:].sum() + self.expected_by(np.array(self.duration_s)))

    @property
    def jobs(self) -> float:
        return self.backlog + self.arriving

    @property
    def arriving_per_s(self) -> float:
        return self.arriving / self.duration_s if self.duration_s else 0.0

    def expected_by(self, times: Floats) -> Floats:
        """The stream's expected jobs up to each time."""
        periods, rest = np.divmod(np.minimum(times, self.duration_s), self.period_s)
        return periods * self.profile[-1] + np.interp(rest, self._edges, self.profile)

    def busiest(self, width_s: float, weighted: bool = False) -> tuple[float, float]:
        """The start of the stretch of `width_s` in which most arrives, and how much does: jobs, or their cost."""
        later = self.batches[1:]
        amounts = later["jobs"] * (later["cost"].astype(float) if weighted else 1.0)
        steps = min(100_000, max(1, math.ceil(self.duration_s / width_s)))
        edges = np.arange(steps + 1, dtype=np.float64) * max(width_s, self.duration_s / steps)
        totals = np.histogram(later["at"], edges, weights=amounts)[0] + np.diff(self.expected_by(edges))
        best = int(np.argmax(totals.round(6)))
        return float(edges[best]), float(totals[best] * width_s / edges[1])

    @property
    def _edges(self) -> Floats:
        return np.linspace(0, self.period_s, len(self.profile))

    def draw_stream(self, rng: np.random.Generator) -> Floats:
        """One realisation of the stream's arrival times."""
        total = float(self.expected_by(np.array(self.duration_s)))
        if total == 0:
            return np.empty(0)
        clock = np.zeros(1)
        while clock[-1] < total:
            clock = np.append(clock, clock[-1] + np.cumsum(self.gaps.sample(rng, int(total) + 100)))
        periods, rest = np.divmod(clock[1:][clock[1:] < total], self.profile[-1])
        return periods * self.period_s + np.interp(rest, self.profile, self._edges)


def workload(scenario: Scenario) -> Workload:
    work, arrivals = scenario.work, scenario.work.arrivals
    times, costs = np.empty(0), np.empty(0)
    if arrivals and arrivals.trace is not None:
        from workerplan.runs.traces import read_trace

        times, costs = read_trace(arrivals.trace, arrivals.column, arrivals.cost_columns)
        times = times / arrivals.speed
    duration_s = (work.duration or _default_duration(scenario, times)) if work.keeps_coming else 0.0
    parts = [_batches(np.zeros(1), work.backlog), _batches(times[times <= duration_s], 1)]
    parts[1]["cost"] = costs[times <= duration_s]
    for index, batch in enumerate(work.batches):
        if batch.at > duration_s:
            raise scenario.error(f"work.batches.{index}.at", "is after the end of work.duration")
        rounds = max(1, math.ceil((duration_s - batch.at) / batch.every - 1e-9)) if batch.every else 1
        if rounds > MAX_BATCHES:
            raise scenario.error(f"work.batches.{index}", f"is past the limit of {MAX_BATCHES:,} batches")
        kind = list(scenario.job).index(batch.job) if batch.job in scenario.job else ANY_KIND
        parts.append(_batches(batch.at + np.arange(rounds) * (batch.every or 0.0), batch.jobs, kind))
        parts[-1]["jobs"][0] *= 1 + batch.missed
    batches = np.concatenate(parts, dtype=BATCH)
    per_s = arrivals.rate.per_s if arrivals and arrivals.rate else 0.0
    shape = np.array(arrivals.profile if arrivals and arrivals.profile else [1.0])
    period_s = float(arrivals.period) if arrivals and arrivals.profile else duration_s + 1.0
    result = Workload(
        backlog=work.backlog,
        duration_s=float(duration_s),
        batches=batches[np.argsort(batches["at"], kind="stable")],
        stream_per_s=per_s,
        gaps=_gaps(arrivals.burstiness if arrivals else 1.0),
        profile=np.append(0.0, np.cumsum(shape)) / shape.sum() * per_s * period_s,
        period_s=period_s,
    )
    if result.jobs > MAX_JOBS:
        raise scenario.error(
            "work", f"{result.jobs:.3g} jobs is past the limit of {MAX_JOBS:,}. Shorten duration"
        )
    return result


def schedule(scenario: Scenario, seed: int) -> Schedule:
    """The jobs for a real run. Classes are mixed at random in the stream, and evenly in a batch."""
    work, rng = workload(scenario), np.random.default_rng(seed)
    shares = np.array(list(scenario.shares.values()) or [1.0])
    known = np.repeat(work.batches, work.batches["jobs"])
    mixed = (known["kind"] == ANY_KIND) & np.repeat(work.batches["jobs"] > 1, work.batches["jobs"])
    stream = work.draw_stream(rng)
    kinds = np.append(known["kind"], np.full(len(stream), ANY_KIND)).astype(np.int64)
    kinds[np.flatnonzero(mixed)] = even_mix(shares, int(mixed.sum()))
    kinds[kinds == ANY_KIND] = rng.choice(len(shares), int((kinds == ANY_KIND).sum()), p=shares)
    times = np.append(known["at"], stream)
    order = np.argsort(times, kind="stable")
    return Schedule(times[order], kinds[order], np.append(known["cost"], np.ones(len(stream)))[order])


def even_mix(shares: Floats, length: int) -> NDArray[np.int64]:
    """A sequence of classes in which every stretch holds each in proportion to its share."""
    kinds = np.repeat(np.arange(len(shares)), np.ceil(shares * length).astype(int))
    turn = np.arange(len(kinds)) - np.searchsorted(kinds, kinds)
    return kinds[np.argsort((turn + 0.5) / shares[kinds], kind="stable")][:length]


def _batches(times: Floats, jobs: int, kind: int = ANY_KIND) -> NDArray[np.void]:
    batches = np.zeros(len(times), BATCH)
    batches["at"], batches["jobs"], batches["cost"], batches["kind"] = times, jobs, 1.0, kind
    return batches


def _gaps(burstiness: float) -> Amount:
    if burstiness == 1:
        return Amount(distribution="exponential", mean=1.0)
    return Amount(distribution="gamma", mean=1.0, cv=math.sqrt(burstiness))


def _default_duration(scenario: Scenario, trace_times: Floats) -> float:
    arrivals = scenario.work.arrivals
    wanted = [
        batch.at + 4 * batch.every if batch.every else batch.at + 1.0 for batch in scenario.work.batches
    ]
    if len(trace_times):
        return max(float(trace_times[-1]), 1e-3)
    if arrivals and arrivals.rate:
        long_enough = min(max(3600.0, 5000 / arrivals.rate.per_s), 365 * 86_400.0)
        wanted.append(arrivals.period if arrivals.profile else long_enough)
    return float(max(wanted))
