"""The one experiment: change a system that has been predicted, simulate it, and compare.

    evaluator = Evaluator(prediction)
    slower = evaluator.estimate(with_latency(prediction.scenario, 2))
    misses = evaluator.new_misses({"host.grace": "60s"})

A variant is a scenario and a deployment. All are run on the baseline's seed, so a difference is seldom luck.
"""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from workerplan.errors import InputError
from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.correction import Correction
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.misses import Miss
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.validation import prepare
from workerplan.scenario import Deployment, Fleet, Scenario
from workerplan.scenario.changes import changes_between, running


class Evaluator:
    """Answers for the variants of one baseline, and keeps their runs. The baseline corrects its fluid model."""

    def __init__(
        self, baseline: Prediction, options: SimulationOptions | None = None, executor: Executor | None = None
    ) -> None:
        self.baseline = baseline
        options = options or SimulationOptions(baseline.seed, executor=executor)
        self.options = replace(options, correction=Correction())
        self._evaluations: dict[tuple[str, Deployment], Evaluation] = {}
        if baseline.replications:
            own = Evaluation(PreparedScenario(baseline.scenario), baseline.deployment, options)
            self.options.correction.learn(
                baseline.goals, lambda: [row for _, estimate in own.parts for row in estimate.rows]
            )

    def evaluation(self, scenario: Scenario, deployment: Deployment | None = None) -> Evaluation:
        """The one evaluation of a variant. By default, it has the baseline's deployment."""
        deployment = deployment or self.baseline.deployment
        key = repr(scenario.to_dict()), deployment
        if key not in self._evaluations:
            self._evaluations[key] = Evaluation(prepare(scenario), deployment, self.options)
        return self._evaluations[key]

    def estimate(
        self, scenario: Scenario, deployment: Deployment | None = None, effort: Effort = "firm"
    ) -> Prediction:
        """One point of a figure. Where nothing is changed, that is the baseline."""
        if scenario is self.baseline.scenario and deployment in (None, self.baseline.deployment):
            return self.baseline
        return self.evaluation(scenario, deployment).prediction(effort)

    def changed(self, changes: dict[str, Any]) -> Evaluation | None:
        """The baseline with these settings, which may include its counts. None if the host does not allow them."""
        fleets = {
            name: Fleet(
                changes.get(fleet.spec.key("worker.instances"), fleet.instances),
                changes.get(fleet.spec.key("worker.concurrency"), fleet.concurrency),
            )
            for name, fleet in self.baseline.fleets.items()
        }
        try:
            return self.evaluation(self.baseline.scenario.set(changes), Deployment(fleets))
        except InputError:
            return None

    def new_misses(self, changes: dict[str, Any]) -> list[Miss]:
        """The ways in which the goal is probably missed with these settings, and is not without them."""
        evaluation = self.changed(changes) if changes else None
        if evaluation is None:
            return []
        known = {(miss.cause, miss.metric, miss.job) for miss in self.baseline.misses}
        misses = evaluation.prediction("thorough").misses
        return [miss for miss in misses if (miss.cause, miss.metric, miss.job) not in known]


def is_of(prediction: Prediction, scenario: Scenario, deployment: Deployment) -> bool:
    """Whether a prediction is of this deployment in this system."""
    if prediction.deployment != deployment:
        return False
    return not changes_between(running(prediction.scenario, deployment), running(scenario, deployment))
