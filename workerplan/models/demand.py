"""What one job asks of each resource. Arithmetic only: no retries, and no waiting."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from workerplan.scenario import Distribution, Downstream, Job, Limit, Step
from workerplan.scenario.distributions import Floats

CALLS_DRAWN = 32
"""A step's sample draws this many calls after those that start at once. The sum of any more is taken as normal."""


@dataclass(frozen=True)
class Demand:
    """Means for one job. The mappings are keyed by downstream, and give 0 for one that it does not call."""

    slot_s: float
    cpu_s: float
    calls: Mapping[str, float]
    in_flight_s: Mapping[str, float]
    connection_s: Mapping[str, float]
    cost: Mapping[tuple[str, str], float]
    """By downstream and name of the cost."""

    def spends(self, downstream: str, limit: Limit) -> float:
        """What a job uses of a limit: calls, cost, or seconds in flight."""
        if limit.rate is None:
            return self.in_flight_s[downstream]
        if limit.meters:
            return sum(self.cost[downstream, meter] for meter in limit.meters)
        return self.calls[downstream]


def step_s(step: Step) -> float:
    """The slot time of a step. For calls in parallel this is a floor: the slowest of them takes longer."""
    if step.time is None:
        return 0.0
    return step.time.average * max(min(1.0, step.times), step.times / step.parallel)


def with_timeouts(job: Job, downstreams: Mapping[str, Downstream], job_timeout_s: float | None = None) -> Job:
    """The job as its worker lives it: no call outlasts its client's timeout, and no step the job's own."""
    steps = []
    for step in job.steps:
        if step.call and step.latency:
            step = step.but(
                latency=step.latency.at_most(downstreams[step.call].timeout).at_most(job_timeout_s)
            )
        elif step.wait:
            step = step.but(wait=step.wait.at_most(job_timeout_s))
        steps.append(step)
    return job.but(steps=tuple(steps))


def demand_of(job: Job, timed: Job, overhead_s: float, job_cost: float, kept: Container[str] = ()) -> Demand:
    """The demand of one class. `job_cost` multiplies the cost of its calls.

    `timed` is the job `with_timeouts`. They free its slot, but the server works on, and so keeps the connection
    at the downstreams in `kept`.
    """
    calls: dict[str, float] = defaultdict(float)
    in_flight_s: dict[str, float] = defaultdict(float)
    connection_s: dict[str, float] = defaultdict(float)
    cost: dict[tuple[str, str], float] = defaultdict(float)
    held: set[str] = set()
    for stated, step in zip(job.steps, timed.steps, strict=True):
        held.discard(str(step.release))
        if step.hold:
            held.add(str(step.call))
        for name in held:
            connection_s[name] += step_s(step)
        if step.call is None or step.latency is None or stated.latency is None:
            continue
        calls[step.call] += step.times
        in_flight_s[step.call] += step.times * stated.latency.average
        if step.call not in held:
            connection_s[step.call] += (
                step.times * (stated.latency if step.call in kept else step.latency).average
            )
        for meter in {"cost", *step.costs}:
            cost[step.call, meter] += step.times * step.cost_of(meter).average * job_cost
    return Demand(
        slot_s=overhead_s + sum(map(step_s, timed.steps)),
        cpu_s=sum(step.cpu.average for step in job.steps if step.cpu),
        calls=calls,
        in_flight_s=in_flight_s,
        connection_s=connection_s,
        cost=cost,
    )


def mixed(demands: Iterable[Demand], shares: Floats) -> Demand:
    """The demand of the mean job, where classes come in these proportions."""
    parts = list(zip(demands, (shares / max(shares.sum(), 1e-300)).tolist(), strict=True))

    def total(field: str) -> Mapping[Any, float]:
        totals: dict[Any, float] = defaultdict(float)
        for demand, share in parts:
            for key, value in list(getattr(demand, field).items()):
                totals[key] += share * value
        return totals

    return Demand(
        slot_s=sum(share * demand.slot_s for demand, share in parts),
        cpu_s=sum(share * demand.cpu_s for demand, share in parts),
        calls=total("calls"),
        in_flight_s=total("in_flight_s"),
        connection_s=total("connection_s"),
        cost=total("cost"),
    )


def counts_of(step: Step, size: int, rng: np.random.Generator) -> Floats:
    """A sample of how many calls a step makes, or how many jobs it enqueues."""
    evenly = (np.arange(size) + 0.5) / size
    return np.floor(rng.permutation(step.count.quantile(evenly)) + rng.permutation(evenly))


def durations_of(job: Job, size: int) -> Floats:
    """A sample of how long jobs of one class take with nothing in their way. It is the same each time."""
    rng = np.random.default_rng(0)
    jobs = np.arange(size)
    total = np.zeros(size)
    for step in job.steps:
        if not (step.time and step.times):
            continue
        times = step.time.quantile((jobs + 0.5) / size)
        counts = counts_of(step, size, rng)
        drawn = counts.clip(max=step.parallel + CALLS_DRAWN)
        lanes = np.zeros((size, int(np.clip(counts.max(), 1, step.parallel))))
        for call in range(int(drawn.max())):  # each starts as soon as a lane is free
            lane = call if call < step.parallel else lanes.argmin(axis=1)
            lanes[jobs, lane] += rng.permutation(times) * (call < drawn)
        rest = counts - drawn
        rest_s = rng.normal(rest * times.mean(), np.sqrt(rest) * times.std()).clip(0)
        total += lanes.max(axis=1) + rest_s / step.parallel
    return total


@lru_cache(maxsize=512)
def _tail(distribution: Distribution) -> tuple[Floats, Floats]:
    """Values of a distribution, ever further out, and the share of draws that each stands for."""
    above = np.geomspace(1.0, 1e-12, 481)
    return distribution.quantile(1 - np.sqrt(above[1:] * above[:-1])), -np.diff(above)


def overrun(job: Job, durations: Floats, allowed_s: float) -> tuple[float, float]:
    """The share of a class's jobs that run longer than `allowed_s`, and the mean time by which jobs do.

    `durations` is a sample of them. What is too rare for a sample comes from one step that is very slow.
    """
    share = excess_s = 0.0
    for step in job.steps:
        if step.time:
            values, shares = _tail(step.time)
            beyond = values - step.time.average + float(durations.mean()) - allowed_s
            is_rare = values > step.time.quantile(1 - 1 / max(1.0, step.times * len(durations)))
            counted = (beyond > 0) & is_rare
            share += step.times * float(shares @ counted)
            excess_s += step.times * float(shares @ (beyond * counted))
    sampled = np.maximum(0.0, durations - allowed_s)
    return min(1.0, share + float((sampled > 0).mean())), excess_s + float(sampled.mean())


def share_above(distribution: Distribution, value: float) -> float:
    """The share of draws that exceed a value, down to one in a million million."""
    values, shares = _tail(distribution)
    return float(shares @ (values > value))
