"""Queueing corrections for one fleet: what its slots are worth, and how unevenly its work comes."""

import numpy as np

from workerplan.models.ceilings import shares_cores, usable_cores
from workerplan.models.prepared import PreparedScenario
from workerplan.scenario import Fleet, Step


def useful_slots(prepared: PreparedScenario, name: str, fleet: Fleet) -> float:
    """The slots of a full instance that are not waiting by chance for a core or a connection.

    What no amount of luck could serve is left to the ceilings of those resources.
    """
    spec = prepared.fleets[name]
    demand = prepared.per_job_of(name)
    steps = [(prepared.shares[job], step) for job in spec.jobs for step in prepared.scenario.job[job].steps]
    on_cores = [(share, step) for share, step in steps if step.cpu]
    of_cpu = (
        1.0 if shares_cores(prepared, spec) else _scv(on_cores)
    )  # sharing loses as much whatever the times
    stations = [(usable_cores(prepared, spec, fleet.concurrency), demand.cpu_s * spec.has_instances, of_cpu)]
    for resource, downstream in prepared.scenario.downstream.items():
        if downstream.pool:
            calls = [(share, step) for share, step in steps if step.call == resource]
            stations.append((downstream.pool, demand.connection_s[resource], _scv(calls)))
    slots = float(fleet.concurrency)
    for servers, service_s, scv in stations:
        if 0 < service_s < demand.slot_s and servers < fleet.concurrency:
            load = slots * service_s / demand.slot_s
            busy = _busy_servers(fleet.concurrency, servers, service_s / (demand.slot_s - service_s))
            # That is for exponential times. Waits scale with their variability, as in Allen and Cunneen's formula.
            slots *= 1 - max(0.0, 1 - busy / min(load, servers)) * (1 + min(1.0, scv)) / 2
    return slots


def _scv(steps: list[tuple[float, Step]]) -> float:
    """The squared coefficient of variation of some steps' times, where each comes in a share of the jobs."""
    times = [(share * step.times, step.time) for share, step in steps if step.time]
    total = sum(weight * time.average for weight, time in times)
    square = sum(weight * time.average**2 * (1 + time.scv) for weight, time in times)
    return sum(weight for weight, _ in times) * square / total**2 - 1 if total else 0.0


def _busy_servers(customers: int, servers: float, ratio: float) -> float:
    """The mean for the M/M/c//N queue, where `ratio` is the time in service over the time elsewhere."""
    present = np.arange(1, customers + 1)
    busy = np.minimum(present, servers)
    logs = np.append(0.0, np.cumsum(np.log((customers - present + 1) * ratio / busy)))
    weights = np.exp(logs - logs.max())
    return float(weights[1:] @ busy / weights.sum())


def variability_of(prepared: PreparedScenario, name: str) -> tuple[float, float]:
    """The squared coefficients of variation of a fleet's arrivals, and of its jobs' times."""
    own = prepared.work.mix * prepared.fleet_mask(name)
    total = max(float(own.sum()), 1e-300)
    of_arrivals = 1 + (prepared.work.gaps.scv - 1) * total
    for parent, step in prepared.scenario.enqueues():
        if prepared.fleet_names[str(step.enqueue)] == name:  # children come together
            share = prepared.shares[parent] * step.times / total
            of_arrivals += share * max(0.0, step.times * (1 + step.count.scv) - 1)
    durations = prepared.class_durations
    mean_s, square = own @ durations.mean(axis=1) / total, own @ (durations**2).mean(axis=1) / total
    return of_arrivals, max(0.0, float(square / max(mean_s**2, 1e-300)) - 1)
