"""The fleet's processes, each living out its line of the timetable with real signals.

Our own workers all boot before time zero, replacements included, and wait at a gate. So each begins to fetch
exactly on time, and no boot competes with the run for the machine.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from loadgen.backends import Backend, Stage
from loadgen.children import Child
from loadgen.server import Message
from workerplan.models.lifecycle import Life, timetable


@dataclass
class Instance:
    name: str
    life: Life
    child: Child | None = None
    ready: bool = False
    gate: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    times: dict[str, float] = field(default_factory=dict)
    """Epoch seconds of `started_at`, `sigterm_at`, `sigkill_at` and `exited_at`."""

    @property
    def working(self) -> bool:
        return self.gate.is_set() and not self.ended.is_set()


class Instances:
    def __init__(self, stage: Stage, backend: Backend) -> None:
        self._stage, self._backend, self._clock = stage, backend, stage.clock
        lives = timetable(stage.order.scenario, stage.order.fleet)
        self._by_name = {f"w{n}": Instance(f"w{n}", life) for n, life in enumerate(lives, start=1)}
        self._timetable = list(self._by_name.values())
        self.all = [instance for instance in self._timetable if instance.life.starts_at < stage.order.limit_s]
        self.first = self.all[: stage.order.fleet.instances]
        self.on_gone: list[Callable[[str], None]] = [stage.ledger.interrupt]
        self.boot_s = 0.0
        """How far ahead of its time to launch an instance that could not boot beforehand."""
        stage.desk.routes["ready"] = self._ready

    def boot(self, instance: Instance) -> None:
        command = self._backend.worker(instance.name)
        instance.child = self._stage.children.start(f"Worker {instance.name}", command)
        instance.child.exited.add_done_callback(lambda exited: self._gone(instance, exited.result() == 0))

    async def follow_timetable(self) -> None:
        await asyncio.gather(*(act(instance) for instance in self.all for act in (self._start, self._stop)))

    def none_left(self) -> bool:
        return all(instance.ended.is_set() for instance in self.all)

    def any_ended(self) -> bool:
        return any(instance.ended.is_set() for instance in self.all)

    def record(self) -> dict[str, list[dict[str, Any]]]:
        """For `run.toml`: the moments at which attempts can have been cut off, and each instance's life."""
        lived = [instance for instance in self.all if "started_at" in instance.times]
        ends = [
            {"kind": "kill" if "sigkill_at" in times else "exit", "time": at, "instance": name}
            for name, times in ((instance.name, instance.times) for instance in lived)
            if (at := times.get("sigkill_at") or times.get("exited_at"))
        ]
        return {
            "events": sorted(ends, key=lambda event: event["time"]),
            "lives": [{"instance": instance.name, **instance.times} for instance in lived],
        }

    async def _ready(self, message: Message) -> Message:
        instance = self._by_name[message["instance"]]
        instance.ready = True
        await instance.gate.wait()
        return {}

    async def _start(self, instance: Instance) -> None:
        life, at = instance.life, instance.life.starts_at
        if life.after is not None:
            await self._timetable[life.after].ended.wait()
            at = max(at, self._clock.now() + life.gap_s)
        if instance.child is None:
            await self._clock.until(at - self.boot_s)
            if not instance.ended.is_set():
                self.boot(instance)
        await self._clock.until(at)
        if not instance.ended.is_set():
            instance.times["started_at"] = self._clock.epoch()
            instance.gate.set()
            self._backend.started(instance.name)

    async def _stop(self, instance: Instance) -> None:
        for signal, at in (("sigterm", instance.life.stops_at), ("sigkill", instance.life.killed_at)):
            if at == math.inf:
                continue
            await self._clock.until(at)
            if instance.ended.is_set():
                return
            instance.times[f"{signal}_at"] = self._clock.epoch()
            if instance.child and instance.working and signal == "sigterm":
                instance.child.terminate()
            else:
                if instance.child:
                    instance.child.kill()
                self._gone(instance, cleanly=False)

    def _gone(self, instance: Instance, cleanly: bool) -> None:
        if not instance.ended.is_set():
            instance.times["exited_at"] = self._clock.epoch()
            instance.ended.set()
            for listener in self.on_gone:
                listener(instance.name)
            self._backend.gone(instance.name, cleanly)
