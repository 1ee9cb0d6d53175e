"""The user's BullMQ worker, observed through each queue's event stream, which names no instances.

A job's id is unique only within its queue, so a job is known here by its key: `bull:QUEUE:ID`.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from loadgen.app.backend import AppBackend
from loadgen.app.proxy import JobProtocol
from loadgen.runtimes.bullmq.backend import (
    UNFINISHED_STATES,
    WAITING_STATES,
    find_packages,
    producer_settings,
)
from loadgen.runtimes.redis_backend import QueuedJob

PREFIX = "bull"
OUTCOMES = {
    "completed": "ok",
    "failed": "failed",
    "delayed": "retry",
    "waiting": "retry",
    "waiting-children": "retry",
}
KEYS_OF_A_JOB = ("", ":lock", ":logs", ":dependencies", ":processed", ":failed", ":unsuccessful")
FIND_QUEUES_EVERY_S = 0.25


class _Scripts(JobProtocol):
    """BullMQ does everything in Lua scripts, whose keys name the queue and whose replies name the job."""

    def added(self, command: list[str], reply: Any) -> list[str]:
        """Only the scripts that add a job are given the queue's counter, `id`."""
        job_id = reply[0] if isinstance(reply, list) and reply else reply
        queue = _queue_with(command, "id")
        return [f"{queue}:{job_id}"] if queue and isinstance(job_id, str) else []

    def delivered(self, command: list[str], reply: Any) -> list[str]:
        """A script that starts a job replies with the job's fields, and then its id."""
        match reply:
            case [[_, *_], str(job_id), *_] if queue := _queue_with(command, "active"):
                return [f"{queue}:{job_id}"]
        return []

    def put_back(self, redis: Any, command: list[str], reply: Any) -> None:
        """Undo the start, and return the job to the front of its queue."""
        queue = _queue_with(command, "active")
        job_id = reply[1]
        with redis.pipeline() as transaction:
            transaction.lrem(f"{queue}:active", 1, job_id)
            transaction.unlink(f"{queue}:{job_id}:lock")
            transaction.hdel(f"{queue}:{job_id}", "processedOn", "pb")
            transaction.hincrby(f"{queue}:{job_id}", "ats", -1)  # attempts started
            transaction.rpush(f"{queue}:wait", job_id)
            transaction.execute()


def _queue_with(command: list[str], suffix: str) -> str | None:
    """The queue, as `bull:NAME`, whose key of this suffix a script is given."""
    if command[0].upper() not in ("EVAL", "EVALSHA") or len(command) < 3 or not command[2].isdigit():
        return None
    keys = command[3 : 3 + int(command[2])]
    return next((key.rpartition(":")[0] for key in keys if key.endswith(f":{suffix}")), None)


class _Event(NamedTuple):
    queue: str
    entry_id: str
    fields: dict[str, str]
    parent_key: str | None


class BullMQApp(AppBackend):
    """The user's BullMQ fleets."""

    seen_if = f"the worker keeps BullMQ's default prefix, '{PREFIX}'"
    protocol = _Scripts()

    def task_producer(self) -> dict[str, Any]:
        """With the app's own BullMQ where it has one, so that both sides are of one version."""
        folder = Path(self.app.directory).absolute()
        holders = [each for each in (folder, *folder.parents) if (each / "node_modules/bullmq").is_dir()]
        packages = holders[0] if holders else find_packages()
        return producer_settings(PREFIX, self.queue, packages) | {"routes": {self.app.task: self.app.options}}

    def check_vacant(self) -> None:
        """Note the keys that are there already, since a job of ours can have the id of a finished one."""
        super().check_vacant()
        self._earlier_keys = set(self.keys(f"{PREFIX}:*"))

    def in_redis(self) -> Iterator[QueuedJob]:
        """The unfinished jobs of every queue."""
        keys = [key for key in self.keys(f"{PREFIX}:*") if _is_state(key)]
        for key, member in self.members(*keys):
            yield QueuedJob(key, member, f"{key.rpartition(':')[0]}:{member}")

    def waiting_keys(self) -> list[str]:
        """Those of `app.queue`."""
        return [f"{PREFIX}:{self.queue}:{state}" for state in WAITING_STATES]

    def recorded_id(self, job_id: str) -> str:
        """The plain id for a job of `app.queue`, and `QUEUE:ID` for any other."""
        return job_id.removeprefix(f"{PREFIX}:").removeprefix(f"{self.queue}:")

    def clean(self) -> None:
        """Remove the run's jobs, finished or not."""
        super().clean()
        ours = self.ours() - self._earlier_keys
        self.delete(job + suffix for job in ours for suffix in KEYS_OF_A_JOB)
        with self.redis.pipeline(transaction=False) as pipeline:
            for job in ours:
                prefix, queue, job_id = job.split(":", 2)
                pipeline.zrem(f"{prefix}:{queue}:completed", job_id)
                pipeline.zrem(f"{prefix}:{queue}:failed", job_id)
            pipeline.execute()

    def observe(self) -> None:
        """Follow the streams from now on."""
        seconds, microseconds = self.redis.time()
        self._redis_ahead_s = 0.0
        if not self.private:
            self._redis_ahead_s = seconds + microseconds / 1e6 - self.run.clock.epoch()
        self.relay(self._events(after=f"{seconds * 1000 + microseconds // 1000}-0"), self._on_event)

    def _events(self, after: str) -> Iterator[_Event]:
        """The events of every queue, including those that jobs create."""
        read_up_to = {f"{PREFIX}:{self.queue}:events": after}
        look_again_at = 0.0
        while True:
            if time.monotonic() >= look_again_at:
                began = time.monotonic()
                read_up_to = dict.fromkeys(self.keys(f"{PREFIX}:*:events", "stream"), after) | read_up_to
                look_again_at = time.monotonic() + max(FIND_QUEUES_EVERY_S, 20 * (time.monotonic() - began))
            for stream, entries in self.redis.xread(read_up_to, block=int(FIND_QUEUES_EVERY_S * 1000)) or ():
                read_up_to[stream] = entries[-1][0]
                queue = stream.removesuffix(":events")
                for entry_id, fields in entries:
                    yield _Event(queue, entry_id, fields, self._parent_key(queue, fields))

    def _parent_key(self, queue: str, fields: dict[str, str]) -> str | None:
        """The job that a new job was added for, with the option `parent`."""
        if fields["event"] != "added" or fields["jobId"] in self.planned_ids:
            return None
        parent_key: str | None = self.redis.hget(f"{queue}:{fields['jobId']}", "parentKey")
        return parent_key

    def _on_event(self, event: _Event) -> None:
        # An entry's id begins with the time on Redis's clock, in milliseconds, rounded down.
        at = (int(event.entry_id.partition("-")[0]) + 0.5) / 1000 - self._redis_ahead_s
        kind = event.fields["event"]
        job_id = self.recorded_id(f"{event.queue}:{event.fields.get('jobId', '')}")
        instance = self.instances[0] if len(self.instances) == 1 else None
        if kind == "added":
            self.saw_job(job_id, event.fields["name"], self._enqueued_by(event))
        elif kind == "active":
            self.saw_start(job_id, instance, at)
        elif kind == "waiting" and event.fields.get("prev") == "active" and self._stalled(event):
            self.saw_end(job_id, instance, "interrupted", None)
        elif kind in OUTCOMES:
            self.saw_end(job_id, instance, OUTCOMES[kind], at)

    def _enqueued_by(self, event: _Event) -> str | None:
        """The `parent` of a flow that was added whole has not run yet, so it did not enqueue this job."""
        if event.parent_key is None:
            return None
        parent = self.run.recorder.jobs.get(self.recorded_id(event.parent_key))
        return parent.id if parent and parent.attempts else None

    def _stalled(self, event: _Event) -> bool:
        """A stalled job goes back to waiting as a retry does. Only the next event tells them apart."""
        following = self.redis.xrange(f"{event.queue}:events", event.entry_id, count=2)[1:]
        job_id = event.fields["jobId"]
        return any(fields["event"] == "stalled" and fields["jobId"] == job_id for _, fields in following)


def _is_state(key: str) -> bool:
    return key.count(":") == 2 and key.rpartition(":")[2] in UNFINISHED_STATES


BACKEND = BullMQApp
