"""The disturbances that a goal must survive, each at the time when it would hurt most."""

import numpy as np

from workerplan import words
from workerplan.models.fluid.flow import Flow
from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.goals import survives_rollout
from workerplan.scenario import Deployment, Drill, Event, Scenario, Seconds

ROLLOUT = "rollout"
INSTANCE_LOSS = "instance loss"
LEAD_S = 60.0
JOBS_TO_FILL = 5
"""After this many job times, slots that all began together have drifted apart."""


def drills(prepared: PreparedScenario, deployment: Deployment) -> dict[str, tuple[Event, ...]]:
    """The events of each disturbance at each peak, by name."""
    scenario = prepared.scenario.but(event=())
    rolled = [name for name, fleet in prepared.fleets.items() if survives_rollout(scenario, fleet)]
    loses = scenario.goal.survive_instance_loss and any(
        each.has_instances for each in prepared.fleets.values()
    )
    disturbed = {}
    for suffix, at in peak_moments(prepared, deployment).items() if rolled or loses else ():
        within = _window_s(prepared, deployment, at)
        if rolled:
            disturbed[ROLLOUT + suffix] = with_rollout(scenario, at, rolled, within).event
        if loses:
            disturbed[INSTANCE_LOSS + suffix] = with_instance_loss(scenario, at, within).event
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
    """The worst moments of every fleet, by what a drill's name adds for each. The first adds nothing.

    They are early in each fleet's longest drain, at the peak of arrivals, and at the longest queue that this leaves.
    """
    work = prepared.work
    if work.is_flat and not work.bursts:
        return {"": _busiest_stream_at(prepared)}
    flow = Flow(prepared.without_scalers(), prepared.at_most(deployment))
    lead_s = _lead_s(prepared)
    groups = [fleet.jobs for fleet in prepared.fleets.values()]
    with_deadlines = [
        (name,) for name, job in prepared.scenario.job.items() if job.goal and job.goal.drain_within
    ]
    drains = sorted(filter(None, map(flow.drain_s, groups + with_deadlines)), reverse=True)
    moments = [
        (f" in the batch at {words.duration(at)}", at + max(1e-3, min(lead_s, drain_s / 4)))
        for drain_s, at in drains
    ]
    if not work.is_flat:
        moments.append((" at the peak of arrivals", _busiest_stream_at(prepared)))
        for wait_s, at in (flow.mean_wait_s(jobs) for jobs in groups if not flow.drain_s(jobs)):
            if wait_s > lead_s and not moments[-1][1] - flow.horizon.window_s < at <= moments[-1][1]:
                moments.append(
                    (f" at the long queue after {words.duration(at)}", at + flow.horizon.window_s / 4)
                )
    kept: dict[str, float] = {}
    for suffix, at in moments or [("", 1e-3)]:
        if suffix not in kept and all(abs(at - other) > lead_s for other in kept.values()):
            kept[suffix * bool(kept)] = at
    return kept


def _lead_s(prepared: PreparedScenario) -> float:
    return max(LEAD_S, JOBS_TO_FILL * prepared.per_job.slot_s)


def _window_s(prepared: PreparedScenario, deployment: Deployment, at: float) -> float:
    """A deploy can come at any point in a limit's window, so a drill does too, as far as the peak lasts."""
    lasts_s = 2 * _lead_s(prepared)
    drains_s = _burst_lengths_s(prepared, deployment)
    if draining := [
        s
        for burst, s in zip(prepared.work.bursts, drains_s, strict=True)
        if 0 < (at - burst.at) % burst.every_s <= s
    ]:
        lasts_s = min(lasts_s, min(draining) / 4)
    elif not prepared.work.endless:
        lasts_s = min(lasts_s, max(0.0, prepared.work.duration_s - at) / 2)
    windows_s = [each.period_s for each in prepared.shared_ceilings if each.limit and each.limit.is_window]
    return max((min(window_s, lasts_s) for window_s in windows_s), default=0.0)


def _burst_lengths_s(prepared: PreparedScenario, deployment: Deployment) -> list[float]:
    ceilings = prepared.reachable(deployment)
    return [
        max((ceiling.earliest_s(burst.jobs) for ceiling in ceilings), default=0.0)
        for burst in prepared.work.bursts
    ]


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
