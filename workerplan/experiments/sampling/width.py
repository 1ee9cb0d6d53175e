"""Fleets that would fill this machine are narrowed, and their load and limits with them."""

import math

import numpy as np

from workerplan import words
from workerplan.experiments.sampling.sample import Sample
from workerplan.models.sim.running import CORES
from workerplan.scenario import Deployment, Fleet
from workerplan.scenario.miniatures import Narrowing, narrowed

MAX_INSTANCES = min(4 * CORES, 24)
"""Rounding adds a few, a rollout doubles them, and a run takes at most 64."""
MAX_PROCESSES = 16 * CORES
MAX_THREADS = min(256 * CORES, 2048)
MAX_REQUESTS_PER_S = 300.0 * CORES
REQUESTS_PER_JOB = 2
"""Beside its calls, a job tells the supervisor of its start and of its end."""
SPARE_CORES = 0.6 * CORES


def narrow(sample: Sample) -> Sample:
    """The largest fleet sets the share of the load. The others are rounded up, so that none is overloaded."""
    overload = _machines_needed(sample)
    if overload <= 1:
        return sample
    largest = sample.prepared.at_most(sample.deployment)
    leader = max(largest.values(), key=lambda fleet: fleet.slots)
    share = _shrunk(leader, 1 / overload).slots / leader.slots
    if share == 1:
        return sample
    parts = {}
    fleets = {}
    for name, fleet in largest.items():
        instances = math.ceil(fleet.instances * share - 1e-9)
        concurrency = math.ceil(fleet.slots * share / instances - 1e-9)
        parts[name] = Narrowing(instances / fleet.instances, concurrency / fleet.concurrency)
        starts_with = max(1, round(sample.deployment[name].instances * parts[name].instances))
        fleets[name] = Fleet(starts_with, concurrency)
    deployment = Deployment(fleets)
    note = (
        f"{sample.deployment} would fill this machine, so {deployment} ran, "
        f"with limits and load at {words.percent(share)}."
    )
    return sample.changed(narrowed(sample.scenario, share, parts), note, deployment=deployment)


def _machines_needed(sample: Sample) -> float:
    prepared = sample.prepared
    largest = prepared.at_most(sample.deployment)
    forking = [
        name
        for name, fleet in prepared.fleets.items()
        if fleet.runtime.prefetch and not fleet.runtime.one_core
    ]
    requests = REQUESTS_PER_JOB + np.array([sum(demand.calls.values()) for demand in prepared.demands])
    return max(
        largest.instances / max(MAX_INSTANCES, len(largest)),
        largest.slots / MAX_THREADS,
        sum(largest[name].slots for name in forking) / MAX_PROCESSES,
        float(sample.peak_rates @ prepared.cpu_s) / SPARE_CORES,
        float(sample.peak_rates @ requests) / MAX_REQUESTS_PER_S,
    )


def _shrunk(fleet: Fleet, share: float) -> Fleet:
    """Instances go first, so that each one stays as it is for as long as it can."""
    instances = max(1, math.floor(fleet.instances * share))
    concurrency = min(fleet.concurrency, math.floor(fleet.slots * share / instances))
    return Fleet(instances, max(1, concurrency))
