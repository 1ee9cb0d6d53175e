"""Findings about retries that end before a limit admits calls again, or before an outage does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.models.backoff import mean_delays_s
from workerplan.models.ceilings import Ceiling
from workerplan.models.workload import HOUR_S
from workerplan.planning.findings.context import FleetContext
from workerplan.planning.findings.finding import Finding, fault_if
from workerplan.scenario import Retry
from workerplan.scenario.units import write_duration

JITTER_MARGIN = 4
"""Jitter takes half of the delays away on average, and more from an unlucky job."""
LEAST_RETRIES = 3
NEARLY_SPENT = 0.8


@dataclass(frozen=True)
class Wait:
    """A time for which a downstream may refuse every call."""

    downstream: str
    seconds: float
    clause: str
    is_announced: bool
    """Whether `Retry-After` says how long it is."""
    is_met: bool
    """Whether any call meets it in the prediction."""


def rejecting_limits(fleet: FleetContext) -> Iterator[Ceiling]:
    """The rate limits that can reject this fleet's calls. No burst reaches a long quota that is far from spent."""
    prepared = fleet.whole.prepared
    own = prepared.work.mix * prepared.fleet_mask(fleet.spec.name)
    used = fleet.whole.prediction.utilisation
    for ceiling in prepared.reachable():
        is_near = ceiling.period_s <= HOUR_S or used.get(ceiling.key, 0.0) >= NEARLY_SPENT
        if ceiling.rejects and ceiling.period_s and is_near and ceiling.per_job @ own:
            yield ceiling


def _limit_waits(fleet: FleetContext) -> Iterator[Wait]:
    per_job = fleet.whole.prepared.per_job_of(fleet.spec.name)
    for ceiling in rejecting_limits(fleet):
        name = ceiling.resource
        seconds = ceiling.period_s
        if ceiling.limit and not ceiling.limit.is_window:
            seconds = per_job.spends(name, ceiling.limit) / per_job.calls[name] / ceiling.per_s
        clause = f"{ceiling.label} can take {words.duration(seconds)} to admit a call again"
        is_announced = fleet.scenario.downstream[name].sends_retry_after
        yield Wait(name, seconds, clause, is_announced, is_met=fleet.is_rejected_by(name))


def _outage_waits(fleet: FleetContext) -> Iterator[Wait]:
    for name in dict.fromkeys(str(step.call) for _, _, step in fleet.calls()):
        for outage in fleet.scenario.downstream[name].outages:
            clause = f"{name}'s outage lasts {words.duration(outage.lasts)}"
            yield Wait(name, outage.lasts, clause, is_announced=False, is_met=True)


def retries(fleet: FleetContext) -> Iterator[Finding]:
    """For each downstream, the longest refusal that the retries do not outlast."""
    waits = [wait for wait in (*_limit_waits(fleet), *_outage_waits(fleet)) if not _is_outlasted(fleet, wait)]
    longest = {wait.downstream: wait for wait in sorted(waits, key=lambda wait: wait.seconds)}
    for wait in longest.values():
        yield _finding(fleet, wait)


def _covered_s(fleet: FleetContext, downstream: str) -> float:
    """The mean time from a call's first failure to its job's last retry."""
    queue = fleet.spec.retry
    in_one_attempt_s = sum(mean_delays_s(fleet.scenario.downstream[downstream].retry))
    return sum(mean_delays_s(queue)) + (queue.max_retries + 1) * in_one_attempt_s


def _is_outlasted(fleet: FleetContext, wait: Wait) -> bool:
    policies = (fleet.scenario.downstream[wait.downstream].retry, fleet.spec.retry)
    is_honoured = any(policy and policy.honour_retry_after and policy.max_retries for policy in policies)
    return (wait.is_announced and is_honoured) or _covered_s(fleet, wait.downstream) >= wait.seconds


def _finding(fleet: FleetContext, wait: Wait) -> Finding:
    client = fleet.scenario.downstream[wait.downstream].retry
    policy: Retry = client or fleet.spec.retry
    key = f"downstream.{wait.downstream}.retry" if client else fleet.spec.key("retry")
    base_s = policy.base if 0 < policy.base < wait.seconds else 1.0
    # A queue's exponential backoff may bring its library's jitter with it.
    margin = 1 if client and client.jitter == "none" else JITTER_MARGIN
    doublings = max(2, math.ceil(math.log2(margin * wait.seconds / base_s + 1)))
    values: dict[str, Any]
    if wait.is_announced:
        advice = "Honour Retry-After."
        values = {"honour_retry_after": True, "max_retries": max(LEAST_RETRIES, policy.max_retries)}
    else:
        advice = f"Double the delay from {words.duration(base_s)}, {words.count(doublings, 'time')}."
        values = {
            "max_retries": max(doublings, policy.max_retries),
            "backoff": "exponential",
            "base": write_duration(base_s),
            "cap": write_duration(2**doublings * base_s),
        }
    covered_s = _covered_s(fleet, wait.downstream)
    cover = "there is no retry that waits"
    if covered_s:
        cover = f"retries cover {words.duration(round(covered_s, 1))}"
    return Finding(
        "retries",
        fault_if(wait.is_met and fleet.misses("failed")),
        f"{wait.clause}, but {cover}. A job that meets it fails.",
        advice,
        {f"{key}.{name}": value for name, value in values.items()},
        {"covered_s": covered_s, "needed_s": wait.seconds, "doublings": doublings},
    )
