"""A plan: the deployment to run, and why."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from workerplan.planning import reasons
from workerplan.planning.advice import WAYS_OUT, Advice
from workerplan.planning.findings import Finding
from workerplan.planning.inputs import Input, inputs
from workerplan.planning.margins import Edge, LatencyRange, NextLimit
from workerplan.planning.search import Choice, Search
from workerplan.prediction.prediction import Prediction, Predictions
from workerplan.prediction.safe_max import SafeMax
from workerplan.scenario import Scenario

if TYPE_CHECKING:
    import pandas as pd

Task = Literal["confirmation", "search", "settings", "margins", "redundant", "advice"]


@dataclass(frozen=True, repr=False)
class Plan:
    """What a search found. Its sentences are made from its fields."""

    scenario: Scenario
    choice: Choice | None
    """The cheapest deployment that meets the goal as the scenario stands, with its safe ranges."""
    closest: Prediction
    """The chosen deployment, or else the one that came nearest."""
    search: Search
    findings: list[Finding]
    redundant: Prediction | None = None
    """The cheapest with two or more instances, for a scenario of one fleet."""
    needs_one_instance: bool = False
    """Whether that was searched for, and there is none."""
    latency_range: LatencyRange | None = None
    growth: Edge | None = None
    """How many times today's load the choice can take."""
    next_limits: list[NextLimit] = field(default_factory=list)
    """The resources in the order in which growth fills them."""
    safe_max: dict[str, SafeMax | None] = field(default_factory=dict)
    """For each fleet with a scaler, its highest safe maximum. None if no count would break anything."""
    advice: list[Advice] = field(default_factory=list)
    """Changes that make the goal possible or the deployment cheaper. Settings come first, and each part by cost."""
    unfinished: list[Task] = field(default_factory=list)
    """What was stopped or left out, because simulating it would have taken too long."""
    after_changes: "Plan | None" = None
    """The plan once the first advice on settings is taken."""
    advised: Prediction | None = None
    """The pick with the settings that its findings ask for. It is another deployment if the pick cannot take them."""
    is_mended: bool = True
    """False if a finding is a fault, and no deployment meets the goal with its advice."""

    @property
    def recommended(self) -> Prediction | None:
        """Its `scenario` has the size, the pace and the scaler that the plan chose."""
        return self.choice.prediction if self.choice else None

    @property
    def pick(self) -> Prediction | None:
        """The recommended deployment or, where a setting is at fault, the one that works once that is changed."""
        return self.recommended or (self.after_changes.recommended if self.after_changes else None)

    @property
    def confirmed(self) -> bool:
        """Whether there is a pick, and whole runs have confirmed it."""
        return bool(self.pick and self.pick.confirmed)

    @property
    def to_paste(self) -> Prediction | None:
        """The prediction whose scenario the pasted settings describe."""
        if self.choice is None and self.after_changes:
            return self.after_changes.to_paste
        if "settings" in self.unfinished:
            return None
        return self.advised or self.recommended

    @property
    def fixed(self) -> Prediction | None:
        """Where the scenario has a scaler, the cheapest deployment without one."""
        return self.choice.fixed if self.choice else None

    @property
    def changes(self) -> dict[str, Any]:
        """The settings behind `after_changes`, with the size, pace and scaler that it chose."""
        return self.advice[0].changes if self.after_changes else {}

    @property
    def ways_out(self) -> list[Advice]:
        """What a limit, the goal or the search's bounds would have to be, if no deployment works."""
        return [advice for advice in self.advice if advice.kind in WAYS_OUT]

    @cached_property
    def considered(self) -> Predictions:
        """Every deployment that was simulated. Each records why it lost."""
        return Predictions(
            evaluation.so_far() for evaluation in self.search.evaluations if evaluation.has_runs
        )

    @cached_property
    def sentences(self) -> dict[str, str]:
        """The reason, by topic. `answer` comes first."""
        return reasons.sentences(self)

    @property
    def reason(self) -> str:
        """All the sentences."""
        return " ".join(self.sentences.values())

    @property
    def inputs(self) -> list[Input]:
        """What the answer rests on, and where each figure came from."""
        return inputs(self.closest.scenario)

    def __repr__(self) -> str:
        return self.reason

    def frame(self) -> "pd.DataFrame":
        """A row for each deployment that was simulated."""
        return self.considered.frame()

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        choice = self.choice
        return {
            "recommended": _plain(self.recommended),
            "confirmed": self.confirmed,
            "reason": self.reason,
            "safe_slots": list(choice.safe_slots) if choice and choice.safe_slots else None,
            "safe_ranges": {name: asdict(safe) for name, safe in choice.ranges.items()} if choice else {},
            "latency_range": asdict(self.latency_range) if self.latency_range else None,
            "growth": asdict(self.growth) if self.growth else None,
            "next_limits": [asdict(limit) for limit in self.next_limits],
            "bound_fleets": list(choice.bound_fleets) if choice else [],
            "narrow_goals": [{"metric": miss.metric, "job": miss.job} for miss in choice.narrow_goals]
            if choice
            else [],
            "fixed": _plain(self.fixed),
            "safe_max": {name: asdict(safe) if safe else None for name, safe in self.safe_max.items()},
            "redundant": _plain(self.redundant),
            "closest": None if choice else self.closest.to_dict(),
            "changes": self.changes,
            "after_changes": _plain(self.after_changes),
            "advice": [advice.to_dict() for advice in self.advice],
            "unfinished": self.unfinished,
            "ways_out": [advice.to_dict() for advice in self.ways_out],
            "findings": [asdict(finding) for finding in self.findings],
            "inputs": [asdict(each) for each in self.inputs],
            "considered": [_summary(prediction) for prediction in self.considered],
        }


def _plain(result: "Prediction | Plan | None") -> dict[str, Any] | None:
    return result.to_dict() if result else None


def _summary(prediction: Prediction) -> dict[str, Any]:
    sizes = dict.fromkeys(fleet.spec.size.name for fleet in prediction.fleets.values())
    return {
        "fleet": str(prediction.fleet),
        "size": "; ".join(sizes),
        "cost": prediction.cost,
        "changes": prediction.changes,
        "why_not": prediction.why_not or None,
    }
