"""What one job asks of each resource, and the ceilings that follow. Arithmetic only: no retries, no waiting."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workerplan.scenario import Fleet, Job, Limit, Scenario, Step
from workerplan.scenario.distributions import Floats


@dataclass(frozen=True)
class Demand:
    """Means per job. The dicts are keyed by downstream."""

    slot_s: float
    cpu_s: float
    calls: dict[str, float]
    cost: dict[str, float]
    in_flight_s: dict[str, float]
    connection_s: dict[str, float]

    def spends(self, downstream: str, limit: Limit) -> float:
        """What a job uses of a limit: calls, cost, or seconds in flight."""
        per_job = self.in_flight_s if limit.rate is None else self.cost if limit.meters else self.calls
        return per_job[downstream]


@dataclass(frozen=True)
class Ceiling:
    """The most jobs per second that one resource can sustain."""

    resource: str
    """`slots`, `cpu`, `pace` or a downstream's name."""
    kind: Literal["slots", "cpu", "pace", "connections", "limit"]
    label: str
    jobs_per_s: float
    limit: Limit | None = None
    head_start: float = 0.0
    """Jobs that a full bucket or a fresh window lets through at once."""

    def earliest_s(self, jobs: float) -> float:
        """The soonest that this many jobs can be through. Under a window, this is a staircase."""
        beyond = max(0.0, jobs - self.head_start)
        if self.limit and self.limit.rate and self.limit.algorithm != "token-bucket":
            window_s = self.limit.rate.period_s
            return math.ceil(beyond / (self.jobs_per_s * window_s) - 1e-9) * window_s
        return beyond / self.jobs_per_s


def step_s(step: Step) -> float:
    """The slot time of a step. For calls in parallel this is a floor: the slowest of them takes longer."""
    rounds = max(min(1.0, step.times), step.times / step.parallel)
    return step.time.average * rounds if step.time else 0.0


def demand(scenario: Scenario, job_cost: float = 1.0, shares: dict[str, float] | None = None) -> Demand:
    """The demand of the scenario's mix of jobs, or of the given shares of its classes."""
    slot_s, cpu_s = float(scenario.worker.overhead), 0.0
    calls, cost, in_flight_s, connection_s = (dict.fromkeys(scenario.downstream, 0.0) for _ in range(4))
    for name, share in (scenario.shares if shares is None else shares).items():
        held: set[str] = set()
        for step in scenario.job[name].steps:
            slot_s += share * step_s(step)
            cpu_s += share * step.cpu.average if step.cpu else 0.0
            held = held - {step.release} | ({step.call} if step.hold and step.call is not None else set())
            for downstream in held:
                connection_s[downstream] += share * step_s(step)
            if step.call is not None and step.latency:
                calls[step.call] += share * step.times
                cost[step.call] += share * step.times * step.cost_of("cost").average * job_cost
                in_flight_s[step.call] += share * step.times * step.latency.average
                connection_s[step.call] += (
                    0.0 if step.call in held else share * step.times * step.latency.average
                )
    return Demand(slot_s, cpu_s, calls, cost, in_flight_s, connection_s)


def ceilings(scenario: Scenario, per_job: Demand, fleet: Fleet | None = None) -> list[Ceiling]:
    """Every ceiling, lowest first. Without a fleet, only those that no fleet can raise."""
    found = []
    for name, downstream in scenario.downstream.items():
        for limit in downstream.limits:
            if spends := per_job.spends(name, limit):
                capacity = limit.capacity(per_job.cost[name] / per_job.calls[name])
                rate, at_once = (limit.per_s, capacity * (1 - limit.spent)) if limit.rate else (capacity, 0.0)
                found.append(
                    Ceiling(
                        name, "limit", f"{name}'s limit of {limit}", rate / spends, limit, at_once / spends
                    )
                )
        in_pools = downstream.pool * fleet.instances if downstream.pool and fleet else math.inf
        connections = min(downstream.usable_connections or math.inf, in_pools)
        if connections < math.inf and per_job.connection_s[name]:
            label = f"{name}'s {connections:,} connections"
            found.append(Ceiling(name, "connections", label, connections / per_job.connection_s[name]))
    if fleet and per_job.slot_s:
        found.append(
            Ceiling("slots", "slots", f"the fleet's {fleet.slots:,} slots", fleet.slots / per_job.slot_s)
        )
    if fleet and per_job.cpu_s and not scenario.runtime.pushed:
        cores = fleet.instances * scenario.cores
        found.append(Ceiling("cpu", "cpu", f"the fleet's CPU ({cores:g} vCPU usable)", cores / per_job.cpu_s))
    if fleet:
        found += _pace_ceilings(scenario, fleet)
    return sorted(found, key=lambda ceiling: ceiling.jobs_per_s)


def _pace_ceilings(scenario: Scenario, fleet: Fleet) -> list[Ceiling]:
    found, shares = [], scenario.shares
    for group in pace_groups(scenario):
        pace, share = scenario.pace_of(group[0]), sum(shares[name] for name in group)
        if pace and share:
            per_s = pace.rate.per_s * (fleet.instances if pace.per == "instance" else 1)
            found.append(Ceiling("pace", "pace", f"pacing at {pace.rate} per {pace.per}", per_s / share))
    return found


def pace_groups(scenario: Scenario) -> list[list[str]]:
    """The classes behind each pacer: one for each class with its own, and one for the rest."""
    own = [[name] for name, job in scenario.job.items() if job.pace]
    rest = [name for name, job in scenario.job.items() if not job.pace]
    return [*own, rest] if rest and scenario.worker.pace else own


def durations(scenario: Scenario, size: int = 4000) -> Floats:
    """A sample of how long jobs take with nothing in their way, each class in proportion to its share."""
    rng = np.random.default_rng(0)
    samples = [
        _durations(job, rng, math.ceil(size * scenario.shares[name])) for name, job in scenario.job.items()
    ]
    return np.concatenate(samples)


def _durations(job: Job, rng: np.random.Generator, size: int) -> Floats:
    total = np.zeros(size)
    for step in job.steps:
        if step.time and step.times:
            rounds = math.ceil(step.times / step.parallel)
            drawn = min(rounds, 16)
            draws = rng.random((drawn, min(step.parallel, math.ceil(step.times)), size)).max(axis=1)
            total += step.time.quantile(draws).sum(axis=0) * rounds / drawn
    return total
