"""What every part of a run shares."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from loadgen.caps import Caps
from loadgen.clock import Clock
from loadgen.control import ControlServer
from loadgen.mock.service import Service
from loadgen.processes import Processes
from loadgen.recorder import Recorder
from workerplan.experiments.order import Order


class RunContext:
    """The order, the clock, the record and the servers of one run. Any part can fail the run through it."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.scenario = order.scenario
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self.clock = Clock()
        self.recorder = Recorder(self.clock)
        self.control = ControlServer(self.fail)
        self.processes = Processes(self.fail)
        self.caps = Caps(self.scenario)
        self.services = {
            name: Service(self.scenario, name, self.clock, order.seed) for name in self.scenario.downstream
        }
        self._tasks: set[asyncio.Task[None]] = set()

    def fail(self, error: Exception) -> None:
        """End the run with this error, unless it has already failed."""
        if not self.failure.done():
            self.failure.set_result(error)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that lasts no longer than the run. If it raises, the run fails."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def cancel_tasks(self) -> None:
        """Cancel everything that `spawn` started."""
        for task in list(self._tasks):
            task.cancel()

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.fail(error)
