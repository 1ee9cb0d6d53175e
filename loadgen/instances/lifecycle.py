"""Every fleet's processes, each living out its line of the timetable with real signals.

Our own workers all boot before time zero, replacements included, and wait at a gate. So each begins to fetch
exactly on time, and no boot competes with the run for the machine.
"""

import asyncio
import math
from collections.abc import Callable, Mapping

from loadgen.context import RunContext
from loadgen.control import Message
from loadgen.instances.instance import Instance
from loadgen.runtimes.backend import Backend
from workerplan.models.lifecycle import Life, timetable
from workerplan.scenario import FleetSpec


class Instances:
    """The instances of a run."""

    def __init__(self, run: RunContext, backend_of: Mapping[str, Backend]) -> None:
        self._run = run
        self._clock = run.clock
        self._backend_of = backend_of
        self._by_name: dict[str, Instance] = {}
        self._lives: dict[Instance, Life] = {}
        self._waits_for: dict[Instance, Instance] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._over = False
        self.all: list[Instance] = []
        self.initial: list[Instance] = []
        """Those that fetch from time zero."""
        self.on_gone: list[Callable[[str], None]] = [run.recorder.interrupt]
        """Each is called with the name of an instance that has exited."""
        self.boot_s = 0.0
        """How far ahead of its time to launch an instance that could not boot beforehand."""
        for spec in run.scenario.fleets.values():
            self._add_fleet(spec)
        run.control.handlers["ready"] = self._wait_at_gate

    def boot(self, instance: Instance) -> None:
        """Start an instance's process."""
        command = self._backend_of[instance.fleet.name].worker_command(instance)
        instance.child = self._run.processes.start(f"Worker {instance.name}", command)
        instance.child.exited.add_done_callback(lambda exited: self._gone(instance, exited.result() == 0))

    def follow_timetable(self) -> None:
        """From now on, start and stop each instance when its time comes."""
        for instance in self.all:
            self._tasks.append(self._run.spawn(self._start_on_time(instance)))
            self._tasks.append(self._run.spawn(self._stop_on_time(instance)))

    def kill_all(self) -> None:
        """End every instance, and record none of it: the run is over."""
        self._over = True
        for task in self._tasks:
            task.cancel()
        for instance in self.all:
            if instance.child:
                instance.child.kill()

    def all_ready(self) -> bool:
        """Whether every process that was started waits at its gate."""
        return all(instance.ready for instance in self.all if instance.child)

    def none_left(self) -> bool:
        """Whether every instance has gone, and none is to come."""
        return all(instance.ended.is_set() for instance in self.all)

    def any_ended(self) -> bool:
        """Whether an instance has gone, perhaps with jobs."""
        return any(instance.ended.is_set() for instance in self.all)

    def _add_fleet(self, spec: FleetSpec) -> None:
        fleet = self._run.order.deployment[spec.name]
        lives = timetable(self._run.scenario.with_one_fleet(spec.name), fleet)
        members = [self._new_instance(spec, fleet.concurrency) for _ in lives]
        self.initial += members[: fleet.instances]
        for instance, life in zip(members, lives, strict=True):
            self._lives[instance] = life
            if life.after is not None:
                self._waits_for[instance] = members[life.after]
            if life.starts_at < self._run.order.limit_s:
                self.all.append(instance)

    def _new_instance(self, spec: FleetSpec, concurrency: int) -> Instance:
        name = f"w{len(self._by_name) + 1}"
        self._by_name[name] = Instance(name, spec, concurrency)
        return self._by_name[name]

    async def _wait_at_gate(self, message: Message) -> Message:
        instance = self._by_name[message["instance"]]
        instance.ready = True
        await instance.gate.wait()
        return {}

    async def _start_on_time(self, instance: Instance) -> None:
        life = self._lives[instance]
        at = life.starts_at
        if instance in self._waits_for:
            await self._waits_for[instance].ended.wait()
            at = max(at, self._clock.now() + life.gap_s)
        if instance.child is None:
            await self._clock.until(at - self.boot_s)
            if not instance.ended.is_set():
                self.boot(instance)
        await self._clock.until(at)
        if not instance.ended.is_set():
            instance.started_at = self._clock.epoch()
            instance.gate.set()
            self._backend_of[instance.fleet.name].started(instance)

    async def _stop_on_time(self, instance: Instance) -> None:
        life = self._lives[instance]
        if life.stops_at < math.inf:
            await self._clock.until(life.stops_at)
            self._terminate(instance)
        if life.killed_at < math.inf:
            await self._clock.until(life.killed_at)
            self._kill(instance)

    def _terminate(self, instance: Instance) -> None:
        if instance.ended.is_set():
            return
        instance.sigterm_at = self._clock.epoch()
        if instance.child and instance.working:
            instance.child.terminate()
        else:
            self._end_now(instance)

    def _kill(self, instance: Instance) -> None:
        if not instance.ended.is_set():
            instance.sigkill_at = self._clock.epoch()
            self._end_now(instance)

    def _end_now(self, instance: Instance) -> None:
        if instance.child:
            instance.child.kill()
        self._gone(instance, cleanly=False)

    def _gone(self, instance: Instance, cleanly: bool) -> None:
        if instance.ended.is_set() or self._over:
            return
        instance.exited_at = self._clock.epoch()
        instance.ended.set()
        for listener in self.on_gone:
            listener(instance.name)
        self._backend_of[instance.fleet.name].gone(instance, cleanly)
