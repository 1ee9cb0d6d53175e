"""A scenario with one of its inputs multiplied: the load, latencies, CPU times, or limits."""

from collections.abc import Callable

from workerplan.scenario.downstream import Limit
from workerplan.scenario.jobs import Goal, Step
from workerplan.scenario.scenario import Scenario
from workerplan.scenario.work import MAX_JOBS


def _whole(count: int, factor: float) -> int:
    if count == 0:
        return 0
    return min(MAX_JOBS, max(1, round(count * factor)))


def _with_steps(scenario: Scenario, change: Callable[[Step], Step]) -> Scenario:
    return scenario.but(
        job={name: job.but(steps=tuple(map(change, job.steps))) for name, job in scenario.job.items()}
    )


def with_load(scenario: Scenario, factor: float) -> Scenario:
    """More of every kind of work. A trace is replayed faster."""
    if factor == 1:
        return scenario
    work = scenario.work
    arrivals = work.arrivals
    if arrivals and arrivals.rate:
        arrivals = arrivals.but(rate=arrivals.rate.times(factor))
    elif arrivals:
        arrivals = arrivals.but(speed=arrivals.speed * factor)
    batches = tuple(batch.but(jobs=_whole(batch.jobs, factor)) for batch in work.batches)
    return scenario.but(
        work=work.but(backlog=_whole(work.backlog, factor), arrivals=arrivals, batches=batches)
    )


def with_latency(scenario: Scenario, factor: float, downstream: str | None = None) -> Scenario:
    """Slower or faster calls, to one downstream or to all."""
    if factor == 1:
        return scenario

    def change(step: Step) -> Step:
        if step.latency and downstream in (None, step.call):
            return step.but(latency=step.latency.times(factor))
        return step

    return _with_steps(scenario, change)


def with_cpu(scenario: Scenario, factor: float) -> Scenario:
    """More or less CPU time in every job."""
    return _with_steps(scenario, lambda step: step.but(cpu=step.cpu.times(factor)) if step.cpu else step)


def with_limits(scenario: Scenario, factor: float, downstream: str | None = None) -> Scenario:
    """Higher or lower limits and connections, of one downstream or of all. A bucket keeps its burst."""

    def scaled(limit: Limit) -> Limit:
        if limit.rate is None:
            return limit.but(in_flight=_whole(limit.in_flight or 0, factor))
        one_call = 1 / limit.rate.count if limit.is_window else 0.0
        return limit.but(rate=limit.rate.times(max(factor, one_call)))

    changed = dict(scenario.downstream)
    for name, each in scenario.downstream.items():
        if downstream in (None, name):
            usable = each.usable_connections
            connections = usable and _whole(usable, factor) + each.reserved
            changed[name] = each.but(limits=tuple(map(scaled, each.limits)), connections=connections)
    return scenario.but(downstream=changed)


def undisturbed(scenario: Scenario) -> Scenario:
    """The scenario with no events, no background errors and no goal."""
    return scenario.but(
        event=(),
        goal=Goal(survive_rollout=False),
        downstream={name: each.but(outages=(), error_rate=0.0) for name, each in scenario.downstream.items()},
        job={name: job.but(always_fails=0.0, goal=None) for name, job in scenario.job.items()},
    )
