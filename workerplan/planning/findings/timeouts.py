"""Findings about time limits that healthy work runs into: on a call, on a job, and on a message's age."""

import math
from collections.abc import Iterator

from workerplan import words
from workerplan.models.demand import share_above
from workerplan.planning.findings.case import LONGEST_QUANTILE, FleetCase
from workerplan.planning.findings.finding import Finding, fault_if
from workerplan.planning.rounding import round_seconds_up
from workerplan.scenario.units import write_duration

MARGIN = 1.5
WASTEFUL_SHARE = 0.05
"""Retries may save the jobs, but this many attempts are too many to throw away."""
NEGLIGIBLE_SHARE = 1e-6


def _fails_too_many(fleet: FleetCase, attempt_share: float) -> bool:
    """Whether jobs miss the goal on failures, if this share of attempts fails."""
    return attempt_share ** (fleet.spec.retry.max_retries + 1) > max(fleet.max_failed, NEGLIGIBLE_SHARE)


def call_timeouts(fleet: FleetCase) -> Iterator[Finding]:
    """A client gives up on calls that would have been answered."""
    for name, downstream in fleet.scenario.downstream.items():
        steps = [(step, step.latency) for _, _, step in fleet.calls() if step.call == name and step.latency]
        if downstream.timeout is None or not steps:
            continue
        step, latency = max(steps, key=lambda pair: float(pair[1].quantile(LONGEST_QUANTILE)))
        share = share_above(latency, downstream.timeout)
        tries = 1 + (downstream.retry.max_retries if downstream.retry else 0)
        does_harm = _fails_too_many(fleet, 1 - (1 - share**tries) ** step.times)
        if not does_harm and share < WASTEFUL_SHARE:
            continue
        # The timeout is every fleet's, so it must fit the slowest call of any.
        latencies = [each.latency for _, each in fleet.scenario.calls(name) if each.latency]
        slowest_s = max(float(each.quantile(LONGEST_QUANTILE)) for each in latencies)
        wanted_s = round_seconds_up(MARGIN * max(downstream.timeout, slowest_s))
        yield Finding(
            "timeout",
            fault_if(does_harm and fleet.misses("failed")),
            f"The timeout of {words.duration(downstream.timeout)} ends {words.percent(share)} of the calls to "
            f"{name}, which take {words.duration(latency.average)} on average. The server still does their work.",
            f"Set the timeout to {words.duration(wanted_s)}.",
            {f"downstream.{name}.timeout": write_duration(wanted_s)},
            {"timed_out_share": share, "timeout_s": downstream.timeout, "advised_s": wanted_s},
        )


def job_timeout(fleet: FleetCase) -> Iterator[Finding]:
    """The library or the platform ends jobs that would have finished."""
    runtime = fleet.runtime
    times = fleet.job_times
    if runtime.job_timeout is None:
        return
    share = times.share_longer_than(runtime.job_timeout)
    does_harm = _fails_too_many(fleet, share)
    if not does_harm and share < WASTEFUL_SHARE:
        return
    cap_s = runtime.max_job_timeout or math.inf
    wanted_s = min(round_seconds_up(MARGIN * max(times.longest_s, runtime.job_timeout)), cap_s)
    advice = []
    changes = {}
    if wanted_s > runtime.job_timeout:
        advice.append(f"Set the job timeout to {words.duration(wanted_s)}.")
        changes[fleet.spec.key("runtime.job_timeout")] = write_duration(wanted_s)
    if times.longest_s > cap_s:
        advice.append(
            f"No job on {fleet.spec.worker.runtime} can run for more than {words.duration(cap_s)}. Split the long "
            "ones, or run them on a worker that stays up."
        )
    yield Finding(
        "job-timeout",
        fault_if(does_harm),
        f"The job timeout of {words.duration(runtime.job_timeout)} ends {words.percent(share)} of attempts. "
        f"Jobs take up to {words.duration(times.longest_s)}.",
        " ".join(advice),
        changes,
        {"timed_out_share": share, "timeout_s": runtime.job_timeout, "longest_job_s": times.longest_s},
    )


def expiry(fleet: FleetCase) -> Iterator[Finding]:
    """The queue drops jobs that the deadline would still allow."""
    runtime = fleet.runtime
    goals = [fleet.scenario.goal, *(fleet.scenario.job[name].goal for name in fleet.classes)]
    deadline_s = max((goal.drain_within or 0.0 for goal in goals if goal), default=0.0)
    if runtime.expires_after is None or deadline_s <= runtime.expires_after:
        return
    wanted_s = min(round_seconds_up(MARGIN * deadline_s), runtime.max_expires_after or math.inf)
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
