"""The system that an analysis is about, and how to simulate its neighbours."""

from concurrent.futures import Executor
from dataclasses import replace
from weakref import WeakKeyDictionary

from workerplan.analysis.changes import Changes, changes_between, running
from workerplan.planning.planner import plan
from workerplan.planning.plans import Plan
from workerplan.planning.search import Search
from workerplan.prediction.evaluation import Evaluation, options_near
from workerplan.prediction.options import Effort
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import FleetFigures, Prediction
from workerplan.prediction.preparing import prepare
from workerplan.scenario import Deployment, Scenario

Subject = Plan | Prediction | Scenario
_TODAY: WeakKeyDictionary[Search, Prediction] = WeakKeyDictionary()


def planned(subject: Subject, executor: Executor | None = None) -> Plan | Prediction:
    """The subject itself, or the plan for a scenario."""
    if isinstance(subject, Scenario):
        return plan(subject, executor=executor)
    return subject


def prediction_of(subject: Plan | Prediction) -> Prediction:
    """The deployment in question: a plan's pick, or the closest where none works."""
    if isinstance(subject, Plan):
        return subject.pick or subject.closest
    return subject


def final_plan(subject: Plan) -> Plan:
    """The plan that holds the pick: the one after the change of settings, if a change is needed."""
    if subject.after_changes and not subject.choice:
        return subject.after_changes
    return subject


def assumed_changes(subject: Plan | Prediction) -> Changes:
    """The settings in which the deployment in question differs from the scenario that the user stated."""
    return changes_between(subject.scenario, prediction_of(subject).scenario)


def states_today(scenario: Scenario) -> bool:
    """Whether a scenario gives all that runs today: each fleet's size, and each scaler's maximum."""
    scalers = [spec.worker.autoscale for spec in scenario.fleets.values()]
    return scenario.today is not None and all(scaler is None or scaler.max for scaler in scalers)


def today(subject: Plan, executor: Executor | None = None) -> Prediction | None:
    """Today's deployment as `predict` gives it, if the scenario states it. It is simulated once for each plan."""
    scenario = subject.scenario
    if not states_today(scenario):
        return None
    if subject.pick and is_of(subject.pick, scenario, scenario.deployment()):
        return subject.pick
    if subject.search not in _TODAY:
        _TODAY[subject.search] = predict(scenario, seed=subject.closest.seed, executor=executor)
    return _TODAY[subject.search]


def verdict_today(subject: Plan, executor: Executor | None = None) -> Prediction | None:
    """Like `today`, for a line after a plan. Where a verdict would be slow, it is an estimate."""
    scenario = subject.scenario
    if not states_today(scenario):
        return None
    options = replace(options_near(subject.closest, executor), gives_up=True)
    evaluation = Evaluation(prepare(scenario), scenario.deployment(), options)
    evaluation.simulate("thorough")
    if evaluation.is_partial:  # a run that cannot recover decides a miss
        return replace(evaluation.so_far(), basis="few runs")
    if evaluation.is_slow:
        return evaluation.so_far()
    return today(subject, executor)


def is_of(prediction: Prediction, scenario: Scenario, deployment: Deployment) -> bool:
    """Whether a prediction is of this deployment in this system."""
    if prediction.deployment != deployment:
        return False
    return not changes_between(running(prediction.scenario, deployment), running(scenario, deployment))


def estimate(
    scenario: Scenario,
    deployment: Deployment,
    base: Prediction,
    executor: Executor | None,
    effort: Effort = "firm",
) -> Prediction:
    """One point of a figure, for a system that is like `base`."""
    return Evaluation(prepare(scenario), deployment, options_near(base, executor)).prediction(effort)


def vary(
    base: Prediction, scenario: Scenario, executor: Executor | None, effort: Effort = "firm"
) -> Prediction:
    """The same deployment and seed, in another scenario."""
    if not changes_between(base.scenario, scenario):
        return base
    return estimate(scenario, base.deployment, base, executor, effort)


def size_words(fleet: FleetFigures) -> str:
    """One fleet in short: "2x8", or "(1 to 6)x8" under an autoscaler."""
    if scaler := fleet.autoscale:
        return f"({scaler.min} to {scaler.max})x{fleet.concurrency}"
    return str(fleet.fleet)


def fleet_words(prediction: Prediction) -> str:
    """A deployment in short: "2x8", or "fast 1x3, bulk 2x6"."""
    if len(prediction.fleets) == 1:
        return size_words(*prediction.fleets.values())
    return ", ".join(f"{name} {size_words(fleet)}" for name, fleet in prediction.fleets.items())


def called(prediction: Prediction) -> str:
    """What a sentence calls a deployment: its size, unless several fleets would make that too long."""
    if len(prediction.fleets) == 1:
        return fleet_words(prediction)
    return "deployment"


def this(prediction: Prediction) -> str:
    """The same, to stand alone: "2x8", or "this deployment"."""
    return "this " * (len(prediction.fleets) > 1) + called(prediction)
