"""The user's Sidekiq worker, observed through its log. Lines are timed as they arrive."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from loadgen.app.backend import AppBackend
from loadgen.app.proxy import JobsAsMessages
from loadgen.instances.instance import Instance
from loadgen.processes import Command
from loadgen.runtimes.redis_backend import QueuedJob
from loadgen.runtimes.sidekiq.backend import jid, jobs_in_redis

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MESSAGE = re.compile(r'(?:: |"msg":")(start|done|fail)(?:"|\s*$)')
_JID = re.compile(r'jid(?:=|":")([\w-]+)')
_CLASS = re.compile(r'class(?:=|":")(\w+(?:::\w+)*)')


class SidekiqApp(AppBackend):
    """The user's Sidekiq fleets."""

    default_queue = "default"
    seen_if = "the worker logs to standard output at level INFO"
    broker_variables = ("REDIS_URL",)  # what Sidekiq reads, unless the app's own code says otherwise
    protocol = JobsAsMessages(jid)

    def worker_command(self, instance: Instance) -> Command:
        """The user's command, with an ear on its output."""
        return replace(super().worker_command(instance), on_line=lambda line: self._on_line(instance, line))

    def task_producer(self) -> dict[str, Any]:
        """`options` are keys of the job's hash."""
        route = self.app.options | {"class": self.app.task, "queue": self.queue}
        return {"module": f"{__package__}.producer", "routes": {self.app.task: route}}

    def fetching_connections(self, instance: Instance) -> int:
        """Each thread fetches for itself."""
        return instance.concurrency

    def in_redis(self) -> Iterator[QueuedJob]:
        """The jobs of every queue."""
        return jobs_in_redis(self, "*")

    def waiting_keys(self) -> list[str]:
        """Every queue."""
        return self.keys("queue:*")

    def clean(self) -> None:
        """Also remove the run's jobs that failed for good."""
        super().clean()
        ours = self.ours()
        dead = [QueuedJob(key, message, jid(message)) for key, message in self.members("dead")]
        self.remove([job for job in dead if job.job_id in ours])

    def _on_line(self, instance: Instance, line: str) -> None:
        at = self.run.clock.epoch()
        line = _COLOUR.sub("", line)
        message = _MESSAGE.search(line)
        job_id = _JID.search(line)
        if not (message and job_id):
            return
        if message[1] == "start":
            if name := _CLASS.search(line):
                self.saw_job(job_id[1], name[1], parent_id=None)
            self.saw_start(job_id[1], instance, at)
        elif message[1] == "done":
            self.saw_end(job_id[1], instance, "ok", at)
        else:
            self.saw_end(job_id[1], instance, self._outcome_of_failure(job_id[1], instance), at)

    def _outcome_of_failure(self, job_id: str, instance: Instance) -> str:
        """By the time that it logs "fail", Sidekiq has put a job that will run again in its retry set."""
        if self._is_in("retry", job_id):
            return "retry"
        if instance.sigterm_at and not self._is_in("dead", job_id):
            return "interrupted"
        return "failed"

    def _is_in(self, sorted_set: str, job_id: str) -> bool:
        return any(self.redis.zscan_iter(sorted_set, f"*{job_id}*", count=1000))


BACKEND = SidekiqApp
