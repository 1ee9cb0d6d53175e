"""The pick beside the few other fleets that a review will ask about."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.changes import Changes, changes_between
from workerplan.analysis.fleet_map import exceeded_cap
from workerplan.analysis.gauges import row_of
from workerplan.analysis.neighbours import Neighbours
from workerplan.analysis.result import Result
from workerplan.analysis.subject import cost_words, deployment_of, final_plan, fleet_words, today
from workerplan.planning.plans import Plan
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Fleet, FleetLike
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS

TODAY = "Today"
PROPOSED = "Proposed"


@dataclass(frozen=True)
class Option:
    """One fleet in the comparison."""

    role: str
    """Why it is here, such as "Today" or "Cheaper"."""
    prediction: Prediction
    changes: Changes
    """The settings in which it differs from the scenario as stated."""
    verdict: str


@dataclass(frozen=True, repr=False)
class Alternatives(Result):
    """The pick comes first."""

    options: list[Option]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"option": each.role, "cost": each.prediction.cost, "verdict": each.verdict}
            | row_of(each.prediction)
            for each in self.options
        ]


def alternatives(
    plan: Plan, *fleets: FleetLike | list[FleetLike] | None, executor: Executor | None = None
) -> Alternatives:
    """The pick beside today's fleet, the `fleets` proposed, and those that a reader would think of next."""
    neighbours = Neighbours(plan, None, executor)
    pick = neighbours.base
    compared = [("The pick" if plan.pick else "The closest", pick)]
    if current := today(plan, executor):
        compared.append((TODAY, current))
    for fleet in _flattened(fleets):
        deployment = pick.scenario.deployment(fleet)
        compared.append(
            (PROPOSED, predict(pick.scenario, str(deployment), seed=pick.seed, executor=executor))
        )
    for role, prediction in _obvious_others(plan, neighbours):
        if not any(_same(prediction, other) for _, other in compared):
            compared.append((role, prediction))

    options = [
        Option(role, each, changes_between(plan.scenario, each.scenario), _verdict(each, plan))
        for role, each in compared
    ]
    working = sum(option.prediction.meets_goal for option in options)
    finding = f"The goal is met by {working or 'none'} of these {len(options)} options."
    asked = (_asked_about(option) for option in options if option.role in (TODAY, PROPOSED))
    return Alternatives(finding, " ".join(asked), options)


def _flattened(fleets: Iterable[FleetLike | list[FleetLike] | None]) -> Iterator[FleetLike]:
    for each in fleets:
        if isinstance(each, list):
            yield from each
        elif each:
            yield each


def _same(first: Prediction, second: Prediction) -> bool:
    return deployment_of(first) == deployment_of(second) and first.scenario == second.scenario


def _obvious_others(plan: Plan, neighbours: Neighbours) -> Iterator[tuple[str, Prediction]]:
    size = neighbours.size
    if plan.choice and plan.after_changes and plan.after_changes.pick:
        yield "With changed settings", plan.after_changes.pick
    if redundant := final_plan(plan).redundant:
        yield "Two or more instances", redundant
    if size.instances > 1:
        fewer = size.instances - 1
        yield "One instance fewer", neighbours.at(Fleet(fewer, math.ceil(size.slots / fewer)))
    if (safe := neighbours.safe) and safe.least > 1:
        yield "Too few slots", neighbours.at(Fleet(size.instances, safe.least - 1))
    if safe and not safe.is_open:
        yield "Too many slots", neighbours.at(Fleet(size.instances, safe.most + 1))
    double = Fleet(2 * size.instances, size.concurrency)
    if not neighbours.spec.has_instances:
        double = Fleet(1, 2 * size.concurrency)
    if double.slots <= MAX_SLOTS and double.instances <= MAX_INSTANCES:
        yield "Twice the fleet", neighbours.at(double)


def _verdict(option: Prediction, plan: Plan) -> str:
    pick = plan.pick
    if option.misses:
        return words.sentence(option.why_not)
    for size in deployment_of(option).values():
        if key := exceeded_cap(plan.scenario, size):
            return f"Meets the goal, but is over your cap. Raise {key} to allow it."
    if pick is None:
        return "Meets the goal."
    if option is pick and plan.choice and plan.after_changes and plan.after_changes.pick:
        return "The cheapest with the settings as they stand."
    if option is pick:
        return "The cheapest that meets the goal with a margin."
    if option.cost < pick.cost and plan.after_changes and option is plan.after_changes.pick:
        return f"Cheaper than the pick, at {cost_words(option)}, once you change the settings."
    if option.cost < pick.cost:
        return "Meets the goal in this simulation, but with too little margin to be picked."
    if option.cost > pick.cost:
        return f"Meets the goal, for {cost_words(option)} against {cost_words(pick)}."
    return "Meets the goal at the same cost."


def _asked_about(option: Option) -> str:
    whose = "Today’s" if option.role == TODAY else "The proposed"
    fleet = fleet_words(option.prediction)
    if option.prediction.misses:
        return f"{whose} {fleet} misses it: {option.prediction.why_not}."
    return f"{whose} {fleet} meets it."
