"""Part of a scenario alone: one class, or one fleet, with its part of the load."""

import math
from typing import TypeVar

from workerplan.errors import suggest
from workerplan.scenario.downstream import Downstream
from workerplan.scenario.jobs import Goal, Job, JobGoal, Step
from workerplan.scenario.system import System
from workerplan.scenario.work import Work

S = TypeVar("S", bound=System)
FIRST_PRIORITY = 1000


def only(scenario: S, name: str, is_fleet: bool = False) -> S:
    """See `Scenario.only`. A name that a class and a fleet share is the class's, unless `is_fleet`."""
    if name in scenario.job and not is_fleet:
        classes: tuple[str, ...] = (name,)
    elif name in scenario.fleet_tables:
        classes = scenario.fleets[name].jobs
    else:
        names = [*scenario.job, *scenario.fleet_tables]
        raise scenario.error("job", f"there is no class or fleet '{name}'. {suggest(name, names)}")
    sources = _ancestors(scenario, classes)
    jobs = {
        each: _without_others(job, {*classes, *sources})
        if each in classes
        else _source(job, {*classes, *sources})
        for each, job in scenario.job.items()
        if each in classes or each in sources
    }
    goal = scenario.goal
    if len(classes) == 1:
        own = jobs[classes[0]].goal or JobGoal()
        goal = goal.but(**{key: getattr(own, key) for key in own.model_fields_set})
        jobs[classes[0]] = jobs[classes[0]].but(goal=None)
    if sources:
        jobs, goal = _with_waits_per_class(jobs, goal, classes)
    if not any(job.share for job in jobs.values()):
        jobs = {each: job.but(share=1.0) for each, job in jobs.items()}
    fleet = scenario.fleet_of(classes[0])
    called = {step.call or step.release for job in jobs.values() for step in job.steps}
    alone = scenario.but(
        name=f"{scenario.name}: {name} alone",
        work=_work_of(scenario, set(jobs)),
        job=jobs,
        downstream={key: value for key, value in scenario.downstream.items() if key in called},
        goal=goal,
        event=tuple(event.but(fleet=None) for event in scenario.event if event.fleet in (None, fleet.name)),
    )
    return alone.with_one_fleet(fleet.name)


def of_fleets(scenario: S, names: tuple[str, ...]) -> S:
    """Some fleets that enqueue no job for the others, and get none from them, with their part of the load."""
    tables = {name: scenario.fleet_tables[name] for name in names}
    jobs = {
        name: job for name, job in scenario.job.items() if any(name in each.jobs for each in tables.values())
    }
    work = _work_of(scenario, set(jobs))
    if work.arrivals:
        shares = scenario.shares
        share = sum(shares[name] for name in jobs)
        # Taking jobs at random from a stream makes it more like a random one.
        # An error in their share becomes one in its rate.
        of_share = math.hypot(*(job.uncertainty * shares[name] / share for name, job in jobs.items())) * (
            1 - share
        )
        arrivals = work.arrivals.but(
            burstiness=1 + (work.arrivals.burstiness - 1) * share,
            uncertainty=math.hypot(work.arrivals.uncertainty, of_share),
        )
        work = work.but(arrivals=arrivals)
    if not any(job.share for job in jobs.values()):
        jobs = {name: job.but(share=1.0) for name, job in jobs.items()}
    called = {step.call or step.release for job in jobs.values() for step in job.steps}
    return scenario.but(
        work=work,
        job=jobs,
        fleet_tables=tables,
        downstream={
            name: each if name in called else Downstream() for name, each in scenario.downstream.items()
        },
        event=tuple(event for event in scenario.event if event.fleet in (None, *names)),
    )


def _ancestors(scenario: System, classes: tuple[str, ...]) -> set[str]:
    found = set(classes)
    while parents := {name for name, step in scenario.enqueues() if step.enqueue in found} - found:
        found |= parents
    return found - set(classes)


def _without_others(job: Job, kept: set[str]) -> Job:
    steps = tuple(step for step in job.steps if step.enqueue is None or step.enqueue in kept)
    return job.but(steps=steps or (Step.model_validate({"wait": "0s"}),))


def _source(job: Job, kept: set[str]) -> Job:
    """A parent that runs elsewhere. It takes no time here, and is kept so that its children come in bursts."""
    steps = tuple(step for step in job.steps if step.enqueue in kept)
    return Job(share=job.share, steps=steps, priority=FIRST_PRIORITY)


def _with_waits_per_class(
    jobs: dict[str, Job], goal: Goal, classes: tuple[str, ...]
) -> tuple[dict[str, Job], Goal]:
    """Parents that never wait would flatter a goal on the waits of all jobs."""
    waits = {key: getattr(goal, key) for key in ("wait_p95", "wait_mean") if getattr(goal, key) is not None}
    moved = {name: jobs[name].but(goal=JobGoal().but(**waits).overlaid(jobs[name].goal)) for name in classes}
    return jobs | moved, goal.but(**dict.fromkeys(waits))


def _work_of(scenario: System, classes: set[str]) -> Work:
    work = scenario.work
    share = sum(scenario.shares[name] for name in classes)
    arrivals = work.arrivals if share else None
    if arrivals and arrivals.rate is None and share < 1 - 1e-9:
        raise scenario.error("work.arrivals.trace", "a trace cannot be split by class. Give that class's own")
    if arrivals and arrivals.rate:
        arrivals = arrivals.but(rate=arrivals.rate.times(share))
    named = [batch for batch in work.batches if batch.job in classes]
    mixed = [
        batch.but(jobs=max(1, round(batch.jobs * share)))
        for batch in work.batches
        if batch.job is None and share
    ]
    return work.but(backlog=round(work.backlog * share), arrivals=arrivals, batches=(*named, *mixed))
