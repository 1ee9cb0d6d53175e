"""Queueing corrections for one fleet: what its slots are worth, and how unevenly its work comes."""

import numpy as np

from workerplan.models.ceilings import usable_cores
from workerplan.models.prepared import PreparedScenario
from workerplan.scenario import Fleet


def useful_slots(prepared: PreparedScenario, name: str, fleet: Fleet) -> float:
    """The slots of a full instance that are not waiting by chance for a core or a connection.

    What no amount of luck could serve is left to the ceilings of those resources.
    """
    spec = prepared.fleets[name]
    demand = prepared.per_job_of(name)
    stations = [(usable_cores(prepared, spec, fleet.concurrency), demand.cpu_s * spec.has_instances)]
    for resource, downstream in prepared.scenario.downstream.items():
        if downstream.pool:
            stations.append((downstream.pool, demand.connection_s[resource]))
    slots = float(fleet.concurrency)
    for servers, service_s in stations:
        if 0 < service_s < demand.slot_s and servers < fleet.concurrency:
            load = slots * service_s / demand.slot_s
            busy = _busy_servers(fleet.concurrency, servers, service_s / (demand.slot_s - service_s))
            # Those are for exponential times. Steps vary less, and so lose about half as much.
            slots *= min(1.0, (1 + busy / min(load, servers)) / 2)
    return slots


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
