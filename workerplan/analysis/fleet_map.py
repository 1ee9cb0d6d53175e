"""The map of fleets: instances against concurrency, with the reason that each misses the goal."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.gauges import main_gauge, row_of, through
from workerplan.analysis.neighbours import Neighbours, spread
from workerplan.analysis.result import Result
from workerplan.analysis.subject import Subject, assumed_changes, planned
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Fleet, Scenario
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS

INSTANCE_COUNTS = 4
CONCURRENCIES = 10


@dataclass(frozen=True, repr=False)
class Grid(Result):
    """Each cell is a simulated size of one fleet."""

    base: Prediction
    size: Fleet
    """The cell that `base` is in."""
    instances: list[int]
    concurrencies: list[int]
    cells: dict[Fleet, Prediction]
    over_cap: dict[Fleet, str]
    """The cells that `[search]` rules out, each with the key that does so."""

    def rows(self) -> list[dict[str, Any]]:
        return [
            size._asdict() | row_of(prediction) | {"over_cap": self.over_cap.get(size)}
            for size, prediction in self.cells.items()
        ]


def exceeded_cap(scenario: Scenario, size: Fleet) -> str | None:
    """The key of `[search]` that the user stated and this size is past, if there is one."""
    sizes = {"max_instances": size.instances, "max_concurrency": size.concurrency, "max_slots": size.slots}
    for key, value in sizes.items():
        if key in scenario.search.model_fields_set and value > getattr(scenario.search, key):
            return f"search.{key}"
    return None


def grid(subject: Subject, fleet: str | None = None, *, executor: Executor | None = None) -> Grid:
    """Sizes around the pick. With several fleets, one is varied: `fleet`, or else the largest."""
    subject = planned(subject, executor)
    neighbours = Neighbours(subject, fleet, executor)
    base = neighbours.base
    size = neighbours.size
    instances = [1]
    if neighbours.spec.has_instances:
        most = min(MAX_INSTANCES, max(INSTANCE_COUNTS, 2 * size.instances))
        instances = spread(
            size.instances / 3, most, INSTANCE_COUNTS, {size.instances, max(1, size.instances - 1)}
        )
    narrowest = size.slots / max(instances) / 1.3
    widest = max(CONCURRENCIES, 2.5 * size.concurrency)
    concurrencies = spread(narrowest, widest, CONCURRENCIES, neighbours.landmarks)
    sizes = [
        Fleet(count, width) for count in instances for width in concurrencies if count * width <= MAX_SLOTS
    ]
    cells = {each: neighbours.at(each) for each in sizes}
    over_cap = {each: key for each in sizes if (key := exceeded_cap(base.scenario, each))}

    finding = _finding(cells, over_cap, neighbours.whose)
    detail = (
        f"Each cell gives the {main_gauge(base).label.lower()}{through(base)}; "
        "or, where that is the fault, the share of jobs that fail or of calls that are throttled."
    )
    if neighbours.spec.worker.autoscale:
        detail += " Instances are the autoscaler’s maximum."
    assumes = assumed_changes(subject)
    return Grid(finding, detail, base, size, instances, concurrencies, cells, over_cap, assumes=assumes)


def _finding(cells: dict[Fleet, Prediction], over_cap: dict[Fleet, str], whose: str) -> str:
    working = [size for size, prediction in cells.items() if prediction.meets_goal]
    allowed = [size for size in working if size not in over_cap]
    tried = f"{len(cells) - len(over_cap)} sizes{whose}"
    if over_cap:
        tried += " within your cap"
    if allowed:
        return f"The goal is met by {len(allowed)} of the {tried}."
    finding = f"The goal is met by none of the {tried}."
    if working:
        keys = words.listed(sorted({over_cap[size] for size in working}))
        finding += f" Raising {keys} would allow {min(working)}, which meets it."
    return finding
