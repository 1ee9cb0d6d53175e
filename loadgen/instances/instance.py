"""One worker instance."""

import asyncio
from dataclasses import dataclass, field

from loadgen.processes import Child
from workerplan.scenario import FleetSpec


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
