"""Findings about a single job that asks more of a downstream than it allows, whatever the fleet's size."""

import math
from collections.abc import Iterator

import numpy as np

from workerplan import words
from workerplan.models.limiters import largest_cost
from workerplan.planning.findings.context import FleetContext
from workerplan.planning.findings.finding import Finding
from workerplan.scenario import Amount, Limit, Step

TAILS = np.geomspace(1.0, 1e-12, 1201)


def _amounts(step: Step, limit: Limit) -> list[Amount]:
    """What one call asks of each cost that a limit counts, as it starts. Empty if the limit counts calls."""
    return [step.reserves.get(meter, step.cost_of(meter)) for meter in limit.meters]


def _share_too_large(step: Step, limit: Limit, capacity: float) -> float:
    """The share of calls that ask for more than a capacity, if their several costs are large together."""
    asked = np.sum([amount.quantile(1 - TAILS) for amount in _amounts(step, limit)], axis=0)
    return float(TAILS[asked > capacity].max(initial=0.0))


def _capacity(fleet: FleetContext, downstream: str, limit: Limit) -> float:
    most_job_cost = fleet.whole.prepared.work.most_job_cost
    return limit.capacity(largest_cost(fleet.scenario, downstream, limit) * most_job_cost)


def oversized_calls(fleet: FleetContext) -> Iterator[Finding]:
    """Some calls cost more than a limit ever has room for."""
    if not fleet.misses("failed", "throttled", "stuck"):
        return
    for job, _, step in fleet.calls():
        name = str(step.call)
        for limit in fleet.scenario.downstream[name].limits:
            if not limit.meters:
                continue
            capacity = _capacity(fleet, name, limit)
            share = _share_too_large(step, limit, capacity)
            if share > fleet.tolerable_failed_share:
                most = f"{words.number(capacity)} {limit.unit}"
                yield Finding(
                    "oversized-call",
                    "fault",
                    f"Of {job}'s calls to {name}, {words.percent(share)} ask for more than {most}. The limit of "
                    f"{limit} never has that much room, so it rejects them every time.",
                    f"Keep each call within {most}, or have the limit raised.",
                    numbers={"oversized_share": share, "capacity": capacity},
                )


def parallel_calls(fleet: FleetContext) -> Iterator[Finding]:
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


def _most_at_once(fleet: FleetContext, step: Step) -> Iterator[tuple[float, str]]:
    """Each bound on the calls that one job can keep open, and its name in a sentence."""
    name = str(step.call)
    downstream = fleet.scenario.downstream[name]
    latency_s = max(step.latency.average if step.latency else 0.0, 1e-9)
    for limit in downstream.limits:
        asked = sum(amount.average for amount in _amounts(step, limit)) if limit.meters else 1.0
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
