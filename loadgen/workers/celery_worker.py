"""A Celery worker whose tasks are the scenario's jobs. Celery fetches, paces, acknowledges and retries."""

import signal
import time
from typing import Any

from celery import Celery, bootsteps

from loadgen.workers.client import Client, settings
from loadgen.workers.steps import attempt

given = settings()
desk = Client(given["desk"])


class AttemptError(Exception):
    pass


class TooOldError(Exception):
    pass


class Gate(bootsteps.StartStopStep):
    """The last step of start-up before tasks are consumed."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: object) -> None:
        if not given["drains"]:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        desk.post("ready", instance=given["instance"])


def burn(seconds: float) -> None:
    """Pure Python, so under the GIL."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(500))


def perform(task: Any) -> None:
    verdict = attempt(desk, given["instance"], task.request.id, task.request.retries, burn)
    if verdict["outcome"] == "retry" and given["retry"] is None:
        raise task.retry(countdown=verdict["delay_s"])
    if verdict["outcome"] != "ok":
        raise TooOldError if verdict.get("too_old") else AttemptError


def main() -> None:
    app = Celery(broker=given["broker"])
    app.conf.update(given["config"], task_ignore_result=True, worker_enable_remote_control=False)
    app.steps["consumer"].add(Gate)
    options = {
        "max_retries": given["max_retries"],
        "autoretry_for": (AttemptError,),
        **(given["retry"] or {}),
    }
    for name, rate_limit in given["tasks"].items():
        app.task(name=name, bind=True, rate_limit=rate_limit, throws=(AttemptError, TooOldError), **options)(
            perform
        )
    app.worker_main(
        [
            "--quiet",
            "worker",
            f"--pool={given['pool']}",
            f"--concurrency={given['concurrency']}",
            f"--queues={','.join(given['queues'])}",
            f"--hostname={given['instance']}@loadgen",
            "--without-mingle",
            "--without-gossip",
            "--without-heartbeat",
        ]
    )


if __name__ == "__main__":
    main()
