"""What `launch` and its child, `loadgen`, say to each other: the order for one run, and its progress."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from workerplan.models.lifecycle import timetable
from workerplan.scenario import Deployment, FleetSpec, Scenario


@dataclass(frozen=True)
class Order:
    """One real run. `launch` explains each field."""

    scenario: Scenario
    deployment: Deployment
    folder: Path
    seed: int
    limit_s: float
    aim_s: float | None
    broker: str | None
    info: dict[str, Any]
    web_port: int | None
    processes: int


class Progress(NamedTuple):
    """How far a real run has got."""

    total: int
    """The jobs of the whole run, with the children that are known so far."""
    done: int
    """Jobs that have succeeded or failed for good."""
    failed: int
    """Of those, the ones that failed."""
    throttled: int
    """Calls rejected."""
    elapsed_s: float
    """Since time zero."""


def instances_to_boot(scenario: Scenario, fleet: FleetSpec, instances: int, limit_s: float) -> int:
    """The processes that a run prepares for a fleet: its own, its events' replacements, and its scaler's most."""
    count = sum(life.starts_at < limit_s for life in timetable(scenario, fleet, instances))
    autoscale = fleet.worker.autoscale
    if autoscale is None:
        return count
    if autoscale.max is None:
        raise scenario.error(fleet.key("worker.autoscale.max"), "a real run needs it. `plan` can choose it")
    return count + max(0, autoscale.max - instances)
