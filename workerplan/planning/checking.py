"""Whether today's fleet meets the goal: for a user's CI."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from workerplan.planning import reasons
from workerplan.planning.findings import Finding, find
from workerplan.planning.planner import plannable
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import FleetLike, Scenario

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Check:
    prediction: Prediction
    findings: list[Finding]

    @property
    def meets_goal(self) -> bool:
        return self.prediction.meets_goal

    @property
    def reason(self) -> str:
        found = self.prediction
        verdict = (
            f"misses the goal: {found.why_not}."
            if found.misses
            else f"meets the goal. {reasons.what_it_achieves(found)}"
        )
        return f"{found.fleet} {verdict} {reasons.what_binds(found)}"

    def __repr__(self) -> str:
        return self.reason

    def frame(self) -> "pd.DataFrame":
        return self.prediction.frame()

    def to_dict(self) -> dict[str, Any]:
        return self.prediction.to_dict() | {
            "reason": self.reason,
            "findings": [asdict(f) for f in self.findings],
        }


def check(
    scenario: Scenario, fleet: FleetLike | None = None, *, seed: int = 0, replications: int | None = None
) -> Check:
    """Hold today's fleet, or the one given, against the goal."""
    plannable(scenario)
    prediction = predict(scenario, fleet, seed=seed, replications=replications)
    return Check(prediction, find(prediction))
