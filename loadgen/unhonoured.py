"""The keys that a real run cannot honour, and what happens in their place. A run's notes name each one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from workerplan.scenario import Scenario
from workerplan.scenario.runtimes import Runtime, runtime_preset

EMBEDDED, OWN = ("embedded",), ("own",)
CELERY, BULLMQ, SIDEKIQ = ("celery",), ("bullmq",), ("sidekiq",)
LIBRARIES = CELERY + BULLMQ + SIDEKIQ
OURS = EMBEDDED + LIBRARIES

Keys = Callable[[Scenario], Iterable[str]]


class Gap(NamedTuple):
    kinds: tuple[str, ...]
    keys: Keys
    """The keys of a scenario that fall into this gap."""
    instead: str


def _when(key: str, applies: Callable[[Scenario], object]) -> Keys:
    return lambda scenario: [key] if applies(scenario) else []


def _stated(table: str, *keys: str) -> Keys:
    return lambda s: [f"{table}.{key}" for key in keys if key in s.to_dict().get(table, {})]


def _changed(*keys: str) -> Keys:
    """Keys of [runtime] that differ from the library's own behaviour."""
    return lambda s: [
        f"runtime.{key}"
        for key in keys
        if getattr(s.runtime, key) != getattr(runtime_preset(s.worker.runtime), key)
    ]


def _each(table: str, *keys: str) -> Keys:
    return lambda s: [
        f"{table}.{name}.{key}"
        for name, row in getattr(s, table).items()
        for key in keys
        if getattr(row, key)
    ]


def _paces(scope: str | None = None) -> Keys:
    return lambda s: {
        f"job.{name}.pace" if job.pace else "worker.pace": None
        for name, job in s.job.items()
        if (pace := s.pace_of(name)) and scope in (None, pace.per)
    }


def _cpus_differ(scenario: Scenario) -> bool:
    has_cpu = scenario.app or any(step.cpu for job in scenario.job.values() for step in job.steps)
    return bool(has_cpu) and (scenario.cores != 1 or not runtime_preset(scenario.worker.runtime).one_core)


def _mixed_ranks(scenario: Scenario) -> Iterable[str]:
    return (
        _each("job", "weight")(scenario) if len({job.priority for job in scenario.job.values()}) > 1 else []
    )


def _has_memory(scenario: Scenario) -> Iterable[str]:
    return [
        *_stated("worker", "memory")(scenario),
        *_changed("memory_per_instance", "memory_per_slot")(scenario),
    ]


_FIXED = "the library has no such setting"
_YOURS = "your worker's own code and settings decide"
_NEVER_SETTINGS = (
    "renews",
    "retries_wait_in",
    "fresh_first",
    "one_core",
    "cpu_slice",
    "switch_loss",
    "pushed",
)
_PLANNING_ONLY = ("memory_per_instance", "memory_per_slot", "max_concurrency")

GAPS = [
    Gap(OURS + OWN, _has_memory, "memory is sampled, not capped or filled"),
    Gap(OURS + OWN, _when("worker.overhead", lambda s: s.worker.overhead), "the real overhead is measured"),
    Gap(
        EMBEDDED,
        _when("runtime.retries_wait_in", lambda s: s.runtime.retries_wait_in == "worker"),
        "a retry waits in the queue",
    ),
    Gap(EMBEDDED, _when("runtime.pushed", lambda s: s.runtime.pushed), "slots fetch, and have no cold start"),
    Gap(
        LIBRARIES + OWN,
        _when("worker.cpus", _cpus_differ),
        "an instance is not confined to its cores; `cores` in run.toml is what it could use",
    ),
    Gap(LIBRARIES, _changed(*_NEVER_SETTINGS), _FIXED),
    Gap(CELERY, _changed("max_redeliveries", "poll_every", "pace_window", "requeues_on_stop"), _FIXED),
    Gap(
        CELERY, _paces("fleet"), "Celery's rate_limit is per instance, so each got an equal part of the rate"
    ),
    Gap(
        CELERY,
        _when(
            "runtime.stop_timeout",
            lambda s: s.worker.runtime == "celery-threads" and s.runtime.stop_timeout is not None,
        ),
        "Celery cannot cancel a task in a thread, so running jobs finish",
    ),
    Gap(CELERY + BULLMQ, _each("job", "weight"), "classes of one priority share one queue"),
    Gap(BULLMQ, _changed("prefetch", "ack", "poll_every", "stop_timeout", "requeues_on_stop"), _FIXED),
    Gap(BULLMQ, _when("runtime.sweep_every", lambda s: not s.runtime.sweep_every), "it sweeps every 100 ms"),
    Gap(BULLMQ, _each("job", "pace"), "BullMQ has one limiter for the whole queue, set from worker.pace"),
    Gap(
        BULLMQ,
        _when(
            "worker.pace", lambda s: s.worker.pace and (s.worker.pace.per or s.runtime.pace_per) != "fleet"
        ),
        "BullMQ's limiter is for the fleet, so it got the rate times the instances",
    ),
    Gap(
        SIDEKIQ,
        _changed(
            "prefetch", "ack", "visibility_timeout", "sweep_every", "max_redeliveries", "requeues_on_stop"
        ),
        _FIXED,
    ),
    Gap(SIDEKIQ, _when("runtime.poll_every", lambda s: not s.runtime.poll_every), "it polls every 100 ms"),
    Gap(SIDEKIQ, _paces(), "open-source Sidekiq has no limiter"),
    Gap(SIDEKIQ, _mixed_ranks, "Sidekiq's queues are either strictly ordered or weighted, so priority won"),
    Gap(
        SIDEKIQ,
        _when("retry.jitter", lambda s: s.retry.max_retries and s.retry.jitter != "added-seconds"),
        "Sidekiq always adds its own jitter of whole seconds",
    ),
    Gap(
        SIDEKIQ,
        _when("retry.base", lambda s: s.retry.max_retries and (s.retry.base % 1 or not s.retry.base)),
        "Sidekiq's delays are whole seconds, so they were rounded up, to at least one",
    ),
    Gap(OWN, _stated("runtime", *(key for key in Runtime.model_fields if key not in _PLANNING_ONLY)), _YOURS),
    Gap(OWN, _when("[retry]", lambda s: s.retry_overrides), _YOURS),
    Gap(OWN, _when("[job]", lambda s: s.job), "the jobs are your worker's own"),
    Gap(OWN, _stated("worker", "pace"), _YOURS),
    Gap(OWN, _each("downstream", "retry", "timeout", "pool"), _YOURS),
    Gap(
        OWN,
        _when("work.arrivals.cost_columns", lambda s: s.work.arrivals and s.work.arrivals.cost_columns),
        "the mock cannot tell which job a call belongs to",
    ),
]


def unhonoured(scenario: Scenario, kind: str) -> list[str]:
    found = ((list(gap.keys(scenario)), gap.instead) for gap in GAPS if kind in gap.kinds)
    return [f"Not honoured: {', '.join(keys)}: {instead}." for keys, instead in found if keys]
