"""Other sizes of one fleet, while every other fleet stays as it is."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from workerplan.analysis.subject import deployment_of, final_plan, prediction_of, simulate
from workerplan.errors import InputError, suggest
from workerplan.planning.pacing import pace_changes
from workerplan.planning.planner import PACE_HEADROOMS
from workerplan.planning.plans import Plan
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.scenario import Fleet, Scenario


@dataclass(frozen=True)
class SafeRange:
    """The concurrencies at which the plan found the goal met, on the pick's count of instances."""

    least: int
    most: int
    is_open: bool
    """The goal is not missed past `most`: the search ended there, or more slots would only wait."""


def safe_range(plan: Plan, fleet: str) -> SafeRange | None:
    """The one safe range that every view quotes. None if there is no pick."""
    choice = final_plan(plan).choice
    if choice is None:
        return None
    return SafeRange(choice.least, choice.most, choice.top != "fails")


def largest_fleet(prediction: Prediction) -> str:
    """The name of the fleet with the most instances, and then the most slots."""
    deployment = deployment_of(prediction)
    return max(deployment, key=lambda name: deployment[name])


class Neighbours:
    """Simulates other sizes of one fleet: the largest, unless one is named.

    Under an autoscaler, the count of instances is the scaler's maximum.
    """

    def __init__(self, subject: Plan | Prediction, fleet: str | None, executor: Executor | None) -> None:
        self.base = prediction_of(subject)
        self.executor = executor
        self.deployment = deployment_of(self.base)
        self.name = fleet or largest_fleet(self.base)
        if self.name not in self.deployment:
            raise InputError(f"There is no fleet '{self.name}'. {suggest(self.name, self.deployment)}")
        self.spec = self.base.scenario.fleets[self.name]
        self.size = self.deployment[self.name]
        if (scaler := self.spec.worker.autoscale) and scaler.max:
            self.size = Fleet(scaler.max, self.size.concurrency)
        self.safe = safe_range(subject, self.name) if isinstance(subject, Plan) else None
        self._known = {self.size: self.base}
        self._system = System.of(self.base.scenario)
        # Where the plan chose the pace, each neighbour gets the pace that the plan would have chosen for it.
        chosen = (h for h in PACE_HEADROOMS if self._paced(self.size, h) == self.base.scenario)
        self._headroom = next(chosen, None)

    @property
    def whose(self) -> str:
        """A clause that names the fleet, where there are several."""
        if self.spec.table is None:
            return ""
        return f" for the fleet {self.name}"

    def _paced(self, size: Fleet, headroom: float | None) -> Scenario:
        changes = pace_changes(self._system, size, headroom) if headroom else {}
        return self.base.scenario.set(changes) if changes else self.base.scenario

    def at(self, size: Fleet) -> Prediction:
        """The prediction with this fleet at another size."""
        if size not in self._known:
            self._known[size] = self._simulate(size)
        return self._known[size]

    def _simulate(self, size: Fleet) -> Prediction:
        scenario = self._paced(size, self._headroom)
        start = size
        if scaler := self.spec.worker.autoscale:
            policy = scaler.but(max=size.instances, min=min(scaler.min, size.instances))
            scenario = scenario.set({self.spec.key("worker.autoscale"): policy.model_dump(mode="json")})
            start = Fleet(min(size.instances, self.deployment[self.name].instances), size.concurrency)
        deployment = self.deployment.but(self.name, start)
        quick = simulate(scenario, deployment, self.base.seed, self.executor)
        if self._contradicts_the_plan(size, quick):
            return predict(scenario, str(deployment), seed=self.base.seed, executor=self.executor)
        return quick

    def _contradicts_the_plan(self, size: Fleet, quick: Prediction) -> bool:
        if self.safe is None or size.instances != self.size.instances:
            return False
        if size.concurrency > self.safe.most and self.safe.is_open:
            return False
        return quick.meets_goal != (self.safe.least <= size.concurrency <= self.safe.most)

    @property
    def landmarks(self) -> set[int]:
        """The fleet's own concurrency, and the two ends of its safe range."""
        if self.safe is None:
            return {self.size.concurrency}
        return {self.size.concurrency, self.safe.least, self.safe.most}


def spread(low: float, high: float, count: int, including: set[int]) -> list[int]:
    """Up to `count` whole numbers from `low` to `high`, evenly spaced in ratio around `including`."""
    chosen = set(including)
    options = {round(value) for value in np.geomspace(max(1, low), max(1, low, high), 60)}

    def distance(option: int) -> float:
        return min(abs(math.log(option / other)) for other in chosen)

    while len(chosen) < count and options - chosen:
        chosen.add(max(sorted(options - chosen), key=distance))
    return sorted(chosen)
