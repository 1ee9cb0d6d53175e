"""Findings about jobs that are interrupted when an instance is stopped or killed."""

import math
from collections.abc import Iterator
from typing import Any

from workerplan import words
from workerplan.planning.findings.context import FleetContext
from workerplan.planning.findings.finding import Finding, Severity, fault_if
from workerplan.prediction.rare_failures import TOO_LIKELY, loses_what_is_cut_off
from workerplan.scenario.units import write_duration

GRACE_MARGIN = 1.2
CLEAN_UP_S = 5
"""The time that a worker with a timeout of its own needs to give its jobs back and exit."""
NEGLIGIBLE_SHARE = 1e-4
HARMFUL_SHARE = 0.05


def sigterm(fleet: FleetContext) -> Iterator[Finding]:
    """The worker does not wait for its running jobs when it is told to stop."""
    if fleet.is_stopped and fleet.runtime.on_stop == "exit":
        yield Finding(
            "sigterm",
            "fault",
            "The worker exits at once on SIGTERM, so stopping an instance interrupts every job that it is "
            f"running (up to {fleet.concurrency:,}).",
            "Close the worker on SIGTERM, so that running jobs can finish.",
            {fleet.spec.key("runtime.on_stop"): "drain"},
            {"jobs_at_risk": fleet.concurrency},
        )


def acknowledgement(fleet: FleetContext) -> Iterator[Finding]:
    """The queue forgets a job as it starts, so a kill loses it."""
    if fleet.runtime.ack == "late" or not (fleet.is_killed or fleet.is_stopped):
        return
    outlasts_any_grace = fleet.job_times.longest_s > (fleet.host.max_grace or math.inf)
    severity: Severity = fault_if(fleet.is_killed or outlasts_any_grace)
    if fleet.runtime.requeues_on_stop and not fleet.is_killed:
        severity = "note"
    yield Finding(
        "ack",
        severity,
        "Jobs are acknowledged as they start, so a killed instance loses those that it was running "
        f"(up to {fleet.concurrency:,}).",
        "Acknowledge after the job, and make jobs safe to run twice.",
        {fleet.spec.key("runtime.ack"): "late"},
        {"jobs_at_risk": fleet.concurrency},
    )


def grace(fleet: FleetContext) -> Iterator[Finding]:
    """Running jobs outlast the time that a deploy or a scaler gives them."""
    times = fleet.job_times
    allowed_s = fleet.spec.time_to_stop_s
    share = times.cut_off_share(allowed_s)
    if not fleet.is_stopped or share < NEGLIGIBLE_SHARE:
        return
    are_lost = loses_what_is_cut_off(fleet.spec)
    fate = "are lost" if are_lost else "run again"
    bound = "A grace" if allowed_s == fleet.host.grace else "The worker's shutdown timeout"
    sentences = [
        *_scaler_is_blind(fleet),
        f"{bound} of {words.duration(allowed_s)} cuts off {words.percent(share)} of the jobs on an instance "
        f"that is stopped, and they {fate}.",
        f"Jobs take {words.duration(times.mean_s)} on average, and long ones take {words.duration(times.longest_s)}.",
    ]
    needed_s = _grace_needed_s(fleet)
    grace_s = max(fleet.host.grace, min(needed_s, fleet.host.max_grace or math.inf))
    advice = list(_longer_grace(fleet, grace_s))
    left = times.cut_off_share(_time_to_stop_s(fleet, grace_s))
    if left >= NEGLIGIBLE_SHARE and grace_s < needed_s:
        still = f", which still cuts off {words.percent(left)}" * bool(advice)
        sentences.append(f"The host allows at most {grace_s:,.0f} s{still}.")
        advice.append(_for_jobs_that_outlast_any_grace(fleet))
    changes = {key: value for _, each in advice for key, value in each.items()}
    can_be_fixed = bool(changes)
    yield Finding(
        "scale-in" if fleet.scaler else "grace",
        fault_if(are_lost or (can_be_fixed and share > HARMFUL_SHARE)),
        " ".join(sentences),
        " ".join(text for text, _ in advice),
        changes,
        {"cut_off_share": share, "grace_s": allowed_s, "needed_s": needed_s},
    )


def _scaler_is_blind(fleet: FleetContext) -> Iterator[str]:
    scaler = fleet.scaler
    if scaler is None:
        return
    if scaler.min == 0 and not scaler.counts_running:
        after = words.duration(scaler.rule.scale_down_after_s)
        yield f"Once the queue has been empty for {after}, {scaler.rule.label} stops every instance, busy or not."
    else:
        yield f"When it scales in, {scaler.rule.label} stops instances that are running jobs."


def _grace_needed_s(fleet: FleetContext) -> int:
    exit_s = 1 if fleet.runtime.stop_timeout is None else CLEAN_UP_S
    longest_s = GRACE_MARGIN * fleet.job_times.longest_s
    # The more jobs run at once, the further into their tail a deploy reaches.
    rare_enough = min(NEGLIGIBLE_SHARE, TOO_LIKELY / (fleet.instances * fleet.concurrency))
    while fleet.job_times.cut_off_share(longest_s) >= rare_enough:
        longest_s *= GRACE_MARGIN
    return math.ceil(min(longest_s, fleet.runtime.job_timeout or math.inf) + exit_s)


def _longer_grace(fleet: FleetContext, grace_s: float) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each sentence of advice, with its changes."""
    key = fleet.spec.key
    if grace_s > fleet.host.grace:
        yield f"Set the grace period to {grace_s:,.0f} s.", {key("host.grace"): write_duration(grace_s)}
    if fleet.runtime.stop_timeout not in (None, own_s := _time_to_stop_s(fleet, grace_s)):
        advice = f"Set the worker's shutdown timeout to {own_s:,.0f} s, so that it gives jobs back before it is killed."
        yield advice, {key("runtime.stop_timeout"): write_duration(own_s)}


def _time_to_stop_s(fleet: FleetContext, grace_s: float) -> float:
    return grace_s if fleet.runtime.stop_timeout is None else max(0, grace_s - CLEAN_UP_S)


def _for_jobs_that_outlast_any_grace(fleet: FleetContext) -> tuple[str, dict[str, Any]]:
    if fleet.runtime.recovery_spends_retry and not fleet.spec.retry.max_retries:
        advice = "Give jobs a retry, so that those that are cut off run again, and make them safe to repeat."
        return advice, {fleet.spec.key("retry.max_retries"): 1}
    return "Split long jobs, or make them safe to repeat.", {}
