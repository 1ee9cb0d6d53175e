"""How many instances run at once, while old and new ones overlap in a deploy."""

from collections.abc import Iterator

from workerplan.models.lifecycle import Life, most_alive, most_fetching, timetable
from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.drills import with_rollout
from workerplan.prediction.goals import survives_rollout
from workerplan.scenario import Deployment, FleetSpec, Scenario


def _timetables(scenario: Scenario, fleet: FleetSpec, instances: int) -> Iterator[list[Life]]:
    """Through the scenario's own events, and through a rollout if the fleet must survive one."""
    if scenario.event:
        yield timetable(scenario, fleet, instances)
    if survives_rollout(scenario, fleet):
        yield timetable(with_rollout(scenario.but(event=()), 1.0, [fleet.name]), fleet, instances)


def peak_fetching(scenario: Scenario, fleet: FleetSpec, instances: int) -> int:
    """The most instances that start jobs at once. For an autoscaled fleet, pass its maximum."""
    return max(map(most_fetching, _timetables(scenario, fleet, instances)), default=instances)


def peak_alive(prepared: PreparedScenario, fleet: FleetSpec, instances: int) -> int:
    """The most instances alive at once, those that are finishing their jobs included."""
    drain_s = 0.0
    if fleet.runtime.on_stop == "drain":
        drain_s = prepared.per_job_of(fleet.name).slot_s
    timetables = _timetables(prepared.scenario, fleet, instances)
    return max((most_alive(lives, drain_s) for lives in timetables), default=instances)


def pool_in_use(prepared: PreparedScenario, fleet: FleetSpec, concurrency: int, downstream: str) -> int:
    """The connections that one instance can open: its pool, or fewer if it has too few slots to need them all."""
    scenario = prepared.scenario
    lanes = max((step.parallel for job, step in scenario.calls(downstream) if job in fleet.jobs), default=0)
    return min(scenario.downstream[downstream].pool or 0, concurrency * lanes)


def connections_opened(
    prepared: PreparedScenario, deployment: Deployment, downstream: str, at_rest: bool = False
) -> dict[str, int]:
    """The most connections that each fleet's pools can have open, with every scaler at its maximum."""
    opened = {}
    for name, (instances, concurrency) in prepared.at_most(deployment).items():
        fleet = prepared.fleets[name]
        each = pool_in_use(prepared, fleet, concurrency, downstream)
        if each:
            opened[name] = each * (instances if at_rest else peak_alive(prepared, fleet, instances))
    return opened
