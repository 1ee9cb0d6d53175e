"""Other sizes of one fleet, while every other fleet stays as it is."""

import math
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from workerplan.analysis.subject import prediction_of
from workerplan.errors import InputError, suggest
from workerplan.planning.plans import Plan
from workerplan.planning.search.candidates import (
    Candidates,
    Policy,
    Setup,
    Setups,
    deployment_of,
    with_policy,
)
from workerplan.planning.search.pacing import USUAL
from workerplan.planning.search.ranges import SafeRange
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.prediction import FleetFigures, Prediction
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Fleet
from workerplan.spelling import given_by


def safe_range(plan: Plan, fleet: str) -> SafeRange | None:
    """The one safe range that every view quotes. None if there is no pick, or the fleet is autoscaled."""
    choice = plan.final.choice
    return choice.ranges.get(fleet) if choice else None


def chosen_fleet(prediction: Prediction, name: str | None) -> str:
    """The fleet that was named. Without a name, one that misses the goal, or else the one with most instances."""
    if name is None:
        blamed = {fleet for miss in prediction.misses for fleet in miss.fleets}
        fleets = prediction.fleets
        return max(
            fleets, key=lambda each: (each in blamed, fleets[each].instances_billed, fleets[each].fleet)
        )
    with given_by("FLEET_NAME"):
        if name not in prediction.fleets:
            raise InputError(f"There is no fleet '{name}'. {suggest(name, prediction.fleets)}")
    return name


class Neighbours:
    """Estimates other sizes of one fleet. Under an autoscaler, the count of instances is the scaler's maximum.

    Around a plan, each size gets the pace that the plan would choose for it, and those that the plan has already
    simulated keep their verdicts.
    """

    def __init__(self, subject: Plan | Prediction, fleet: str | None, executor: Executor | None) -> None:
        self.base = prediction_of(subject)
        self.name = chosen_fleet(self.base, fleet)
        self.spec = self.base.fleets[self.name].spec
        self.safe: SafeRange | None = None
        self._evaluator = Evaluator(self.base, executor=executor)
        self._candidates: Candidates | None = None
        self._sized: set[str] = set()
        self._chosen: Setups = {}
        if isinstance(subject, Plan):
            self._chosen = subject.final.choice.setups if subject.final.choice else {}
            search = subject.final.search
            self.safe = safe_range(subject, self.name)
            self._candidates = subject.final.neighbours
            self._candidates.options = replace(self._candidates.options, executor=executor)
            self._sized = {name for name, sizes in search.sizes.items() if sizes[0].size}
        self._setups = {name: self.setup_of(each) for name, each in self.base.fleets.items()}
        self.setup = self._setups[self.name]
        most = self.setup.policy.max if self.setup.policy else self.setup.instances
        self.size = Fleet(most, self.setup.concurrency)

    def setup_of(self, fleet: FleetFigures) -> Setup:
        """What was chosen for a fleet, in the search's terms."""
        size = fleet.spec.worker.size if fleet.spec.name in self._sized else None
        policy = None
        if (scaler := fleet.autoscale) and scaler.max:
            policy = Policy(scaler.min, scaler.max, scaler.aim)
        chosen = self._chosen.get(fleet.spec.name)
        return Setup(size, fleet.instances, fleet.concurrency, policy, chosen.pacing if chosen else USUAL)

    @property
    def whose(self) -> str:
        """A clause that names the fleet, where there are several."""
        if len(self._setups) == 1:
            return ""
        return f" of the {self.name} fleet"

    @property
    def landmarks(self) -> set[int]:
        """The fleet's own concurrency, and the two ends of its safe range."""
        if self.safe is None:
            return {self.size.concurrency}
        return {self.size.concurrency, self.safe.least, self.safe.most}

    def at(self, size: Fleet) -> Prediction:
        """The prediction with this fleet at another size."""
        return self.with_setup(self._resized(size))

    def with_setup(self, setup: Setup) -> Prediction:
        """The prediction with another size or scaler for this fleet."""
        if setup == self.setup:
            return self.base
        return self._evaluation(setup).prediction("firm")

    def has_margin(self, size: Fleet) -> bool:
        """Whether a size meets the goal so clearly that a plan could pick it."""
        if size == self.size:
            return self.base.meets_goal
        if self.safe and size.instances == self.size.instances and self._is_past_an_edge(size.concurrency):
            return False
        if self._evaluation(self._resized(size)).objections("firm", fleet=self.name):
            return False
        return self.at(size).meets_goal

    def _is_past_an_edge(self, concurrency: int) -> bool:
        assert self.safe
        return concurrency < self.safe.least or (concurrency > self.safe.most and self.safe.top == "fails")

    def _resized(self, size: Fleet) -> Setup:
        policy = self.setup.policy
        if policy is None:
            return replace(self.setup, instances=size.instances, concurrency=size.concurrency)
        policy = Policy(min(policy.min, size.instances), size.instances, policy.target)
        instances = min(self.setup.instances, size.instances)
        return replace(self.setup, instances=instances, concurrency=size.concurrency, policy=policy)

    def _evaluation(self, setup: Setup) -> Evaluation:
        setups = self._setups | {self.name: setup}
        if self._candidates:
            return self._candidates.evaluation(setups)
        scenario = (
            with_policy(self.base.scenario, self.name, setup.policy) if setup.policy else self.base.scenario
        )
        return self._evaluator.evaluation(scenario, deployment_of(setups))


def spread(low: float, high: float, count: int, including: set[int]) -> list[int]:
    """Up to `count` whole numbers from `low` to `high`, evenly spaced in ratio around `including`."""
    chosen = set(including)
    options = {round(value) for value in np.geomspace(max(1, low), max(1, low, high), 60)}

    def distance(option: int) -> float:
        return min(abs(math.log(option / other)) for other in chosen)

    while len(chosen) < count and options - chosen:
        chosen.add(max(sorted(options - chosen), key=distance))
    return sorted(chosen)
