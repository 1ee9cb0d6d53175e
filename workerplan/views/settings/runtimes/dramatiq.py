"""Dramatiq: a start command, the options of each actor, and a middleware if starts are paced."""

from collections.abc import Iterator

from workerplan.scenario import Retry
from workerplan.views.settings import manual
from workerplan.views.settings.delays import same_delays
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.runtimes import redis_pacer
from workerplan.views.settings.setting import Manual, Part
from workerplan.views.settings.syntax import milliseconds, python_dict, python_file, quoted, start_command

_MIDDLEWARE = """\
class PaceJobs(Middleware):
    def before_process_message(self, broker, message):
        wait_for_turn(broker.client, message.actor_name)

get_broker().add_middleware(PaceJobs(), before=TimeLimit)  # needs a Redis broker"""


def write(planned: PlannedFleet) -> Iterator[Part]:
    """The settings of a fleet on Dramatiq. An instance is one process, as it is simulated."""
    yield _command(planned)
    if block := _actor_options(planned):
        yield python_file("Options of the actors", "actor_options.py", [], [block])
    if planned.pacers:
        imports = ["from dramatiq import Middleware, get_broker", "from dramatiq.middleware import TimeLimit"]
        imports += redis_pacer.python_imports(planned)
        blocks = [redis_pacer.python_pacer(planned, "actor"), _MIDDLEWARE]
        yield python_file("Once the broker is set", "pacing.py", imports, blocks)
    pasted = ["prefetch", "job_timeout", "expires_after", "stop_timeout"]
    yield from manual.unset_behaviours(planned, "Dramatiq's command", pasted)
    yield from manual.age_limit(planned)
    yield from manual.unset_weights(planned, "Dramatiq reads all its queues at once")
    yield from redis_pacer.held_slots(planned, "the name of an actor")
    how = "Dramatiq's ConcurrentRateLimiter spends a retry on each refusal, which the plan leaves out."
    yield from manual.class_caps(planned, how)
    yield from manual.tenant_cap(planned, how)
    if planned.retry.max_retries and not _is_native(planned.retry):
        yield Manual(
            "retry.backoff",
            f"Retry {manual.retries_in_words(planned.retry)}. Dramatiq's own delays always double and have jitter, "
            "so raise dramatiq.Retry(delay=MILLISECONDS).",
        )


def _is_native(retry: Retry) -> bool:
    doubles = retry.backoff == "exponential" and retry.jitter == "added-full"
    return doubles and retry.base > 0 and not retry.honour_retry_after


def _command(planned: PlannedFleet) -> Part:
    runtime = planned.runtime
    concurrency = planned.fleet.concurrency
    words = ["dramatiq", "YOUR_APP", "--processes=1", f"--threads={concurrency}"]
    if planned.changed("stop_timeout"):
        words.append(f"--worker-shutdown-timeout={milliseconds(runtime.stop_timeout or 0)}")
    if not planned.is_alone:
        words += ["--queues", *(queue.name for queue in planned.queues)]
    if planned.changed("prefetch"):
        return start_command(words, dramatiq_queue_prefetch=max(1, runtime.prefetch) * concurrency)
    return start_command(words)


def _shared_options(planned: PlannedFleet) -> dict[str, str]:
    retry = planned.retry
    runtime = planned.runtime
    options = {}
    if retry.max_retries != planned.default_retry.max_retries:
        options["max_retries"] = retry.max_retries
    if _is_native(retry) and not same_delays(retry, planned.default_retry):
        options["min_backoff"] = milliseconds(retry.base)
        options["max_backoff"] = milliseconds(retry.cap or 0)
    if planned.changed("job_timeout"):
        options["time_limit"] = milliseconds(runtime.job_timeout or 0)
    if runtime.expires_after:
        options["max_age"] = milliseconds(runtime.expires_after)
    return {key: str(value) for key, value in options.items()}


def _actor_options(planned: PlannedFleet) -> str:
    shared = _shared_options(planned)
    if not shared and not planned.routes:
        return ""
    if not planned.routes:
        return f"# For every actor: @dramatiq.actor(**OPTIONS)\nOPTIONS = {python_dict(shared)}"
    levels = sorted({queue.priority for queue in planned.queues}, reverse=True)
    entries: dict[str, str] = {}
    for queue in planned.queues:
        options = {"queue_name": quoted(queue.name)} | shared
        if planned.has_priorities:
            options["priority"] = str(levels.index(queue.priority))
        entries |= dict.fromkeys(queue.classes, python_dict(options, "    "))
    return f'# For each actor: @dramatiq.actor(**OPTIONS["its class"])\nOPTIONS = {python_dict(entries)}'
