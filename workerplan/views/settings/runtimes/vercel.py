"""Vercel Queues and Workflows, where the platform starts an invocation for each job."""

from collections.abc import Iterator
from typing import Any

from workerplan.models.pacing import rate_words
from workerplan.scenario import QueueRetry
from workerplan.views.settings import manual
from workerplan.views.settings.delays import JAVASCRIPT, delay_lines, same_delays
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.setting import Manual, Part, Setting
from workerplan.views.settings.syntax import json_file, milliseconds, quoted, whole

HOUR_S = 3600
LONGEST_LEASE_S = 86_400
LONG_STEP_QUANTILE = 0.999


def queues(planned: PlannedFleet) -> Iterator[Part]:
    """The settings of a consumer of Vercel Queues."""
    runtime = planned.runtime
    retry = planned.retry
    function = {"maxDuration": whole(runtime.job_timeout or 0), "experimentalTriggers": [_trigger(planned)]}
    yield json_file("vercel.json", "vercel.json", {"functions": {"YOUR_CONSUMER_ROUTE": function}})
    if options := list(_handler_options(planned)):
        lines = ["export const POST = handleCallback(handler, {", *(f"  {line}" for line in options), "});"]
        yield Setting("The consumer's route", "js", "\n".join(lines), "route.js")
    if planned.changed("expires_after"):
        line = f"await send(topic, message, {{ retentionSeconds: {whole(runtime.expires_after or 0)} }});"
        yield Setting("Wherever messages are sent", "js", line, "send.js")
    yield from manual.unset_behaviours(
        planned, "Vercel Queues", ["job_timeout", "expires_after", "visibility_timeout"]
    )
    if (retry.give_up_after or 0) < (runtime.expires_after or 0):
        yield from manual.age_limit(planned)
    if retry.honour_retry_after:
        yield Manual(
            "retry.honour_retry_after", "On a 429, throw an error whose retryAfter is the header's value."
        )
    for pacer in planned.pacers:
        names = ", ".join(map(quoted, pacer.classes))
        yield Manual(
            "worker.pace",
            f"Start {names} at no more than {rate_words(pacer.rate)}. Vercel Queues has no limiter.",
        )
    if len(planned.spec.jobs) > 1:
        yield from manual.class_caps(
            planned, "Give the class a topic of its own, with a maxConcurrency of {cap}."
        )
    yield from manual.tenant_cap(planned, "Vercel Queues has no such cap.")
    yield from _order(planned)


def _is_fixed(retry: QueueRetry) -> bool:
    return retry.backoff == "fixed" and retry.jitter == "none" and not retry.honour_retry_after


def _trigger(planned: PlannedFleet) -> dict[str, Any]:
    retry = planned.retry
    trigger: dict[str, Any] = {
        "type": "queue/v2beta",
        "topic": "YOUR_TOPIC",
        "maxConcurrency": planned.fleet.slots,
    }
    if len(planned.spec.jobs) == 1:
        trigger["maxConcurrency"] = min([planned.fleet.slots, *planned.class_caps.values()])
    if _is_fixed(retry) and not same_delays(retry, planned.default_retry):
        trigger["retryAfterSeconds"] = max(1, whole(retry.base))
    if retry.max_retries != planned.default_retry.max_retries:
        trigger["maxDeliveries"] = retry.max_retries + 1
    return trigger


def _delay(retry: QueueRetry) -> list[str]:
    lines = delay_lines(retry, JAVASCRIPT)
    if retry.honour_retry_after:
        lines.insert(0, "const asked = Number(error.retryAfter) || 0;")
    return lines


def _handler_options(planned: PlannedFleet) -> Iterator[str]:
    if planned.changed("visibility_timeout"):
        yield f"visibilityTimeoutSeconds: {whole(planned.runtime.visibility_timeout)},"
    if not _is_fixed(planned.retry):
        yield "retry: (error, metadata) => {"
        yield "  const retries = metadata.deliveryCount - 1;"
        yield from (f"  {line}" for line in _delay(planned.retry))
        yield "  return { afterSeconds: Math.ceil(delay) };"
        yield "},"


def _order(planned: PlannedFleet) -> Iterator[Manual]:
    yield from manual.unset_weights(planned, "Vercel has no weights")
    if planned.has_priorities:
        yield Manual("job.*.priority", "Vercel has no priorities. Plan a fleet for the urgent classes.")


def workflows(planned: PlannedFleet) -> Iterator[Part]:
    """The settings of Vercel Workflows."""
    where = 'At the top of each workflow function, with the imports from "workflow"'
    yield Setting(where, "js", "\n".join(_workflow_opening(planned)), "workflow.js")
    if lines := list(_step_retries(planned)):
        yield Setting("For each step function", "js", "\n".join(lines), "step.js")
    yield from manual.unset_behaviours(planned, "Vercel Workflows", [])
    yield from manual.age_limit(planned)
    yield from _order(planned)
    if planned.pacers and planned.retry.max_retries:
        yield Manual(
            "worker.pace", "The rate limit counts runs, and the plan paces the retries of their steps too."
        )


def _lease_s(planned: PlannedFleet) -> int:
    """Twice the longest run, in whole hours. A run that outlasts its lock fails."""
    longest_s = max(
        sum(
            float(step.time.quantile(LONG_STEP_QUANTILE)) * step.times / step.parallel
            for step in planned.scenario.job[name].steps
            if step.time
        )
        for name in planned.spec.jobs
    )
    return min(LONGEST_LEASE_S, HOUR_S * max(1, whole(2 * longest_s / HOUR_S)))


def _lock(planned: PlannedFleet, variable: str, key: str, concurrency: int) -> str:
    options = f'concurrency: {concurrency}, lease: "{_lease_s(planned) // HOUR_S}h"'
    return f"await using {variable} = await experimental_lock({key}, {{ {options} }});"


def _workflow_opening(planned: PlannedFleet) -> Iterator[str]:
    """Narrower locks come first, so that a blocked run does not hold one of the fleet's slots."""
    yield "// These calls are experimental. Release 5.1 of the package workflow does not have them yet."
    if planned.tenant_cap:
        yield _lock(planned, "tenantSlot", "`tenant:${tenant}`", planned.tenant_cap)
    for index, (name, cap) in enumerate(planned.class_caps.items()):
        yield f"// Only in {quoted(name)}:"
        yield _lock(planned, f"jobSlot{index}", quoted(f"job:{name}"), cap)
    yield _lock(planned, "slot", quoted(planned.label), planned.fleet.slots)
    for index, pacer in enumerate(planned.pacers):
        if not planned.covers_all(pacer):
            yield f"// Only in {', '.join(map(quoted, pacer.classes))}:"
        limit = max(1, int(pacer.rate.count))
        period_ms = milliseconds(limit / pacer.rate.per_s)
        key = quoted(f"{planned.label}:{index}")
        yield f'await experimental_rateLimit({{ key: {key}, limit: {limit}, period: "{period_ms}ms" }});'


def _step_retries(planned: PlannedFleet) -> Iterator[str]:
    retry = planned.retry
    if retry.max_retries != planned.default_retry.max_retries:
        yield f"YOUR_STEP.maxRetries = {retry.max_retries};"
    if retry.max_retries and not same_delays(retry, planned.default_retry):
        yield "// In the step: catch (error) { throw retryLater(error); }"
        yield "function retryLater(error) {"
        yield "  const retries = getStepMetadata().attempt - 1;"
        yield from (f"  {line}" for line in _delay(retry))
        yield "  return new RetryableError(error.message, { retryAfter: Math.round(delay * 1000) });"
        yield "}"
