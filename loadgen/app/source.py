"""The user's own jobs: start the fleets with care, try one job, and size the run by what that job took."""

import signal
import uuid

from loadgen.app.backend import AppBackend
from loadgen.app.startup import StartupGuard
from loadgen.app.trial import TrialResult, run_trial
from loadgen.clock import wait_for
from loadgen.context import RunContext
from loadgen.feed.feed import Feed, ScheduledJob
from loadgen.instances.instance import Instance
from loadgen.instances.lifecycle import Instances
from loadgen.jobs.source import JobSource
from workerplan import words
from workerplan.models.prepared import PreparedScenario
from workerplan.scenario import Seconds

FEWEST_JOBS = 2
"""The least that a sample is cut to. It is more than one, so that a job's fan-out can be seen to vary."""


class AppJobs(JobSource):
    """Jobs of `app.task`, in the user's own workers."""

    knows_every_job = False

    def __init__(self, run: RunContext, backend: AppBackend, instances: Instances, feed: Feed) -> None:
        super().__init__(run, instances, feed)
        self._backend = backend
        backend.instances = instances.all

    async def prepare(self) -> list[ScheduledJob]:
        """Start the fleets and send the trial job. Then pause them, so that the backlog can go in."""
        await self._start_fleets()
        trial = await run_trial(self._backend, self._feed, self._new_job(0.0))
        for instance in self._instances.initial:
            assert instance.child
            instance.child.signal_all(signal.SIGSTOP)
            instance.ready = True
        self._run.recorder.reset()
        if uncalled := [name for name, calls in trial.calls.items() if not calls]:
            variables = ", ".join(self._backend.app.mock[name].variable for name in uncalled)
            self.warnings.append(
                f"The trial job did not call the mock of: {', '.join(uncalled)}. "
                f"Unless your worker takes that address from {variables}, it calls the real service."
            )
        if len(self._instances.all) > len(self._instances.initial):
            self.notes.append(
                "Your worker cannot wait at a gate: later instances began within about a boot of their time."
            )
        return [self._new_job(due_s) for due_s in self._times_that_fit(trial)]

    def _new_job(self, due_s: float) -> ScheduledJob:
        job_id = str(uuid.uuid4())
        self._backend.planned_ids.add(job_id)
        return ScheduledJob(job_id, self._backend.app.task or "job", due_s, self._backend.fleet.name)

    async def _start_fleets(self) -> None:
        """Start one instance of each fleet alone and under guard, and only then the rest."""
        backend = self._backend
        clock = self._run.clock
        first_of_fleet: dict[str, Instance] = {}
        for instance in self._instances.initial:
            first_of_fleet.setdefault(instance.fleet.name, instance)
        for instance in first_of_fleet.values():
            began = clock.now()
            connections = backend.fetching_now() + backend.fetching_connections(instance)
            self._instances.boot(instance)
            await StartupGuard(backend, instance).watch(connections)
            self._instances.boot_s = max(self._instances.boot_s, clock.now() - began)
        for instance in self._instances.initial:
            if instance.child is None:
                self._instances.boot(instance)
        connections = sum(map(backend.fetching_connections, self._instances.initial))
        if not await wait_for(lambda: backend.fetching_now() >= connections, backend.app.start_within):
            raise backend.error(
                f"Not every instance was waiting for jobs within {backend.app.start_within:g} s. "
                "Raise app.start_within, or measure a smaller fleet."
            )

    def _times_that_fit(self, trial: TrialResult) -> list[float]:
        """When each job is due: all of the schedule, or as much of its start as the fleet can do in the time."""
        times: list[float] = self._schedule.times.tolist()
        aim_s = self._run.order.aim_s
        if aim_s is None:
            return times
        fitting = max(FEWEST_JOBS, int(aim_s / self._seconds_per_job(trial)))
        if fitting >= len(times):
            return times
        took = f"took {words.duration(trial.slot_s.total())} of slot time"
        if trial.jobs > 1:
            took = f"and the {trial.jobs - 1:,} that it enqueued {took}"
        self.notes.append(f"The trial job {took}, so only the first {fitting:,} jobs were sent.")
        self._shorten_scenario(times[:fitting])
        return times[:fitting]

    def _seconds_per_job(self, trial: TrialResult) -> float:
        """The time that the run needs for each job and its children, by its slots or by a rate limit."""
        largest = PreparedScenario(self.scenario).at_most(self._run.order.deployment)
        needs_s = [1e-6, trial.slot_s.total() / largest.slots]
        needs_s += [trial.slot_s[name] / fleet.slots for name, fleet in largest.items()]
        for name, calls in trial.calls.items():
            limits = self.scenario.downstream[name].limits
            shared = [limit for limit in limits if limit.per == "all" and not limit.meters]
            aim_s = self._run.order.aim_s or 1.0
            needs_s += [calls / (limit.per_s + limit.capacity() / aim_s) for limit in shared]
        return max(needs_s)

    def _shorten_scenario(self, times: list[float]) -> None:
        """Make the scenario that is saved with the run describe just these jobs."""
        work = self.scenario.work
        last_s = times[-1]
        if last_s == 0:
            work = work.but(backlog=len(times), arrivals=None, batches=(), duration=None)
        else:
            batches = [batch for batch in work.batches if batch.at <= last_s]
            batches = [batch.but(jobs=min(batch.jobs, len(times))) for batch in batches]
            work = work.but(batches=tuple(batches), duration=Seconds(last_s))
        self.scenario = self.scenario.but(work=work)
