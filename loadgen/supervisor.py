"""One run, from its order to its run folder.

Before time zero the queues, Locust and the workers come up and the backlog goes in; a run that fails by then
leaves no folder. From time zero the folder is always readable, and is marked complete only at the very end.
"""

import asyncio
import gc
import itertools
from collections.abc import Callable
from typing import Any

from loadgen.app.backend import AppBackend
from loadgen.app.source import AppJobs
from loadgen.clock import wait_for
from loadgen.context import RunContext
from loadgen.feed.feed import Feed, ScheduledJob
from loadgen.instances.health import Health
from loadgen.instances.lifecycle import Instances
from loadgen.jobs.source import JobSource, ScenarioJobs
from loadgen.runtimes.gaps import as_notes
from loadgen.runtimes.registry import backends_for
from loadgen.summary import describe
from workerplan.errors import RunError
from workerplan.experiments.order import Progress
from workerplan.files import replace_text
from workerplan.scenario import dumps, shareable

TICK_S = 0.025
TICKS_PER_REPORT = 10
TICKS_PER_SAMPLE = 20
EMPTY_READINGS = 3
"""How often the queues must be seen empty, since a job on its way to a worker is briefly nowhere."""
START_WITHIN_S = 60.0
START_S_PER_INSTANCE = 2.0
START_S_PER_JOB = 0.01
LEAD_S = 0.1
"""From the order to start until time zero: long enough for Locust to hear of it."""
LEAD_S_PER_JOB = 3e-6


class Supervisor:
    """Brings a run up, watches it to its end, and cleans up."""

    def __init__(
        self, run: RunContext, on_progress: Callable[[Progress], None], on_warning: Callable[[str], None]
    ) -> None:
        self._on_warning = on_warning
        self._run = run
        self._on_progress = on_progress
        self._backend_of = backends_for(run)
        self._backends = list(dict.fromkeys(self._backend_of.values()))
        self._instances = Instances(run, self._backend_of)
        self._feed = Feed(run, self._backend_of)
        self._health = Health(run.clock, run.recorder, self._instances.all)
        self._source = self._job_source()
        self._jobs_expire = any(fleet.runtime.expires_after for fleet in run.scenario.fleets.values())
        self._scheduled = 0
        self._began = False
        self._reached_limit = False
        self._why_it_ended: list[str] = []

    async def supervise(self) -> None:
        """Carry out the order, and clean up whatever happens."""
        run = self._run
        work = run.spawn(self._work())
        try:
            ends: list[asyncio.Future[Any]] = [work, run.failure]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if run.failure.done():
                raise run.failure.result()
            work.result()
        except Exception:
            if self._began:
                self._why_it_ended = ["The run was cut short by an error, or was interrupted."]
                self._health.conclude(self._feed.lateness_s)
                run.recorder.close(None)
                self._write_info(complete=False)
            raise
        finally:
            run.cancel_tasks()
            self._instances.kill_all()
            run.processes.kill()
            try:
                for backend in self._backends:
                    await backend.close()
            finally:
                run.processes.close()

    def _job_source(self) -> JobSource:
        backend = self._backends[0]
        if isinstance(backend, AppBackend):
            return AppJobs(self._run, backend, self._instances, self._feed)
        return ScenarioJobs(self._run, self._instances, self._feed)

    async def _work(self) -> None:
        arrivals = await self._prepare()
        self._begin(arrivals)
        self._instances.begin()
        await self._watch()
        self._health.sample()
        self._health.conclude(self._feed.lateness_s)
        self._instances.kill_all()
        await self._close_record()
        await self._feed.finish()
        self._write_info(complete=True)

    async def _prepare(self) -> list[ScheduledJob]:
        """Bring everything up and enqueue the backlog. Returns the jobs that come later."""
        await self._run.control.open()
        for backend in self._backends:
            await backend.open()
        self._feed.start()
        jobs = await self._source.prepare()
        for warning in self._source.warnings:
            self._on_warning(warning)
        self._scheduled = len(jobs)
        backlog = sum(job.due_s == 0 for job in jobs)
        self._feed.send(jobs[:backlog])
        await _require(
            lambda: self._feed.ready and not self._feed.unsent,
            START_WITHIN_S + START_S_PER_JOB * backlog,
            "Locust did not enqueue the backlog",
        )
        await _require(
            self._instances.all_ready,
            START_WITHIN_S + START_S_PER_INSTANCE * len(self._instances.all),
            "The workers did not start",
        )
        return jobs[backlog:]

    def _begin(self, arrivals: list[ScheduledJob]) -> None:
        """Create the run folder, and set time zero."""
        run = self._run
        folder = run.order.folder
        gc.freeze()  # so that no collection over the whole schedule stalls the mock
        try:
            folder.mkdir(parents=True, exist_ok=True)
            run.recorder.open(folder)
        except OSError as error:
            raise RunError(f"{folder}: cannot be written: {error.strerror}.") from None
        replace_text(folder / "scenario.toml", dumps(shareable(self._source.scenario)))
        for service in run.services.values():
            service.start(self._source.largest_cost)
        self._write_info(complete=False)  # the first write is slow, and must not delay time zero
        run.clock.start(in_s=LEAD_S + LEAD_S_PER_JOB * len(arrivals))
        self._began = True
        self._write_info(complete=False)
        self._feed.send(arrivals, run.clock.time_zero)

    async def _watch(self) -> None:
        """Return when no more can happen, or at the time limit."""
        run = self._run
        empty_readings = 0
        await run.clock.until(0)
        for tick in itertools.count():
            if tick % TICKS_PER_SAMPLE == 0:
                self._health.sample()
                self._source.check()
            if tick % TICKS_PER_REPORT == 0:
                run.recorder.flush()
                self._report()
                empty_readings += 1
                if not await self._queues_look_empty():
                    empty_readings = 0
            if empty_readings >= EMPTY_READINGS or self._known_to_be_done():
                return
            if not self._feed.unsent and self._instances.none_left():
                self._why_it_ended = ["The run ended when its last instance had gone."]
                return
            if run.clock.now() >= run.order.limit_s:
                self._reached_limit = True
                self._why_it_ended = [f"The run was stopped at its time limit of {run.order.limit_s:g} s."]
                return
            await asyncio.sleep(TICK_S)

    def _idle(self) -> bool:
        return not self._feed.unsent and not self._run.recorder.running

    def _known_to_be_done(self) -> bool:
        return self._source.knows_every_job and self._idle() and self._run.recorder.all_done

    async def _queues_look_empty(self) -> bool:
        """Only the queues know of jobs that expired, that were lost with an instance, or that the user's jobs added."""
        must_ask = not self._source.knows_every_job or self._jobs_expire or self._instances.any_ended()
        if not must_ask or not self._idle():
            return False
        starts_before = self._run.recorder.starts
        return not await self._queued() and self._run.recorder.starts == starts_before

    async def _queued(self) -> set[str]:
        jobs: set[str] = set()
        for backend in self._backends:
            jobs |= await backend.queued()
        return jobs

    async def _close_record(self) -> None:
        recorder = self._run.recorder
        alive = {attempt.job.id for attempt in recorder.running}
        if not recorder.all_done:
            alive |= await self._queued()
        recorder.close(alive)
        self._report()

    def _write_info(self, complete: bool) -> None:
        notes = [*self._why_it_ended, *self._health.complaints, *self._source.warnings, *self._source.notes]
        notes += [remark for backend in self._backends for remark in backend.remarks]
        notes += as_notes(gap for backend in self._backends for gap in backend.gaps())
        info = describe(self._run, self._backend_of, self._instances, self._health, notes)
        outcome = {"complete": complete, "reached_limit": self._reached_limit}
        info.model_copy(update=outcome).write(self._run.order.folder / "run.toml")

    def _report(self) -> None:
        recorder = self._run.recorder
        progress = Progress(
            total=max(self._scheduled + recorder.children, len(recorder.jobs)),
            done=recorder.done,
            failed=recorder.failed,
            throttled=recorder.throttled,
            elapsed_s=max(0.0, self._run.clock.now()),
        )
        self._on_progress(progress)


async def _require(condition: Callable[[], bool], within_s: float, problem: str) -> None:
    if not await wait_for(condition, within_s):
        raise RunError(f"{problem} within {within_s:.0f} s. Is this machine overloaded?")
