"""The record of a run: every job, attempt and call, written to the run folder while the run goes on.

An attempt is entered when it starts, so one that is killed still gets its row. When the ledger closes, every
job that did not succeed or fail gets a last row that says whether it was lost or merely unfinished.
"""

import csv
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from loadgen.clock import Clock
from loadgen.service import Call
from workerplan.runs.columns import SCHEMAS, escape_cell

# Locust's word that it enqueued a job can arrive after the job has run. Rows wait this long for it.
SETTLE_S = 0.3


@dataclass(slots=True)
class Job:
    id: str
    name: str | None = None
    due_s: float | None = None
    """When it was scheduled to be enqueued, from time zero."""
    attempts: int = 0
    last_outcome: str | None = None
    settled: bool = False


@dataclass(slots=True, eq=False)
class Attempt:
    job: Job
    number: int | None
    instance: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    outcome: str = "unfinished"
    cpu_s: float | None = None
    settles: bool = False


class Ledger:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._files: list[TextIO] = []
        self._writers: dict[str, Any] = {}
        self.forget()

    def forget(self) -> None:
        """Start from nothing, as after a trial job."""
        self.jobs: dict[str, Job] = {}
        self.running: set[Attempt] = set()
        self.starts = self.settled = self.failed = self.calls = self.throttled = 0
        self.news: list[Attempt] = []
        """Attempts that settled a job, until Locust is told of them."""
        self._unwritten: deque[tuple[float, Attempt]] = deque()

    def open(self, folder: Path) -> None:
        for table in ("attempts", "calls", "resources"):
            self._files.append((folder / f"{table}.csv").open("x", encoding="utf-8", newline=""))
            self._writers[table] = csv.writer(self._files[-1], lineterminator="\n")
            self._writers[table].writerow(SCHEMAS[table])
        self.flush()

    def job(self, job_id: str) -> Job:
        if job_id not in self.jobs:
            self.jobs[job_id] = Job(job_id)
        return self.jobs[job_id]

    def start(self, job: Job, instance: str | None, at: float) -> Attempt:
        self.starts += 1
        job.attempts += 1
        attempt = Attempt(job, job.attempts, instance, at)
        self.running.add(attempt)
        return attempt

    def end(self, attempt: Attempt, outcome: str, at: float | None, cpu_s: float | None = None) -> None:
        if attempt not in self.running:
            return
        self.running.remove(attempt)
        job = attempt.job
        attempt.outcome, attempt.finished_at, attempt.cpu_s = outcome, at, cpu_s
        if attempt.number == job.attempts:
            job.last_outcome = outcome
        if outcome in ("ok", "failed") and not job.settled:
            job.settled = attempt.settles = True
            self.settled += 1
            self.failed += outcome == "failed"
        self._unwritten.append((self._clock.now(), attempt))

    def interrupt(self, instance: str) -> None:
        for attempt in [attempt for attempt in self.running if attempt.instance == instance]:
            self.end(attempt, "interrupted", None)

    def call(self, attempt: Attempt | None, downstream: str, call: Call) -> None:
        """A call that ends now. Without a status its caller hung up, and its end is unknown."""
        self.calls += 1
        self.throttled += call.status == "throttled"
        who = (attempt.job.id, attempt.number) if attempt else (None, None)
        times = call.started_at, self._clock.epoch() if call.status else None
        self.write("calls", *who, downstream, *times, call.status, call.cost, call.waited_s)

    def write(self, table: str, *cells: object) -> None:
        if writer := self._writers.get(table):
            writer.writerow(map(_cell, cells))

    def flush(self, settle_s: float = SETTLE_S) -> None:
        while self._unwritten and self._unwritten[0][0] <= self._clock.now() - settle_s:
            self._write_attempt(self._unwritten.popleft()[1])
        for file in self._files:
            file.flush()

    def close(self, still_queued: Collection[str] | None) -> None:
        """Account for every job, given those that the queue still holds (None if it cannot be asked)."""
        cut_short = {attempt.job.id for attempt in self.running}
        for attempt in list(self.running):
            self.end(attempt, "unfinished", None)
        self.flush(0)
        for job in self.jobs.values():
            if job.settled or job.id in cut_short:
                continue
            lost = still_queued is not None and job.id not in still_queued
            if lost != (job.last_outcome == "interrupted") or not job.attempts:
                self._write_attempt(Attempt(job, None, outcome="interrupted" if lost else "unfinished"))
        self._writers.clear()
        while self._files:
            self._files.pop().close()

    def _write_attempt(self, attempt: Attempt) -> None:
        job = attempt.job
        enqueued_at = None if job.due_s is None else self._clock.time_zero + job.due_s
        times = enqueued_at, attempt.started_at, attempt.finished_at
        who = job.id, job.name, attempt.number, attempt.instance
        self.write("attempts", *who, *times, attempt.outcome, attempt.cpu_s)
        if attempt.settles:
            self.news.append(attempt)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}"
    return escape_cell(value) if isinstance(value, str) else value
