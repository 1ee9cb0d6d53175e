"""The user's Celery worker, observed through Celery's own task events."""

import base64
import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from loadgen.backends.broker import Held, require_package
from loadgen.backends.celery import celery_cores, held_by_celery
from loadgen.children import Command
from loadgen.own.base import Own

OUTCOMES = {
    "task-succeeded": "ok",
    "task-retried": "retry",
    "task-failed": "failed",
    "task-revoked": "failed",
}


class OwnCelery(Own):
    default_queue = "celery"
    records_from = "the worker sends task events (-E)"
    cores = celery_cores

    def check_installed(self) -> None:
        require_package("celery", "celery[redis]")
        super().check_installed()

    def worker(self, instance: str) -> Command:
        command = super().worker(instance)
        is_celery = "worker" in command.argv and any(Path(word).name == "celery" for word in command.argv)
        return replace(command, argv=[*command.argv, "-E"]) if is_celery else command

    def task_producer(self) -> dict[str, Any]:
        route = self.app.options | {"name": self.app.task, "queue": self.queue}
        return {"kind": "celery", "transport": {}, "routes": {self.app.task: route}}

    def held(self) -> Iterator[Held]:
        """Any list may be a queue that the worker reads."""
        return (held for held in held_by_celery(self, self.keys("*", "list"), "unacked") if held.job_id)

    def remove(self, key: str, member: str) -> None:
        super().remove(key, member)
        if key == "unacked":
            self.redis.zrem("unacked_index", member)

    def observe(self) -> None:
        self._instance_of: dict[int, str | None] = {}
        channel = self.redis.pubsub(ignore_subscribe_messages=True)
        channel.psubscribe(f"/{self.redis.get_connection_kwargs().get('db', 0)}.celeryev/task*")

        def events() -> Iterator[dict[str, Any]]:
            while True:
                if message := channel.get_message(timeout=1):
                    body = json.loads(base64.b64decode(json.loads(message["data"])["body"]))
                    yield from body if isinstance(body, list) else [body]

        self.relay(events(), self._hear)

    def _hear(self, event: dict[str, Any]) -> None:
        kind, job_id, at, instance = (
            event["type"],
            event["uuid"],
            event["timestamp"],
            self._instance(event["pid"]),
        )
        if kind == "task-received":
            self.stage.ledger.job(job_id).name = event["name"]
        elif kind == "task-started":
            self.saw_start(job_id, instance, at)
        elif kind == "task-rejected":
            self.saw_end(job_id, instance, "retry" if event.get("requeue") else "failed", at)
        elif kind in OUTCOMES:
            self.saw_end(job_id, instance, OUTCOMES[kind], at)

    def _instance(self, pid: int) -> str | None:
        if pid not in self._instance_of:
            leaders = {instance.child.pid: instance.name for instance in self.instances if instance.child}
            with contextlib.suppress(OSError):
                self._instance_of[pid] = leaders.get(pid) or leaders.get(os.getpgid(pid))
        return self._instance_of.get(pid)


BACKEND = OwnCelery
