"""Simulating a recorded run: the fitted jobs, on the workers that the run really had."""

from workerplan.fitting.evidence import Evidence
from workerplan.fitting.parts import whole_name
from workerplan.runs import Run
from workerplan.scenario import Deployment, Goal, Job, Scenario
from workerplan.scenario.work import Work
from workerplan.scenario.worker import FleetTable


def simulate(scenario: Scenario, deployment: Deployment, seed: int) -> Run:
    """One replication, recorded as a real run would be."""
    from workerplan.models.sim import record

    return record(scenario, deployment, seed)


def as_run(
    scenario: Scenario, evidence: Evidence, work: Work, mix: dict[str, float]
) -> tuple[Scenario, Deployment]:
    """The scenario as one run had it: only its classes, in this `mix`, with nothing uncertain and no host."""
    recorded = {name for workers in evidence.fleets.values() for name in workers.classes}
    whole = {name: whole_name(name, recorded) for name in scenario.job}
    whole = {name: job_class for name, job_class in whole.items() if job_class in recorded}
    jobs = {}
    batches = [batch for batch in work.batches if batch.job is None]
    for name, job_class in whole.items():
        siblings = [scenario.job[other].share + 1e-12 for other in whole if whole[other] == job_class]
        fraction = (scenario.job[name].share + 1e-12) / sum(siblings)
        jobs[name] = _certain(scenario.job[name], set(whole)).but(share=mix.get(job_class, 0.0) * fraction)
        batches += [
            batch.but(job=name, jobs=max(round(batch.jobs * fraction), 1))
            for batch in work.batches
            if batch.job == job_class
        ]

    tables = {}
    sizes = {}
    for number, workers in enumerate(evidence.fleets.values()):
        own = tuple(name for name, job_class in whole.items() if job_class in workers.classes)
        if not own:
            continue
        table = scenario.fleet_tables.get(workers.spec.name) or FleetTable(jobs=own)
        table = table.but(jobs=own, size=None, cpus=min(workers.cores, 1e6), host=None)
        if not (evidence.info.replica_counts or workers.instances_varied):
            table = table.but(autoscale=None)
        tables[f"fleet-{number}"] = table
        sizes[f"fleet-{number}"] = workers.size
    scenario = scenario.but(
        work=work.but(batches=tuple(batches)),
        job=jobs,
        fleet_tables=tables,
        worker=scenario.worker.but(size=None, host=None),
        host_overrides=None,
        downstream={name: each.but(error_uncertainty=0.0) for name, each in scenario.downstream.items()},
        event=(),
        goal=Goal(),
    )
    return scenario, Deployment(sizes)


def _certain(job: Job, classes: set[str]) -> Job:
    steps = [
        step.but(uncertainty=0.0) for step in job.steps if step.enqueue is None or step.enqueue in classes
    ]
    return job.but(steps=tuple(steps), uncertainty=0.0, goal=None)
