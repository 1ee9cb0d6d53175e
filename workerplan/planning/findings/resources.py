"""Findings about what instances and slots use up by being there: connections and memory."""

from collections.abc import Iterator
from typing import Any

from workerplan import words
from workerplan.planning.findings.context import FleetContext, SystemContext
from workerplan.planning.findings.finding import Finding, fault_if
from workerplan.prediction.full_queue import highest_safe_max
from workerplan.prediction.overlap import connections_opened, peak_alive

TIGHT_MEMORY_SHARE = 0.8


def pools(system: SystemContext) -> Iterator[Finding]:
    """The pools of all instances, with each scaler at its maximum, pass what the server allows."""
    deployment = system.prepared.at_most(system.prediction.deployment)
    for name, downstream in system.scenario.downstream.items():
        usable = downstream.usable_connections
        opened = connections_opened(system.prepared, deployment, name)
        at_peak = sum(opened.values())
        if usable is None or at_peak <= usable:
            continue
        callers = [system.prepared.fleets[fleet] for fleet in opened]
        instances = sum(deployment[fleet.name].instances for fleet in callers)
        in_deploy = sum(
            peak_alive(system.prepared, fleet, deployment[fleet.name].instances) for fleet in callers
        )
        at_rest = sum(connections_opened(system.prepared, deployment, name, at_rest=True).values())
        text = f"{words.count(instances, 'pool')} of {downstream.pool} can open {at_rest:,} connections to {name}"
        if any(fleet.worker.autoscale for fleet in callers):
            text = f"Scaled out to the max, {text}"
        if at_rest <= usable:
            text += f", which fits in {usable:,}. In a deploy {in_deploy:,} instances can open {at_peak:,}, "
            text += "which does not."
        else:
            text += f", or {at_peak:,} in a deploy" * (at_peak > at_rest)
            text += f", and it allows {usable:,}."
        safe = usable // in_deploy
        advice = "Use fewer instances, or a connection pooler."
        changes: dict[str, Any] = {}
        if safe:
            advice = f"The largest safe pool is {safe}."
            changes[f"downstream.{name}.pool"] = safe
        elif len(callers) == 1 and callers[0].worker.autoscale:
            most = highest_safe_max(system.prepared, system.prediction.deployment, callers[0].name)
            if most and most.instances >= max(1, callers[0].worker.autoscale.min):
                advice = f"Even pools of one would be too many. Set the scaler's max to {most.instances:,}."
                changes = FleetContext(system, callers[0]).scaler_changes(max=most.instances)
        yield Finding(
            "pools",
            "fault",
            text,
            advice,
            changes,
            {"at_rest": at_rest, "at_peak": at_peak, "allowed": usable, "safe_pool": safe},
            fleet=callers[0].name if len(callers) == 1 else None,
        )


def memory(fleet: FleetContext) -> Iterator[Finding]:
    """Idle slots leave too little memory for their jobs."""
    concurrency = fleet.concurrency
    used = fleet.spec.memory_used(concurrency)
    allowed = fleet.scenario.goal.max_memory
    if used <= min(allowed, TIGHT_MEMORY_SHARE) + 1e-9:
        return
    fits = fleet.spec.concurrency_that_fits(allowed)
    total = fleet.spec.size.memory
    spare = (1 - used) * total / concurrency
    text = (
        f"{words.count(concurrency, 'slot')} of {words.memory(fleet.runtime.memory_per_slot)} fill "
        f"{words.percent(used)} of {words.memory(total)} before any work"
    )
    if spare > 0:
        text += f", leaving {words.memory(spare)} each"
    advice = "Use a larger instance."
    changes = {}
    if fits >= concurrency:
        advice = f"Memory caps concurrency at {fits} on this size. Measure what a slot needs at work."
    elif fits:
        advice = f"Memory caps concurrency: keep it to {fits}, or use a larger instance."
        changes[fleet.spec.key("worker.concurrency")] = fits
    yield Finding(
        "memory",
        fault_if(concurrency > fits, otherwise="note"),
        f"{text}.",
        advice,
        changes,
        {"used_share": used, "spare_bytes_per_slot": spare, "max_concurrency": fits},
    )
