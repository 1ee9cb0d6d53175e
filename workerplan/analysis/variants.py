"""A scenario with one of its inputs multiplied."""

from collections.abc import Callable
from functools import partial

from workerplan.planning.margins import with_latency
from workerplan.prediction.system import System
from workerplan.scenario import Limit, Scenario
from workerplan.scenario.work import MAX_JOBS

Variant = Callable[[float], Scenario]
MOST_DOWNSTREAMS = 3
NEAR = 3


def _whole(count: int, factor: float) -> int:
    return min(MAX_JOBS, max(1, round(count * factor))) if count else 0


def with_load(scenario: Scenario, factor: float) -> Scenario:
    """More of every kind of work. A trace is replayed faster."""
    if factor == 1:
        return scenario
    work, arrivals = scenario.work, scenario.work.arrivals
    if arrivals and arrivals.rate:
        arrivals = arrivals.but(rate=arrivals.rate.times(factor))
    elif arrivals:
        arrivals = arrivals.but(speed=arrivals.speed * factor)
    batches = tuple(batch.but(jobs=_whole(batch.jobs, factor)) for batch in work.batches)
    return scenario.but(
        work=work.but(backlog=_whole(work.backlog, factor), arrivals=arrivals, batches=batches)
    )


def with_cpu(scenario: Scenario, factor: float) -> Scenario:
    jobs = {
        name: job.but(steps=tuple(s.but(cpu=s.cpu.times(factor)) if s.cpu else s for s in job.steps))
        for name, job in scenario.job.items()
    }
    return scenario.but(job=jobs)


def with_limits(scenario: Scenario, factor: float, downstream: str | None = None) -> Scenario:
    """The limits and connections of one downstream, or of all. A bucket keeps its burst."""

    def scaled(limit: Limit) -> Limit:
        if limit.rate is None:
            return limit.but(in_flight=_whole(limit.in_flight or 0, factor))
        least = 0.0 if limit.algorithm == "token-bucket" else 1 / limit.rate.count
        return limit.but(rate=limit.rate.times(max(factor, least)))

    changed = dict(scenario.downstream)
    for name, each in scenario.downstream.items():
        if downstream in (None, name):
            usable = each.usable_connections
            connections = usable and _whole(usable, factor) + each.reserved
            changed[name] = each.but(limits=tuple(map(scaled, each.limits)), connections=connections)
    return scenario.but(downstream=changed)


def needed_per_s(system: System) -> float:
    """The pace that the work asks for: the backlog by its deadline, or the rate of arrivals."""
    deadline_s = system.scenario.goal.drain_within
    return max(system.work.backlog / deadline_s if deadline_s else 0.0, system.work.arriving_per_s)


def main_downstreams(scenario: Scenario) -> list[str]:
    """Those that are called, by the limits that could bind, and then by the time spent in them."""
    system = System.of(scenario)
    in_flight_s = system.per_job.in_flight_s
    near = [c for c in system.binding() if c.limit or c.jobs_per_s < NEAR * needed_per_s(system)]
    names = [c.resource for c in near] + sorted(in_flight_s, key=lambda name: -in_flight_s[name])
    return [name for name in dict.fromkeys(names) if system.per_job.calls[name]][:MOST_DOWNSTREAMS]


def variants(scenario: Scenario) -> dict[str, Variant]:
    system = System.of(scenario)
    found: dict[str, Variant] = {"the load": partial(with_load, scenario)}
    if system.per_job.cpu_s:
        found["CPU per job"] = partial(with_cpu, scenario)
    for name in main_downstreams(scenario):
        found[f"{name}'s latency"] = partial(with_latency, scenario, downstream=name)
        if (each := scenario.downstream[name]).limits or each.connections:
            label = f"{name}'s {'limit' if each.limits else 'connections'}"
            found[label] = partial(with_limits, scenario, downstream=name)
    return found
