"""What the supervisor asks of a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadgen.children import Child, Children, Command, own_command
from loadgen.clock import Clock
from loadgen.ledger import Ledger
from loadgen.order import Order
from loadgen.server import Desk
from loadgen.service import Service

SHIMS = Path(__file__).resolve().parents[1] / "workers"


@dataclass(frozen=True)
class Stage:
    """What every part of a run shares."""

    order: Order
    clock: Clock
    ledger: Ledger
    desk: Desk
    children: Children
    services: dict[str, Service]
    fail: Callable[[Exception], None]


class Backend(ABC):
    kind: str
    """Its column in the table of keys that a run cannot honour."""
    server: Child | None = None
    """The queue's own process, which has to outlive the workers."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.scenario = stage.order.scenario
        self.fleet = stage.order.fleet
        self.notes: list[str] = []

    @abstractmethod
    async def open(self) -> None:
        """Check what is needed, and bring up the queue."""

    @abstractmethod
    def worker(self, instance: str) -> Command:
        """The command for one instance."""

    @abstractmethod
    def producer(self) -> dict[str, Any]:
        """The `kind` of producer that Locust enqueues with, and its settings."""

    @abstractmethod
    async def queued(self) -> set[str]:
        """The jobs that the queue may still deliver."""

    @abstractmethod
    def cores(self, machine_cores: int) -> float:
        """The cores that one instance can really use."""

    def started(self, instance: str) -> None:
        """The instance may fetch from now on."""
        return None

    def gone(self, instance: str, cleanly: bool) -> None:
        """The instance has exited."""
        return None

    def close(self) -> None:
        """Remove whatever the run put on a broker that is not its own."""
        return None

    def shim(self, argv: Sequence[str], instance: str, settings: dict[str, Any], **env: str) -> Command:
        """A worker of ours. It boots, says `ready`, and fetches nothing until that is answered."""
        common = {"desk": self.stage.desk.url, "instance": instance, "concurrency": self.fleet.concurrency}
        return own_command(argv, common | settings, **env)
