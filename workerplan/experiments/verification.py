"""What one real run says of a prediction."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from workerplan import words
from workerplan.experiments.causes import Cause
from workerplan.experiments.comparing import Comparison
from workerplan.metrics import METRICS
from workerplan.prediction.prediction import Prediction
from workerplan.runs import Run
from workerplan.scenario import Deployment, Fleet

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["confirmed", "contradicted", "not exercised"]
NotExercised = Literal["changed", "saturated", "incomplete", "time limit", "few jobs", "unreached", "cores"]

ALL_INSIDE = "Every measurement fell inside its interval"
_WHY_NOT_EXERCISED: dict[NotExercised, str] = {
    "changed": "The scenario has changed since this run. Verify it again.",
    "saturated": "The machine was saturated, so the run measured the machine. Run it again on a quiet one.",
    "incomplete": "The run was cut short, so its end was not reached.",
    "time limit": "The run was stopped at its time limit, with jobs unfinished. Give it more seconds.",
    "few jobs": "The sample held too few jobs to tell. Give it more seconds.",
}


@dataclass(frozen=True, repr=False)
class Verification:
    """A run that `verify` made, beside the prediction for that very sample."""

    deployment: Deployment
    """What the run stands for. `prediction.deployment` is what ran."""
    run: Run
    prediction: Prediction
    """Of the sample."""
    comparisons: list[Comparison]
    not_exercised: NotExercised | None = None
    """Why the run can say nothing either way."""
    cause: Cause | None = None
    """If a measurement fell outside its interval, the likeliest reason."""
    unreached: tuple[str, ...] = ()
    """What the whole work meets and the sample did not."""
    whole: Prediction | None = None
    """Of the scenario itself. It is only made once every measurement has fallen inside."""

    @property
    def fleet(self) -> Fleet | Deployment:
        """The one fleet that the run stands for, or the deployment if there are several."""
        return self.deployment.only or self.deployment

    @property
    def verdict(self) -> Verdict:
        """Only a clean, complete run that reached the whole work's bottleneck confirms anything."""
        if self.not_exercised:
            return "not exercised"
        if self.cause:
            return "contradicted"
        return "confirmed"

    @property
    def reason(self) -> str:
        """The verdict's grounds, in words."""
        if self.not_exercised == "unreached":
            return f"{ALL_INSIDE}, but the sample did not reach {words.listed(self.unreached)}."
        if self.not_exercised == "cores":
            return f"{ALL_INSIDE}, but {self._other_cores()}, which changes the result."
        if self.not_exercised:
            return _WHY_NOT_EXERCISED[self.not_exercised]
        if self.cause:
            outside = words.listed(_clause(each) for each in self.comparisons if not each.inside)
            return f"Outside the interval: {outside}. {self.cause.sentence}"
        if self.whole and not self.whole.meets_goal:
            return f"{ALL_INSIDE}. As predicted, this fleet misses the goal: {self.whole.why_not}."
        return f"{ALL_INSIDE}."

    def _other_cores(self) -> str:
        assert self.whole
        clauses = []
        for name, fleet in self.whole.scenario.fleets.items():
            had = self.run.info.fleet(name).cores
            if had and had != fleet.cores:
                whose = f"an instance of {name}" if fleet.table else "an instance"
                clauses.append(f"{whose} had {had:g} vCPU here and not {fleet.cores:g}")
        return words.listed(clauses) or "instances had other cores here than the sample gave them"

    def __repr__(self) -> str:
        return f"{self.fleet}: {self.verdict}. {self.reason}"

    def frame(self) -> "pd.DataFrame":
        """A row for each comparison. One of a class is named as in `email.wait_p95_s`."""
        import pandas as pd

        rows = {}
        for each in self.comparisons:
            name = ".".join(filter(None, [each.job, each.metric]))
            rows[name] = asdict(each.predicted) | {"measured": each.measured, "inside": each.inside}
        return pd.DataFrame.from_dict(rows, orient="index")

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        only = self.deployment.only
        return {
            "fleet": str(self.deployment),
            "instances": self.deployment.instances,
            "concurrency": only and only.concurrency,
            "verdict": self.verdict,
            "reason": self.reason,
            "not_exercised": self.not_exercised,
            "cause": self.cause and asdict(self.cause),
            "comparisons": [asdict(each) | {"inside": each.inside} for each in self.comparisons],
            "run": str(self.run.path),
            "notes": self.run.info.notes,
        }


def _clause(comparison: Comparison) -> str:
    show = METRICS[comparison.metric].format
    label = comparison.label[0].lower() + comparison.label[1:]
    predicted = comparison.predicted
    return (
        f"{label} was {show(comparison.measured)} (predicted {show(predicted.low)} to {show(predicted.high)})"
    )
