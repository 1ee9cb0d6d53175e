"""One worker instance."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from loadgen.processes import Child
from workerplan.scenario import FleetSpec


class Usage(NamedTuple):
    """What all of an instance's processes use."""

    cpu_s: float
    """Since it booted."""
    rss_bytes: int


@dataclass(eq=False)
class Instance:
    """One life of a worker process. Its times are epoch seconds, and None until they come."""

    name: str
    fleet: FleetSpec
    concurrency: int
    child: Child | None = None
    ready: bool = False
    """It has booted, and waits at its gate."""
    gate: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when it may fetch jobs."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    started_at: float | None = None
    sigterm_at: float | None = None
    sigkill_at: float | None = None
    exited_at: float | None = None
    _cpu_s_by_pid: dict[int, float] = field(default_factory=dict)  # keeps the processes that have exited

    def usage(self) -> Usage:
        """Read its processes' counters."""
        assert self.child
        rss_bytes = 0
        for process in self.child.family():
            with contextlib.suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                self._cpu_s_by_pid[process.pid] = times.user + times.system
                rss_bytes += process.memory_info().rss
        return Usage(float(sum(self._cpu_s_by_pid.values())), rss_bytes)

    @property
    def working(self) -> bool:
        """Whether it has passed its gate, and has not exited."""
        return self.gate.is_set() and not self.ended.is_set()

    @property
    def cores(self) -> float:
        """The most cores that the scenario lets it use."""
        return min(self.fleet.cores, self.concurrency)

    @property
    def recorded_fleet(self) -> str | None:
        """Its fleet's name as a run folder gives it: None for a scenario with only `[worker]`."""
        return self.fleet.table and self.fleet.name
