"""The record of a run: every job, attempt and call, written to the run folder while the run goes on.

An attempt is entered when it starts, so one that is killed still gets its row. When the recorder closes, every
job that did not succeed or fail gets a last row that says whether it was lost or merely unfinished.
"""

import csv
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from loadgen.clock import Clock
from loadgen.mock.service import Call
from workerplan.runs.columns import SCHEMAS, escape_cell

# Locust's word that it enqueued a job can arrive after the job has run. Rows wait this long for it.
WRITE_AFTER_S = 0.3
TABLES = ("attempts", "calls", "resources")


@dataclass(slots=True)
class JobRecord:
    """What is known of one job so far."""

    id: str
    name: str | None = None
    due_s: float | None = None
    """When it was scheduled to be enqueued, from time zero."""
    parent_id: str | None = None
    tenant: str | None = None
    fleet: str | None = None
    """None where the run has one fleet."""
    attempts: int = 0
    last_outcome: str | None = None
    done: bool = False
    """It has succeeded, or failed for good."""


@dataclass(slots=True, eq=False)
class Attempt:
    """One row of `attempts.csv`."""

    job: JobRecord
    number: int | None
    instance: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    outcome: str = "unfinished"
    cpu_s: float | None = None
    is_last: bool = False
    """With this attempt its job succeeded, or failed for good."""


class Recorder:
    """Counts what happens, and once it is opened on a folder, writes it there."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._files: list[TextIO] = []
        self._writers: dict[str, Any] = {}
        self.reset()

    def reset(self) -> None:
        """Start from nothing, as after a trial job."""
        self.jobs: dict[str, JobRecord] = {}
        self._expected: dict[str, JobRecord] = {}
        self.children = 0
        """Of the jobs that were expected, those that another job enqueued."""
        self.running: set[Attempt] = set()
        self.starts = 0
        self.done = 0
        self.failed = 0
        self.calls = 0
        self.throttled = 0
        self.slot_s: Counter[Any] = Counter()
        """The time that finished attempts have taken, by fleet."""
        self._newly_done: list[Attempt] = []
        self._unwritten: deque[tuple[float, Attempt]] = deque()

    @property
    def all_done(self) -> bool:
        """Whether every known job has succeeded or failed for good."""
        return self.done == len(self.jobs)

    def open(self, folder: Path) -> None:
        """Create the tables in a run folder."""
        for table in TABLES:
            file = (folder / f"{table}.csv").open("x", encoding="utf-8", newline="")
            self._files.append(file)
            self._writers[table] = csv.DictWriter(file, list(SCHEMAS[table]), lineterminator="\n")
            self._writers[table].writeheader()
        self.flush()

    def expect(self, job: JobRecord) -> None:
        """Keep what is known of a job beforehand. It enters the record only once it is heard of."""
        self._expected[job.id] = job
        self.children += job.parent_id is not None

    def job(self, job_id: str) -> JobRecord:
        """The record of a job, which is made when the job is first heard of."""
        if job_id not in self.jobs:
            self.jobs[job_id] = self._expected.pop(job_id, JobRecord(job_id))
        return self.jobs[job_id]

    def start(self, job: JobRecord, instance: str | None, at: float | None) -> Attempt:
        """Enter an attempt."""
        self.starts += 1
        job.attempts += 1
        attempt = Attempt(job, job.attempts, instance, at)
        self.running.add(attempt)
        return attempt

    def end(self, attempt: Attempt, outcome: str, at: float | None, cpu_s: float | None = None) -> None:
        """End an attempt, unless it has ended already. One that was killed has no time `at`."""
        if attempt not in self.running:
            return
        self.running.remove(attempt)
        attempt.outcome = outcome
        attempt.finished_at = at
        attempt.cpu_s = cpu_s
        if at and attempt.started_at:
            self.slot_s.update({attempt.job.fleet: at - attempt.started_at})
        job = attempt.job
        if attempt.number == job.attempts:
            job.last_outcome = outcome
        if outcome in ("ok", "failed") and not job.done:
            job.done = True
            attempt.is_last = True
            self.done += 1
            self.failed += outcome == "failed"
        self._unwritten.append((self._clock.now(), attempt))

    def interrupt(self, instance: str) -> None:
        """End the attempts of an instance that has gone."""
        for attempt in list(self.running):
            if attempt.instance == instance:
                self.end(attempt, "interrupted", None)

    def call(self, attempt: Attempt | None, downstream: str, call: Call) -> None:
        """Enter a call that ends now. Without a status its caller hung up, and its end is unknown."""
        self.calls += 1
        self.throttled += call.status == "throttled"
        self._write(
            "calls",
            job_id=attempt and attempt.job.id,
            attempt=attempt and attempt.number,
            downstream=downstream,
            started_at=call.started_at,
            finished_at=call.status and self._clock.epoch(),
            status=call.status,
            cost=call.charge.total,
            waited_s=call.waited_s,
        )

    def resources(self, instance: str, cpu_s: float, rss_bytes: int) -> None:
        """Enter a sample of an instance's CPU time so far, and its memory."""
        now = self._clock.epoch()
        self._write("resources", time=now, instance=instance, cpu_s=cpu_s, rss_bytes=rss_bytes)

    def take_newly_done(self) -> list[Attempt]:
        """The last attempts of the jobs that have ended since this was last called."""
        attempts = self._newly_done
        self._newly_done = []
        return attempts

    def flush(self, older_than_s: float = WRITE_AFTER_S) -> None:
        """Write the attempts that ended at least this long ago."""
        while self._unwritten and self._unwritten[0][0] <= self._clock.now() - older_than_s:
            _, attempt = self._unwritten.popleft()
            self._write_attempt(attempt)
        for file in self._files:
            file.flush()

    def close(self, still_queued: Collection[str] | None) -> None:
        """Account for every job, given those that the queues still hold (None if they cannot be asked)."""
        cut_short = {attempt.job.id for attempt in self.running}
        for attempt in list(self.running):
            self.end(attempt, "unfinished", None)
        self.flush(0)
        for job in self.jobs.values():
            if job.done or job.id in cut_short:
                continue
            lost = still_queued is not None and job.id not in still_queued
            reads_as_lost = job.last_outcome == "interrupted"
            if lost != reads_as_lost or not job.attempts:
                self._write_attempt(Attempt(job, None, outcome="interrupted" if lost else "unfinished"))
        self._writers.clear()
        while self._files:
            self._files.pop().close()

    def _write_attempt(self, attempt: Attempt) -> None:
        job = attempt.job
        self._write(
            "attempts",
            job_id=job.id,
            job=job.name,
            attempt=attempt.number,
            instance=attempt.instance,
            enqueued_at=None if job.due_s is None else self._clock.time_zero + job.due_s,
            started_at=attempt.started_at,
            finished_at=attempt.finished_at,
            outcome=attempt.outcome,
            cpu_s=attempt.cpu_s,
            parent_id=job.parent_id,
            tenant=job.tenant,
            fleet=job.fleet,
        )
        if attempt.is_last:
            self._newly_done.append(attempt)

    def _write(self, table: str, **cells: object) -> None:
        if writer := self._writers.get(table):
            writer.writerow({column: _cell(value) for column, value in cells.items()})


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}"
    if isinstance(value, str):
        return escape_cell(value)
    return value
