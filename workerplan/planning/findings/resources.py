"""Findings about what instances and slots use up by being there: connections, memory and cores."""

from collections.abc import Iterator
from typing import Any

from workerplan import words
from workerplan.planning.findings.context import FleetContext, SystemContext
from workerplan.planning.findings.finding import Finding, fault_if
from workerplan.prediction.figures import SATURATED
from workerplan.prediction.full_queue import highest_safe_max
from workerplan.prediction.goals import own_classes
from workerplan.prediction.overlap import connections_opened, peak_alive

TIGHT_MEMORY_SHARE = 0.8
CROWDED_STRETCH = 2
"""Past this, a job spends longer waiting for a core than it does running."""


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
        text = f"the pools of {words.count(instances, 'instance')} can open {at_rest:,} connections to {name}"
        if any(fleet.worker.autoscale for fleet in callers):
            text = f"scaled out to the max, {text}"
        text = words.capitalised(text)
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


def cores(fleet: FleetContext) -> Iterator[Finding]:
    """A goal on the time in the queue is met, or nearly, by taking jobs early and making them wait for a core."""
    prediction, prepared, name = fleet.whole.prediction, fleet.whole.prepared, fleet.spec.name
    own = {
        row.metric
        for row in prediction.goals
        if {*fleet.classes} & {*own_classes(fleet.scenario, row.target)}
    }
    if "finish_p95_s" in own or not any(metric.startswith("wait") for metric in own):
        return
    is_full = any(
        use.ceiling.kind == "cpu" and use.ceiling.fleet == name and use.highest >= SATURATED
        for use in prediction.uses
    )
    alone_s, here_s = prepared.per_job_of(name).slot_s, fleet.job_times.mean_s
    if is_full and here_s > CROWDED_STRETCH * alone_s:
        yield Finding(
            "cores",
            "risk",
            f"With {words.count(fleet.concurrency, 'slot')} on {words.count(fleet.spec.cores, 'core')}, a job that "
            f"takes {words.duration(alone_s)} alone takes {words.duration(here_s)} on average. A goal on the time "
            "in the queue does not count that wait for a core.",
            "If it matters, state goal.finish_p95 and plan again.",
            numbers={"alone_s": alone_s, "job_s": here_s},
        )
