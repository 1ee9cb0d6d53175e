"""Celery on Redis, with the prefork or the thread pool. Every key that it uses is under the run's prefix."""

import json
from collections.abc import Iterator
from typing import Any

import psutil

from loadgen.backends.broker import Held, OnRedis, require_package
from loadgen.children import Command, python
from workerplan.errors import RunError
from workerplan.models.backoff import backoff_for
from workerplan.models.lifecycle import timetable
from workerplan.scenario.runtimes import CELERY_POOLS

PROCESS_BYTES = 30 * 2**20
TICKS_PER_SWEEP = 10  # kombu's own throttle


def held_by_celery(backend: OnRedis, queues: list[str], unacked: str) -> Iterator[Held]:
    for key, member in backend.members(*queues):
        yield Held(key, member, _task_id(member))
    for tag, entry in backend.redis.hgetall(unacked).items():
        yield Held(unacked, tag, _task_id(entry))


def celery_cores(backend: OnRedis, machine_cores: int) -> float:
    threads = backend.scenario.worker.runtime != "celery"
    return 1.0 if threads else max(1.0, machine_cores / backend.fleet.instances)


def _task_id(text: str) -> str:
    try:
        message = json.loads(text)
        return str((message[0] if isinstance(message, list) else message)["headers"]["id"])
    except (ValueError, LookupError, TypeError):
        return ""


class Celery(OnRedis):
    kind = "celery"
    cores = celery_cores

    def check_installed(self) -> None:
        require_package("celery", "celery[redis]")
        forks = self.fleet.concurrency if self.scenario.worker.runtime == "celery" else 0
        lives = timetable(self.scenario, self.fleet)
        processes = (1 + forks) * sum(life.starts_at < self.stage.order.limit_s for life in lives)
        if processes * PROCESS_BYTES > psutil.virtual_memory().available:
            raise RunError(
                f"Too little memory is free for {processes} Celery processes. Measure a smaller fleet."
            )

    def worker(self, instance: str) -> Command:
        runtime = self.scenario.runtime
        soft_stop = runtime.stop_timeout is not None and runtime.on_stop == "drain"
        settings = {
            "broker": self.url,
            "pool": CELERY_POOLS[self.scenario.worker.runtime],
            "queues": self._queues(),
            "tasks": {self._task(name): self._rate_limit(name) for name in self.scenario.job},
            "retry": self._retry(),
            "max_retries": self.scenario.retry.max_retries,
            "drains": runtime.on_stop == "drain",
            "config": {
                "broker_transport_options": self._transport(),
                "task_acks_late": runtime.ack == "late",
                "worker_prefetch_multiplier": max(1, runtime.prefetch),
                "worker_disable_prefetch": runtime.prefetch == 0,
                "worker_soft_shutdown_timeout": runtime.stop_timeout or 0.0,
            },
        }
        env = {"REMAP_SIGTERM": "SIGQUIT"} if soft_stop else {}
        argv = python("loadgen.workers.celery_worker")
        if settings["pool"] == "gevent":  # the standard library must be patched before anything imports it
            argv = [*python("gevent.monkey"), "--module", "loadgen.workers.celery_worker"]
        return self.shim(argv, instance, settings, **env)

    def producer(self) -> dict[str, Any]:
        routes = {
            name: {"name": self._task(name), "queue": f"q{rank}"} for name, rank in self.priorities().items()
        }
        return {"kind": "celery", "broker": self.url, "transport": self._transport(), "routes": routes}

    def held(self) -> Iterator[Held]:
        return held_by_celery(
            self, [f"{self.prefix}:{queue}" for queue in self._queues()], f"{self.prefix}:unacked"
        )

    def _queues(self) -> list[str]:
        return [f"q{rank}" for rank in sorted(set(self.priorities().values()))]

    def _transport(self) -> dict[str, Any]:
        runtime = self.scenario.runtime
        return {
            "global_keyprefix": f"{self.prefix}:",
            "visibility_timeout": runtime.visibility_timeout,
            "unacked_restore_interval": max(0.01, runtime.sweep_every / TICKS_PER_SWEEP),
            "queue_order_strategy": "priority",
        }

    def _task(self, name: str) -> str:
        """`rate_limit` is per task name, so classes that share pacing are one task."""
        return f"job.{name}" if self.scenario.job[name].pace else "job"

    def _rate_limit(self, name: str) -> float | None:
        pace = self.scenario.pace_of(name)
        return pace.rate.per_s / (self.fleet.instances if pace.per == "fleet" else 1) if pace else None

    def _retry(self) -> dict[str, Any] | None:
        """Celery's own options for the scenario's delays, or None if the task has to give a countdown."""
        retry = self.scenario.retry
        policy = backoff_for(retry)
        whole = policy.base_s >= 1 and policy.base_s % 1 == policy.cap_s % 1 == 0
        if retry.honour_retry_after:
            return None
        if retry.backoff == "fixed" and retry.jitter == "none":
            return {"default_retry_delay": min(policy.base_s, policy.cap_s)}
        if retry.backoff == "exponential" and (
            retry.jitter == "whole-seconds" or (retry.jitter == "none" and whole)
        ):
            return {
                "retry_backoff": policy.base_s,
                "retry_backoff_max": policy.cap_s,
                "retry_jitter": retry.jitter != "none",
            }
        return None


BACKEND = Celery
