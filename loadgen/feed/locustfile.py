"""Locust, in a process of its own: importing it patches the whole process.

Its one user enqueues jobs on a schedule drawn in advance, since Locust's own wait times are closed-loop.
Each finished job enters Locust's statistics, timed from the moment when it was due to be enqueued.
"""

import locust  # isort: skip

import csv
import io
import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import gevent
from gevent.event import Event
from gevent.lock import Semaphore
from locust.env import Environment
from locust.stats import PERCENTILES_TO_REPORT, StatsCSV, stats_history

from loadgen.feed.producers import producer_for
from loadgen.jobs.client import Client, settings
from workerplan.files import replace_text

LOOPBACK = "127.0.0.1"
REPORT_EVERY_S = 0.04
JOBS_PER_SEND = 200

run_over = Event()


class Job(NamedTuple):
    """A `ScheduledJob`, as it arrives from the supervisor."""

    id: str
    name: str
    due_s: float
    fleet: str


class Enqueuer:
    """Takes batches of jobs from the supervisor, enqueues them, and reports back."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._control = Client(settings()["control"])
        joined = self._control.post("join")
        self._index = joined["index"]
        self._producers = {fleet: producer_for(each) for fleet, each in joined["producers"].items()}
        self._one_at_a_time = {fleet: Semaphore() for fleet in self._producers}
        self._sent: list[tuple[str, str, float, float | None]] = []

    def run(self) -> None:
        """Work until the supervisor says that the run is over."""
        _spawn(self._take_batches)
        while not run_over.is_set():
            self._report()
            run_over.wait(REPORT_EVERY_S)

    def _report(self) -> None:
        sent = self._sent
        self._sent = []
        answer = self._control.post("report", index=self._index, sent=sent)
        for name, took_s, succeeded in answer["finished"]:
            self._environment.events.request.fire(
                request_type="job",
                name=name,
                response_time=took_s * 1000,
                response_length=0,
                exception=None if succeeded else "failed for good",
            )
        if answer["over"]:
            run_over.set()

    def _take_batches(self) -> None:
        while True:
            batch = self._control.post("batch", index=self._index)
            jobs = [Job(*fields) for fields in batch["jobs"]]
            for fleet in self._producers:
                if its_own := [job for job in jobs if job.fleet == fleet]:
                    _spawn(self._enqueue, its_own, batch["time_zero"])

    def _enqueue(self, jobs: list[Job], time_zero: float | None) -> None:
        """Send each job when it is due. A slow send makes later jobs late, and never drops or postpones them."""
        first = 0
        while first < len(jobs):
            due = jobs[first : first + JOBS_PER_SEND]
            late_s = None
            if time_zero is not None:
                due_s = due[0].due_s
                gevent.sleep(max(0.0, time_zero + due_s - time.time()))
                now_s = max(time.time() - time_zero, due_s)
                due = [job for job in due if job.due_s <= now_s]
                # The rest of a batch waits for its first jobs, as it would behind a real cron job.
                if first == 0 or jobs[first - 1].due_s != due_s:
                    late_s = now_s - due_s
            self._send(due, late_s)
            first += len(due)
            gevent.sleep(0)

    def _send(self, jobs: list[Job], late_s: float | None) -> None:
        fleet = jobs[0].fleet
        with self._one_at_a_time[fleet]:
            ids = self._producers[fleet]([(job.id, job.name) for job in jobs])
        for job_id, job in zip(ids, jobs, strict=True):
            self._sent.append((job_id, job.name, job.due_s, late_s))


class EnqueuingUser(locust.User):
    """Only the first one works: the web UI can add users, but the schedule is the scenario's."""

    enqueuing = False

    @locust.task
    def enqueue(self) -> None:
        """Start the process's one `Enqueuer`."""
        if not EnqueuingUser.enqueuing:
            EnqueuingUser.enqueuing = True
            _spawn(lambda: Enqueuer(self.environment).run())
        Event().wait()

    def on_stop(self) -> None:
        """End the run if the web UI's Stop button was pressed."""
        if not run_over.is_set() and self.environment.runner.state != "spawning":
            _quit(1, "The run was stopped in Locust's web UI.")


def _spawn(function: Callable[..., None], *arguments: object) -> None:
    """Start a greenlet whose failure ends the process."""

    def crash(greenlet: gevent.Greenlet) -> None:
        _quit(1, traceback.format_exception_only(greenlet.exception)[-1])

    gevent.spawn(function, *arguments).link_exception(crash)


def _quit(code: int, reason: str = "") -> NoReturn:
    print(reason, file=sys.stderr, flush=True)
    os._exit(code)


def _save_stats(environment: Environment, folder: Path) -> None:
    if (folder / "run.toml").exists():
        text = io.StringIO()
        StatsCSV(environment, PERCENTILES_TO_REPORT).requests_csv(csv.writer(text, lineterminator="\n"))
        replace_text(folder / "locust_stats.csv", text.getvalue())


def _serve_as_worker(environment: Environment, master_port: int) -> NoReturn:
    runner = environment.create_worker_runner(LOOPBACK, master_port)
    run_over.wait()
    runner._send_stats()  # a worker reports every 3 s, and has no public way to do so sooner
    runner.send_message("over")
    runner.greenlet.join(timeout=5)
    _quit(0)


def _start_master(environment: Environment, port: int, workers: int) -> Any:
    runner = environment.create_master_runner(LOOPBACK, port)
    finished: set[str] = set()

    def worker_finished(msg: Any, **_: object) -> None:
        finished.add(msg.node_id)
        if len(finished) == workers:
            run_over.set()

    runner.register_message("over", worker_finished)
    while len(runner.clients.ready) < workers:
        gevent.sleep(0.02)
    return runner


def main() -> None:
    """Run as Locust's only process, as its master, or as one of its workers."""
    given = settings()
    environment = Environment(user_classes=[EnqueuingUser], events=locust.events)
    if given["role"] == "worker":
        _serve_as_worker(environment, given["master_port"])
    if given["role"] == "master":
        runner = _start_master(environment, given["master_port"], given["processes"])
    else:
        runner = environment.create_local_runner()
    if given["web_port"]:
        environment.create_web_ui(LOOPBACK, given["web_port"])
        gevent.spawn(stats_history, runner)
    runner.start(given["processes"], spawn_rate=1000)
    while not run_over.wait(1):
        _save_stats(environment, Path(given["folder"]))
    _save_stats(environment, Path(given["folder"]))
    runner.quit()
    _quit(0)


if __name__ == "__main__":
    main()
