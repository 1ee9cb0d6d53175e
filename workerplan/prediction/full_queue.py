"""A scaler's maximum, tried at its worst: with that many instances, and a queue that keeps every slot busy."""

import math
from dataclasses import replace
from functools import cache, partial

from workerplan.models.bisection import RUNS_AT_AN_EDGE, first_true
from workerplan.models.ceilings import Ceiling
from workerplan.models.intervals import ModelError
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.running import replicate
from workerplan.prediction.drills import with_rollout
from workerplan.prediction.goals import survives_rollout
from workerplan.prediction.judging import most_throttled
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.parts import Part
from workerplan.prediction.replicating import Replications
from workerplan.prediction.safe_max import (
    SafeMax,
    calculated_bounds,
    is_short_limit,
    most_at_work,
    used_by_other_fleets,
)
from workerplan.scenario import Deployment, Fleet, Scenario
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS
from workerplan.scenario.subsets import only
from workerplan.scenario.variants import undisturbed
from workerplan.scenario.work import Batch, Work

FULL_FOR_S = 300.0
"""Kubernetes keeps a count for this long by default. A longer queue would dilute the calls rejected at its start."""
JOBS_PER_SLOT = 50
"""Long jobs get a longer queue, so that their first round of calls is not most of the run."""
MOST_JOBS = 400_000
JOBS_IN_ALL_RUNS = 100_000
"""A short queue varies more by chance, and costs little, so it gets more than two runs."""


def highest_safe_max(
    prepared: PreparedScenario, deployment: Deployment, name: str, up_to: float = math.inf
) -> SafeMax | None:
    """Arithmetic bounds it. Calls bunch, even behind a pace, so near a limit it is lowered until runs pass.

    Counts above `up_to` are not tried.
    """
    bounds = calculated_bounds(prepared, deployment, name)
    bound = next(iter(bounds), None)
    limits = [each for each in bounds if each.kind != "pool"]
    if not limits:
        up_to = min(up_to, most_at_work(prepared, deployment, name))
    if bound:
        up_to = min(up_to, bound.instances)
    most = int(min(up_to, MAX_INSTANCES, MAX_SLOTS // deployment[name].concurrency))
    worst_run = cache(partial(_worst_run, prepared, deployment, name))

    def is_throttled(count: int) -> bool:
        share, _ = worst_run(count)
        allowance = ModelError(share, 0.0, arriving=False).of("throttled_share", share)
        return share + allowance > prepared.scenario.goal.max_throttled

    unsafe = first_true(1, most, most, is_throttled, max(1, most // 20))
    if unsafe > most:
        return bound
    _, limit = worst_run(unsafe)
    assert limit
    by_runs = SafeMax(unsafe - 1, "limit", limit.resource, limit.label)
    return next(
        (replace(each, instances=unsafe - 1) for each in limits if each.label == limit.label), by_runs
    )


def throttled_when_full(prepared: PreparedScenario, deployment: Deployment, name: str, count: int) -> float:
    """The share of a fleet's calls that are throttled, in its worst run, while other fleets are at their busiest."""
    return _worst_run(prepared, deployment, name, count)[0]


def _worst_run(
    prepared: PreparedScenario, deployment: Deployment, name: str, count: int
) -> tuple[float, Ceiling | None]:
    """That share, and the limit that rejects most of those calls."""
    fleet = Fleet(count, deployment[name].concurrency)
    alone = _alone(prepared, deployment, name)
    own = PreparedScenario(alone)
    per_s = min((each.jobs_per_s for each in own.ceilings(alone.deployment(fleet))), default=0.0)
    jobs = min(MOST_JOBS, max(FULL_FOR_S * per_s, JOBS_PER_SLOT * fleet.slots))
    runs = max(2, min(RUNS_AT_AN_EDGE, int(JOBS_IN_ALL_RUNS / jobs)))
    worst, limit = 0.0, None
    for source in alone.work.sources:
        batch = Batch.model_construct(job=source, jobs=math.ceil(jobs / own.work.family(source).sum()))
        full = alone.but(work=Work().but(batches=(batch,)))
        if survives_rollout(prepared.scenario, prepared.fleets[name]):
            full = with_rollout(full, 1.0)
        part = Part(PreparedScenario(full), full.deployment(fleet), 0.0)
        [[outcomes]] = replicate([Replications(part, [], SimulationOptions()).order(runs)])
        if (share := float(outcomes.metrics["throttled_share"].max())) > worst:
            worst, limit = (
                share,
                _fullest_limit(prepared, most_throttled(outcomes, list(outcomes.fleets)), outcomes),
            )
    return worst, limit


def _fullest_limit(prepared: PreparedScenario, resource: str | None, outcomes: Outcomes) -> Ceiling:
    """The runs have only the downstream's short limits, in the scenario's order."""
    limits = [each for each in prepared.shared_ceilings if each.resource == resource and is_short_limit(each)]
    peaks = [outcomes.limit_peaks[f"{resource}.limits.{index}"].max() for index in range(len(limits))]
    return max(zip(limits, peaks, strict=True), key=lambda each: (each[0].rejects, each[1]))[0]


def _alone(prepared: PreparedScenario, deployment: Deployment, name: str) -> Scenario:
    """The fleet at a fixed count, with what the other fleets leave of each limit that it can overrun."""
    scenario = undisturbed(prepared.scenario)
    taken = used_by_other_fleets(prepared, deployment, name)
    downstreams = {}
    for resource, downstream in scenario.downstream.items():
        limits = tuple(
            limit.but(used_by_others=1 - (1 - limit.used_by_others) * max(1e-3, 1 - taken[key]), spent=0.0)
            for index, limit in enumerate(downstream.limits)
            if (key := f"{resource}.limits.{index}") in taken
        )
        downstreams[resource] = downstream.but(limits=limits)
    scenario = scenario.but(downstream=downstreams)
    if scenario.fleet_tables:
        scenario = only(scenario, name, is_fleet=True)
    return scenario.but(worker=scenario.worker.but(autoscale=None))
