"""BullMQ, from a folder in which npm has installed it. Its keys are under the run's prefix."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loadgen.backends.base import SHIMS
from loadgen.backends.broker import Held, OnRedis
from loadgen.children import Command, program
from workerplan.errors import RunError
from workerplan.models.backoff import SUBTRACTED, backoff_for
from workerplan.models.limiters import pacer_for

STATES = ("wait", "paused", "active", "delayed", "prioritized")
QUEUE = "jobs"


def node() -> str:
    return program("node", "sudo apt-get install nodejs npm (macOS: brew install node)")


def packages() -> Path:
    """The folder whose node_modules holds BullMQ."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("WORKERPLAN_NODE_DIR") or cache / "workerplan" / "node").absolute()
    if not all((folder / "node_modules" / name).is_dir() for name in ("bullmq", "ioredis")):
        raise RunError(
            "BullMQ is not installed, and this run needs it. Install it with: "
            f"npm install --prefix {shlex.quote(str(folder))} --no-package-lock bullmq ioredis"
        )
    return folder


def bullmq_producer(broker: str, prefix: str, queue: str, folder: Path) -> dict[str, Any]:
    argv = [node(), str(SHIMS / "bullmq.cjs"), "produce"]
    return {
        "kind": "bullmq",
        "argv": argv,
        "broker": broker,
        "prefix": prefix,
        "queue": queue,
        "packages": str(folder),
    }


def _ms(seconds: float) -> int:
    return max(1, round(seconds * 1000))


class BullMQ(OnRedis):
    kind = "bullmq"

    def check_installed(self) -> None:
        node()
        packages()

    def worker(self, instance: str) -> Command:
        runtime = self.scenario.runtime
        options: dict[str, Any] = {
            "lockDuration": _ms(runtime.visibility_timeout),
            "stalledInterval": _ms(runtime.sweep_every or 0.1),
            "maxStalledCount": 10**9 if runtime.max_redeliveries is None else runtime.max_redeliveries,
        }
        if pace := self.scenario.worker.pace:
            instances = self.fleet.instances if (pace.per or runtime.pace_per) == "instance" else 1
            pacer = pacer_for(pace.but(rate=pace.rate.times(instances)), runtime.pace_window)
            options["limiter"] = {"max": pacer.capacity, "duration": _ms(pacer.window_s)}
        settings = self.producer() | {"options": options, "drains": runtime.on_stop == "drain"}
        return self.shim([node(), str(SHIMS / "bullmq.cjs"), "work"], instance, settings)

    def producer(self) -> dict[str, Any]:
        ranks = self.priorities()
        options = {"attempts": self.scenario.retry.max_retries + 1, "backoff": self._backoff()}
        routes = {
            name: options | ({"priority": rank + 1} if any(ranks.values()) else {})
            for name, rank in ranks.items()
        }
        return bullmq_producer(self.url, self.prefix, QUEUE, packages()) | {"routes": routes}

    def held(self) -> Iterator[Held]:
        keys = [f"{self.prefix}:{QUEUE}:{state}" for state in STATES]
        return (Held(key, member, member) for key, member in self.members(*keys))

    def _backoff(self) -> dict[str, Any]:
        """A built-in strategy if one gives the scenario's delays. They have no cap."""
        retry = self.scenario.retry
        policy = backoff_for(retry)
        doublings = min(50, max(0, retry.max_retries - 1)) if retry.backoff == "exponential" else 0
        uncapped = retry.cap is None or retry.base * 2**doublings <= retry.cap
        if (
            uncapped
            and retry.backoff != "polynomial"
            and policy.jitter == SUBTRACTED
            and not retry.honour_retry_after
        ):
            return {"type": retry.backoff, "delay": round(retry.base * 1000), "jitter": policy.jitter_share}
        return {"type": "scenario"}


BACKEND = BullMQ
