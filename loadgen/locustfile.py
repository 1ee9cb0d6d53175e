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
from pathlib import Path
from typing import Any, NoReturn

import gevent
from gevent.event import Event
from locust.env import Environment
from locust.stats import PERCENTILES_TO_REPORT, StatsCSV, stats_history

from loadgen.producers import Producer, producer_for
from loadgen.workers.client import Client, settings
from workerplan.files import replace_text

LOOPBACK = "127.0.0.1"
EXCHANGE_EVERY_S = 0.04
CHUNK = 200

over = Event()


class Enqueuer(locust.User):
    joined = False

    @locust.task
    def feed(self) -> None:
        if not Enqueuer.joined:  # the web UI can add users, but the schedule is the scenario's
            Enqueuer.joined = True
            gevent.spawn(self._exchange).link_exception(_crash)
        Event().wait()

    def on_stop(self) -> None:
        if not over.is_set() and self.environment.runner.state != "spawning":
            _quit(1, "The run was stopped in Locust's web UI.")

    def _exchange(self) -> None:
        desk = Client(settings()["desk"])
        part = desk.post("join")
        producer, sent = producer_for(part["producer"]), list[Any]()
        while not over.is_set():
            told = sent.copy()
            sent.clear()
            answer = desk.post("exchange", index=part["index"], sent=told)
            for errand in answer["errands"]:
                gevent.spawn(_enqueue, producer, errand["jobs"], errand["time_zero"], sent).link_exception(
                    _crash
                )
            for name, seconds, succeeded in answer["finished"]:
                self.environment.events.request.fire(
                    request_type="job",
                    name=name,
                    response_time=seconds * 1000,
                    response_length=0,
                    exception=None if succeeded else "failed for good",
                )
            if answer["over"]:
                over.set()
            over.wait(EXCHANGE_EVERY_S)


def _enqueue(producer: Producer, jobs: list[Any], time_zero: float | None, sent: list[Any]) -> None:
    """Send each job when it is due. A slow send makes later jobs late, and never drops or postpones them."""
    first = 0
    while first < len(jobs):
        due, late_s = jobs[first : first + CHUNK], None
        if time_zero is not None:
            gevent.sleep(max(0.0, time_zero + due[0][2] - time.time()))
            now_s = max(time.time() - time_zero, due[0][2])
            due = [job for job in due if job[2] <= now_s]
            # The rest of a batch waits for its first jobs, as it would behind a real cron job.
            late_s = None if first and jobs[first - 1][2] == due[0][2] else now_s - due[0][2]
        ids = producer([(job_id, name) for job_id, name, _ in due])
        sent += [(job_id, name, due_s, late_s) for job_id, (_, name, due_s) in zip(ids, due, strict=True)]
        first += len(due)
        gevent.sleep(0)


def _save_stats(environment: Environment, folder: Path) -> None:
    if (folder / "run.toml").exists():
        text = io.StringIO()
        StatsCSV(environment, PERCENTILES_TO_REPORT).requests_csv(csv.writer(text, lineterminator="\n"))
        replace_text(folder / "locust_stats.csv", text.getvalue())


def _crash(greenlet: gevent.Greenlet) -> None:
    _quit(1, traceback.format_exception_only(greenlet.exception)[-1])


def _quit(code: int, reason: str = "") -> NoReturn:
    print(reason, file=sys.stderr, flush=True)
    os._exit(code)


def main() -> None:
    given = settings()
    environment = Environment(user_classes=[Enqueuer], events=locust.events)
    runner: Any
    if given["role"] == "worker":
        runner = environment.create_worker_runner(LOOPBACK, given["master_port"])
        over.wait()
        runner._send_stats()  # a worker reports every 3 s, and has no public way to do so sooner
        runner.send_message("over")
        runner.greenlet.join(timeout=5)
        _quit(0)
    if given["role"] == "master":
        runner = environment.create_master_runner(LOOPBACK, given["master_port"])
        done: set[str] = set()

        def count_out(msg: Any, **_: object) -> None:
            done.add(msg.node_id)
            if len(done) == given["processes"]:
                over.set()

        runner.register_message("over", count_out)
        while len(runner.clients.ready) < given["processes"]:
            gevent.sleep(0.02)
    else:
        runner = environment.create_local_runner()
    if given["web_port"]:
        environment.create_web_ui(LOOPBACK, given["web_port"])
        gevent.spawn(stats_history, runner)
    runner.start(given["processes"], spawn_rate=1000)
    while not over.wait(1):
        _save_stats(environment, Path(given["folder"]))
    _save_stats(environment, Path(given["folder"]))
    runner.quit()
    _quit(0)


if __name__ == "__main__":
    main()
