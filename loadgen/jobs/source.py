"""Where a run's jobs come from: the scenario's own steps, or (in `app.source`) the user's code."""

from abc import ABC, abstractmethod

import psutil

from loadgen.context import RunContext
from loadgen.feed.feed import Feed, ScheduledJob
from loadgen.instances.lifecycle import Instances
from loadgen.jobs.population import Population
from loadgen.jobs.runner import JobRunner
from workerplan.errors import RunError
from workerplan.models.workload import schedule


class JobSource(ABC):
    """What the supervisor asks of either kind of job."""

    knows_every_job: bool
    """Whether a job is recorded as soon as it is enqueued. If not, only the queue can say that all are done."""

    def __init__(self, run: RunContext, instances: Instances, feed: Feed) -> None:
        self.scenario = run.scenario
        """The scenario as it is really run."""
        self.notes: list[str] = []
        self.warnings: list[str] = []
        """Notes that the user must also hear before the load goes in."""
        self._run = run
        self._instances = instances
        self._feed = feed
        self._schedule = schedule(run.scenario, run.order.seed)

    @property
    def largest_cost(self) -> float:
        """The most by which one job multiplies the cost of its calls."""
        return float(self._schedule.costs.max(initial=1.0))

    @abstractmethod
    async def prepare(self) -> list[ScheduledJob]:
        """Start the workers, and return the jobs to enqueue, in order of time."""

    def check(self) -> None:
        """Called twice a second. Raises a `RunError` if the run cannot go on."""
        return None


class ScenarioJobs(JobSource):
    """Jobs that do what the scenario's `[job]` tables say, in workers of ours."""

    knows_every_job = True

    async def prepare(self) -> list[ScheduledJob]:
        """Boot every instance that the run will need."""
        jobs = Population(self._run)
        self._runner = JobRunner(self._run, jobs, self._feed.send)
        self._missing_pids: set[int] = set()
        self._instances.on_gone.append(self._runner.instance_gone)
        self._instances.boot_ahead()
        return jobs.add_schedule(self._schedule)

    def check(self) -> None:
        """A pool's child can die while its instance lives on. Its attempt would then never end."""
        missing = {pid for pid in self._runner.busy_pids() if not psutil.pid_exists(pid)}
        if missing & self._missing_pids:
            raise RunError("A worker's process died in the middle of a job. Is this machine out of memory?")
        self._missing_pids = missing
