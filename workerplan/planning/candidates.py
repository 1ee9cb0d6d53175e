"""What a search tries, and a memory of how each did."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from workerplan.models.prepared import PreparedScenario
from workerplan.planning.pacing import pace_changes
from workerplan.prediction.evaluation import Cache, Evaluation
from workerplan.prediction.goals import targets
from workerplan.prediction.misses import TOO_FEW, Miss
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.sequential import LEAST_RUNS
from workerplan.progress import announce
from workerplan.scenario import Deployment, Fleet, FleetSpec

RUNS_AFTER_A_REJECTION = 100
"""Of several proposals near one edge, one would pass the least runs by luck."""
FIRST_STEP = 0.04
"""A second rejection for one cause rules out this share more than its own slots, and each later one twice as much."""
MORE_SLOTS_FAILED = 0.05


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

    def rules_out(self, setups: Setups) -> bool:
        """Whether no fleet that bears on the miss has become any better."""
        return all(self._is_no_better(setups[name], self.setups[name]) for name in self.miss.fleets or setups)

    def _is_no_better(self, new: Setup, old: Setup) -> bool:
        size_may_help = new.size != old.size and self.miss.cause != "throttled"
        if size_may_help or (new.policy is None) != (old.policy is None):
            return False
        most = 1 + self.nearly
        if self.miss.cause not in TOO_FEW:
            return new.instances <= old.instances and new.most_slots * most >= old.most_slots
        if new.policy and old.policy:
            is_lazier = new.policy.target * most**2 >= old.policy.target
            return is_lazier and new.slots <= old.slots * most and new.most_slots <= old.most_slots * most
        # Where more concurrency has not helped either, it is the instances that are too few.
        is_no_wider = new.slots <= old.slots * most or self.nearly > MORE_SLOTS_FAILED
        return is_no_wider and new.instances <= old.instances * most


class Candidates:
    """Turns setups into evaluations, each at the pace that suits it, and keeps them."""

    def __init__(
        self, prepared: PreparedScenario, options: SimulationOptions, pace_headroom: float = 1.0
    ) -> None:
        self.prepared = prepared
        self.options = options
        self.pace_headroom = pace_headroom
        self.targets = targets(prepared.scenario)
        self.effort: Effort = "model"
        """That of the estimates by which a search steers."""
        self.least_runs = 0
        """Raised when a pick is not confirmed, since its neighbours would pass a few runs by the same luck."""
        self.allows_close_calls = False
        """Whether an estimate that passes without a pick's margin is left for whole runs to judge."""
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
            changes |= pace_changes(self._with(changes), deployment, self.pace_headroom)
            self.evaluations[key] = Evaluation(self._with(changes), deployment, self.options, self._parts)
        return self.evaluations[key]

    def objections(self, setups: Setups, fleet: str | None = None, least_runs: int = 0) -> list[Miss]:
        """Why these setups will probably not do for a pick. With `fleet`, only what bears on that fleet counts."""
        if self.effort != "model":
            announce(f"Trying {deployment_of(setups)}")
        for rejection in self.rejections:
            if fleet in (None, *rejection.miss.fleets) and rejection.rules_out(setups):
                return [rejection.miss]
        misses = self.evaluation(setups).objections(
            self.effort, fleet=fleet, least=max(least_runs, self.least_runs)
        )
        return [miss for miss in misses if not (self.allows_close_calls and miss.is_close_call)]

    def confirm(self, setups: Setups) -> Prediction | None:
        """Their prediction, if whole runs show that it has the margin of a pick. Estimates learn from the runs."""
        evaluation = self.evaluation(setups)
        misses = evaluation.objections("full", least=RUNS_AFTER_A_REJECTION * bool(self.rejections))
        evaluation.correct_the_model()
        if not misses:
            return evaluation.so_far()
        self.least_runs = LEAST_RUNS
        earlier = list(self.rejections)
        for miss in misses:
            steps = [
                each.nearly
                for each in earlier
                if (each.miss.fleets, each.miss.cause) == (miss.fleets, miss.cause)
                and _scalers(each.setups) == _scalers(setups)
            ]
            self.rejections.append(
                Rejection(dict(setups), miss, max(2 * max(steps), FIRST_STEP) if steps else 0.0)
            )
        return None

    def prepared_for(self, setups: Setups) -> PreparedScenario:
        """The scenario with these sizes and scalers."""
        return self._with(self._changes(setups))

    def _with(self, changes: dict[str, Any]) -> PreparedScenario:
        if repr(changes) not in self._changed:
            self._changed[repr(changes)] = self.prepared.with_settings(self.prepared.scenario.set(changes))
        return self._changed[repr(changes)]

    def _changes(self, setups: Setups) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        is_shared = bool(self.prepared.scenario.fleet_tables and self.prepared.scenario.worker.autoscale)
        if is_shared:
            changes["worker.autoscale"] = None
        for name, fleet in self.prepared.fleets.items():
            if setups[name].size is not None:
                changes[fleet.key("worker.size")] = setups[name].size
            if fleet.worker.autoscale:
                policy = setups[name].policy
                changes |= scaler_changes(fleet, policy._asdict() if policy else None, is_shared)
        return changes


def _scalers(setups: Setups) -> list[str]:
    return [name for name, setup in setups.items() if setup.policy]


def scaler_changes(fleet: FleetSpec, values: dict[str, Any] | None, is_shared: bool) -> dict[str, Any]:
    """A scaler that all fleets shared becomes each one's own, so all its keys have to be given again."""
    key = fleet.key("worker.autoscale")
    if values is None:
        return {key: None}
    if is_shared and fleet.worker.autoscale:
        values = (
            fleet.worker.autoscale.model_dump(mode="json", exclude_unset=True, exclude_none=True) | values
        )
    return {f"{key}.{name}": value for name, value in values.items()}


def deployment_of(setups: Setups) -> Deployment:
    """The counts and concurrencies of some setups."""
    return Deployment({name: Fleet(setup.instances, setup.concurrency) for name, setup in setups.items()})
