"""What one run is asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workerplan.scenario import Fleet, Scenario


@dataclass(frozen=True)
class Order:
    """The arguments of `workerplan.experiments.launch.launch`."""

    scenario: Scenario
    fleet: Fleet
    folder: Path
    seed: int
    limit_s: float
    broker: str | None
    info: dict[str, Any]
    web_port: int | None
    processes: int
