"""The system that an analysis is about, and how to simulate its neighbours."""

from concurrent.futures import Executor

from workerplan import words
from workerplan.analysis.changes import Changes, changes_between
from workerplan.analysis.gauges import gauges
from workerplan.planning.planner import plan
from workerplan.planning.plans import Plan
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.progress import announce
from workerplan.scenario import Deployment, Scenario

Subject = Plan | Prediction | Scenario


def planned(subject: Subject, executor: Executor | None = None) -> Plan | Prediction:
    """The subject itself, or the plan for a scenario."""
    if isinstance(subject, Scenario):
        return plan(subject, executor=executor)
    return subject


def prediction_of(subject: Plan | Prediction) -> Prediction:
    """The fleet in question: a plan's pick, or the closest where none works."""
    if isinstance(subject, Plan):
        return subject.pick or subject.closest
    return subject


def final_plan(subject: Plan) -> Plan:
    """The plan that holds the pick: the one after the change of settings, if a change is needed."""
    if subject.after_changes and not subject.choice:
        return subject.after_changes
    return subject


def assumed_changes(subject: Plan | Prediction) -> Changes:
    """The settings in which the fleet in question differs from the scenario that the user stated."""
    return changes_between(subject.scenario, prediction_of(subject).scenario)


def deployment_of(prediction: Prediction) -> Deployment:
    """The size of each fleet."""
    return prediction.scenario.deployment(str(prediction.fleet))


def today(subject: Plan, executor: Executor | None = None) -> Prediction | None:
    """Today's fleet with today's settings, if the scenario states it."""
    if subject.scenario.today is None:
        return None
    return predict(subject.scenario, seed=subject.closest.seed, executor=executor)


def simulate(scenario: Scenario, deployment: Deployment, seed: int, executor: Executor | None) -> Prediction:
    """One point of a sweep. A few replications settle most; one in doubt gets all that `predict` gives."""
    announce(f"Simulating {deployment}")
    quick = predict(scenario, str(deployment), seed=seed, effort="quick", executor=executor)
    missed = [gauge for gauge in gauges(quick) if not gauge.met]
    if missed and all(gauge.in_doubt for gauge in missed):
        return predict(scenario, str(deployment), seed=seed, executor=executor)
    return quick


def vary(base: Prediction, scenario: Scenario, executor: Executor | None) -> Prediction:
    """The same fleet and seed, in another scenario."""
    if scenario == base.scenario:
        return base
    return simulate(scenario, deployment_of(base), base.seed, executor)


def cost_words(prediction: Prediction) -> str:
    """The price a month, or the instances where there is no price."""
    if prediction.cost_per_month is None:
        return words.count(prediction.cost, "instance")
    return f"{words.money(prediction.cost_per_month)} a month"


def fleet_words(prediction: Prediction) -> str:
    """A deployment in short: "2x8", "(1 to 6)x8" under an autoscaler, or "fast 1x3, bulk 2x6"."""
    parts = []
    for name, fleet in deployment_of(prediction).items():
        spec = prediction.scenario.fleets[name]
        size = str(fleet)
        if scaler := spec.worker.autoscale:
            size = f"({scaler.min} to {scaler.max})x{fleet.concurrency}"
        parts.append(f"{name} {size}" if spec.table else size)
    return ", ".join(parts)
