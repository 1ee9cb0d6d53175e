"""What a given deployment would do."""

from collections.abc import Iterable
from concurrent.futures import Executor
from numbers import Integral
from typing import TYPE_CHECKING

from workerplan import progress
from workerplan.errors import InputError
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.parts import Part
from workerplan.prediction.prediction import Prediction, Predictions
from workerplan.prediction.replicating import Replications
from workerplan.prediction.saturation import efficiencies
from workerplan.prediction.validation import prepare, require_max
from workerplan.scenario import FleetLike, Scenario
from workerplan.seeds import checked_seed

if TYPE_CHECKING:
    import pandas as pd

MAX_POINTS = 100_000
TIMELINE_STEPS = 200e6
"""Some ten seconds."""


def predict(
    scenario: Scenario,
    fleet: FleetLike | None = None,
    *,
    seed: int = 0,
    replications: int | None = None,
    effort: Effort = "full",
    executor: Executor | None = None,
    allowance: bool = True,
    exhaustive: bool = False,
    time_limit: float | None = None,
) -> Prediction:
    """Simulate a fleet, or today's. If `time_limit` seconds pass first, the result is an estimate."""
    options = SimulationOptions(seed, replications, effort, executor, allowance, exhaustive=exhaustive)
    with progress.time_limit(time_limit):
        return _predicted(Evaluation(prepare(scenario), scenario.deployment(fleet), options))


def _predicted(evaluation: Evaluation) -> Prediction:
    if evaluation.options.effort == "full" and evaluation.is_slow and progress.estimate_listeners:
        estimate = evaluation.so_far()
        outcome = "meets the goal" if estimate.meets_goal else f"misses the goal: {estimate.misses[0].text}"
        progress.announce_estimate(f"{estimate.fleet} {outcome}.")
    try:
        return evaluation.prediction()
    except progress.StoppedError:
        return evaluation.so_far("firm")


def compare(
    scenario: Scenario,
    fleets: Iterable[FleetLike],
    *,
    seed: int = 0,
    replications: int | None = None,
    effort: Effort = "full",
    executor: Executor | None = None,
    exhaustive: bool = False,
    time_limit: float | None = None,
) -> Predictions:
    """`predict` for each of several fleets."""
    options = SimulationOptions(seed, replications, effort, executor, exhaustive=exhaustive)
    deployments = [scenario.deployment(fleet) for fleet in fleets]
    prepared = prepare(scenario)
    with progress.time_limit(time_limit):
        return Predictions(_predicted(Evaluation(prepared, each, options)) for each in deployments)


def timeline(
    scenario: Scenario,
    fleet: FleetLike | None = None,
    *,
    seed: int = 0,
    points: int = 300,
    until_s: float | None = None,
    most_steps: float = TIMELINE_STEPS,
) -> "pd.DataFrame":
    """Backlog, the age of the oldest waiting job, instances, calls and connections over one simulated run.

    If that would take the engine more than `most_steps`, the rows are the fluid model's, and are marked `averaged`.
    """
    from workerplan.models.fluid.timeline import estimated_timeline
    from workerplan.models.sim import history

    if not (isinstance(points, Integral) and 1 <= points <= MAX_POINTS):
        raise InputError(f"points is {points}. Give a whole number from 1 to {MAX_POINTS:,}.")
    prepared = prepare(scenario)
    require_max(prepared)
    deployment = scenario.deployment(fleet)
    if Replications(Part(prepared, deployment, 0.0), [], SimulationOptions(seed)).steps_per_run > most_steps:
        return estimated_timeline(prepared, deployment, efficiencies(prepared, deployment), points, until_s)
    return history.timeline(scenario, deployment, checked_seed(seed), points, until_s)
