"""What a given fleet would do."""

from collections.abc import Iterable
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from workerplan.prediction.prediction import Prediction, Predictions
from workerplan.prediction.system import System
from workerplan.prediction.trial import Effort, Method, Trial
from workerplan.scenario import Fleet, FleetLike, Scenario
from workerplan.seeds import checked_seed

if TYPE_CHECKING:
    import pandas as pd


def chosen_fleet(scenario: Scenario, fleet: FleetLike | None) -> Fleet:
    """The fleet that was asked about, or else today's."""
    if fleet is not None:
        return Fleet.of(fleet)
    if scenario.today is None:
        raise scenario.error(
            "worker", "today's fleet is not stated. Set worker.instances and worker.concurrency"
        )
    return scenario.today["worker"]


def predict(
    scenario: Scenario,
    fleet: FleetLike | None = None,
    *,
    seed: int = 0,
    replications: int | None = None,
    effort: Effort = "full",
    executor: Executor | None = None,
    allowance: bool = True,
) -> Prediction:
    """Simulate a fleet, or today's. With `replications`, exactly that many are run, each of the whole work."""
    method = Method(seed, replications, effort, executor, allowance, extrapolates=replications is None)
    return Trial(System.of(scenario), chosen_fleet(scenario, fleet), method).run()


def compare(
    scenario: Scenario,
    fleets: Iterable[FleetLike],
    *,
    seed: int = 0,
    replications: int | None = None,
    effort: Effort = "full",
    executor: Executor | None = None,
) -> Predictions:
    """`predict` for each of several fleets."""
    chosen = [Fleet.of(fleet) for fleet in fleets]
    return Predictions(
        predict(scenario, fleet, seed=seed, replications=replications, effort=effort, executor=executor)
        for fleet in chosen
    )


def timeline(
    scenario: Scenario,
    fleet: FleetLike | None = None,
    *,
    seed: int = 0,
    points: int = 300,
    until_s: float | None = None,
) -> "pd.DataFrame":
    """Backlog, the age of the oldest waiting job, calls and connections over one simulated run."""
    from workerplan.models.sim import history

    System.of(scenario)
    return history.timeline(scenario, chosen_fleet(scenario, fleet), checked_seed(seed), points, until_s)
