"""A short run of one full instance, which tells the fluid model what its capacity really is.

Arithmetic gives an instance its slots, its cores and its pools. A full one does less than the lowest of those allows,
since jobs also wait by chance: for a core, a connection, the interpreter's lock or the next fetch.
"""

import math

import numpy as np

from workerplan.models.ceilings import fleet_ceilings
from workerplan.models.fluid.variability import variability_of
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.reading import Reader
from workerplan.models.sim.running import Order, replicate
from workerplan.scenario import Deployment, Downstream, Fleet, Goal, Job, Pace, Scenario, Step
from workerplan.scenario.units import MAX_SECONDS
from workerplan.scenario.work import Work

STANDARD_ERROR = 0.005
"""Of the capacity. It sets the number of jobs, between these bounds."""
JOBS_PER_SLOT = 50
MOST_STEPS = 500_000
NEVER_REACHED = Pace.model_validate("1000000/s")


def efficiencies(prepared: PreparedScenario, deployment: Deployment) -> dict[str, float]:
    """For each fleet, the share of its lowest ceiling that a full instance reaches."""
    found = {}
    for name, spec in prepared.fleets.items():
        key = name, spec.cores, deployment[name].concurrency, _stalls_under_a_pace(prepared, name)
        if key not in prepared.efficiencies:
            prepared.efficiencies[key] = _efficiency(prepared, name, deployment[name].concurrency)
        found[name] = prepared.efficiencies[key]
    return found


def _stalls_under_a_pace(prepared: PreparedScenario, name: str) -> bool:
    """Any pace at all makes such a worker wait for its next fetch."""
    return bool(prepared.fleets[name].runtime.refetch_after and prepared.pacers[name])


def _efficiency(prepared: PreparedScenario, name: str, concurrency: int) -> float:
    spec = prepared.fleets[name]
    demand = prepared.per_job_of(name)
    pools = [
        each.pool
        for resource, each in prepared.scenario.downstream.items()
        if each.pool and demand.connection_s[resource]
    ]
    may_wait = (demand.cpu_s and concurrency > spec.cores) or concurrency > min(pools, default=math.inf)
    if not (spec.has_instances and demand.slot_s and (may_wait or spec.runtime.refetch_after)):
        return 1.0
    steps = max(3 + sum(step.times for step in prepared.scenario.job[job].steps) for job in spec.jobs)
    jobs = max(variability_of(prepared, name)[1] / STANDARD_ERROR**2, JOBS_PER_SLOT * max(concurrency, 50))
    jobs = concurrency + math.ceil(min(jobs, max(MOST_STEPS / steps, concurrency)))
    alone = PreparedScenario(_backlog_of(prepared, name, jobs))
    deployment = alone.scenario.deployment(Fleet(1, concurrency))
    outcomes = replicate([Order([Reader(Layout(alone, deployment))], 0, [0])])[0][0]
    last_start_s = float(outcomes.metrics["wait_max_s"][0])
    most_per_s = min(ceiling.jobs_per_s for ceiling in fleet_ceilings(alone, deployment))
    if not (outcomes.finished[0] and last_start_s > 0):
        return 1.0
    return float(np.clip((jobs - concurrency / 2) / last_start_s / most_per_s, 1e-9, 1.0))


def _backlog_of(prepared: PreparedScenario, name: str, jobs: int) -> Scenario:
    """One fleet's mix of jobs, with nothing in their way but the instance itself."""
    scenario = prepared.scenario.with_one_fleet(name)
    spec = prepared.fleets[name]
    nothing = Step.model_validate({"wait": "0s"})
    classes = {
        job: Job.model_construct(
            share=prepared.shares[job],
            steps=tuple(
                nothing if step.enqueue else step.but(uncertainty=0.0) for step in scenario.job[job].steps
            ),
        )
        for job in spec.jobs
    }
    return scenario.but(
        work=Work.model_construct(backlog=jobs),
        job=classes,
        worker=spec.worker.but(
            pace=NEVER_REACHED if _stalls_under_a_pace(prepared, name) else None, autoscale=None, pickup=0.0
        ),
        runtime_overrides=spec.runtime.but(expires_after=None, visibility_timeout=MAX_SECONDS),
        retry_overrides=spec.retry.but(max_retries=0),
        downstream={
            resource: Downstream().but(pool=each.pool, timeout=each.timeout)
            for resource, each in scenario.downstream.items()
        },
        tenants=None,
        event=(),
        goal=Goal(),
    )
