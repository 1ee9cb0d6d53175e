"""What a search tries, and a memory of how each did."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from workerplan.models.prepared import PreparedScenario
from workerplan.planning.pacing import pace_changes
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.goals import targets
from workerplan.prediction.intervals import ENOUGH_FOR_QUANTILES
from workerplan.prediction.misses import Miss
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Deployment, Fleet, FleetSpec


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


Setups = Mapping[str, Setup]


class Candidates:
    """Turns setups into evaluations, each at the pace that suits it, and keeps them."""

    def __init__(
        self,
        prepared: PreparedScenario,
        options: SimulationOptions,
        pace_headroom: float = 1.0,
        steering: Effort = "search",
    ) -> None:
        self.prepared = prepared
        self.options = options
        self.pace_headroom = pace_headroom
        self._steering = options.at(options.at_most(steering))
        self.targets = targets(prepared.scenario)
        self.least_runs = 0
        """Raised when a pick fails its confirmation, since its neighbours would pass fewer runs by the same luck."""
        self.evaluations: dict[tuple[Setup, ...], Evaluation] = {}
        self._changed: dict[str, PreparedScenario] = {"{}": prepared}

    def evaluation(self, setups: Setups) -> Evaluation:
        """The one evaluation of these setups."""
        key = tuple(setups[name] for name in self.prepared.fleets)
        if key not in self.evaluations:
            deployment = deployment_of(setups)
            changes = self._changes(setups)
            changes |= pace_changes(self._with(changes), deployment, self.pace_headroom)
            self.evaluations[key] = Evaluation(self._with(changes), deployment, self.options)
        return self.evaluations[key]

    def objections(
        self, setups: Setups, effort: Effort = "search", fleet: str | None = None, with_drills: bool = True
    ) -> list[Miss]:
        """Why these setups will not do for a pick. See `Evaluation.objections`."""
        return self.evaluation(setups).objections(
            self._steering.at_most(effort), fleet=fleet, with_drills=with_drills, least_runs=self.least_runs
        )

    def confirm(self, setups: Setups, effort: Effort, steady_intervals: bool) -> Prediction | None:
        """Their whole prediction, if it has the margin of a pick."""
        evaluation = self.evaluation(setups)
        pick = evaluation.as_pick(self.options.at_most(effort), steady_intervals, self.least_runs)
        if pick is None:
            runs = max((len(case.outcomes) for case in evaluation.cases.values()), default=0)
            self.least_runs = max(self.least_runs, min(runs, ENOUGH_FOR_QUANTILES))
        return pick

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
