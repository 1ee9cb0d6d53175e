"""Checks across a scenario's tables: that each name leads somewhere, and that the whole can work."""

from collections.abc import Iterator

import numpy as np

from workerplan.errors import suggest
from workerplan.scenario.hosts import SCALERS_ON
from workerplan.scenario.system import System

MAX_METERS = 4


def problems(scenario: System) -> Iterator[str]:
    """Each fault as "key: what is wrong, and the fix". A later check may rely on the earlier ones."""
    for check in (_steps, _meters, _fan_out, _work, _tenants, _classes_of_fleets, _hosts, _events):
        yield from check(scenario)


def _steps(scenario: System) -> Iterator[str]:
    for name, job in scenario.job.items():
        for index, step in enumerate(job.steps):
            key = f"job.{name}.steps.{index}"
            for target in (step.call, step.release):
                if target is not None and target not in scenario.downstream:
                    near = suggest(target, scenario.downstream)
                    yield f"{key}: there is no [downstream.{target}]. Add it, or fix the name. {near}"
            if step.enqueue is not None and step.enqueue not in scenario.job:
                yield f"{key}: there is no [job.{step.enqueue}] to enqueue. {suggest(step.enqueue, scenario.job)}"


def _meters(scenario: System) -> Iterator[str]:
    for name, downstream in scenario.downstream.items():
        if len(downstream.meters) > MAX_METERS:
            yield f"downstream.{name}.limits: they count more than {MAX_METERS} kinds of cost"
        spent = {meter for _, step in scenario.calls(name) for meter in step.costs}
        for index, limit in enumerate(downstream.limits):
            for meter in limit.meters:
                if meter in spent or (meter == "cost" and not spent) or not any(scenario.calls(name)):
                    continue
                key = f"downstream.{name}.limits.{index}.counts"
                choices = suggest(meter, ["calls", *spent])
                yield f"{key}: no call to {name} has a cost named '{meter}'. Say what this limit counts. {choices}"


def _fan_out(scenario: System) -> Iterator[str]:
    if not any(scenario.enqueues()):
        return
    values, vectors = np.linalg.eig(scenario.offspring())
    largest = int(np.argmax(np.abs(values)))
    if abs(values[largest]) > 1 - 1e-9:
        name = list(scenario.job)[int(np.argmax(np.abs(vectors[:, largest])))]
        yield (
            f"job.{name}: it leads to a cycle of jobs that would never end, since each round enqueues as many "
            "jobs again, or more. Give one enqueue step of the cycle a chance below 1, as in times = 0.9"
        )


def _work(scenario: System) -> Iterator[str]:
    for index, batch in enumerate(scenario.work.batches):
        if scenario.job and batch.job is not None and batch.job not in scenario.job:
            yield f"work.batches.{index}.job: no such class. {suggest(batch.job, scenario.job)}"
    if scenario.job and not any(job.share for job in scenario.job.values()):
        yield "job: at least one class needs a share above zero"


def _tenants(scenario: System) -> Iterator[str]:
    count = len(scenario.tenants.weights()) if scenario.tenants else 0
    for index, batch in enumerate(scenario.work.batches):
        if batch.tenant is not None and batch.tenant > count:
            yield f"work.batches.{index}.tenant: [tenants] has {count:,} tenants, numbered from 1"
    for name, downstream in scenario.downstream.items():
        for index, limit in enumerate(downstream.limits):
            if limit.per == "tenant" and not count:
                yield f"downstream.{name}.limits.{index}.per: there is no [tenants] table. Add one, with a count"


def _classes_of_fleets(scenario: System) -> Iterator[str]:
    if not scenario.fleet_tables or not scenario.job:
        return
    runner: dict[str, str] = {}
    for name, table in scenario.fleet_tables.items():
        for job in table.jobs:
            if job not in scenario.job:
                yield f"fleet.{name}.jobs: there is no class '{job}'. {suggest(job, scenario.job)}"
            if job in runner:
                yield f"fleet.{name}.jobs: '{job}' is already run by fleet '{runner[job]}'. Give it to one fleet"
            runner[job] = name
    for job in scenario.job:
        if job not in runner:
            yield f"job.{job}: no fleet runs it. Add it to the jobs of one [fleet.NAME]"


def _hosts(scenario: System) -> Iterator[str]:
    for fleet in scenario.fleets.values():
        worker = fleet.worker
        sizes = [size.name for size in fleet.host.sizes]
        if worker.size is not None and not any(size.is_called(worker.size) for size in fleet.host.sizes):
            yield f"{fleet.key('worker.size')}: the host has no size '{worker.size}'. {suggest(worker.size, sizes)}"
        if worker.autoscale is None:
            continue
        key = fleet.key("worker.autoscale")
        if not fleet.has_instances:
            yield f"{key}: {worker.runtime} starts an invocation for each job, so it has no instances to scale"
        if worker.host is None or worker.autoscale.scaler in SCALERS_ON[worker.host]:
            continue
        if offered := SCALERS_ON[worker.host]:
            yield f"{key}.scaler: {worker.host} has no such scaler. Choose from: {', '.join(offered)}"
        yield f"{key}: {worker.host} has no autoscaling, so its instance count is fixed. Remove autoscale"


def _events(scenario: System) -> Iterator[str]:
    fleets = scenario.fleets
    for index, event in enumerate(scenario.event):
        if event.fleet is not None and event.fleet not in fleets:
            yield f"event.{index}.fleet: there is no such fleet. {suggest(event.fleet, scenario.fleet_tables)}"
        if event.fleet is None and len(fleets) > 1 and event.kind != "rollout":
            yield f'event.{index}: say which fleet this {event.kind} is for, as in fleet = "{next(iter(fleets))}"'
