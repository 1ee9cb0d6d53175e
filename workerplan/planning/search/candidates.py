"""What a search tries, and a memory of how each did."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workerplan.models.bisection import RUNS_AT_AN_EDGE
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sequential import LEAST_RUNS
from workerplan.planning.search.pacing import AS_STATED, USUAL, Pacing, pace_changes
from workerplan.prediction.evaluation import Cache, Evaluation
from workerplan.prediction.goals import targets
from workerplan.prediction.misses import THROTTLING, TOO_FEW, Miss, shortfall
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.progress import announce
from workerplan.scenario import Deployment, Fleet, Scenario
from workerplan.scenario.changes import scaler_changes

RUNS_NEAR_AN_EDGE = 100
FIRST_STEP = 0.04
"""A second rejection for one cause rules out this share more than its own slots, and each later one twice as much."""
MORE_SLOTS_FAILED = 0.05
SAME_FIGURE = 1.1
"""Figures from a few runs that are within this ratio cannot be told apart."""
MODEL_ERROR = 2.0
"""An estimate that is within this ratio of a goal may be on the wrong side of it."""


class Policy(NamedTuple):
    """The values of an autoscaler that a plan chooses."""

    min: int
    max: int
    target: float


@dataclass(frozen=True)
class Setup:
    """Everything that a plan chooses for one fleet."""

    size: str | None
    """None where the scenario states the size."""
    instances: int
    concurrency: int
    policy: Policy | None = None
    """None for a fixed count, even where the scenario has a scaler."""
    pacing: Pacing = USUAL

    @property
    def slots(self) -> int:
        """Over all its instances."""
        return self.instances * self.concurrency

    @property
    def most_slots(self) -> int:
        """At its scaler's maximum."""
        return self.policy.max * self.concurrency if self.policy else self.slots


Setups = Mapping[str, Setup]


class Rejection(NamedTuple):
    """Setups that whole runs did not confirm. So that the search moves on, it also rules out those nearly as bad."""

    setups: Setups
    miss: Miss
    nearly: float
    """A share of the instances and slots."""
    is_paced: bool = False
    """Whether a pace was the busiest resource."""
    may_be_bunched: bool = False
    """Whether it may be a queue that bunched the calls, so that a larger fleet would be throttled less."""

    def rules_out(self, setups: Setups) -> bool:
        """Whether no fleet that bears on the miss has become any better."""
        return all(self._is_no_better(setups[name], self.setups[name]) for name in self.miss.fleets or setups)

    def _is_no_better(self, new: Setup, old: Setup) -> bool:
        size_may_help = new.size != old.size and (self.miss.cause != "throttled" or self.may_be_bunched)
        if size_may_help or (new.policy is None) != (old.policy is None) or self._pace_may_help(new, old):
            return False
        most = 1 + self.nearly
        if self.may_be_bunched and new.most_slots > old.most_slots * most:
            return False
        if self.miss.cause not in TOO_FEW:
            return new.instances <= old.instances and new.most_slots * most >= old.most_slots
        if new.policy and old.policy:
            # Where a lower target has not helped either, it is the counts that are too low.
            is_lazier = new.policy.target >= old.policy.target or self.nearly > 0
            return is_lazier and new.slots <= old.slots * most and new.most_slots <= old.most_slots * most
        # Where more concurrency has not helped either, it is the instances that are too few.
        is_no_wider = new.slots <= old.slots * most or self.nearly > MORE_SLOTS_FAILED
        return is_no_wider and new.instances <= old.instances * most

    def _pace_may_help(self, new: Setup, old: Setup) -> bool:
        most = 1 + self.nearly
        if self.miss.cause in TOO_FEW:
            is_faster = new.pacing.multiple > old.pacing.multiple * most
            was_stated = old.pacing.keeps_slower or old.pacing == AS_STATED
            return self.is_paced and (is_faster or (was_stated and new.pacing != old.pacing))
        return self.miss.cause in THROTTLING and new.pacing.multiple * most < old.pacing.multiple


class Candidates:
    """Turns setups into evaluations, and keeps them."""

    def __init__(self, prepared: PreparedScenario, options: SimulationOptions) -> None:
        self.prepared = prepared
        self.options = options
        self.targets = targets(prepared.scenario)
        self.effort: Effort = "model"
        """That of the estimates by which a search steers."""
        self.is_near_an_edge = False
        """Once it is, estimates and verdicts get more runs, so that luck decides less."""
        self._passed_by_luck = 0
        """The proposals that a few runs passed, and that whole runs then rejected."""
        self.lacks_runs = False
        """Whether `second_opinion` has had to leave an estimate in doubt, since runs would cost too much."""
        self.rejections: list[Rejection] = []
        self.evaluations: dict[tuple[Setup, ...], Evaluation] = {}
        self._parts: Cache = {}
        self._changed: dict[str, PreparedScenario] = {"{}": prepared}

    def evaluation(self, setups: Setups) -> Evaluation:
        """The one evaluation of these setups."""
        key = tuple(setups[name] for name in self.prepared.fleets)
        if key not in self.evaluations:
            deployment = deployment_of(setups)
            changes = self._changes(setups)
            pacings = {name: setup.pacing for name, setup in setups.items()}
            changes |= pace_changes(self._with(changes), deployment, pacings)
            self.evaluations[key] = Evaluation(self._with(changes), deployment, self.options, self._parts)
        return self.evaluations[key]

    def objections(self, setups: Setups, fleet: str | None = None, least_runs: int = 0) -> list[Miss]:
        """Why these setups will probably not do for a pick. With `fleet`, only what bears on that fleet counts."""
        if self.effort != "model":
            announce(f"Trying {deployment_of(setups)}")
        return self._rejected(setups, fleet) or self.evaluation(setups).objections(
            self.effort, fleet=fleet, least=max(least_runs, LEAST_RUNS * self.is_near_an_edge)
        )

    def _rejected(self, setups: Setups, fleet: str | None) -> list[Miss]:
        bearing = (each for each in self.rejections if fleet in (None, *each.miss.fleets))
        return [each.miss for each in bearing if each.rules_out(setups)][:1]

    def second_opinion(
        self, setups: Setups, fleet: str | None, effort: Effort, model_error: float = MODEL_ERROR
    ) -> list[Miss]:
        """The objections of the runs that an effort pays for, unless the estimate is a miss beyond its error.

        A pass costs the most runs, so a few stand for a verdict until two such passes have been wrong.
        """
        misses = self.objections(setups, fleet)
        evaluation = self.evaluation(setups)
        if self._rejected(setups, fleet) or (misses and not evaluation.was_judged):
            return misses
        if misses and shortfall(misses) > model_error and not evaluation.verdict(fleet).undecided:
            return misses
        if not self._affords_runs(evaluation, fleet):
            self.lacks_runs |= bool(misses)
            return misses
        if effort == "full" and self._passed_by_luck > 1:
            return self._verdict(setups, fleet)
        misses = evaluation.objections("thorough", fleet=fleet, least=RUNS_AT_AN_EDGE * self.is_near_an_edge)
        return self._verdict(setups, fleet) if misses and effort == "full" else misses

    def _affords_runs(self, evaluation: Evaluation, fleet: str | None = None) -> bool:
        return not self.options.budget.is_overdrawn and evaluation.affords("thorough", fleet)

    def _verdict(self, setups: Setups, fleet: str | None = None) -> list[Miss]:
        """A pick needs a margin, but only on the goals where more instances would buy one."""
        evaluation = self.evaluation(setups)
        misses = evaluation.objections("full", fleet=fleet, least=RUNS_NEAR_AN_EDGE * self.is_near_an_edge)
        if not (misses and evaluation.least_runs(fleet)):
            return misses
        verdict = evaluation.verdict(fleet)
        if verdict.misses or verdict.undecided or misses[0] not in verdict.narrow:
            return misses
        return [] if all(self._is_the_same_when_doubled(setups, miss) for miss in verdict.narrow) else misses

    def _is_the_same_when_doubled(self, setups: Setups, miss: Miss) -> bool:
        """Whether something other than the fleet sets a time, such as a class's own cap. Both meet the same work."""
        if miss.cause != "slow" or not miss.value:
            return False
        fleet = miss.fleets[0]
        own = self.evaluation(setups)
        doubled = self.evaluation({name: self._doubled(name, setup) for name, setup in setups.items()})

        def figure(evaluation: Evaluation) -> float:
            rows = [
                row
                for row in evaluation.verdict(fleet).rows
                if (row.metric, row.job) == (miss.metric, miss.job)
            ]
            return max((row.value.high for row in rows if row.value), default=0.0)

        # Fewer runs are enough to show a large difference.
        for runs, ratio in (0, MODEL_ERROR), (own.least_runs(fleet), SAME_FIGURE):
            doubled.simulate("full", for_a_pick=True, fleet=fleet, least=runs)
            if figure(doubled) * ratio < figure(own):
                return False
        return True

    def _doubled(self, name: str, setup: Setup) -> Setup:
        if not self.prepared.fleets[name].has_instances:
            return replace(setup, concurrency=2 * setup.concurrency)
        most = setup.policy.max if setup.policy else setup.instances
        return replace(setup, instances=2 * most, policy=None)

    def confirm(self, setups: Setups) -> Prediction | None:
        """Their prediction, if whole runs show that it will do for a pick. Estimates learn from the runs."""
        evaluation = self.evaluation(setups)
        had_runs = evaluation.has_runs
        misses = self._verdict(setups)
        evaluation.correct_the_model()
        if not misses:
            return evaluation.so_far()
        self.is_near_an_edge = True
        self._passed_by_luck += had_runs
        self.rejections += [self._rejection(setups, miss) for miss in misses]
        return None

    def _rejection(self, setups: Setups, miss: Miss) -> Rejection:
        is_paced = _is_paced(self.evaluation(setups), miss)
        may_be_bunched = miss.cause in THROTTLING and not any(map(self.prepared.has_bursts, miss.fleets))
        return Rejection(dict(setups), miss, self._reach(setups, miss), is_paced, may_be_bunched)

    def _reach(self, setups: Setups, miss: Miss) -> float:
        """How much larger a deployment a rejection rules out."""
        earlier = {
            self.evaluation(each.setups)
            for each in self.rejections
            if (each.miss.fleets, each.miss.cause) == (miss.fleets, miss.cause)
            and _scalers(each.setups) == _scalers(setups)
        }
        return FIRST_STEP * 2 ** (len(earlier) - 1) if earlier else 0.0

    @property
    def rejected_counts(self) -> set[Evaluation]:
        """The proposals without a scaler that whole runs have rejected."""
        return {self.evaluation(each.setups) for each in self.rejections if not _scalers(each.setups)}

    @property
    def estimates_mislead(self) -> bool:
        """Whether whole runs have rejected two proposals of fixed counts, and can be afforded for more."""
        rejected = self.rejected_counts
        return len(rejected) > 1 and all(map(self._affords_runs, rejected))

    def forget_guesses(self) -> None:
        """From now on, a rejection rules out only what it has shown to be no better."""
        self.rejections = [each._replace(nearly=0.0) for each in self.rejections]

    def prepared_for(self, setups: Setups) -> PreparedScenario:
        """The scenario with these sizes and scalers."""
        return self._with(self._changes(setups))

    def _with(self, changes: dict[str, Any]) -> PreparedScenario:
        if repr(changes) not in self._changed:
            self._changed[repr(changes)] = self.prepared.with_settings(self.prepared.scenario.set(changes))
        return self._changed[repr(changes)]

    def _changes(self, setups: Setups) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        scenario = self.prepared.scenario
        if scenario.fleet_tables and scenario.worker.autoscale:
            changes["worker.autoscale"] = None
        for name, fleet in self.prepared.fleets.items():
            if setups[name].size is not None:
                changes[fleet.key("worker.size")] = setups[name].size
            if policy := setups[name].policy:
                changes |= scaler_changes(scenario, fleet, policy._asdict())
            elif fleet.worker.autoscale:
                changes[fleet.key("worker.autoscale")] = None
        return changes


def _is_paced(evaluation: Evaluation, miss: Miss) -> bool:
    if not any(evaluation.prepared.pacers.values()):
        return False
    own = [use for use in evaluation.so_far().uses if use.ceiling.fleet in miss.fleets]
    return bool(own) and max(own, key=lambda use: use.share).ceiling.kind == "pace"


def _scalers(setups: Setups) -> list[str]:
    return [name for name, setup in setups.items() if setup.policy]


def with_policy(scenario: Scenario, fleet: str, policy: Policy) -> Scenario:
    """The scenario with other values for one fleet's scaler, and nothing else changed."""
    spec = scenario.fleets[fleet]
    assert spec.worker.autoscale
    stated = spec.worker.autoscale.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return scenario.set({spec.key("worker.autoscale"): stated | policy._asdict()})


def deployment_of(setups: Setups) -> Deployment:
    """The counts and concurrencies of some setups."""
    return Deployment({name: Fleet(setup.instances, setup.concurrency) for name, setup in setups.items()})
