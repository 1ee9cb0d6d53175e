"""The map of fleets: instances against concurrency, with the reason that each misses the goal."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.gauges import Gauge, main_gauge, row_of, through
from workerplan.analysis.resolution import resolution_for
from workerplan.analysis.result import Result
from workerplan.analysis.sizing.neighbours import Neighbours, spread
from workerplan.analysis.subject import Subject, assumed_changes, planned
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Fleet, Scenario
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS


@dataclass(frozen=True, repr=False)
class Grid(Result):
    """Each cell is one size of one fleet."""

    is_estimate = True
    base: Prediction
    fleet: str
    gauge: Gauge
    """The part of the goal that a cell gives, where it is met."""
    size: Fleet
    """The cell that `base` is in."""
    instances: list[int]
    concurrencies: list[int]
    cells: dict[Fleet, Prediction]
    marginal: set[Fleet]
    """The cells that meet the goal too narrowly to be picked."""
    over_cap: dict[Fleet, str]
    """The cells that `[search]` rules out, each with the key that does so."""

    def rows(self) -> list[dict[str, Any]]:
        return [
            size._asdict()
            | row_of(prediction)
            | {"marginal": size in self.marginal, "over_cap": self.over_cap.get(size)}
            for size, prediction in self.cells.items()
        ]


def exceeded_cap(scenario: Scenario, size: Fleet) -> str | None:
    """The key of `[search]` that the user stated and this size is past, if there is one."""
    sizes = {"max_instances": size.instances, "max_concurrency": size.concurrency, "max_slots": size.slots}
    for key, value in sizes.items():
        if key in scenario.search.model_fields_set and value > getattr(scenario.search, key):
            return f"search.{key}"
    return None


def grid(
    subject: Subject,
    fleet: str | None = None,
    *,
    shape: tuple[int, int] | None = None,
    executor: Executor | None = None,
) -> Grid:
    """Sizes around the pick. With several fleets, one is varied: `fleet`, or else the largest.

    `shape` is how many counts of instances, and how many concurrencies, are simulated. By default, a system that is
    slow to simulate gets fewer.
    """
    subject = planned(subject, executor)
    neighbours = Neighbours(subject, fleet, executor)
    base = neighbours.base
    size = neighbours.size
    columns, rows = shape or resolution_for(base).map_shape
    instances = [1]
    if neighbours.spec.has_instances:
        most = min(MAX_INSTANCES, max(columns, 2 * size.instances))
        instances = spread(size.instances / 3, most, columns, {size.instances, max(1, size.instances - 1)})
    narrowest = size.slots / max(instances) / 1.3
    concurrencies = spread(narrowest, max(rows, 2.5 * size.concurrency), rows, neighbours.landmarks)
    sizes = [
        Fleet(count, width) for count in instances for width in concurrencies if count * width <= MAX_SLOTS
    ]
    with_margin = [each for each in sizes if neighbours.has_margin(each)]
    cells = {each: neighbours.at(each) for each in sizes}
    marginal = {each for each in sizes if cells[each].meets_goal and each not in with_margin}
    over_cap = {each: key for each in sizes if (key := exceeded_cap(base.scenario, each))}

    gauge = main_gauge(base, neighbours.name)
    detail = (
        f"Each cell gives the {words.uncapitalised(gauge.label)}{through(base)}. "
        "Where the fault is jobs that fail or calls that are throttled, it gives their share."
    )
    if neighbours.setup.policy:
        detail += " Instances are the autoscaler’s maximum."
    return Grid(
        finding=_finding(len(sizes), with_margin, over_cap, neighbours.whose),
        detail=detail,
        base=base,
        fleet=neighbours.name,
        gauge=gauge,
        size=size,
        instances=instances,
        concurrencies=concurrencies,
        cells=cells,
        marginal=marginal,
        over_cap=over_cap,
        assumes=assumed_changes(subject),
    )


def _finding(cells: int, working: list[Fleet], over_cap: dict[Fleet, str], whose: str) -> str:
    allowed = [size for size in working if size not in over_cap]
    tried = f"{cells - len(over_cap)} sizes{whose}"
    if over_cap:
        tried += " within your cap"
    if allowed:
        return f"The goal is safely met by {len(allowed)} of the {tried}."
    finding = f"The goal is safely met by none of the {tried}."
    if working:
        cheapest = min(working)
        finding += f" Raising {over_cap[cheapest]} would allow {cheapest}, which meets it."
    return finding
