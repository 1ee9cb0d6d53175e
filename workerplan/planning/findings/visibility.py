"""Findings about a visibility timeout that is not renewed: too short runs jobs twice, and too long hides them."""

from collections.abc import Container, Iterator

from workerplan import words
from workerplan.models.backoff import longest_delay_s
from workerplan.planning.findings.context import FleetContext
from workerplan.planning.findings.finding import Finding, fault_if
from workerplan.planning.findings.retries import rejecting_limits
from workerplan.scenario import Retry
from workerplan.scenario.rounding import round_timeout_s
from workerplan.scenario.units import write_duration

MARGIN = 3
"""A slow downstream makes every job slower, and must not also make each run twice."""
SHORTEST_S = 30
WORTH_SHORTENING = 2
"""A timeout is left alone unless it is this many times the advised one."""


def visibility(fleet: FleetContext) -> Iterator[Finding]:
    """The timeout does not fit the time for which a job stays unacknowledged."""
    runtime = fleet.runtime
    if runtime.renews:
        return
    parts = _time_unacknowledged(fleet)
    held_s = sum(parts.values())
    timeout_s = runtime.visibility_timeout
    # A timeout below the time between two sweeps would bring jobs back little sooner.
    wanted_s = round_timeout_s(max(MARGIN * held_s, SHORTEST_S, runtime.sweep_every))
    wanted_s = min(wanted_s, runtime.max_visibility_timeout or wanted_s)
    advice = f"Set the visibility timeout to {words.duration(wanted_s)}."
    changes = {fleet.spec.key("runtime.visibility_timeout"): write_duration(wanted_s)}
    numbers = {"unacknowledged_s": held_s, "visibility_timeout_s": timeout_s, "advised_s": wanted_s}
    if held_s > timeout_s:
        yield Finding("visibility", "fault", _runs_twice(fleet, parts), advice, changes, numbers)
    elif timeout_s > WORTH_SHORTENING * wanted_s and (_is_cut_off(fleet) or timeout_s > fleet.promptness_s):
        advice += " Keep it longer than any countdown that your code sets."
        severity = fault_if(_is_cut_off(fleet) and timeout_s > fleet.promptness_s)
        yield Finding("visibility", severity, _stays_hidden(fleet, held_s), advice, changes, numbers)


def _is_cut_off(fleet: FleetContext) -> bool:
    """Whether the scenario has an instance die while it holds jobs."""
    return fleet.is_killed or (fleet.is_stopped and fleet.spec.time_to_stop_s < fleet.job_times.longest_s)


def _runs_twice(fleet: FleetContext, parts: dict[str, float]) -> str:
    held_s = sum(parts.values())
    large_parts = [
        f"{words.duration(seconds)} {name}" for name, seconds in parts.items() if seconds > held_s / 100
    ]
    return (
        f"A job can stay unacknowledged for {words.duration(held_s)} ({words.listed(large_parts)}), past the "
        f"visibility timeout of {words.duration(fleet.runtime.visibility_timeout)}. It is then delivered again, "
        "and runs twice."
    )


def _stays_hidden(fleet: FleetContext, held_s: float) -> str:
    timeout_s = fleet.runtime.visibility_timeout
    text = "Jobs that a killed instance had fetched stay hidden for the visibility timeout, "
    text += words.duration(timeout_s)
    if timeout_s > fleet.promptness_s:
        text += f", on a queue with a goal of {words.duration(fleet.promptness_s)}"
    if not held_s:
        return f"{text}. A job is acknowledged as soon as it is fetched."
    return f"{text}. Jobs seldom stay unacknowledged for more than {words.duration(held_s)}."


def _time_unacknowledged(fleet: FleetContext) -> dict[str, float]:
    """The longest time from a job's fetch to its acknowledgement, by the words for each part."""
    parts = {"of retry delay": _retry_delay_s(fleet), "waiting in the worker": _prefetched_s(fleet)}
    if fleet.runtime.ack == "late":
        parts["running"] = fleet.job_times.longest_s
        parts["of a client's retries"] = _client_retries_s(fleet)
    return parts


def _longest_delay_s(fleet: FleetContext, retry: Retry, downstreams: Container[str]) -> float:
    """The longest delay of one retry, where these downstreams may ask for a longer one than the policy's own."""
    asked_s = [
        max(ceiling.period_s, ceiling.at_once / ceiling.per_s)  # a large call waits for a full bucket
        for ceiling in rejecting_limits(fleet)
        if retry.honour_retry_after and ceiling.resource in downstreams
    ]
    return max([longest_delay_s(retry), *asked_s])


def _retry_delay_s(fleet: FleetContext) -> float:
    retry = fleet.spec.retry
    if fleet.runtime.retries_wait_in != "worker" or not retry.max_retries:
        return 0.0
    return _longest_delay_s(fleet, retry, fleet.scenario.downstream)


def _client_retries_s(fleet: FleetContext) -> float:
    """How long a job sleeps if one of its calls needs every retry of its client."""
    clients = {
        str(step.call): fleet.scenario.downstream[str(step.call)].retry for _, _, step in fleet.calls()
    }
    sleeps_s = [
        retry.max_retries * _longest_delay_s(fleet, retry, [name]) for name, retry in clients.items() if retry
    ]
    return max(sleeps_s, default=0.0)


def _prefetched_s(fleet: FleetContext) -> float:
    """The longest that a fetched job waits for a slot, or for its turn under a pace."""
    times = fleet.job_times
    for_a_slot_s = 0.0
    if rounds := prefetched_per_slot(fleet):
        # A batch can fill the prefetch with the slowest class alone.
        job_s = float(times.samples.mean(axis=1).max())
        for_a_slot_s = rounds * job_s + (times.longest_s + _client_retries_s(fleet)) / fleet.concurrency
    pacers = fleet.whole.prepared.pacers[fleet.spec.name]
    gap_s = max((fleet.instances / pacer.per_s(fleet.instances) for pacer in pacers), default=0.0)
    return max(for_a_slot_s, max(1, fleet.runtime.prefetch) * fleet.concurrency * gap_s)


def prefetched_per_slot(fleet: FleetContext) -> int:
    """The jobs that a busy instance holds for each slot, beyond the one that the slot is running."""
    runtime = fleet.runtime
    if runtime.ack == "late":
        return max(0, runtime.prefetch - 1)
    return runtime.prefetch
