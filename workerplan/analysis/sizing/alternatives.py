"""The pick beside the few other deployments that a review will ask about."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.errors import blaming
from workerplan.analysis.gauges import outcome, row_of, why_not
from workerplan.analysis.result import Result
from workerplan.analysis.sizing.fleet_map import exceeded_cap
from workerplan.analysis.sizing.neighbours import Neighbours
from workerplan.analysis.subject import called, fleet_words
from workerplan.planning.advice.advisor import RELAXATIONS
from workerplan.planning.plans import Plan
from workerplan.planning.wording import cost_words
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.variants import is_of
from workerplan.scenario import Deployment, Fleet, FleetLike, Scenario
from workerplan.scenario.changes import Changes, changes_between, running, with_own_tables
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS, read_fleets
from workerplan.spelling import given_by

TODAY = "Today"
PROPOSED = "Proposed"
FIXED = "The best fixed fleet"


@dataclass(frozen=True)
class Option:
    """One deployment in the comparison."""

    role: str
    """Why it is here, such as "Today" or "Proposed"."""
    prediction: Prediction
    changes: Changes
    """The settings in which it differs from the scenario as stated."""
    verdict: str

    @property
    def over_cap(self) -> str | None:
        """The key of `[search]` that rules it out, if one does."""
        return _exceeded_cap(self.prediction)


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
    """The pick beside today's fleet, the `fleets` proposed, and those that a reader would think of next.

    A proposal has the pick's settings at a fixed count. Of several fleets, one that it leaves out is the pick's.
    """
    neighbours = Neighbours(plan, None, executor)
    pick = neighbours.base
    compared = [("The pick" if plan.pick else "The closest", pick)]
    if current := plan.today:
        compared.append((TODAY, current))
    for fleet in _flattened(fleets):
        with given_by("OPTIONS"):
            scenario, deployment = _proposal(pick, fleet)
        known = (each for _, each in compared if is_of(each, scenario, deployment))
        compared.append(
            (PROPOSED, next(known, None) or predict(scenario, deployment, seed=pick.seed, executor=executor))
        )
    for role, prediction in _obvious_others(plan, neighbours):
        if not any(is_of(other, prediction.scenario, prediction.deployment) for _, other in compared):
            compared.append((role, prediction))

    options = [
        Option(role, each, changes_between(plan.scenario, each.scenario), _verdict(each, plan))
        for role, each in compared
    ]
    asked = (_asked_about(option) for option in options if option.role in (TODAY, PROPOSED))
    return Alternatives(_finding(options, plan), " ".join(asked), options)


def _exceeded_cap(prediction: Prediction) -> str | None:
    keys = (exceeded_cap(prediction.scenario, size) for size in prediction.deployment.values())
    return next(filter(None, keys), None)


def _finding(options: list[Option], plan: Plan) -> str:
    working = [option for option in options if option.prediction.meets_goal]
    relaxations = [advice.prediction for advice in plan.ways_out]
    relaxed = [
        each for each in working if each.over_cap or any(each.prediction is other for other in relaxations)
    ]
    finding = f"The goal is met by {len(working) - len(relaxed) or 'none'} of these {len(options)} options"
    if relaxed:
        return f"{finding} as things stand, and by {len(relaxed)} if you relax the goal, a limit or your cap."
    return f"{finding}."


def _flattened(fleets: Iterable[FleetLike | list[FleetLike] | None]) -> Iterator[FleetLike]:
    for each in fleets:
        if isinstance(each, list):
            yield from each
        elif each:
            yield each


def _proposal(pick: Prediction, fleet: FleetLike) -> tuple[Scenario, Deployment]:
    scenario = with_own_tables(running(pick.scenario, pick.deployment))
    deployment = blaming(f"The proposed fleet {fleet!r}", scenario, lambda each: each.deployment(fleet))
    named = [name for name in deployment if read_fleets(fleet).keys() & {name, None}]
    unscaled = {scenario.fleets[name].key("worker.autoscale"): None for name in named}
    return with_own_tables(pick.scenario).set(unscaled), deployment


def _obvious_others(plan: Plan, neighbours: Neighbours) -> Iterator[tuple[str, Prediction]]:
    final = plan.final
    for advice in plan.advice:
        if plan.pick and advice.kind in RELAXATIONS:
            continue
        if plan.after_changes is None or advice is not plan.advice[0]:
            yield words.capitalised(advice.text), advice.prediction
        elif plan.choice and plan.after_changes.pick:
            yield words.capitalised(advice.text), plan.after_changes.pick
    if final.fixed:
        yield FIXED, final.fixed
    if final.redundant:
        yield "Two or more instances", final.redundant
    if plan.pick and neighbours.setup.policy is None:
        where = f" in {neighbours.name}" if len(neighbours.base.fleets) > 1 else ""
        for role, size in _other_sizes(neighbours):
            yield role + where, neighbours.at(size)


def _other_sizes(neighbours: Neighbours) -> Iterator[tuple[str, Fleet]]:
    size = neighbours.size
    if size.instances > 1:
        fewer = size.instances - 1
        yield "One instance fewer", Fleet(fewer, math.ceil(size.slots / fewer))
    if (safe := neighbours.safe) and safe.below:
        yield "Too few slots", Fleet(size.instances, safe.below[0])
    if safe and safe.above:
        yield "Too many slots", Fleet(size.instances, safe.above[0])
    double = Fleet(2 * size.instances, size.concurrency)
    if not neighbours.spec.has_instances:
        double = Fleet(1, 2 * size.concurrency)
    if double.slots <= MAX_SLOTS and double.instances <= MAX_INSTANCES:
        yield "Twice the slots", double


def _verdict(option: Prediction, plan: Plan) -> str:
    pick = plan.pick
    if option.misses:
        return words.sentence("by estimate, " * (not option.is_certain) + why_not(option))
    meets = words.capitalised(outcome(option))
    if key := _exceeded_cap(option):
        return f"{meets}, but is over your cap. Raise {key} to allow it."
    advised = [advice.prediction for advice in plan.advice]
    if plan.after_changes and plan.after_changes.pick:
        advised.append(plan.after_changes.pick)
    if option is pick:
        if any(each.cost < pick.cost for each in advised):
            return "The cheapest with the settings as they stand."
        return "The cheapest that meets the goal with a margin."
    if any(option is each for each in advised):
        return f"{meets} once you make that change, for {cost_words(option)}."
    if pick is None or option.cost < pick.cost:
        return f"{meets} in this simulation, but with too little margin to be picked."
    if option.cost > pick.cost:
        return f"{meets}, for {cost_words(option)} against {cost_words(pick)}."
    return f"{meets} at the same cost."


def _asked_about(option: Option) -> str:
    prediction = option.prediction
    subject = f"Today’s {called(prediction)}"
    if option.role == PROPOSED:
        subject = f"The proposed {fleet_words(prediction)}"
    return f"{subject} {outcome(prediction)}."
