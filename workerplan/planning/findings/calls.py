"""Findings about a single job that asks more of a downstream than it allows, whatever the fleet's size."""

import math
from collections.abc import Iterator

from workerplan import words
from workerplan.models.limiters import largest_cost
from workerplan.planning.findings.case import FleetCase
from workerplan.planning.findings.finding import Finding
from workerplan.scenario import Limit, Step


def _asked(step: Step, limit: Limit, quantile: float | None = None) -> float:
    """What one call asks of a limit as it starts: on average, or at a quantile."""
    amounts = [step.reserves.get(meter, step.cost_of(meter)) for meter in limit.meters]
    if not amounts:
        return 1.0
    if quantile is None:
        return sum(amount.average for amount in amounts)
    return sum(float(amount.quantile(quantile)) for amount in amounts)


def _capacity(fleet: FleetCase, downstream: str, limit: Limit) -> float:
    most_job_cost = fleet.whole.prepared.work.most_job_cost
    return limit.capacity(largest_cost(fleet.scenario, downstream, limit) * most_job_cost)


def oversized_calls(fleet: FleetCase) -> Iterator[Finding]:
    """Some calls cost more than a limit ever has room for."""
    if not fleet.misses("failed", "throttled", "stuck"):
        return
    for job, _, step in fleet.calls():
        name = str(step.call)
        for limit in fleet.scenario.downstream[name].limits:
            capacity = _capacity(fleet, name, limit)
            asked = _asked(step, limit, 1 - fleet.tolerable_failed_share)
            if limit.meters and asked > capacity:
                yield Finding(
                    "oversized-call",
                    "fault",
                    f"One call of {job} can ask for {words.number(asked)} {limit.unit}, and {name}'s limit of "
                    f"{limit} has room for {words.number(capacity)} at most. Such a call is always rejected.",
                    f"Keep each call within {words.number(capacity)} {limit.unit}, or have the limit raised.",
                    numbers={"asked": asked, "capacity": capacity},
                )


def parallel_calls(fleet: FleetCase) -> Iterator[Finding]:
    """One job's calls in parallel are too many for the downstream."""
    if not fleet.misses("failed", "throttled"):
        return
    for job, index, step in fleet.calls():
        most, reason = min(_most_at_once(fleet, step), default=(math.inf, ""))
        safe = max(1, math.floor(min(most, step.parallel) + 1e-9))
        if safe < min(step.parallel, step.times):
            yield Finding(
                "parallel",
                "fault",
                f"Each {job} job makes {step.parallel} calls to {step.call} at once. That is too many even on "
                f"one slot: {reason} allows {words.number(math.floor(most + 1e-9))}.",
                f"Make {safe} at once.",
                {f"job.{job}.steps.{index}.parallel": safe},
                {"parallel": step.parallel, "safe_parallel": safe},
            )


def _most_at_once(fleet: FleetCase, step: Step) -> Iterator[tuple[float, str]]:
    """Each bound on the calls that one job can keep open, and its name in a sentence."""
    name = str(step.call)
    downstream = fleet.scenario.downstream[name]
    latency_s = max(step.latency.average if step.latency else 0.0, 1e-9)
    for limit in downstream.limits:
        asked = _asked(step, limit)
        if limit.excess != "reject" or not asked:
            continue
        at_once = _capacity(fleet, name, limit) / asked
        if limit.rate and step.times > at_once:
            at_once = min(at_once, limit.per_s / asked * latency_s)
        yield at_once, f"its limit of {limit}"
    connections = downstream.usable_connections
    if connections and downstream.timeout and downstream.timeout_includes_queue and not downstream.pool:
        timeout = words.duration(downstream.timeout)
        reason = f"a timeout of {timeout} on {words.count(connections, 'connection')}"
        yield connections * math.floor(downstream.timeout / latency_s + 1e-9), reason
