"""The user's Celery worker, observed through Celery's own task events."""

import base64
import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from loadgen.app.backend import AppBackend
from loadgen.app.proxy import JobsAsMessages
from loadgen.instances.instance import Instance
from loadgen.processes import Command
from loadgen.runtimes.celery.backend import REQUIREMENT, fetched_tasks, task_id, tasks_in_redis, usable_cores
from loadgen.runtimes.redis_backend import QueuedJob, require_package
from workerplan.errors import RunError

OUTCOMES = {
    "task-succeeded": "ok",
    "task-retried": "retry",
    "task-failed": "failed",
    "task-revoked": "failed",
}
_BANNER_BROKER = re.compile(r"\.> transport:\s+(?:\S*://)(?:\S*@)?([^\s/?]*)")


class CeleryApp(AppBackend):
    """The user's Celery fleets."""

    default_queue = "celery"
    seen_if = "the worker sends task events (-E)"
    # Each of these outranks the broker that the app's own code sets. A `.env` file does not replace them.
    broker_variables = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL")
    protocol = JobsAsMessages(task_id)
    cores = usable_cores

    def check_installed(self) -> None:
        """Locust enqueues with the Celery of this Python."""
        require_package("celery", REQUIREMENT)
        super().check_installed()

    def worker_command(self, instance: Instance) -> Command:
        """The user's command, with task events turned on, and the banner that names its broker."""
        command = super().worker_command(instance)
        argv = list(command.argv)
        if "worker" in argv and any(Path(word).name == "celery" for word in argv):
            argv = [word for word in argv if word not in ("-q", "--quiet")] + ["-E"]
        return replace(command, argv=argv, on_line=lambda line: self._check_banner(instance, line))

    def task_producer(self) -> dict[str, Any]:
        """`options` are keywords of `send_task`."""
        route = self.app.options | {"name": self.app.task, "queue": self.queue}
        return {"module": f"{__package__}.producer", "transport": {}, "routes": {self.app.task: route}}

    def in_redis(self) -> Iterator[QueuedJob]:
        """Any list may be a queue that the worker reads."""
        return (job for job in tasks_in_redis(self, self.keys("*", "list"), "unacked") if job.job_id)

    def waiting_keys(self) -> list[str]:
        """The lists whose next entry is a task."""
        return [key for key in self.keys("*", "list") if task_id(self.redis.lindex(key, -1) or "")]

    async def fetched(self) -> int:
        """Prefetched tasks too."""
        return await fetched_tasks(self, "unacked")

    def remove(self, jobs: list[QueuedJob]) -> None:
        """An unacknowledged message has an entry in an index too."""
        super().remove(jobs)
        if tags := [job.member for job in jobs if job.key == "unacked"]:
            self.redis.zrem("unacked_index", *tags)

    def observe(self) -> None:
        """Subscribe to the events."""
        self._instance_of: dict[int, Instance | None] = {}
        channel = self.redis.pubsub(ignore_subscribe_messages=True)
        channel.psubscribe(f"/{self.database}.celeryev/task*")

        def events() -> Iterator[dict[str, Any]]:
            while True:
                if message := channel.get_message(timeout=1):
                    body = json.loads(base64.b64decode(json.loads(message["data"])["body"]))
                    yield from body if isinstance(body, list) else [body]

        self.relay(events(), self._on_event)

    def _check_banner(self, instance: Instance, line: str) -> None:
        """Celery names its broker before it connects, so a wrong one can be stopped before it is touched."""
        match = _BANNER_BROKER.search(line)
        if match and instance.child and not match[1].endswith(f":{urlsplit(self.worker_url).port}"):
            instance.child.kill()
            problem = f"Your worker was about to use another broker ({match[1]}), so it was ended at once."
            self.run.fail(RunError(f"{problem} {self.how_to_use_the_broker}"))

    def _on_event(self, event: dict[str, Any]) -> None:
        kind = event["type"]
        job_id = event["uuid"]
        at = event["timestamp"]
        instance = self._instance(event["pid"])
        if kind == "task-received":
            self.saw_job(job_id, event["name"], event.get("parent_id"))
        elif kind == "task-started":
            self.saw_start(job_id, instance, at)
        elif kind == "task-rejected":
            self.saw_end(job_id, instance, "retry" if event.get("requeue") else "failed", at)
        elif kind in OUTCOMES:
            self.saw_end(job_id, instance, OUTCOMES[kind], at)

    def _instance(self, pid: int) -> Instance | None:
        if pid not in self._instance_of:
            leaders = {instance.child.pid: instance for instance in self.instances if instance.child}
            with contextlib.suppress(OSError):
                self._instance_of[pid] = leaders.get(pid) or leaders.get(os.getpgid(pid))
        return self._instance_of.get(pid)


BACKEND = CeleryApp
