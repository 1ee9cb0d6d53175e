"""What the supervisor asks of a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from loadgen.context import RunContext
from loadgen.instances.instance import Instance
from loadgen.processes import Command, own_command
from loadgen.runtimes.gaps import Gap
from workerplan.scenario import FleetSpec


class Backend(ABC):
    """One fleet's queue, and the way to start its workers."""

    uses_broker = False
    """Whether it can use a Redis server that the user names."""

    def __init__(self, run: RunContext, fleet: FleetSpec) -> None:
        self.run = run
        self.scenario = run.scenario
        self.fleet = fleet
        self.size = run.order.deployment[fleet.name]
        self.remarks: list[str] = []
        """What a reader of the run should know, beside the gaps."""

    @abstractmethod
    async def open(self) -> None:
        """Check what is needed, and bring up the queue."""

    @abstractmethod
    def worker_command(self, instance: Instance) -> Command:
        """The command that starts one instance."""

    @abstractmethod
    def producer(self) -> dict[str, Any]:
        """The `module` of the producer that Locust enqueues with, and its settings."""

    @abstractmethod
    async def queued(self) -> set[str]:
        """The jobs that the queue may still deliver."""

    @abstractmethod
    async def queue_length(self) -> int:
        """What a scaler sees: the jobs that wait in the broker, without running, prefetched or delayed ones."""

    @abstractmethod
    def gaps(self) -> Iterator[Gap]:
        """The scenario's keys that this run cannot honour."""

    async def fetched(self) -> int:
        """The jobs that workers have taken and not finished."""
        return len(self.running_jobs())

    def running_jobs(self) -> set[str]:
        """The ids of the fleet's jobs that are in a slot."""
        jobs = (attempt.job for attempt in self.run.recorder.running)
        return {job.id for job in jobs if job.fleet in (None, self.fleet.name)}

    def cores(self, fleet: FleetSpec, machine_cores: int) -> float:
        """The cores that one instance can really use."""
        return 1.0

    def producer_env(self) -> dict[str, str]:
        """Variables that Locust needs for this producer."""
        return {}

    def started(self, instance: Instance) -> None:
        """The instance may fetch from now on."""
        return None

    def gone(self, instance: Instance, cleanly: bool) -> None:
        """The instance has exited."""
        return None

    async def close(self) -> None:
        """Once every process has gone, remove whatever the run put on a broker that is not its own."""
        return None

    def our_worker(
        self, argv: Sequence[str], instance: Instance, settings: dict[str, Any], **env: str
    ) -> Command:
        """A worker of ours. It boots, says `ready`, and fetches nothing until that is answered."""
        common = {
            "control": self.run.control.url,
            "instance": instance.name,
            "concurrency": instance.concurrency,
            "drains": self.fleet.runtime.on_stop == "drain",
        }
        return own_command(argv, common | settings, **env)
