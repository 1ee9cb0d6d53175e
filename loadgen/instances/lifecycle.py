"""Every fleet's processes, each living out its `Life` with real signals.

`workerplan.models.lifecycle` sets the times, as it does for the simulator. Our own workers boot before time
zero, spares included, and wait at a gate. So each begins to fetch exactly on time, and no boot competes with
the run for the machine.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from loadgen.clock import wait_for
from loadgen.context import RunContext
from loadgen.control import Message
from loadgen.instances.autoscaler import Autoscaler
from loadgen.instances.instance import Instance
from loadgen.runtimes.backend import Backend
from workerplan.experiments.order import instances_to_boot
from workerplan.models import lifecycle
from workerplan.models.lifecycle import Change, Life, Roster
from workerplan.runs.info import ReplicaCount
from workerplan.scenario import FleetSpec


@dataclass
class _Fleet:
    spec: FleetSpec
    concurrency: int
    roster: Roster
    changes: deque[Change]
    """The events that are still to come."""
    spares: deque[Instance] = field(default_factory=deque)
    launched: list[Instance] = field(default_factory=list)
    """One for each of the roster's lives, whose records a real run never uses twice."""
    stopping: set[Instance] = field(default_factory=set)


class Instances:
    """The instances of a run."""

    def __init__(self, run: RunContext, backend_of: Mapping[str, Backend]) -> None:
        self._run = run
        self._clock = run.clock
        self._backend_of = backend_of
        self._by_name: dict[str, Instance] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._over = False
        self._boots_ahead = False
        self.all: list[Instance] = []
        self.initial: list[Instance] = []
        """Those that fetch from time zero."""
        self.replica_counts: list[ReplicaCount] = []
        self.on_gone: list[Callable[[str], None]] = [run.recorder.interrupt]
        """Each is called with the name of an instance that has exited."""
        self.boot_s = 0.0
        """How far ahead of its time to launch an instance that could not boot beforehand."""
        self._fleets = {name: self._new_fleet(spec) for name, spec in run.scenario.fleets.items()}
        run.control.handlers["ready"] = self._wait_at_gate

    def boot(self, instance: Instance) -> None:
        """Start an instance's process."""
        command = self._backend_of[instance.fleet.name].worker_command(instance)
        instance.child = self._run.processes.start(f"Worker {instance.name}", command)
        instance.child.exited.add_done_callback(lambda exited: self._gone(instance, exited.result() == 0))

    def boot_ahead(self) -> None:
        """Start every instance that the run may need. Only for workers that wait at a gate."""
        self._boots_ahead = True
        for instance in self.all:
            self.boot(instance)

    def begin(self) -> None:
        """From now on, carry out each fleet's events and its scaler's decisions."""
        for fleet in self._fleets.values():
            self._follow_roster(fleet, 0.0)
            self._spawn(self._apply_events(fleet))
            if fleet.spec.worker.autoscale:
                self._spawn(self._autoscale(fleet))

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
        fleets = self._fleets.values()
        if any(fleet.changes or fleet.spec.worker.autoscale for fleet in fleets):
            return False
        return all(instance.ended.is_set() for fleet in fleets for instance in fleet.launched)

    def any_ended(self) -> bool:
        """Whether an instance has gone, perhaps with jobs."""
        return any(instance.ended.is_set() for instance in self.all)

    def _new_fleet(self, spec: FleetSpec) -> _Fleet:
        run = self._run
        size = run.order.deployment[spec.name]
        roster = lifecycle.roster_for(spec, size.instances, size.instances)
        fleet = _Fleet(spec, size.concurrency, roster, deque(lifecycle.changes_of(run.scenario, spec)))
        for _ in range(instances_to_boot(run.scenario, spec, size.instances, run.order.limit_s)):
            self._add_spare(fleet)
        self.initial += list(fleet.spares)[: size.instances]
        return fleet

    def _add_spare(self, fleet: _Fleet) -> None:
        instance = Instance(f"w{len(self.all) + 1}", fleet.spec, fleet.concurrency)
        self.all.append(instance)
        self._by_name[instance.name] = instance
        fleet.spares.append(instance)
        if self._boots_ahead:
            self.boot(instance)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(self._run.spawn(work))

    async def _wait_at_gate(self, message: Message) -> Message:
        instance = self._by_name[message["instance"]]
        instance.ready = True
        await instance.gate.wait()
        return {}

    async def _apply_events(self, fleet: _Fleet) -> None:
        while fleet.changes:
            change = fleet.changes[0]
            await self._clock.until(change.at)
            _make_room(fleet.roster, max(change.instances, lifecycle.replicas(fleet.roster)))
            lifecycle.apply_change(fleet.roster, change, change.at)
            self._follow_roster(fleet, change.at)
            fleet.changes.popleft()

    async def _autoscale(self, fleet: _Fleet) -> None:
        scaler = Autoscaler(self._run, self._backend_of[fleet.spec.name], fleet.spec, fleet.launched)
        while True:
            wanted = await scaler.next_decision(fleet.roster)
            now = self._clock.now()
            _make_room(fleet.roster, wanted)
            lifecycle.resize(fleet.roster, wanted, now)
            self._follow_roster(fleet, now)

    def _follow_roster(self, fleet: _Fleet, now: float) -> None:
        """Act on the times that an event or a scaler has just set."""
        lives = fleet.roster.lives[: fleet.roster.launched]
        for life in lives[len(fleet.launched) :]:
            if not fleet.spares:
                self._add_spare(fleet)
            fleet.launched.append(fleet.spares.popleft())
            self._spawn(self._start_on_time(fleet.launched[-1], life, fleet))
        for instance, life in zip(fleet.launched, lives, strict=True):
            if not lifecycle.is_current(life) and instance not in fleet.stopping:
                fleet.stopping.add(instance)
                self._spawn(self._stop_on_time(instance, life))
        if fleet.spec.worker.autoscale:
            self._note_replicas(fleet, now)

    def _note_replicas(self, fleet: _Fleet, now: float) -> None:
        name = fleet.spec.table and fleet.spec.name
        count = lifecycle.replicas(fleet.roster)
        earlier = [each.count for each in self.replica_counts if each.fleet == name]
        if earlier[-1:] != [count]:
            self.replica_counts.append(
                ReplicaCount(time=self._clock.time_zero + now, count=count, fleet=name)
            )

    async def _start_on_time(self, instance: Instance, life: Life, fleet: _Fleet) -> None:
        at = life.starts_at
        if life.after != lifecycle.NOBODY:
            await fleet.launched[life.after].ended.wait()
            at = max(at, self._clock.now() + life.gap_s)
        if instance.child is None:
            await self._clock.until(at - self.boot_s)
            if not instance.ended.is_set():
                self.boot(instance)
        await self._clock.until(at)
        if self._boots_ahead:
            await wait_for(lambda: instance.ready or instance.ended.is_set(), math.inf)
        if not instance.ended.is_set():
            instance.started_at = self._clock.epoch()
            instance.gate.set()
            self._backend_of[instance.fleet.name].started(instance)

    async def _stop_on_time(self, instance: Instance, life: Life) -> None:
        if life.stops_at < math.inf:
            await self._clock.until(life.stops_at)
            self._terminate(instance)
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
        if instance.ended.is_set() or self._over or self._run.failure.done():
            return
        instance.exited_at = self._clock.epoch()
        instance.ended.set()
        for listener in self.on_gone:
            listener(instance.name)
        self._backend_of[instance.fleet.name].gone(instance, cleanly)
        self._replace_spare(self._fleets[instance.fleet.name])

    def _replace_spare(self, fleet: _Fleet) -> None:
        """A scaler can grow back to its maximum at any time."""
        autoscale = fleet.spec.worker.autoscale
        if autoscale and len(fleet.spares) + lifecycle.replicas(fleet.roster) < (autoscale.max or 0):
            self._add_spare(fleet)


def _make_room(roster: Roster, launches: int) -> None:
    """See that the roster has unused records for this many more instances."""
    roster.lives += [Life() for _ in range(roster.launched + launches + 1 - len(roster.lives))]
