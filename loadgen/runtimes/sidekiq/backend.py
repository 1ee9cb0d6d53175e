"""The scenario's jobs on Sidekiq. Its queues are the run's own, but its retry set and statistics have fixed names."""

import asyncio
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadgen.instances.instance import Instance
from loadgen.processes import Command, find_program
from loadgen.runtimes.gaps import Gap
from loadgen.runtimes.redis_backend import QueuedJob, RedisBackend
from loadgen.runtimes.sidekiq.gaps import gaps
from workerplan.errors import RunError
from workerplan.scenario.runtimes import retry_policy

WORKER = Path(__file__).resolve().with_name("worker.rb")
STATISTICS = ("stat:processed*", "stat:failed*")
WEIGHT_STEPS = 100  # Sidekiq's weights are whole numbers
UNTIL_KILLED_S = 86_400


def jid(message: str) -> str:
    """The id of the job in a message. Empty if the text is not a job."""
    try:
        job = json.loads(message)
        return str(job["jid"]) if "class" in job else ""
    except (ValueError, LookupError, TypeError):
        return ""


def jobs_in_redis(backend: RedisBackend, queues: str) -> Iterator[QueuedJob]:
    """The jobs in the queues that match a pattern, and all that wait for a time."""
    for key, message in backend.members("retry", "schedule", *backend.keys(f"queue:{queues}")):
        yield QueuedJob(key, message, jid(message))


class Sidekiq(RedisBackend):
    """One fleet of our Sidekiq workers."""

    def check_installed(self) -> None:
        """The `sidekiq` command is there."""
        install = "sudo apt-get install ruby-sidekiq (elsewhere: gem install sidekiq)"
        self._program = find_program("sidekiq", install)

    async def open(self) -> None:
        """Also note a version whose retries differ from those that are simulated."""
        await super().open()
        asked = await asyncio.to_thread(subprocess.run, [self._program, "-V"], capture_output=True, text=True)
        if re.match(r"Sidekiq [1-6]\.", asked.stdout) and self.fleet.retry.max_retries:
            self.remarks.append(
                f"This was {asked.stdout.strip()}. Its jitter for retry k is (0 to 9) × (k + 1) s, "
                "where Sidekiq 8 adds any whole number below 10 (k + 1) s."
            )

    def check_vacant(self) -> None:
        """No other Sidekiq uses the database."""
        if self.redis.exists("retry", "schedule", "processes") or any(map(self.keys, STATISTICS)):
            raise RunError(
                "Sidekiq already uses this Redis database, and any Sidekiq process moves everyone's retries. "
                "End the broker's URL with the number of an unused database, such as /9."
            )

    def worker_command(self, instance: Instance) -> Command:
        """`sidekiq`, on the run's queues."""
        runtime = self.fleet.runtime
        stock = retry_policy("sidekiq", None)
        delay_keys = ("backoff", "base", "cap", "honour_retry_after")
        settings = {
            "broker": self.url,
            "own_backoff": all(getattr(self.fleet.retry, key) == getattr(stock, key) for key in delay_keys),
            "poll_every_s": runtime.poll_every or 0.1,
            "stop_timeout_s": UNTIL_KILLED_S if runtime.stop_timeout is None else runtime.stop_timeout,
        }
        argv = [self._program, "-r", str(WORKER), "-c", str(instance.concurrency)]
        for queue in dict.fromkeys(self._queue_options().values()):
            argv += ["-q", queue]
        return self.our_worker(argv, instance, settings, DYNO=self.prefix)  # DYNO names the process

    def producer(self) -> dict[str, Any]:
        """Every job is of one Ruby class."""
        job = {"class": "ScenarioJob", "retry": self.fleet.retry.max_retries, "dead": False}
        routes = {
            name: job | {"queue": option.partition(",")[0]} for name, option in self._queue_options().items()
        }
        return {"module": f"{__package__}.producer", "broker": self.url, "routes": routes}

    def in_redis(self) -> Iterator[QueuedJob]:
        """The run's queues, and the retry set."""
        return jobs_in_redis(self, f"{self.prefix}-*")

    def waiting_keys(self) -> list[str]:
        """The run's queues."""
        return self.keys(f"queue:{self.prefix}-*")

    def gaps(self) -> Iterator[Gap]:
        """See `gaps.py`."""
        return gaps(self.scenario, self.fleet)

    def clean(self) -> None:
        """Remove the run's keys, and its entries in the sets that have fixed names."""
        for key, message in self.members("retry"):
            if json.loads(message).get("queue", "").startswith(self.prefix):
                self.redis.zrem(key, message)
        for key in ("queues", "processes"):
            for member in list(self.redis.sscan_iter(key, f"{self.prefix}*")):
                self.redis.srem(key, member)
        for pattern in (f"queue:{self.prefix}-*", f"{self.prefix}:*", *STATISTICS):
            self.delete(self.keys(pattern))

    def _queue_options(self) -> dict[str, str]:
        """Each class's `-q` option: in strict order if priorities differ, and otherwise with any weights."""
        ranks = self.priority_ranks()
        weights = {name: self.scenario.job[name].weight for name in ranks}
        if any(ranks.values()) or not any(weights.values()):
            return {name: f"{self.prefix}-{ranks[name]}" for name in sorted(ranks, key=ranks.__getitem__)}
        heaviest = max(weight or 1.0 for weight in weights.values())
        options = {}
        for index, (name, weight) in enumerate(weights.items()):
            queue = index if weight else "rest"
            steps = max(1, round(WEIGHT_STEPS * (weight or 1.0) / heaviest))
            options[name] = f"{self.prefix}-{queue},{steps}"
        return options


BACKEND = Sidekiq
