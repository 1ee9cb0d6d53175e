"""The system that an analysis is about, and what to call it."""

from concurrent.futures import Executor

from workerplan import words
from workerplan.planning.planner import plan
from workerplan.planning.plans import Plan
from workerplan.prediction.prediction import FleetFigures, Prediction
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Autoscale, Scenario
from workerplan.scenario.changes import Changes, changes_between

Subject = Plan | Prediction | Scenario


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


def assumed_changes(subject: Plan | Prediction) -> Changes:
    """The settings in which the deployment in question differs from the scenario that the user stated."""
    return changes_between(subject.scenario, prediction_of(subject).scenario)


def evaluator_for(subject: Plan | Prediction, executor: Executor | None) -> Evaluator:
    """For variants of the deployment in question."""
    return Evaluator(prediction_of(subject), executor=executor)


def target_words(scaler: Autoscale) -> str:
    """A scaler's target, as in "70% CPU" or "20"."""
    return f"{words.percent(scaler.aim)} CPU" if scaler.watches == "cpu" else words.number(scaler.aim)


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
