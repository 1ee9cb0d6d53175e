"""BullMQ: the options of the `Worker`, and those of the `Queue` that adds the jobs.

Both snippets expect `connection` in scope, and the worker `processor`. With one fleet they expect `queueName` too.
"""

import math
from collections.abc import Iterator

from workerplan.models.pacing import Pacer, pace_words
from workerplan.scenario import QueueRetry
from workerplan.views.settings import manual
from workerplan.views.settings.delays import JAVASCRIPT, SUBTRACTED_SHARE, delay_lines, reaches_cap
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.setting import Manual, Part, Setting
from workerplan.views.settings.syntax import milliseconds, number, quoted

SIGTERM_STATUS = 143


def write(planned: PlannedFleet) -> Iterator[Part]:
    """The settings of a fleet on BullMQ."""
    yield Setting("Worker", "js", "\n".join(_worker(planned)), "worker.js")
    if lines := _queue(planned):
        yield Setting("Queue, wherever jobs are added", "js", "\n".join(lines), "queue.js")
    pasted = ["visibility_timeout", "max_redeliveries", "on_stop", "stop_timeout"]
    if planned.runtime.sweep_every:
        pasted.append("sweep_every")
    yield from manual.unset_behaviours(planned, "BullMQ", pasted)
    yield from manual.unset_weights(planned, "BullMQ takes jobs of one priority in order of arrival")
    yield from _unset_paces(planned)
    if planned.retry.max_retries and planned.retry.honour_retry_after:
        yield Manual(
            "retry.honour_retry_after", "On a 429, throw an error whose retryAfter is the header's value."
        )
    if _global_cap(planned) is None:
        how = "BullMQ Pro has it: add the class's jobs to one group, with a group concurrency of {cap}."
        yield from manual.class_caps(planned, how)
    yield from manual.tenant_cap(
        planned, "BullMQ Pro has it: a group for each tenant, with a concurrency of {cap}."
    )


def _queue_name(planned: PlannedFleet) -> str:
    if planned.is_alone:
        return "queueName"
    return quoted(planned.label)


def _worker(planned: PlannedFleet) -> Iterator[str]:
    runtime = planned.runtime
    yield f"const worker = new Worker({_queue_name(planned)}, processor, {{"
    yield "  connection,"
    yield f"  concurrency: {planned.fleet.concurrency},"
    for pacer in filter(planned.covers_all, planned.pacers):
        yield f"  limiter: {_limiter(planned, pacer)},"
    if planned.changed("visibility_timeout"):
        yield f"  lockDuration: {milliseconds(runtime.visibility_timeout)},"
    if planned.changed("sweep_every") and runtime.sweep_every:
        yield f"  stalledInterval: {milliseconds(runtime.sweep_every)},"
    if planned.changed("max_redeliveries"):
        yield f"  maxStalledCount: {runtime.max_redeliveries},"
    if planned.retry.max_retries and not _is_native(planned.retry):
        yield from (f"  {line}" for line in _backoff_strategy(planned.retry))
    yield "});"
    yield from _on_sigterm(planned)


def _limiter(planned: PlannedFleet, pacer: Pacer) -> str:
    """The limiter is the whole queue's, and counts whole jobs in a window. A window of one spaces them evenly."""
    count = 1
    if planned.runtime.pace_window:
        count = max(1, math.floor(pacer.rate.count + 1e-9))
    if pacer.per == "instance":
        count *= planned.most_instances
    return f"{{ max: {count}, duration: {milliseconds(count / pacer.per_s(planned.most_instances))} }}"


def _on_sigterm(planned: PlannedFleet) -> Iterator[str]:
    runtime = planned.runtime
    if runtime.on_stop == "drain":
        yield 'process.on("SIGTERM", () => worker.close().then(() => process.exit(0)));'
        if runtime.stop_timeout is not None:
            limit_ms = milliseconds(runtime.stop_timeout)
            yield f'process.on("SIGTERM", () => setTimeout(() => process.exit({SIGTERM_STATUS}), {limit_ms}));'
    elif planned.spec.worker.host or planned.scenario.event:
        yield "// As a container's first process, Node ignores SIGTERM unless it has a handler."
        yield f'process.on("SIGTERM", () => process.exit({SIGTERM_STATUS}));'


def _is_native(retry: QueueRetry) -> bool:
    """Whether a built-in strategy gives these delays. Those have no cap, and look at neither error nor age."""
    needs_code = retry.honour_retry_after or retry.give_up_after is not None or reaches_cap(retry)
    return retry.backoff != "polynomial" and retry.jitter in SUBTRACTED_SHARE and not needs_code


def _backoff_strategy(retry: QueueRetry) -> list[str]:
    body = ["const retries = attemptsMade - 1;"]
    if retry.give_up_after is not None:
        body.append(f"if (Date.now() - job.timestamp >= {milliseconds(retry.give_up_after)}) return -1;")
    if retry.honour_retry_after:
        body.append("const asked = Number(error.retryAfter) || 0;")
    body += [*delay_lines(retry, JAVASCRIPT), "return Math.round(delay * 1000);"]
    opening = "  backoffStrategy: (attemptsMade, type, error, job) => {"
    return ["settings: {", opening, *(f"    {line}" for line in body), "  },", "},"]


def _backoff(retry: QueueRetry) -> str:
    if not _is_native(retry):
        return 'backoff: { type: "custom" },'
    options = f"type: {quoted(retry.backoff)}, delay: {milliseconds(retry.base)}"
    if retry.jitter == "none":
        return f"backoff: {{ {options} }},"
    return f"backoff: {{ {options}, jitter: {number(SUBTRACTED_SHARE[retry.jitter])} }},"


def _global_cap(planned: PlannedFleet) -> int | None:
    """A class's cap is the queue's, if it is the only class."""
    if len(planned.spec.jobs) > 1:
        return None
    return next(iter(planned.class_caps.values()), None)


def _queue(planned: PlannedFleet) -> list[str]:
    retry = planned.retry
    options = []
    if retry.max_retries:
        options = [
            "  defaultJobOptions: {",
            f"    attempts: {retry.max_retries + 1},",
            f"    {_backoff(retry)}",
            "  },",
        ]
    after = []
    if cap := _global_cap(planned):
        after.append(f"await queue.setGlobalConcurrency({cap});")
    if planned.has_priorities:
        after += _priorities(planned)
    if not options and not after and planned.is_alone:
        return []
    return [f"const queue = new Queue({_queue_name(planned)}, {{", "  connection,", *options, "});", *after]


def _priorities(planned: PlannedFleet) -> Iterator[str]:
    levels = sorted({queue.priority for queue in planned.queues}, reverse=True)
    yield "// Add every job with add(). One that has no priority would go before all the others."
    yield "const priorities = new Map(["
    for queue in planned.queues:
        yield from (f"  [{quoted(name)}, {levels.index(queue.priority) + 1}]," for name in queue.classes)
    yield "]);"
    yield "function add(name, data, options) {"
    yield "  if (!priorities.has(name)) throw new Error(`The job ${name} has no priority.`);"
    yield "  return queue.add(name, data, { ...options, priority: priorities.get(name) });"
    yield "}"


def _unset_paces(planned: PlannedFleet) -> Iterator[Manual]:
    for pacer in planned.pacers:
        if not planned.covers_all(pacer):
            names = ", ".join(map(quoted, pacer.classes))
            yield Manual(
                "job.*.pace",
                f"Start {names} at no more than {pace_words(pacer.rate, pacer.per)}. BullMQ's limiter is for a whole "
                "queue, so plan a fleet for the paced jobs.",
            )
        elif pacer.per == "instance" and planned.most_instances > 1:
            yield Manual(
                "worker.pace.per",
                f"BullMQ's limiter is for the whole queue, so it has the rate of {planned.most_instances} instances.",
            )
