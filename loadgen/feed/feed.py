"""The supervisor's side of Locust: it hands out jobs to enqueue, and says which have finished."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from loadgen.context import RunContext
from loadgen.control import Message
from loadgen.network import free_port
from loadgen.processes import Child, own_command, python
from loadgen.recorder import Attempt
from loadgen.runtimes.backend import Backend
from workerplan.runs.columns import escape_cell

FINISH_WITHIN_S = 10.0


class ScheduledJob(NamedTuple):
    """A job for Locust to enqueue."""

    id: str
    name: str
    due_s: float
    fleet: str


class Feed:
    """Locust's processes, and the jobs on their way through them."""

    def __init__(self, run: RunContext, backend_of: Mapping[str, Backend]) -> None:
        self.unsent = 0
        """Jobs that Locust has yet to enqueue."""
        self.lateness_s: list[float] = []
        """How late each arrival was enqueued."""
        self._run = run
        self._backend_of = backend_of
        self._batches: list[asyncio.Queue[Message]] = [asyncio.Queue() for _ in range(run.order.processes)]
        self._children: list[Child] = []
        self._joined = itertools.count()
        self._reporting: set[int] = set()
        self._over = False
        run.control.handlers |= {"join": self._join, "batch": self._next_batch, "report": self._report}

    @property
    def ready(self) -> bool:
        """Whether every Locust process is connected to its queues."""
        return len(self._reporting) == len(self._batches)

    def start(self) -> None:
        """Start one process, or a master and its workers."""
        order = self._run.order
        settings = {
            "control": self._run.control.url,
            "processes": order.processes,
            "web_port": order.web_port and free_port(order.web_port),
            "master_port": free_port(),
            "folder": str(order.folder),
        }
        roles = ["local"]
        if order.processes > 1:
            roles = ["master"] + ["worker"] * order.processes
        for role in roles:
            command = own_command(python("loadgen.feed.locustfile"), settings | {"role": role})
            for backend in self._backend_of.values():
                command = replace(command, env={**command.env, **backend.producer_env()})
            self._children.append(self._run.processes.start("Locust", command))

    def send(self, jobs: Sequence[ScheduledJob], time_zero: float | None = None) -> None:
        """Have jobs enqueued: at once, or each when it is due after `time_zero`."""
        self.unsent += len(jobs)
        for index, batches in enumerate(self._batches):
            if share := jobs[index :: len(self._batches)]:
                batches.put_nowait({"jobs": share, "time_zero": time_zero})

    async def finish(self) -> None:
        """Let Locust hear of the last jobs and write its statistics."""
        self._over = True
        for child in self._children:
            child.may_exit = True
        await asyncio.wait([child.exited for child in self._children], timeout=FINISH_WITHIN_S)

    async def _join(self, message: Message) -> Message:
        producers = {fleet: backend.producer() for fleet, backend in self._backend_of.items()}
        return {"index": next(self._joined), "producers": producers}

    async def _next_batch(self, message: Message) -> Message:
        return await self._batches[message["index"]].get()

    async def _report(self, message: Message) -> Message:
        """Hear which jobs a process has enqueued, and tell it of finished ones for its statistics."""
        recorder = self._run.recorder
        self._reporting.add(message["index"])
        for job_id, name, due_s, late_s in message["sent"]:
            job = recorder.job(job_id)
            job.name = job.name or name
            job.due_s = due_s
            self.unsent -= 1
            if late_s is not None:
                self.lateness_s.append(late_s)
        finished = [self._as_request(attempt) for attempt in recorder.take_newly_done()]
        return {"finished": finished, "over": self._over}

    def _as_request(self, last: Attempt) -> tuple[str, float, bool]:
        """An ended job's name, its time from when it was due, and whether it succeeded."""
        began = last.started_at
        if last.job.due_s is not None:
            began = self._run.clock.time_zero + last.job.due_s
        took_s = 0.0
        if began and last.finished_at:
            took_s = last.finished_at - began
        return escape_cell(last.job.name or "job"), took_s, last.outcome == "ok"
