"""The disturbances that a goal must survive, each at the time when it would hurt most."""

import numpy as np

from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.goals import survives_rollout
from workerplan.scenario import Deployment, Drill, Scenario, Seconds

ROLLOUT = "rollout"
INSTANCE_LOSS = "instance loss"
LEAD_S = 60.0
JOBS_TO_FILL = 5
"""After this many job times, slots that all began together have drifted apart."""


def drills(prepared: PreparedScenario, deployment: Deployment) -> dict[str, Scenario]:
    """The scenario again with each disturbance, by name. Where batches come on top of arrivals, both are tried."""
    scenario = prepared.scenario
    rolled = [name for name, fleet in prepared.fleets.items() if survives_rollout(scenario, fleet)]
    if not (rolled or scenario.goal.survive_instance_loss):
        return {}
    disturbed = {}
    for suffix, at in peak_moments(prepared, deployment).items():
        within = _window_s(prepared, deployment, at)
        if rolled:
            disturbed[ROLLOUT + suffix] = with_rollout(scenario, at, rolled, within)
        if scenario.goal.survive_instance_loss and any(
            fleet.has_instances for fleet in prepared.fleets.values()
        ):
            disturbed[INSTANCE_LOSS + suffix] = with_instance_loss(scenario, at, within)
    return disturbed


def with_rollout(
    scenario: Scenario, at: float, fleets: list[str] | None = None, within: float = 0.0
) -> Scenario:
    """The scenario with a rollout of these fleets, or of all that have instances."""
    names = fleets or [name for name, fleet in scenario.fleets.items() if fleet.has_instances]
    return _with_events(scenario, at, {name: {"kind": "rollout", "within": within} for name in names})


def with_instance_loss(scenario: Scenario, at: float, within: float = 0.0) -> Scenario:
    """The scenario in which one instance of each fleet is killed, and later replaced."""
    kills = {
        name: {"kind": "kill", "down_for": fleet.host.replace_after, "within": within}
        for name, fleet in scenario.fleets.items()
        if fleet.has_instances
    }
    return _with_events(scenario, at, kills)


def _with_events(scenario: Scenario, at: float, by_fleet: dict[str, dict]) -> Scenario:
    events = [
        Drill.model_construct(at=Seconds(at), fleet=name if scenario.fleet_tables else None, **values)
        for name, values in by_fleet.items()
    ]
    return scenario.but(event=(*scenario.event, *events))


def peak_moments(prepared: PreparedScenario, deployment: Deployment) -> dict[str, float]:
    """The moments of peak load, by what a drill's name adds for each. The first adds nothing."""
    burst_at = _largest_burst_at(prepared, deployment)
    if not prepared.scenario.work.arrivals:
        return {"": burst_at or 1e-3}
    stream_at = _busiest_stream_at(prepared)
    if burst_at is None:
        return {"": stream_at}
    if prepared.work.is_flat:
        return {"": burst_at}
    return {"": burst_at, " at the peak of arrivals": stream_at}


def _lead_s(prepared: PreparedScenario) -> float:
    return max(LEAD_S, JOBS_TO_FILL * prepared.per_job.slot_s)


def _window_s(prepared: PreparedScenario, deployment: Deployment, at: float) -> float:
    """A deploy can come at any point in a limit's window, so a drill does too, as far as the peak lasts."""
    lasts_s = 2 * _lead_s(prepared)
    if at == _largest_burst_at(prepared, deployment):
        lasts_s = min(lasts_s, max(_burst_lengths_s(prepared, deployment)) / 4)
    elif not prepared.work.endless:
        lasts_s = min(lasts_s, (prepared.work.duration_s - at) / 2)
    windows_s = [each.period_s for each in prepared.shared_ceilings if each.limit and each.limit.is_window]
    return max((min(window_s, lasts_s) for window_s in windows_s), default=0.0)


def _burst_lengths_s(prepared: PreparedScenario, deployment: Deployment) -> list[float]:
    ceilings = prepared.reachable(deployment)
    return [
        max((ceiling.earliest_s(burst.jobs) for ceiling in ceilings), default=0.0)
        for burst in prepared.work.bursts
    ]


def _largest_burst_at(prepared: PreparedScenario, deployment: Deployment) -> float | None:
    """Early in the drain of the backlog, or of the batch that takes longest."""
    bursts = prepared.work.bursts
    if not bursts:
        return None
    lengths_s = _burst_lengths_s(prepared, deployment)
    longest = int(np.argmax(lengths_s))
    return bursts[longest].at + max(1e-3, min(_lead_s(prepared), lengths_s[longest] / 4))


def _busiest_stream_at(prepared: PreparedScenario) -> float:
    work = prepared.work
    if work.is_flat:
        return 1.0 if work.endless else work.duration_s / 3
    span_s = min(work.period_s, work.duration_s)
    width_s = min(span_s, 2 * _lead_s(prepared))
    starts = np.linspace(0, span_s - width_s, min(100_000, 1 + int(4 * span_s / width_s)))
    jobs = work.stream_by(starts + width_s) - work.stream_by(starts)
    busiest = np.flatnonzero(jobs >= jobs.max() * (1 - 1e-9))
    first_stretch = np.split(busiest, np.flatnonzero(np.diff(busiest) > 1) + 1)[0]
    # A third of the way in, the queue has built up, and most of the peak is still to come.
    return float(starts[first_stretch[len(first_stretch) // 3]] + width_s / 2)
