"""The embedded queue and worker, which need nothing installed."""

from typing import Any

from loadgen.backends.base import Backend
from loadgen.children import Command, python
from loadgen.leases import Entry, LeaseQueue
from loadgen.server import Message
from workerplan.errors import InputError


class Embedded(Backend):
    kind = "embedded"

    async def open(self) -> None:
        order, runtime = self.stage.order, self.scenario.worker.runtime
        if order.broker:
            raise InputError(f"The {runtime} runtime uses an embedded queue. Leave out the broker.")
        if runtime != "lease":
            self.notes.append(f"The embedded queue and worker stood in for {runtime}, with its settings.")
        self._queue = LeaseQueue(self.scenario, self.fleet.concurrency, self.stage.clock, order.seed)
        self.stage.desk.routes |= {"put": self._put, "next": self._next, "stop": self._stop}

    def worker(self, instance: str) -> Command:
        runtime = self.scenario.runtime
        settings = {
            "cores": self.scenario.cores,
            "cpu_slice_s": runtime.cpu_slice,
            "drains": runtime.on_stop == "drain",
            "stop_timeout_s": runtime.stop_timeout,
        }
        return self.shim(python("loadgen.workers.lease"), instance, settings)

    def producer(self) -> dict[str, Any]:
        return {"kind": "embedded", "desk": self.stage.desk.url}

    async def queued(self) -> set[str]:
        return self._queue.jobs()

    def cores(self, machine_cores: int) -> float:
        return min(self.scenario.cores, machine_cores)

    def started(self, instance: str) -> None:
        self._queue.start(instance)

    def gone(self, instance: str, cleanly: bool) -> None:
        self._queue.gone(instance, cleanly)

    async def _put(self, message: Message) -> Message:
        for job, name in message["jobs"]:
            self._queue.put(Entry(job, name))
        return {}

    async def _next(self, message: Message) -> Message:
        if done := message["done"]:
            self._queue.finish(message["instance"], done["receipt"], done.get("delay_s"))
        lease = await self._queue.take(message["instance"])
        return (
            {"receipt": lease.receipt, "job": lease.entry.job, "retries": lease.entry.retries}
            if lease
            else {}
        )

    async def _stop(self, message: Message) -> Message:
        self._queue.stop(message["instance"])
        return {}


BACKEND = Embedded
