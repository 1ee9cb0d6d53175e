"""The scenario's jobs on BullMQ. Its keys are under the run's prefix."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadgen.instances.instance import Instance
from loadgen.processes import Command, find_program
from loadgen.runtimes.bullmq.gaps import gaps
from loadgen.runtimes.gaps import Gap
from loadgen.runtimes.redis_backend import QueuedJob, RedisBackend
from workerplan.errors import RunError
from workerplan.models.backoff import SUBTRACTED, backoff_for
from workerplan.models.limiters import pacer_for

WORKER = Path(__file__).resolve().with_name("worker.cjs")
UNFINISHED_STATES = ("wait", "paused", "active", "delayed", "prioritized", "waiting-children")
WAITING_STATES = ("wait", "prioritized")
QUEUE = "jobs"
NO_LIMIT = 10**9


def find_node() -> str:
    """The path of Node."""
    return find_program("node", "sudo apt-get install nodejs npm (macOS: brew install node)")


def find_packages() -> Path:
    """The folder whose node_modules holds BullMQ."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("WORKERPLAN_NODE_DIR") or cache / "workerplan" / "node").absolute()
    if not all((folder / "node_modules" / name).is_dir() for name in ("bullmq", "ioredis")):
        raise RunError(
            "BullMQ is not installed, and this run needs it. Install it with: "
            f"npm install --prefix {shlex.quote(str(folder))} --no-package-lock bullmq ioredis"
        )
    return folder


def producer_settings(prefix: str, queue: str, packages: Path) -> dict[str, Any]:
    """What the producer needs, but for the broker and the routes."""
    return {
        "module": f"{__package__}.producer",
        "argv": [find_node(), str(WORKER), "produce"],
        "prefix": prefix,
        "queue": queue,
        "packages": str(packages),
    }


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))


class BullMQ(RedisBackend):
    """One fleet of our BullMQ workers."""

    def check_installed(self) -> None:
        """Node and BullMQ are there."""
        find_node()
        find_packages()

    def worker_command(self, instance: Instance) -> Command:
        """A Node process with one `Worker`."""
        runtime = self.fleet.runtime
        options: dict[str, Any] = {
            "lockDuration": _milliseconds(runtime.visibility_timeout),
            "stalledInterval": _milliseconds(runtime.sweep_every or 0.1),
            "maxStalledCount": NO_LIMIT if runtime.max_redeliveries is None else runtime.max_redeliveries,
        }
        if pace := self.fleet.worker.pace:
            rate = pace.rate
            if (pace.per or runtime.pace_per) == "instance":
                rate = rate.times(self.size.instances)
            pacer = pacer_for(rate, runtime.pace_window)
            options["limiter"] = {"max": pacer.capacity, "duration": _milliseconds(pacer.window_s)}
        settings = self.producer() | {"options": options}
        return self.our_worker([find_node(), str(WORKER), "work"], instance, settings)

    def producer(self) -> dict[str, Any]:
        """Retries and priorities are options of each job."""
        ranks = self.priority_ranks()
        routes = {}
        for name, rank in ranks.items():
            routes[name] = {"attempts": self.fleet.retry.max_retries + 1, "backoff": self._backoff()}
            if any(ranks.values()):
                routes[name]["priority"] = rank + 1
        return producer_settings(self.prefix, QUEUE, find_packages()) | {"broker": self.url, "routes": routes}

    def in_redis(self) -> Iterator[QueuedJob]:
        """The jobs in every state that is not final."""
        keys = [f"{self.prefix}:{QUEUE}:{state}" for state in UNFINISHED_STATES]
        return (QueuedJob(key, member, member) for key, member in self.members(*keys))

    def waiting_keys(self) -> list[str]:
        """Jobs with a priority wait apart."""
        return [f"{self.prefix}:{QUEUE}:{state}" for state in WAITING_STATES]

    def gaps(self) -> Iterator[Gap]:
        """See `gaps.py`."""
        return gaps(self.scenario, self.fleet)

    def _backoff(self) -> dict[str, Any]:
        """A built-in strategy if one gives the scenario's delays. They have no cap."""
        retry = self.fleet.retry
        policy = backoff_for(retry)
        longest_s = float(retry.base)
        if retry.backoff == "exponential":
            longest_s *= 2 ** min(50, max(0, retry.max_retries - 1))
        is_built_in = (
            longest_s <= policy.cap_s
            and retry.backoff != "polynomial"
            and policy.jitter == SUBTRACTED
            and not retry.honour_retry_after
        )
        if is_built_in:
            return {"type": retry.backoff, "delay": round(retry.base * 1000), "jitter": policy.jitter_share}
        return {"type": "scenario"}


BACKEND = BullMQ
