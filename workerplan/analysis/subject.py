"""The system that an analysis is about, and how to simulate its neighbours."""

from concurrent.futures import Executor
from weakref import WeakKeyDictionary

from workerplan.analysis.changes import Changes, changes_between, running
from workerplan.analysis.gauges import gauges, other_misses
from workerplan.planning.planner import plan
from workerplan.planning.plans import Plan
from workerplan.planning.search import Search
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.options import Effort, SimulationOptions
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
    """Like `today`, where no figure but the miss is shown. A long run is given up once it is plainly hopeless."""
    scenario = subject.scenario
    if not states_today(scenario):
        return None
    options = SimulationOptions(subject.closest.seed, executor=executor, gives_up=True)
    evaluation = Evaluation(prepare(scenario), scenario.deployment(), options)
    if not evaluation.case().is_partial:
        evaluation.objections("quick", with_margin=False)
    if any(case.is_partial for case in evaluation.cases.values()):
        return evaluation.so_far()
    return today(subject, executor)


def is_of(prediction: Prediction, scenario: Scenario, deployment: Deployment) -> bool:
    """Whether a prediction is of this deployment in this system."""
    if prediction.deployment != deployment:
        return False
    return not changes_between(running(prediction.scenario, deployment), running(scenario, deployment))


def judged(scenario: Scenario, deployment: Deployment, seed: int, executor: Executor | None) -> Prediction:
    """A deployment that someone asked about. Unless it clearly misses the goal, it is confirmed as in `predict`."""
    evaluation = Evaluation(prepare(scenario), deployment, SimulationOptions(seed, executor=executor))
    firm = evaluation.prediction("firm")
    if firm.misses and not firm.too_close:
        return firm
    return evaluation.prediction("full", steady_intervals=firm.too_close)


def simulate(
    scenario: Scenario,
    deployment: Deployment,
    seed: int,
    executor: Executor | None,
    effort: Effort = "firm",
    *,
    every_drill: bool = False,
) -> Prediction:
    """One point of a figure. Simulation stops at the first clear miss, unless `every_drill` is asked for.

    `quick` is enough where no verdict is quoted. A figure that is quoted beside a miss needs every drill.
    """
    evaluation = Evaluation(prepare(scenario), deployment, SimulationOptions(seed, executor=executor))
    evaluation.objections(effort, with_margin=False)
    if effort != "quick" and _misses_only_by_its_interval(evaluation.so_far()):
        evaluation.objections("full", with_margin=False)
    if every_drill:
        return evaluation.prediction(effort)
    return evaluation.so_far()


def _misses_only_by_its_interval(prediction: Prediction) -> bool:
    """A few runs give a wide interval, which can pass a goal that the mean is well within."""
    missed = [gauge for gauge in gauges(prediction) if not gauge.met]
    return bool(missed) and not other_misses(prediction) and all(gauge.in_doubt for gauge in missed)


def vary(
    base: Prediction, scenario: Scenario, executor: Executor | None, effort: Effort = "firm"
) -> Prediction:
    """The same deployment and seed, in another scenario."""
    if not changes_between(base.scenario, scenario):
        return base
    return simulate(scenario, base.deployment, base.seed, executor, effort)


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
