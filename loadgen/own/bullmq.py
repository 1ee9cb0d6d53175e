"""The user's BullMQ worker, observed through the queue's event stream, which names no instances."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadgen.backends.broker import Held
from loadgen.backends.bullmq import STATES, bullmq_producer, packages
from loadgen.own.base import Own

PREFIX = "bull"
OUTCOMES = {"completed": "ok", "failed": "failed", "delayed": "retry", "waiting": "retry"}


class OwnBullMQ(Own):
    records_from = f"the worker keeps BullMQ's default prefix, '{PREFIX}'"

    def task_producer(self) -> dict[str, Any]:
        """With the app's own BullMQ where it has one, so that both sides are of one version."""
        folder = Path(self.app.directory).absolute()
        own = next(
            (each for each in (folder, *folder.parents) if (each / "node_modules/bullmq").is_dir()), None
        )
        return bullmq_producer(self.url, PREFIX, self.queue, own or packages()) | {
            "routes": {self.app.task: self.app.options}
        }

    def held(self) -> Iterator[Held]:
        keys = [key for key in self.keys(f"{PREFIX}:*") if key.rpartition(":")[2] in STATES]
        return (Held(key, member, member) for key, member in self.members(*keys))

    def clean(self) -> None:
        super().clean()
        pipeline = self.redis.pipeline(transaction=False)
        for job_id in self.ours():
            pipeline.unlink(f"{PREFIX}:{self.queue}:{job_id}", f"{PREFIX}:{self.queue}:{job_id}:lock")
            for state in ("completed", "failed"):
                pipeline.zrem(f"{PREFIX}:{self.queue}:{state}", job_id)
        pipeline.execute()

    def observe(self) -> None:
        stream = f"{PREFIX}:{self.queue}:events"
        newest = self.redis.xrevrange(stream, count=1)
        seconds, microseconds = self.redis.time()
        self._ahead_s = 0.0 if self.server else seconds + microseconds / 1e6 - self.stage.clock.epoch()

        def events(after: str) -> Iterator[tuple[str, dict[str, str]]]:
            while True:
                for _, entries in self.redis.xread({stream: after}, block=1000) or ():
                    after = entries[-1][0]
                    yield from entries

        self.relay(events(newest[0][0] if newest else "0"), self._hear)

    def _hear(self, entry: tuple[str, dict[str, str]]) -> None:
        """An entry's id begins with the time on Redis's clock, in milliseconds, rounded down."""
        at = (int(entry[0].partition("-")[0]) + 0.5) / 1000 - self._ahead_s
        kind, job_id = entry[1]["event"], entry[1].get("jobId", "")
        instance = self.instances[0].name if len(self.instances) == 1 else None
        if kind == "added":
            self.stage.ledger.job(job_id).name = entry[1]["name"]
        elif kind == "active":
            self.saw_start(job_id, instance, at)
        elif kind == "waiting" and entry[1].get("prev") == "active" and self._stalled(entry[0], job_id):
            self.saw_end(job_id, instance, "interrupted", None)
        elif kind in OUTCOMES:
            self.saw_end(job_id, instance, OUTCOMES[kind], at)

    def _stalled(self, entry_id: str, job_id: str) -> bool:
        """A stalled job goes back to waiting as a retry does. Only the next event tells them apart."""
        following = self.redis.xrange(f"{PREFIX}:{self.queue}:events", entry_id, count=2)[1:]
        return any(event["event"] == "stalled" and event["jobId"] == job_id for _, event in following)


BACKEND = OwnBullMQ
