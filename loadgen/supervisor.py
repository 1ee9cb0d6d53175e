"""One run, from an order on standard input to a run folder.

Before time zero the queue, Locust and the workers come up and the backlog goes in; a run that fails by then
leaves no folder. From time zero the folder is always readable, and is marked complete only at the very end.
Standard output carries a JSON line for each report to the parent. If the parent goes, so does the run.
"""

import asyncio
import contextlib
import gc
import itertools
import json
import os
import pickle
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import psutil

from loadgen import clock as clocks
from loadgen.backends import Stage, backend_for
from loadgen.children import Children
from loadgen.clock import Clock
from loadgen.conductor import Conductor, job_id
from loadgen.feed import Feed, Planned
from loadgen.health import Health, usable_cpus
from loadgen.instances import Instances
from loadgen.ledger import Ledger
from loadgen.order import Order
from loadgen.own.base import Own
from loadgen.server import Desk
from loadgen.service import Service
from loadgen.unhonoured import unhonoured
from workerplan.errors import InputError, RunError
from workerplan.files import replace_text
from workerplan.models.workload import schedule
from workerplan.runs.info import RunInfo
from workerplan.scenario import dumps, shareable
from workerplan.version import __version__

TICK_S = 0.025
TICKS_PER_REPORT, TICKS_PER_SAMPLE = 10, 20
QUIET_CHECKS = 3
START_WITHIN_S = 60.0
ENQUEUE_WITHIN_S = 0.01  # more for each job of the backlog
LEAD_S = 0.1  # from the order to start until time zero: long enough for Locust to hear of it


class Supervisor:
    def __init__(self, order: Order) -> None:
        self.order, scenario = order, order.scenario
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self.clock = clock = Clock()
        self.ledger = Ledger(clock)
        self.jobs = schedule(scenario, order.seed)
        job_cost = float(self.jobs.costs.max(initial=1.0))
        services = {
            name: Service(scenario, name, clock, order.seed, job_cost) for name in scenario.downstream
        }
        self.stage = Stage(
            order, clock, self.ledger, Desk(self.fail), Children(self.fail), services, self.fail
        )
        self.backend = backend_for(self.stage)
        self.instances = Instances(self.stage, self.backend)
        self.feed = Feed(self.stage, self.backend)
        self.health = Health(self.stage, self.instances.all)
        self.conductor: Conductor | None = None
        self.tasks: list[asyncio.Task[None]] = []
        self.began = self.reached_limit = False
        self.ending: list[str] = []

    def fail(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    async def run(self) -> None:
        """Carry out the order, and clean up whatever happens."""
        work = self._spawn(self._work())
        try:
            ends: list[asyncio.Future[Any]] = [work, self.failure]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if self.failure.done():
                raise self.failure.result()
            work.result()
        except Exception:
            if self.began:
                self.ending = ["The run was cut short: it was interrupted, or one of its processes crashed."]
                self.ledger.close(None)
                self._describe(complete=False)
            raise
        finally:
            for task in self.tasks:
                task.cancel()
            self.stage.children.kill(but=self.backend.server)
            try:
                self.backend.close()
            finally:
                self.stage.children.close()

    async def _work(self) -> None:
        arrivals = await self._prepare()
        self._begin(arrivals)
        timetable = self._spawn(self.instances.follow_timetable())
        await self._watch()
        timetable.cancel()
        self.health.sample()
        ending = self._facts()
        self.instances.on_gone.clear()
        for instance in self.instances.all:
            if instance.child:
                instance.child.kill()
        running = {attempt.job.id for attempt in self.ledger.running}
        all_settled = self.ledger.settled == len(self.ledger.jobs)
        self.ledger.close(() if all_settled else running | await self.backend.queued())
        self._report()
        await self.feed.finish()
        self._describe(complete=True, **ending)

    async def _prepare(self) -> list[Planned]:
        """Bring everything up and enqueue the backlog. Returns the jobs that come later."""
        scenario, backend, instances = self.order.scenario, self.backend, self.instances
        await self.stage.desk.open()
        await backend.open()
        self.feed.start()
        times = self.jobs.times.tolist()
        if isinstance(backend, Own):
            planned = [backend.new_job(due_s) for due_s in times]
            await backend.try_out(instances, self.feed)
        else:
            names = [*map(list(scenario.job).__getitem__, self.jobs.kinds)]
            planned = [Planned(job_id(index), names[index], due_s) for index, due_s in enumerate(times)]
            services, seed = self.stage.services, self.order.seed
            self.conductor = Conductor(scenario, self.jobs, services, self.ledger, self.clock, seed)
            self.stage.desk.routes |= self.conductor.routes
            instances.on_gone.append(self.conductor.instance_gone)
            for instance in instances.all:
                instances.boot(instance)
        backlog = sum(job.due_s == 0 for job in planned)
        self.feed.send(planned[:backlog])
        await self._within(
            START_WITHIN_S + ENQUEUE_WITHIN_S * backlog,
            lambda: not self.feed.unsent and len(self.feed.listening) == self.order.processes,
            "Locust did not enqueue the backlog",
        )
        await self._within(
            START_WITHIN_S + 2 * len(instances.all),
            lambda: all(instance.ready for instance in instances.all if instance.child),
            "The workers did not start",
        )
        return planned[backlog:]

    def _begin(self, arrivals: list[Planned]) -> None:
        folder = self.order.folder
        gc.freeze()  # so that no collection over the whole schedule stalls the mock
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self.ledger.open(folder)
        except OSError as error:
            raise RunError(f"{folder}: cannot be written: {error.strerror}.") from None
        replace_text(folder / "scenario.toml", dumps(shareable(self.order.scenario)))
        for service in self.stage.services.values():
            service.start()
        self._describe(complete=False)
        self.clock.start(in_s=LEAD_S + 3e-6 * len(arrivals))
        self.began = True
        self._describe(complete=False)
        self.feed.send(arrivals, self.clock.time_zero)

    async def _watch(self) -> None:
        """Return when no more can happen, or at the time limit."""
        ledger, quiet_checks, missing = self.ledger, 0, set[int]()
        spawns_jobs = isinstance(self.backend, Own)
        await self.clock.until(0)
        for tick in itertools.count():
            idle = not self.feed.unsent and not ledger.running
            if tick % TICKS_PER_SAMPLE == 0:
                self.health.sample()
                missing = self._check_processes(missing)
            if tick % TICKS_PER_REPORT == 0:
                ledger.flush()
                self._report()
                # Only the queue knows of jobs that were lost with an instance, or that other jobs added.
                # It is asked several times, since a job on its way to a worker is briefly nowhere.
                starts, must_ask = ledger.starts, spawns_jobs or self.instances.any_ended()
                quiet = idle and must_ask and not await self.backend.queued() and starts == ledger.starts
                quiet_checks = quiet_checks + 1 if quiet else 0
            if quiet_checks >= QUIET_CHECKS or (
                idle and ledger.settled == len(ledger.jobs) and not spawns_jobs
            ):
                return
            if not self.feed.unsent and self.instances.none_left():
                self.ending = ["The run ended when its last instance had gone."]
                return
            if self.clock.now() >= self.order.limit_s:
                self.reached_limit = True
                self.ending = [f"The run was stopped at its time limit of {self.order.limit_s:g} s."]
                return
            await asyncio.sleep(TICK_S)

    def _check_processes(self, missing_before: set[int]) -> set[int]:
        """A pool's child can die while its instance lives on. Its attempt would then never end."""
        missing = {
            pid for pid in (self.conductor.pids() if self.conductor else ()) if not psutil.pid_exists(pid)
        }
        if missing & missing_before:
            raise RunError("A worker's process died in the middle of a job. Is this machine out of memory?")
        return missing

    def _facts(self) -> dict[str, Any]:
        complaints = self.health.complaints(self.feed.lateness_s)
        return self.instances.record() | {"saturated": bool(complaints), "notes": complaints}

    def _describe(self, complete: bool, **facts: Any) -> None:
        order, scenario, facts = self.order, self.order.scenario, facts or self._facts()
        own_notes = [
            *self.ending,
            *facts["notes"],
            *self.backend.notes,
            *unhonoured(scenario, self.backend.kind),
        ]
        keys = {
            "instances": order.fleet.instances,
            "concurrency": order.fleet.concurrency,
            "source": "mock",
            "latency_replayed": True,
            "runtime": scenario.worker.runtime,
            "time_zero": self.clock.time_zero,
            "jobs": len(self.ledger.jobs),
            "machine_cpu": self.health.machine_cpu,
            "stolen": self.health.stolen,
            "cores": float(self.backend.cores(len(usable_cpus()))),
            "reached_limit": self.reached_limit,
            "seed": order.seed,
            "version": __version__,
        }
        notes = [*order.info.get("notes", []), *own_notes]
        keys |= facts | order.info | {"complete": complete, "notes": notes}
        RunInfo.checked(keys, "info").write(order.folder / "run.toml")

    def _report(self) -> None:
        ledger, total = self.ledger, max(len(self.jobs.times), len(self.ledger.jobs))
        _tell(progress=[total, ledger.settled, ledger.failed, ledger.throttled, max(0.0, self.clock.now())])

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.fail(error)

        self.tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(check)
        return task

    async def _within(self, seconds: float, done: Callable[[], bool], problem: str) -> None:
        if not await clocks.wait_for(done, seconds):
            raise RunError(f"{problem} within {seconds:.0f} s. Is this machine overloaded?")


def _tell(**report: object) -> None:
    with contextlib.suppress(OSError):  # the parent has gone, or is not reading
        os.write(sys.stdout.fileno(), json.dumps(report).encode() + b"\n")


async def _supervise(order: Order, parent: int) -> None:
    loop, supervisor = asyncio.get_running_loop(), Supervisor(order)

    def interrupt() -> None:
        loop.remove_reader(sys.stdin)
        supervisor.fail(RunError("The run was interrupted."))

    def check_parent() -> None:  # a fork of the parent can keep its end of the pipe open
        if os.getppid() != parent:
            interrupt()
        loop.call_later(0.5, check_parent)

    def crashed(_: object, context: dict[str, Any]) -> None:
        if "handle" in context:  # a callback of ours, not a socket's trouble
            supervisor.fail(context["exception"])

    loop.add_reader(sys.stdin, interrupt)
    loop.set_exception_handler(crashed)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, interrupt)
    check_parent()
    await supervisor.run()


def supervise() -> int:
    parent = os.getppid()
    order = Order(**pickle.load(sys.stdin.buffer))
    os.set_blocking(sys.stdout.fileno(), False)
    try:
        clocks.run(_supervise(order, parent))
    except (InputError, RunError) as error:
        _tell(error=str(error), bad_input=isinstance(error, InputError))
        return 1
    return 0
