"""Findings about jobs that are interrupted, or delivered twice."""

import math
from collections.abc import Iterator

import numpy as np

from workerplan import words
from workerplan.models.backoff import backoff_for, backoff_s
from workerplan.planning.findings.finding import Case, Finding
from workerplan.planning.relax import round_duration
from workerplan.scenario.distributions import Floats

CLEAN_UP_S = 5.0


def cut_off_share(job_times: Floats, grace_s: float) -> float:
    """The share of running jobs that outlast a grace period. Long jobs are likelier to be the ones running."""
    return float(np.maximum(job_times - grace_s, 0).sum() / max(job_times.sum(), 1e-12))


def grace(case: Case) -> Iterator[Finding]:
    runtime, host = case.scenario.runtime, case.scenario.host
    if not case.is_stopped or runtime.pushed:
        return
    if runtime.on_stop == "exit":
        yield Finding(
            "sigterm",
            "fault",
            (
                "The worker exits at once on SIGTERM, so each deploy interrupts every running job (up to "
                f"{case.fleet.slots:,})."
            ),
            "Close the worker on SIGTERM, so that running jobs can finish.",
            {"runtime.on_stop": "drain"},
        )
    own_s = math.inf if runtime.stop_timeout is None else runtime.stop_timeout
    allowed_s = min(host.grace, own_s)
    share = cut_off_share(case.job_times, allowed_s)
    if share < 1e-4:
        return
    lost = runtime.ack == "early" and not (runtime.requeues_on_stop and own_s < host.grace)
    needed_s = math.ceil(1.2 * case.longest_job_s + (CLEAN_UP_S if own_s < math.inf else 1))
    grace_s = int(max(host.grace, min(needed_s, host.max_grace or math.inf)))
    changes: dict[str, str] = {"host.grace": f"{grace_s}s"} if grace_s > host.grace else {}
    advice = [f"Set the grace period to {grace_s} s."] if changes else []
    if own_s < math.inf and own_s != (stop_s := max(0, grace_s - CLEAN_UP_S)):
        changes["runtime.stop_timeout"] = f"{stop_s:g}s"
        advice.append(
            f"Set the worker's shutdown timeout to {stop_s:g} s, so that it gives jobs back before it is killed."
        )
    if grace_s < needed_s:
        left = words.percent(cut_off_share(case.job_times, grace_s))
        advice.append(
            f"The host allows at most {grace_s} s, which cuts off {left}: split long jobs, or make them safe to repeat."
        )
    yield Finding(
        "grace",
        "fault" if lost or share > 0.05 else "risk",
        f"A grace of {words.duration(allowed_s)} cuts off {words.percent(share)} of running jobs in a deploy "
        f"(up to {math.ceil(share * case.fleet.slots - 1e-9):,}), and they {'are lost' if lost else 'run again'}. "
        f"Jobs take {words.duration(float(case.job_times.mean()))} on average, and up to "
        f"{words.duration(case.longest_job_s)}.",
        " ".join(advice),
        changes,
        {"cut_off_share": share, "grace_s": allowed_s, "needed_s": needed_s},
    )


def acknowledgement(case: Case) -> Iterator[Finding]:
    runtime, host = case.scenario.runtime, case.scenario.host
    outlasts = (
        case.is_stopped and case.longest_job_s > (host.max_grace or math.inf) and not runtime.requeues_on_stop
    )
    if runtime.ack == "early" and (case.is_killed or case.is_stopped):
        yield Finding(
            "ack",
            "fault" if case.is_killed or outlasts else "risk",
            (
                "Jobs are acknowledged as they start, so a killed instance loses those it was running (up "
                f"to {case.fleet.concurrency:,})."
            ),
            "Acknowledge after the job, and make jobs safe to run twice.",
            {"runtime.ack": "late"},
            {"jobs_at_risk": case.fleet.concurrency},
        )


def visibility(case: Case) -> Iterator[Finding]:
    scenario, runtime = case.scenario, case.scenario.runtime
    parts = _time_unacknowledged(case)
    held_s, timeout_s = sum(parts.values()), runtime.visibility_timeout
    wanted = round_duration(max(2 * held_s, 30))
    made_of = words.listed(
        f"{words.duration(seconds)} {name}" for name, seconds in parts.items() if seconds > held_s / 100
    )
    numbers = {"unacknowledged_s": held_s, "visibility_timeout_s": timeout_s}
    change = {"runtime.visibility_timeout": wanted}
    if runtime.renews:
        return
    if held_s > timeout_s:
        text = (
            f"A job can stay unacknowledged for {words.duration(held_s)} ({made_of}), past the visibility timeout "
            f"of {words.duration(timeout_s)}. It is then delivered again, and runs twice."
        )
        yield Finding(
            "visibility", "fault", text, f"Set the visibility timeout to {wanted}.", change, numbers
        )
    elif timeout_s > 8 * max(held_s, 30) and (
        case.is_killed or (case.is_stopped and scenario.host.grace < case.longest_job_s)
    ):
        text = (
            "Jobs that a killed instance had fetched stay hidden for the visibility timeout, "
            f"{words.duration(timeout_s)}, "
            f"though none needs more than {words.duration(held_s)}."
        )
        yield Finding("visibility", "risk", text, f"Set the visibility timeout to {wanted}.", change, numbers)


def _time_unacknowledged(case: Case) -> dict[str, float]:
    scenario, runtime, retry = case.scenario, case.scenario.runtime, case.scenario.retry
    waits_in_worker = runtime.retries_wait_in == "worker" and retry.max_retries > 0
    rounds = runtime.prefetch - (runtime.ack == "late") if runtime.prefetch else 0
    paces = [pace for name in scenario.job if (pace := scenario.pace_of(name))]
    gap_s = max(
        ((1 if p.per == "instance" else case.fleet.instances) / p.rate.per_s for p in paces), default=0.0
    )
    behind_others_s = (
        rounds * float(case.job_times.mean()) + case.longest_job_s / case.fleet.concurrency if rounds else 0.0
    )
    return {
        "of retry delay": backoff_s(
            backoff_for(retry), retry.max_retries - 1, 0.999 * (retry.jitter.endswith("seconds")), 0.0
        )
        if waits_in_worker
        else 0.0,
        "waiting in the worker": max(behind_others_s, runtime.prefetch * case.fleet.concurrency * gap_s),
        "running": case.longest_job_s if runtime.ack == "late" else 0.0,
    }
