"""Celery: a start command and a `celeryconfig.py`."""

from collections.abc import Iterator
from textwrap import indent

from workerplan.models.backoff import backoff_for
from workerplan.scenario import Retry
from workerplan.scenario.runtimes import CELERY_POOLS
from workerplan.scenario.units import MAX_SECONDS
from workerplan.views.settings import manual
from workerplan.views.settings.delays import PYTHON, delay_lines
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.setting import Manual, Part
from workerplan.views.settings.syntax import number, python_dict, python_file, quoted, start_command, whole

TICKS_PER_SWEEP = 10  # kombu looks for hidden jobs on every tenth tick of its timer

_RETRY = """\
def retry(task, exc=None, **options):
    retries = task.request.retries
{body}
    return Task.retry(task, exc=exc, **options | {{"countdown": delay}})"""
_READ_RETRY_AFTER = [
    "# The errors of requests, httpx and urllib carry the headers.",
    'header = getattr(getattr(exc, "response", exc), "headers", {}).get("Retry-After", "")',
    "asked = float(header) if header[:1].isdigit() else 0",
]
_CHECK_NAMES = """\
@worker_init.connect
def check_task_names(sender, **_):
    # Celery ignores a name that is not a task's registered one, such as "shop.tasks.send".
    unknown = {{{names}}} - {{"*", *sender.app.tasks}}
    if unknown:
        raise SystemExit(f"celeryconfig.py: put each task's registered name in place of {{sorted(unknown)}}")"""


def write(planned: PlannedFleet) -> Iterator[Part]:
    """The settings of a fleet on any of Celery's pools."""
    yield _command(planned)
    yield from _config(planned)
    pasted = ["prefetch", "ack", "visibility_timeout", "expires_after"]
    if planned.runtime.sweep_every:
        pasted.append("sweep_every")
    if _pool(planned) == "prefork":
        pasted.append("job_timeout")
    if _stops_softly(planned):
        pasted.append("stop_timeout")
    yield from manual.unset_behaviours(planned, f"Celery's {_pool(planned)} pool", pasted)
    yield from manual.age_limit(planned)
    if planned.has_priorities or len({queue.weight for queue in planned.queues}) > 1:
        yield from manual.unset_weights(planned, "Celery reads queues in turn, or in strict order")
    if planned.most_instances > 1 and any(pacer.per == "fleet" for pacer in planned.pacers):
        yield Manual(
            "worker.pace.per",
            f"Celery paces each instance apart, so each of {planned.most_instances} has an equal part of the rate. "
            'A rollout adds to it. Plan with per = "instance" to allow for that.',
        )
    yield from manual.class_caps(
        planned, "Celery has no such cap: use a semaphore of {cap} that frees a blocked task's slot."
    )
    yield from manual.tenant_cap(planned, "Celery has no such cap: enqueue a tenant's next job as one ends.")


def _pool(planned: PlannedFleet) -> str:
    return CELERY_POOLS[planned.spec.worker.runtime]


def _stops_softly(planned: PlannedFleet) -> bool:
    """Celery cannot cancel a task that runs in a thread."""
    return planned.runtime.stop_timeout is not None and _pool(planned) != "threads"


def _command(planned: PlannedFleet) -> Part:
    words = ["celery", "-A", "YOUR_APP", "worker", f"--pool={_pool(planned)}"]
    words.append(f"--concurrency={planned.fleet.concurrency}")
    if planned.routes:
        words.append(f"--queues={','.join(queue.name for queue in planned.queues)}")
    if _stops_softly(planned):
        return start_command(words, REMAP_SIGTERM="SIGQUIT")
    return start_command(words)


def _config(planned: PlannedFleet) -> Iterator[Part]:
    imports = []
    blocks = []
    if planned.retry.max_retries and _native_delays(planned.retry) is None:
        imports += ["from celery import Task"]
        if planned.retry.jitter != "none":
            imports.append("import random")
        blocks.append(_retry_function(planned.retry))
    lines = list(_plain_settings(planned))
    named = []
    if annotations := _annotations(planned):
        entries = {name: python_dict(options, "    ") for name, options in annotations.items()}
        lines.append(f"task_annotations = {python_dict(entries)}")
        if set(annotations) != {"*"}:
            named.append("*task_annotations")
    if planned.routes:
        entries = {name: f'{{"queue": {quoted(queue)}}}' for name, queue in planned.routes.items()}
        lines.append("# Whatever enqueues needs these routes too.")
        lines.append(f"task_routes = {python_dict(entries)}")
        named.append("*task_routes")
    blocks.append("\n".join(lines))
    if named:
        imports.append("from celery.signals import worker_init")
        blocks.append(_CHECK_NAMES.format(names=", ".join(named)))
    if lines:
        yield python_file("celeryconfig.py", "celeryconfig.py", imports, blocks)


def _plain_settings(planned: PlannedFleet) -> Iterator[str]:
    runtime = planned.runtime
    if runtime.ack == "late":
        yield "task_acks_late = True  # an interrupted task runs again, so each must be safe to repeat"
        yield "task_reject_on_worker_lost = True"
    if runtime.prefetch == 0:
        yield "worker_prefetch_multiplier = 1"
        yield "worker_disable_prefetch = True  # needs Celery 5.6 and a Redis broker"
    elif planned.changed("prefetch"):
        yield f"worker_prefetch_multiplier = {runtime.prefetch}"
    if _stops_softly(planned):
        yield f"worker_soft_shutdown_timeout = {number(runtime.stop_timeout or 0)}  # needs Celery 5.5"
    if runtime.job_timeout and _pool(planned) == "prefork":
        yield f"task_soft_time_limit = {number(runtime.job_timeout)}"
    if options := _transport_options(planned):
        yield "# These need a Redis broker."
        if "visibility_timeout" in options:
            yield "# A task whose countdown or ETA is further off than visibility_timeout runs twice."
        if "unacked_restore_interval" in options:
            yield "# unacked_restore_interval needs Celery 5.7."
        yield f"broker_transport_options = {python_dict(options)}"


def _transport_options(planned: PlannedFleet) -> dict[str, str]:
    runtime = planned.runtime
    options = {}
    if planned.changed("visibility_timeout"):
        options["visibility_timeout"] = str(whole(runtime.visibility_timeout))
    if planned.changed("sweep_every") and runtime.sweep_every:
        options["unacked_restore_interval"] = number(runtime.sweep_every / TICKS_PER_SWEEP)
    if planned.has_priorities:
        options["queue_order_strategy"] = '"sorted"'
    if (key := unacked_key(planned)) != "unacked":
        options["unacked_key"] = quoted(key)
        options["unacked_index_key"] = quoted(f"{key}_index")
        options["unacked_mutex_key"] = quoted(f"{key}_mutex")
    return options


def unacked_key(planned: PlannedFleet) -> str:
    """The Redis key of the jobs that this fleet has fetched.

    Every worker restores all overdue jobs under its key, so fleets that shared one would all have the shortest
    visibility timeout among them.
    """
    timeouts = {spec.runtime.visibility_timeout for spec in planned.peers()}
    is_counted = planned.autoscale and planned.autoscale.counts_running and not planned.is_alone
    if len(timeouts) > 1 or is_counted:
        return f"unacked_{planned.label}"
    return "unacked"


def _annotations(planned: PlannedFleet) -> dict[str, dict[str, str]]:
    """Task options by name. Those that all classes share are under "*", which Celery applies to any task."""
    shared = _retry_options(planned.retry)
    if planned.runtime.expires_after:
        shared["expires"] = number(planned.runtime.expires_after)
    limits = _rate_limits(planned)
    if set(limits) == set(planned.spec.jobs) and len(set(limits.values())) == 1:
        shared["rate_limit"] = limits.popitem()[1]
        limits = {}
    annotations = {name: {"rate_limit": limit} for name, limit in limits.items()}
    if shared:
        annotations["*"] = shared
    return annotations


def _rate_limits(planned: PlannedFleet) -> dict[str, str]:
    limits: dict[str, str] = {}
    for pacer in planned.pacers:
        per_s = pacer.per_s(planned.most_instances) / planned.most_instances / len(pacer.classes)
        limits |= dict.fromkeys(pacer.classes, quoted(_rate(per_s)))
    return limits


def _rate(per_s: float) -> str:
    """In whichever unit is shortest to write, and gives at least one if any does."""
    counts = {unit: per_s * seconds for unit, seconds in (("s", 1), ("m", 60), ("h", 3600))}
    units = [unit for unit, count in counts.items() if count >= 1 - 1e-9] or ["h"]
    return min((f"{counts[unit]:.6g}/{unit}" for unit in units), key=len)


def _retry_options(retry: Retry) -> dict[str, str]:
    if not retry.max_retries:
        return {}
    options = {"autoretry_for": "(Exception,)", "max_retries": str(retry.max_retries)}
    return options | (_native_delays(retry) or {"retry": "retry"})


def _native_delays(retry: Retry) -> dict[str, str] | None:
    """Celery's own options for these delays, if it has any. Its backoff counts in whole seconds."""
    policy = backoff_for(retry)
    if retry.honour_retry_after:
        return None
    if retry.backoff == "fixed" and retry.jitter == "none":
        return {"default_retry_delay": number(min(policy.base_s, policy.cap_s))}
    is_whole = policy.base_s >= 1 and policy.base_s % 1 == 0 and policy.cap_s % 1 == 0
    if retry.backoff != "exponential" or retry.jitter not in ("none", "whole-seconds") or not is_whole:
        return None
    return {
        "retry_backoff": number(policy.base_s),
        "retry_backoff_max": number(min(policy.cap_s, MAX_SECONDS)),
        "retry_jitter": str(retry.jitter != "none"),
    }


def _retry_function(retry: Retry) -> str:
    lines = delay_lines(retry, PYTHON)
    if retry.honour_retry_after:
        lines = _READ_RETRY_AFTER + lines
    return _RETRY.format(body=indent("\n".join(lines), "    "))
