"""A plan: the fleet to run, and why."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from workerplan.planning.findings import Finding
from workerplan.planning.inputs import Input, inputs
from workerplan.planning.margins import LatencyRange
from workerplan.planning.relax import Relaxation
from workerplan.planning.rows import Choice
from workerplan.prediction.prediction import Prediction, Predictions
from workerplan.scenario import Scenario

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Plan:
    scenario: Scenario
    choice: Choice | None
    """The cheapest fleet that meets the goal as the scenario stands, with its safe range."""
    redundant: Prediction | None
    """The cheapest with two or more instances."""
    closest: Prediction
    """The chosen fleet, or else the one that came nearest."""
    sentences: dict[str, str]
    """The reason, by topic: `answer`, and where they apply `result`, `binds`, `range`, `latency`, `redundant`
    and `cheaper`."""
    considered: Predictions
    """Every fleet that was simulated. Each records why it lost."""
    findings: list[Finding]
    latency_range: LatencyRange | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    """Settings whose change makes the goal possible, or the fleet cheaper."""
    after_changes: "Plan | None" = None
    ways_out: list[Relaxation] = field(default_factory=list)
    """What a limit or the goal would have to be, if no fleet works."""

    @property
    def recommended(self) -> Prediction | None:
        """Its `scenario` has the size and the pace that the plan chose."""
        return self.choice.prediction if self.choice else None

    @property
    def pick(self) -> Prediction | None:
        """The recommended fleet or, where a setting is at fault, the one that works once that is changed."""
        return self.recommended or (self.after_changes.recommended if self.after_changes else None)

    @property
    def reason(self) -> str:
        return " ".join(self.sentences.values())

    @property
    def inputs(self) -> list[Input]:
        return inputs(self.closest.scenario)

    def __repr__(self) -> str:
        return self.reason

    def frame(self) -> "pd.DataFrame":
        return self.considered.frame()

    def to_dict(self) -> dict[str, Any]:
        def optional(value: Any) -> Any:
            return value.to_dict() if value else None

        return {
            "recommended": optional(self.recommended),
            "reason": self.reason,
            "safe_slots": list(self.choice.safe_slots) if self.choice else None,
            "latency_range": asdict(self.latency_range) if self.latency_range else None,
            "redundant": optional(self.redundant),
            "closest": None if self.choice else self.closest.to_dict(),
            "changes": self.changes,
            "after_changes": optional(self.after_changes),
            "ways_out": [asdict(way) | {"fleet": way.fleet and str(way.fleet)} for way in self.ways_out],
            "findings": [asdict(finding) for finding in self.findings],
            "inputs": [asdict(each) for each in self.inputs],
            "considered": [
                {
                    "fleet": str(p.fleet),
                    "size": p.scenario.size.name,
                    "cost": p.cost,
                    "why_not": p.why_not or None,
                }
                for p in self.considered
            ],
        }
