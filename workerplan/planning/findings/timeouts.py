"""Findings about time limits that healthy work runs into: on a call, on a job, and on a message's age."""

import math
from collections.abc import Iterator

import numpy as np

from workerplan import words
from workerplan.models.demand import share_above
from workerplan.planning.findings.context import LONGEST_QUANTILE, FleetContext
from workerplan.planning.findings.finding import Finding, fault_if
from workerplan.prediction.misses import TOO_FEW
from workerplan.scenario import Distribution
from workerplan.scenario.rounding import round_timeout_s
from workerplan.scenario.units import MAX_SECONDS, write_duration

MARGIN = 1.5
WASTEFUL_SHARE = 0.05
"""Retries may save the jobs, but this many attempts are too many to throw away."""
RAREST_SHARE = 1e-12
EVENLY = (np.arange(1000) + 0.5) / 1000


def _tolerable_share(fleet: FleetContext) -> float:
    """The share of attempts that may time out before too many jobs do so on every retry."""
    return fleet.tolerable_failed_share ** (1 / (fleet.spec.retry.max_retries + 1))


def _share_slower(latency: Distribution, seconds: float) -> float:
    """`share_above` is coarse where the share is large."""
    return float((latency.quantile(EVENLY) > seconds).mean()) or share_above(latency, seconds)


def call_timeouts(fleet: FleetContext) -> Iterator[Finding]:
    """A client gives up on calls that would have been answered."""
    for name, downstream in fleet.scenario.downstream.items():
        steps = [(step, step.latency) for _, _, step in fleet.calls() if step.call == name and step.latency]
        if downstream.timeout is None or not steps:
            continue
        step, latency = max(steps, key=lambda pair: float(pair[1].quantile(LONGEST_QUANTILE)))
        share = _share_slower(latency, downstream.timeout)
        tries = 1 + (downstream.retry.max_retries if downstream.retry else 0)
        tolerable = (_tolerable_share(fleet) / max(1.0, step.times)) ** (1 / tries)
        if share <= min(tolerable, WASTEFUL_SHARE):
            continue
        # The timeout is every fleet's, so it must fit the slowest call of any.
        latencies = [each.latency for _, each in fleet.scenario.calls(name) if each.latency]
        quantile = max(LONGEST_QUANTILE, 1 - max(tolerable, RAREST_SHARE))
        slowest_s = max(float(each.quantile(quantile)) for each in latencies)
        wanted_s = round_timeout_s(MARGIN * max(downstream.timeout, slowest_s))
        yield Finding(
            "timeout",
            fault_if(share > tolerable and fleet.misses("failed", *TOO_FEW)),
            f"The timeout of {words.duration(downstream.timeout)} ends {words.percent(share)} of the calls to "
            f"{name}, which take {words.duration(latency.average)} on average. The server still does their work.",
            f"Set the timeout to {words.duration(wanted_s)}.",
            {f"downstream.{name}.timeout": write_duration(wanted_s)},
            {"timed_out_share": share, "timeout_s": downstream.timeout, "advised_s": wanted_s},
        )


def pool_timeouts(fleet: FleetContext) -> Iterator[Finding]:
    """Calls give up while they wait for a connection. It is shown by the attempts that go away without that timeout."""
    attempts = fleet.mean("attempts_per_job") or 1.0
    failed = fleet.mean("failed_share") or 0.0
    for name in dict.fromkeys(str(step.call) for _, _, step in fleet.calls()):
        timeout_s = fleet.scenario.downstream[name].pool_timeout
        if timeout_s is None or attempts - 1 + failed <= WASTEFUL_SHARE:
            continue
        changes = {f"downstream.{name}.pool_timeout": None}
        evaluation = fleet.whole.evaluator.changed(changes)
        if evaluation is None or not (after := evaluation.prediction("quick")).stable:
            continue
        figures = after.fleets[fleet.spec.name].metrics
        attempts_after, failed_after = (figures[key] for key in ("attempts_per_job", "failed_share"))
        if not (attempts_after and failed_after):
            continue
        share = (attempts + failed - attempts_after.mean - failed_after.mean) / attempts
        if share > WASTEFUL_SHARE:
            yield Finding(
                "pool-timeout",
                fault_if(fleet.misses("failed", *TOO_FEW)),
                f"About {words.percent(share)} of attempts fail because checking out a connection to {name} times "
                f"out after {words.duration(timeout_s)}.",
                "Give each slot a connection, or lower the concurrency.",
                numbers={"timed_out_share": share, "timeout_s": timeout_s},
            )


def _failed_share(fleet: FleetContext, timeout_s: float) -> float:
    """The jobs that run past a timeout on every try. A retry is of the same class, so each is worked out apart."""
    times = fleet.job_times
    return float(times.weights @ times.shares_longer_than(timeout_s) ** (fleet.spec.retry.max_retries + 1))


def job_timeout(fleet: FleetContext) -> Iterator[Finding]:
    """The library or the platform ends jobs that would have finished."""
    timeout_s = fleet.runtime.job_timeout
    if timeout_s is None:
        return
    times = fleet.job_times
    shares = times.shares_longer_than(timeout_s)
    worst = int(shares.argmax())
    share = float(shares[worst])
    tolerable = fleet.tolerable_failed_share
    fails_too_many = _failed_share(fleet, timeout_s) > tolerable
    if not fails_too_many and share <= WASTEFUL_SHARE:
        return
    needed_s = max(times.longest_s, timeout_s)
    while _failed_share(fleet, needed_s) > tolerable and needed_s < MAX_SECONDS:
        needed_s *= MARGIN
    cap_s = fleet.runtime.max_job_timeout or math.inf
    wanted_s = min(round_timeout_s(MARGIN * needed_s), cap_s)
    advice = []
    changes = {}
    if (times.shares_longer_than(wanted_s) < shares).any():
        advice.append(f"Set the job timeout to {words.duration(wanted_s)}.")
        changes[fleet.spec.key("runtime.job_timeout")] = write_duration(wanted_s)
    if needed_s > cap_s:
        advice.append(
            f"No job on {fleet.spec.worker.runtime} can run for more than {words.duration(cap_s)}. Split the long "
            "ones, or run them on a worker that stays up."
        )
    yield Finding(
        "job-timeout",
        fault_if(fails_too_many and fleet.misses("failed", "stuck", *TOO_FEW)),
        f"The job timeout of {words.duration(timeout_s)} ends {words.percent(share)} of the attempts of "
        f"{fleet.classes[worst]}, whose jobs take {words.duration(float(times.samples[worst].mean()))} on average.",
        " ".join(advice),
        changes,
        {"timed_out_share": share, "timeout_s": timeout_s, "needed_s": needed_s},
    )


def expiry(fleet: FleetContext) -> Iterator[Finding]:
    """The queue drops jobs that the deadline would still allow."""
    runtime = fleet.runtime
    goals = [fleet.scenario.goal, *(fleet.scenario.job[name].goal for name in fleet.classes)]
    deadline_s = max((goal.drain_within or 0.0 for goal in goals if goal), default=0.0)
    if runtime.expires_after is None or deadline_s <= runtime.expires_after:
        return
    wanted_s = min(round_timeout_s(MARGIN * deadline_s), runtime.max_expires_after or math.inf)
    advice = f"The queue keeps none for longer, so plan to drain within {words.duration(wanted_s)}."
    changes = {}
    if wanted_s > runtime.expires_after:
        advice = f"Keep messages for {words.duration(wanted_s)}."
        changes[fleet.spec.key("runtime.expires_after")] = write_duration(wanted_s)
    yield Finding(
        "expiry",
        fault_if(fleet.misses("failed", "lost")),
        f"The queue drops a message after {words.duration(runtime.expires_after)}, whether or not it has run, "
        f"and the deadline is {words.duration(deadline_s)}.",
        advice,
        changes,
        {"expires_after_s": runtime.expires_after, "deadline_s": deadline_s},
    )
