"""The scenario's jobs on Celery. Every key that it uses is under the run's prefix."""

import importlib.metadata
import json
import re
from collections.abc import Iterator
from typing import Any

import psutil

from loadgen.instances.instance import Instance
from loadgen.processes import Command, python
from loadgen.runtimes.backend import pace_of
from loadgen.runtimes.celery.gaps import gaps
from loadgen.runtimes.gaps import Gap
from loadgen.runtimes.redis_backend import QueuedJob, RedisBackend, require_package
from workerplan.errors import RunError
from workerplan.models.backoff import backoff_for
from workerplan.models.lifecycle import timetable
from workerplan.scenario import FleetSpec
from workerplan.scenario.runtimes import CELERY_POOLS

PROCESS_BYTES = 30 * 2**20
TICKS_PER_SWEEP = 10  # kombu's own throttle
OLDEST_VERSION = (5, 7)
"""Before kombu 5.7, which Celery 5.7 requires, an acknowledgement from a pool's thread does not wake the
worker's event loop. A thread pool then stands idle for up to 10 s each time that its prefetch runs out."""
REQUIREMENT = "celery[redis]>=5.7"


def task_id(message: str) -> str:
    """The id of the task in a message, or in an entry of `unacked`. Empty if the text is neither."""
    try:
        envelope = json.loads(message)
        if isinstance(envelope, list):
            envelope = envelope[0]
        if "id" in envelope["headers"]:
            return str(envelope["headers"]["id"])
        properties = envelope["properties"]  # the older protocol keeps the id here
        return str(properties["correlation_id"]) if "reply_to" in properties else ""
    except (ValueError, LookupError, TypeError):
        return ""


def tasks_in_redis(backend: RedisBackend, queues: list[str], unacked: str) -> Iterator[QueuedJob]:
    """The messages in these lists, and in the hash of unacknowledged ones."""
    for key, message in backend.members(*queues):
        yield QueuedJob(key, message, task_id(message))
    for tag, entry in backend.redis.hgetall(unacked).items():
        yield QueuedJob(unacked, tag, task_id(entry))


def usable_cores(backend: RedisBackend, fleet: FleetSpec, machine_cores: int) -> float:
    """Threads and greenlets share one core, and prefork instances share the machine."""
    if CELERY_POOLS[fleet.worker.runtime] != "prefork":
        return 1.0
    return max(1.0, machine_cores / backend.run.order.deployment.instances)


class Celery(RedisBackend):
    """One fleet of our Celery workers."""

    cores = usable_cores

    def check_installed(self) -> None:
        """Celery is recent enough, and its processes fit in memory."""
        require_package("celery", REQUIREMENT)
        version = importlib.metadata.version("celery")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_VERSION:
            raise RunError(f"Celery {version} is too old for this run. Run: pip install '{REQUIREMENT}'")
        lives = timetable(self.scenario.with_one_fleet(self.fleet.name), self.size)
        processes = sum(life.starts_at < self.run.order.limit_s for life in lives)
        if self._pool() == "prefork":
            processes *= 1 + self.size.concurrency
        if processes * PROCESS_BYTES > psutil.virtual_memory().available:
            raise RunError(
                f"Too little memory is free for {processes} Celery processes. Measure a smaller fleet."
            )

    def worker_command(self, instance: Instance) -> Command:
        """`celery worker`, with the scenario's settings."""
        runtime = self.fleet.runtime
        settings = {
            "broker": self.url,
            "pool": self._pool(),
            "queues": self._queues(),
            "tasks": {self._task_name(name): self._rate_limit(name) for name in self.fleet.jobs},
            "retry": self._retry_options(),
            "max_retries": self.fleet.retry.max_retries,
            "config": {
                "broker_transport_options": self._transport_options(),
                "task_acks_late": runtime.ack == "late",
                "worker_prefetch_multiplier": max(1, runtime.prefetch),
                "worker_disable_prefetch": runtime.prefetch == 0,
                "worker_soft_shutdown_timeout": runtime.stop_timeout or 0.0,
            },
        }
        env = {}
        if runtime.stop_timeout is not None and runtime.on_stop == "drain":
            env["REMAP_SIGTERM"] = "SIGQUIT"  # a soft shutdown
        argv = python(f"{__package__}.worker")
        if self._pool() == "gevent":  # the standard library must be patched before anything imports it
            argv = [*python("gevent.monkey"), "--module", f"{__package__}.worker"]
        return self.our_worker(argv, instance, settings, **env)

    def producer(self) -> dict[str, Any]:
        """Each priority has its own queue."""
        ranks = self.priority_ranks()
        return {
            "module": f"{__package__}.producer",
            "broker": self.url,
            "transport": self._transport_options(),
            "routes": {name: {"name": self._task_name(name), "queue": f"q{ranks[name]}"} for name in ranks},
        }

    def in_redis(self) -> Iterator[QueuedJob]:
        """The run's queues, and its unacknowledged messages."""
        queues = [f"{self.prefix}:{queue}" for queue in self._queues()]
        return tasks_in_redis(self, queues, f"{self.prefix}:unacked")

    def gaps(self) -> Iterator[Gap]:
        """See `gaps.py`."""
        return gaps(self.scenario, self.fleet)

    def _pool(self) -> str:
        return CELERY_POOLS[self.fleet.worker.runtime]

    def _queues(self) -> list[str]:
        return [f"q{rank}" for rank in sorted(set(self.priority_ranks().values()))]

    def _transport_options(self) -> dict[str, Any]:
        runtime = self.fleet.runtime
        return {
            "global_keyprefix": f"{self.prefix}:",
            "visibility_timeout": runtime.visibility_timeout,
            "unacked_restore_interval": max(0.01, runtime.sweep_every / TICKS_PER_SWEEP),
            "queue_order_strategy": "priority",
        }

    def _task_name(self, name: str) -> str:
        """`rate_limit` is per task name, so classes that share pacing are one task."""
        return f"job.{name}" if self.scenario.job[name].pace else "job"

    def _rate_limit(self, name: str) -> float | None:
        pace = pace_of(self.scenario, self.fleet, name)
        if pace is None:
            return None
        if pace.per == "fleet":
            return pace.rate.per_s / self.size.instances
        return pace.rate.per_s

    def _retry_options(self) -> dict[str, Any] | None:
        """Celery's own options for the scenario's delays, or None if the task has to give a countdown."""
        retry = self.fleet.retry
        policy = backoff_for(retry)
        if retry.honour_retry_after:
            return None
        if retry.backoff == "fixed" and retry.jitter == "none":
            return {"default_retry_delay": min(policy.base_s, policy.cap_s)}
        in_whole_seconds = policy.base_s >= 1 and policy.base_s % 1 == policy.cap_s % 1 == 0
        jitter_fits = retry.jitter == "whole-seconds" or (retry.jitter == "none" and in_whole_seconds)
        if retry.backoff == "exponential" and jitter_fits:
            return {
                "retry_backoff": policy.base_s,
                "retry_backoff_max": policy.cap_s,
                "retry_jitter": retry.jitter != "none",
            }
        return None


BACKEND = Celery
