"""Open-source Sidekiq. Its queues are the run's own, but its retry set and statistics have fixed names."""

import asyncio
import json
import re
import subprocess
from collections.abc import Iterator
from typing import Any

from loadgen.backends.base import SHIMS
from loadgen.backends.broker import Held, OnRedis
from loadgen.children import Command, program
from workerplan.errors import RunError
from workerplan.scenario.runtimes import retry_policy

STATISTICS = ("stat:processed*", "stat:failed*")
WEIGHT_STEPS = 100  # Sidekiq's weights are whole numbers


def held_by_sidekiq(backend: OnRedis, queues: str) -> Iterator[Held]:
    for key, member in backend.members("retry", "schedule", *backend.keys(f"queue:{queues}")):
        found = re.search(r'"jid":\s*"([^"]+)"', member)
        yield Held(key, member, found[1] if found else "")


class Sidekiq(OnRedis):
    kind = "sidekiq"

    def check_installed(self) -> None:
        self._program = program(
            "sidekiq", "sudo apt-get install ruby-sidekiq (elsewhere: gem install sidekiq)"
        )

    async def open(self) -> None:
        await super().open()
        asked = await asyncio.to_thread(subprocess.run, [self._program, "-V"], capture_output=True, text=True)
        if re.match(r"Sidekiq [1-6]\.", asked.stdout) and self.scenario.retry.max_retries:
            self.notes.append(
                f"This was {asked.stdout.strip()}. Its jitter for retry k is (0 to 9) × (k + 1) s, "
                "where Sidekiq 8 adds any whole number below 10 (k + 1) s."
            )

    def check_vacant(self) -> None:
        if self.redis.exists("retry", "schedule", "processes") or any(map(self.keys, STATISTICS)):
            raise RunError(
                "Sidekiq already uses this Redis database, and any Sidekiq process moves everyone's retries. "
                "End the broker's URL with the number of an unused database, such as /9."
            )

    def worker(self, instance: str) -> Command:
        runtime, retry, stock = self.scenario.runtime, self.scenario.retry, retry_policy("sidekiq", None)
        delays = ("backoff", "base", "cap", "honour_retry_after")
        settings = {
            "broker": self.url,
            "own_backoff": all(getattr(retry, key) == getattr(stock, key) for key in delays),
            "poll_every_s": runtime.poll_every or 0.1,
            "stop_timeout_s": 86_400 if runtime.stop_timeout is None else runtime.stop_timeout,
            "drains": runtime.on_stop == "drain",
        }
        argv = [self._program, "-r", str(SHIMS / "sidekiq_worker.rb"), "-c", str(self.fleet.concurrency)]
        queues = [word for queue in dict.fromkeys(self._queues().values()) for word in ("-q", queue)]
        return self.shim([*argv, *queues], instance, settings, DYNO=self.prefix)  # DYNO names the process

    def producer(self) -> dict[str, Any]:
        job = {"class": "ScenarioJob", "retry": self.scenario.retry.max_retries, "dead": False}
        routes = {name: job | {"queue": queue.partition(",")[0]} for name, queue in self._queues().items()}
        return {"kind": "sidekiq", "broker": self.url, "routes": routes}

    def held(self) -> Iterator[Held]:
        return held_by_sidekiq(self, f"{self.prefix}-*")

    def clean(self) -> None:
        for key, member in self.members("retry"):
            if json.loads(member).get("queue", "").startswith(self.prefix):
                self.redis.zrem(key, member)
        for key in ("queues", "processes"):
            for member in list(self.redis.sscan_iter(key, f"{self.prefix}*")):
                self.redis.srem(key, member)
        for pattern in (f"queue:{self.prefix}-*", f"{self.prefix}:*", *STATISTICS):
            self.delete(pattern)

    def _queues(self) -> dict[str, str]:
        """Each class's `-q` option: in strict order if priorities differ, and otherwise with any weights."""
        ranks, jobs = self.priorities(), self.scenario.job
        if any(ranks.values()) or not any(job.weight for job in jobs.values()):
            return {name: f"{self.prefix}-{ranks[name]}" for name in sorted(ranks, key=ranks.__getitem__)}
        most = max(job.weight or 1.0 for job in jobs.values())
        queues = {}
        for index, (name, job) in enumerate(jobs.items()):
            weight = max(1, round(WEIGHT_STEPS * (job.weight or 1.0) / most))
            queues[name] = f"{self.prefix}-{index if job.weight else 'rest'},{weight}"
        return queues


BACKEND = Sidekiq
