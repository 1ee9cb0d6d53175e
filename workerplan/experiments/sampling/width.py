"""Fleets that would fill this machine are narrowed, and their load and limits with them."""

import math
from collections.abc import Callable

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
FEWEST_TO_SCALE = 4
"""A scaler keeps a maximum of this many instances, so that it still has something to decide."""


def narrow(sample: Sample) -> Sample:
    """The largest fleet sets the share of the load. The others are rounded up, so that none is overloaded."""
    overload = _machines_needed(sample)
    if overload <= 1:
        return sample
    largest = sample.prepared.at_most(sample.deployment)
    leader = max(largest, key=lambda name: largest[name].slots)
    share = _shrunk(sample, leader, 1 / overload, math.floor).slots / largest[leader].slots
    if share == 1:
        return sample
    smaller = Deployment({name: _shrunk(sample, name, share, math.ceil) for name in largest})
    parts = {}
    starting = {}
    for name, fleet in smaller.items():
        part = Narrowing(
            fleet.instances / largest[name].instances, fleet.concurrency / largest[name].concurrency
        )
        parts[name] = part
        starting[name] = Fleet(
            max(1, round(sample.deployment[name].instances * part.instances)), fleet.concurrency
        )
    note = f"{largest} would fill this machine, so {smaller} ran, with limits and load at {words.percent(share)}."
    if largest != sample.deployment:
        note += " Under an autoscaler, these are the most instances."
    return sample.changed(narrowed(sample.scenario, share, parts), note, deployment=Deployment(starting))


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


def _shrunk(sample: Sample, name: str, share: float, to_whole: Callable[[float], int]) -> Fleet:
    """A fleet at its largest, times a share. Instances go first, so that each stays as it is for as long as it can."""
    fleet = sample.prepared.at_most(sample.deployment)[name]
    slots = round(fleet.slots * share, 6)
    instances = to_whole(round(fleet.instances * share, 6))
    if sample.prepared.fleets[name].worker.autoscale:
        instances = max(instances, min(FEWEST_TO_SCALE, fleet.instances, to_whole(slots)))
    instances = max(1, instances)
    return Fleet(instances, max(1, min(fleet.concurrency, to_whole(slots / instances))))
