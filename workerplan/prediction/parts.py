"""Fleets that cannot affect one another are simulated apart, so that a small, noisy one can have many more runs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workerplan.models.horizon import whole_cycle_s
from workerplan.models.lifecycle import records_needed
from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import HOUR_S
from workerplan.prediction.drills import with_rollout
from workerplan.scenario import Deployment, Seconds
from workerplan.scenario.subsets import of_fleets
from workerplan.scenario.units import MAX_SECONDS

MOST_ROUNDS = 1_000_000


class Part(NamedTuple):
    """Some fleets, with their share of the load."""

    prepared: PreparedScenario
    deployment: Deployment
    starts_at_s: float
    """The time of the scenario that is time zero here. It is later if its schedules coincide only then."""


def parts_of(prepared: PreparedScenario, deployment: Deployment) -> list[Part]:
    """The system in parts between which nothing passes."""
    parts = []
    for names in independent_fleets(prepared, deployment):
        part = prepared
        if len(names) < len(prepared.fleets):
            scenario = of_fleets(prepared.scenario, names)
            part = prepared.parts.setdefault(names, PreparedScenario(scenario)).with_settings(scenario)
            part.fleets = {name: prepared.fleets[name] for name in names}
        starts_at_s = _coincidence_s(part)
        if starts_at_s:
            part = _later(part, starts_at_s)
        parts.append(Part(part, Deployment({name: deployment[name] for name in names}), starts_at_s))
    return parts


def independent_fleets(prepared: PreparedScenario, deployment: Deployment) -> list[tuple[str, ...]]:
    """The names of the fleets in each part."""
    groups = [{name} for name in prepared.fleets]
    for coupled in _couplings(prepared, deployment) if len(groups) > 1 else ():
        if touched := [group for group in groups if group & coupled]:
            groups = [group for group in groups if not group & coupled] + [set().union(*touched)]
    return sorted(tuple(name for name in prepared.fleets if name in group) for group in groups)


def _couplings(prepared: PreparedScenario, deployment: Deployment) -> Iterator[set[str]]:
    scenario = prepared.scenario
    work = prepared.work
    # Work with an end is simulated whole, since each fleet is paid for until the last has finished.
    is_whole = not work.endless or len(work.trace) or not scenario.goal.each_fleet
    if is_whole or (scenario.tenants and scenario.tenants.max_running):
        yield set(prepared.fleets)
    ending = [name for name in prepared.fleets if not work.rates @ prepared.fleet_mask(name)]
    yield {*ending, *[name for name in prepared.fleets if name not in ending][:1]}
    for parent, step in scenario.enqueues():
        yield {prepared.fleet_names[parent], prepared.fleet_names[str(step.enqueue)]}
    in_a_deploy = with_rollout(scenario, 0.0)
    for name, downstream in scenario.downstream.items():
        wanted: dict[str, float] = {}
        for job, step in scenario.calls(name):
            fleet = prepared.fleet_names[job]
            alive = records_needed(in_a_deploy, prepared.fleets[fleet], deployment[fleet].instances)
            wanted[fleet] = max(wanted.get(fleet, 0), deployment[fleet].concurrency * step.parallel * alive)
        # A call that timed out keeps the server's connection, so then the slots do not bound those in use.
        is_unbounded = downstream.timeout_includes_queue and downstream.timeout
        usable = downstream.usable_connections
        # Pools that could pass the server's cap break a rule, whatever the runs show.
        may_run_out = usable and not downstream.pool and (is_unbounded or sum(wanted.values()) > usable)
        if may_run_out or downstream.limits or downstream.contention or downstream.coherency:
            yield set(wanted)


def _coincidence_s(prepared: PreparedScenario) -> float:
    """Where schedules line up too rarely to simulate every cycle, the start of the one in which most work meets."""
    work = prepared.work
    periods_s = work.periods_s
    if not work.endless or len(periods_s) < 2:
        return 0.0
    cycle_s = whole_cycle_s(prepared)
    if all(math.isclose(cycle_s / each, round(cycle_s / each)) for each in periods_s):
        return 0.0
    recurring = [burst for burst in work.bursts if burst.every_s < math.inf]
    span_s = min(MAX_SECONDS, MOST_ROUNDS / sum(1 / burst.every_s for burst in recurring))
    times = np.sort(
        np.concatenate([np.arange(each.at % each.every_s, span_s, each.every_s) for each in recurring])
    )
    memory_s = prepared.scenario.goal.drain_within or HOUR_S
    stream = work.stream_by(times + memory_s) - work.stream_by(times)
    scores = np.zeros(len(times))
    for name in prepared.fleets:
        slot_s = prepared.slot_s * prepared.fleet_mask(name)
        recent = stream * (work.family(None) @ slot_s)
        for burst in recurring:
            recent += (burst.jobs @ slot_s) * np.exp(-((times + 1e-6 - burst.at) % burst.every_s) / memory_s)
        scores += recent / max(recent.max(), 1e-300)
    unit_s = cycle_s if work.is_flat else work.period_s
    return float(times[np.argmax(scores.round(4))] // unit_s * unit_s)


def _later(prepared: PreparedScenario, by_s: float) -> PreparedScenario:
    work = prepared.scenario.work
    batches = tuple(
        batch.but(at=Seconds(batch.at - batch.at % batch.every + (batch.at - by_s) % batch.every))
        if batch.every
        else batch
        for batch in work.batches
    )
    later = prepared.with_settings(prepared.scenario.but(work=work.but(batches=batches)))
    del later.work
    return later
