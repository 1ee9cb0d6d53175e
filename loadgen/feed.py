"""The supervisor's side of Locust: it hands out jobs to enqueue, and says which have finished."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from loadgen.backends import Backend, Stage
from loadgen.children import Child, own_command, python
from loadgen.server import Message, free_port
from workerplan.runs.columns import escape_cell

GOODBYE_S = 10.0


class Planned(NamedTuple):
    id: str
    name: str
    due_s: float


class Feed:
    def __init__(self, stage: Stage, backend: Backend) -> None:
        self._stage, self._backend = stage, backend
        self._errands: list[list[Message]] = [[] for _ in range(stage.order.processes)]
        self._children: list[Child] = []
        self._joined = itertools.count()
        self._over = False
        self.listening: set[int] = set()
        self.unsent = 0
        self.lateness_s: list[float] = []
        stage.desk.routes |= {"join": self._join, "exchange": self._exchange}

    def start(self) -> None:
        """One process, or a master and its workers."""
        order = self._stage.order
        settings = {
            "desk": self._stage.desk.url,
            "processes": order.processes,
            "web_port": order.web_port and free_port(order.web_port),
            "master_port": free_port(),
            "folder": str(order.folder),
        }
        for role in ["local"] if order.processes == 1 else ["master", *["worker"] * order.processes]:
            command = own_command(python("loadgen.locustfile"), settings | {"role": role})
            command = replace(command, env={**command.env, **self._backend.producer().get("env", {})})
            self._children.append(self._stage.children.start("Locust", command))

    def send(self, jobs: Sequence[Planned], time_zero: float | None = None) -> None:
        """Have jobs enqueued: at once, or each when it is due after `time_zero`."""
        self.unsent += len(jobs)
        for index, errands in enumerate(self._errands):
            errands.append({"jobs": jobs[index :: len(self._errands)], "time_zero": time_zero})

    async def finish(self) -> None:
        """Let Locust hear of the last jobs and write its statistics."""
        self._over = True
        for child in self._children:
            child.may_exit = True
        await asyncio.wait([child.exited for child in self._children], timeout=GOODBYE_S)

    async def _join(self, message: Message) -> Message:
        return {"index": next(self._joined), "producer": self._backend.producer()}

    async def _exchange(self, message: Message) -> Message:
        ledger, zero = self._stage.ledger, self._stage.clock.time_zero
        self.listening.add(message["index"])
        for job_id, name, due_s, late_s in message["sent"]:
            job = ledger.job(job_id)
            job.name, job.due_s = job.name or name, due_s
            self.unsent -= 1
            if late_s is not None:
                self.lateness_s.append(late_s)
        errands, self._errands[message["index"]] = self._errands[message["index"]], []
        news, ledger.news = ledger.news, []
        finished = [
            (escape_cell(last.job.name or "job"), last.finished_at - began, last.outcome == "ok")
            for last in news
            if last.finished_at
            and (began := last.started_at if last.job.due_s is None else zero + last.job.due_s)
        ]
        return {"errands": errands, "finished": finished, "over": self._over}
