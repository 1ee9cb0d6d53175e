"""Whether the runs show a queue that never catches up, where arithmetic alone did not."""

from collections.abc import Iterator

import numpy as np

from workerplan import words
from workerplan.models.intervals import TIME_ALLOWANCE
from workerplan.models.sequential import Sample
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.prediction.misses import Miss
from workerplan.prediction.saturation import efficiencies
from workerplan.scenario.distributions import Floats

NO_SPARE_SLOTS = 0.995
"""Slots that a resource holds up are always busy, so their measured load is 1 less noise, never more."""
OWN_RESOURCES = {"slots": "slots", "cpu": "cores", "pace": "pace"}

Loads = dict[tuple[str, str], Floats]
"""By fleet and resource, with a value for each run."""


def instabilities(reader: Reader, outcomes: Outcomes) -> Iterator[tuple[Miss, Sample, float]]:
    """Each way in which recurring work could outrun the system, the evidence, and the margin that a pick needs."""
    prepared = reader.layout.prepared
    if not prepared.scenario.work.recurs or prepared.overloaded(reader.layout.deployment):
        return
    loads = _measured_loads(reader, outcomes)
    for (name, resource), load in loads.items():
        text = f"the queue never catches up, since the work keeps the {OWN_RESOURCES[resource]} full"
        miss = Miss("unstable", text, fleets=(name,), resource=resource, value=float(load.mean()), limit=1.0)
        yield miss, Sample.of(load / NO_SPARE_SLOTS, pooled=np.inf), TIME_ALLOWANCE * (resource != "pace")
    yield from _past_full_instances(reader, len(outcomes))
    if not reader.horizon.endless:
        return
    copies_per_job = outcomes.metrics["jobs_run_twice"] / np.maximum(1.0, outcomes.metrics["jobs"])
    for ceiling in reader.ceilings:
        used = np.ptp(outcomes.running_totals["used", ceiling.key], axis=1)
        if ceiling.kind == "slots":
            # Jobs that wait past the visibility timeout run twice, and so make others wait. Once is then for ever.
            is_full = used >= NO_SPARE_SLOTS * np.ptp(outcomes.running_totals["offered", ceiling.key], axis=1)
            text = "sooner or later, jobs that are delivered twice fill the slots, and the queue never catches up"
            has_collapsed = np.full(len(outcomes), (is_full & (copies_per_job > 1)).any())
            yield (
                Miss("unstable", text, fleets=(str(ceiling.fleet),), resource="slots"),
                Sample.of(2.0 * has_collapsed),
                0,
            )
        elif ceiling.period_s > reader.horizon.end_s:
            load = used / (ceiling.per_s * reader.horizon.end_s)
            text = f"at the measured rate of calls, {ceiling.label} runs out"
            miss = Miss("unstable", text, fleets=prepared.fleets_using(ceiling), resource=ceiling.resource)
            yield miss, Sample.of(load, pooled=np.inf), 0
    text = "the queue grows without end: some jobs are still waiting long after the horizon"
    fullest = max(loads, key=lambda key: loads[key].mean(), default=None)
    fleets = fullest[:1] if fullest else tuple(outcomes.fleets)
    yield Miss("unstable", text, fleets=fleets), Sample.of(2.0 * outcomes.cut_short), 0


def _past_full_instances(reader: Reader, runs: int) -> Iterator[tuple[Miss, Sample, float]]:
    """An instance can fall behind with nothing full, as where it waits for its next fetch with its slots idle."""
    prepared = reader.layout.prepared
    deployment = prepared.at_most(reader.layout.deployment)
    for name, efficiency in efficiencies(prepared, deployment).items():
        if efficiency == 1:
            continue
        instances, concurrency = deployment[name]
        arriving = float(prepared.work.rates * prepared.attempts @ prepared.fleet_mask(name))
        each = efficiency * prepared.one_instance_per_s(name, concurrency, prepared.fleets[name].cores)
        load = arriving / (instances * each)
        text = (
            f"the queue never catches up: jobs arrive at {words.rate(arriving)}, and with a full queue the "
            f"instances run {words.rate(instances * each, like=arriving)}"
        )
        miss = Miss("unstable", text, fleets=(name,), value=load, limit=1.0)
        yield miss, Sample.of(np.full(runs, load), pooled=np.inf), TIME_ALLOWANCE


def _measured_loads(reader: Reader, outcomes: Outcomes) -> Loads:
    """What recurring work needs of each fleet's slots, cores and pace, with retries and contention."""
    rates = reader.layout.prepared.work.rates
    loads: Loads = {}
    for ceiling in reader.ceilings:
        if ceiling.fleet is None:
            continue
        per_job = np.tile(ceiling.per_job, (len(outcomes), 1))
        if ceiling.kind == "slots":
            per_job = _by_class(outcomes, "slot_s_per_job") * (ceiling.per_job > 0)
        elif ceiling.kind == "pace":
            per_job *= _by_class(outcomes, "attempts_per_job")
        key = (ceiling.fleet, ceiling.resource)
        loads[key] = np.maximum(loads.get(key, 0.0), per_job @ rates / ceiling.per_s)
    return loads


def _by_class(outcomes: Outcomes, metric: str) -> Floats:
    """A row for each run. A class that had no job in one has the mean of the others there."""
    values = np.array([figures[metric] for figures in outcomes.classes.values()]).T
    is_known = np.isfinite(values)
    means = np.nansum(values, axis=0) / np.maximum(1, is_known.sum(axis=0))
    return np.where(is_known, values, means)
