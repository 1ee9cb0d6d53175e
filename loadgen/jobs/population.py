"""Every job of a run: those of the schedule, and the children that they enqueue as it goes."""

import random
from dataclasses import dataclass

from loadgen.context import RunContext
from loadgen.draws import draws
from loadgen.feed.feed import ScheduledJob
from loadgen.recorder import JobRecord
from workerplan.models.workload import Schedule
from workerplan.scenario import Scenario


class JobClass:
    """One `[job.NAME]`, with a series of draws for each of its steps."""

    def __init__(self, scenario: Scenario, name: str, rng: random.Random) -> None:
        self.name = name
        self.steps = scenario.job[name].steps
        self.always_fails = scenario.job[name].always_fails
        self.fleet = scenario.fleet_of(name)
        self.times = [draws(step.time, rng) for step in self.steps]
        self.counts = [draws(step.count, rng) for step in self.steps]


@dataclass(slots=True)
class Job:
    """What is drawn once for a job, and holds for all its attempts."""

    id: str
    job_class: JobClass
    due_s: float
    tenant: int
    cost_factor: float
    doomed: bool
    """It fails at the end of every attempt."""
    resume_step: int = 0
    resume_calls: int = 0
    """The calls that `resume_step` has left. With 0, their number is drawn afresh."""

    @property
    def scheduled(self) -> ScheduledJob:
        """The job as Locust takes it."""
        return ScheduledJob(self.id, self.job_class.name, self.due_s, self.job_class.fleet.name)


class Population:
    """The jobs, by id."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._rng = random.Random(f"{run.order.seed} jobs")
        self._classes = {name: JobClass(run.scenario, name, self._rng) for name in run.scenario.job}
        self._jobs: dict[str, Job] = {}

    def __getitem__(self, job_id: str) -> Job:
        return self._jobs[job_id]

    def add_schedule(self, schedule: Schedule) -> list[ScheduledJob]:
        """Make the jobs that come from outside."""
        names = list(self._classes)
        columns = (schedule.classes, schedule.times, schedule.tenants, schedule.costs)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [self._add(names[index], due_s, tenant, cost) for index, due_s, tenant, cost in rows]

    def add_children(self, parent: Job, name: str, count: int) -> list[ScheduledJob]:
        """Make the jobs that a step enqueues now. They keep their parent's tenant."""
        now = self._run.clock.now()
        return [self._add(name, now, parent.tenant, parent.cost_factor, parent.id) for _ in range(count)]

    def _add(
        self, name: str, due_s: float, tenant: int, cost_factor: float, parent_id: str | None = None
    ) -> ScheduledJob:
        job_id = f"j{len(self._jobs) + 1}"  # BullMQ refuses ids that are whole numbers
        job_class = self._classes[name]
        doomed = self._rng.random() < job_class.always_fails
        self._jobs[job_id] = Job(job_id, job_class, due_s, tenant, cost_factor, doomed)
        record = JobRecord(job_id, name, due_s, parent_id)
        if self._run.scenario.tenants:
            record.tenant = str(tenant + 1)
        if job_class.fleet.table:
            record.fleet = job_class.fleet.name
        self._run.recorder.expect(record)
        return self._jobs[job_id].scheduled
