"""Whether today's deployment meets the goal: for a user's CI."""

from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from workerplan import progress
from workerplan.planning import wording
from workerplan.planning.findings import Finding, find, with_side_effects
from workerplan.prediction.bottleneck import with_bottleneck
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.validation import plannable
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import FleetLike, Scenario

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Check:
    """A prediction, and the settings that will hurt."""

    prediction: Prediction
    findings: list[Finding]

    @property
    def meets_goal(self) -> bool:
        """The prediction's verdict. An estimate does not pass."""
        return self.prediction.meets_goal and self.prediction.confirmed

    @property
    def reason(self) -> str:
        """The verdict in words, with the bottleneck."""
        prediction = self.prediction
        parts = [
            f"{prediction.fleet} {wording.outcome(prediction, prediction.why_not)}.",
            prediction.caveat * (not prediction.too_close),
            wording.excused_failures(prediction),
            wording.poor_fit(prediction),
        ]
        if prediction.meets_goal:
            parts.append(wording.what_it_achieves(prediction))
        return " ".join(filter(None, [*parts, wording.bottleneck(prediction)]))

    def __repr__(self) -> str:
        return self.reason

    def frame(self) -> "pd.DataFrame":
        """A row per metric: mean, low and high."""
        return self.prediction.frame()

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        findings = [asdict(finding) for finding in self.findings]
        return self.prediction.to_dict() | {"reason": self.reason, "findings": findings}


def check(
    scenario: Scenario,
    fleet: FleetLike | None = None,
    *,
    seed: int = 0,
    replications: int | None = None,
    executor: Executor | None = None,
    exhaustive: bool = False,
    time_limit: float | None = None,
) -> Check:
    """Hold today's deployment, or the one given, against the goal. Past `time_limit` seconds, it gives an estimate."""
    plannable(scenario)
    with progress.time_limit(time_limit):
        prediction = predict(
            scenario, fleet, seed=seed, replications=replications, executor=executor, exhaustive=exhaustive
        )
        evaluator = Evaluator(prediction, SimulationOptions(seed, executor=executor, gives_up=True))
        return Check(with_bottleneck(evaluator), with_side_effects(find(evaluator), evaluator))
