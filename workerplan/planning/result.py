"""What the planner found."""

from dataclasses import dataclass, field
from typing import Literal, Self

from workerplan.planning.advice.advisor import Advice
from workerplan.planning.findings import Finding
from workerplan.planning.margins import Edge, LatencyRange, NextLimit, nearest
from workerplan.planning.search.cheapest import Choice, Search
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.safe_max import SafeMax
from workerplan.scenario import Scenario

Task = Literal["confirmation", "search", "settings", "margins", "redundant", "advice"]


@dataclass(frozen=True, repr=False)
class SearchResult:
    """The pick, its margins and its advice."""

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
    growth_by_fleet: dict[str, Edge] = field(default_factory=dict)
    """How many times today's load each fleet of the choice can take."""
    limit_to_growth: NextLimit | None = None
    """What stops the choice as the load grows and instances are added, if anything does within ten times the load."""
    next_limits: list[NextLimit] = field(default_factory=list)
    """The resources in the order in which growth fills them."""
    safe_max: dict[str, SafeMax | None] = field(default_factory=dict)
    """For each fleet with a scaler, its highest safe maximum. None if no count would break anything."""
    advice: list[Advice] = field(default_factory=list)
    """Changes that make the goal possible or the deployment cheaper. Settings come first, and each part by cost."""
    unfinished: list[Task] = field(default_factory=list)
    """What was stopped or left out, because simulating it would have taken too long."""
    after_changes: Self | None = None
    """The plan once the first advice on settings is taken."""
    advised: Prediction | None = None
    """The pick with the settings that its findings ask for. It is another deployment if the pick cannot take them."""
    is_fixed: bool = True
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
    def final(self) -> Self:
        """The plan that holds the pick: the one after the change of settings, if a change is needed."""
        return self.after_changes if self.after_changes and not self.choice else self

    @property
    def growth(self) -> Edge | None:
        """How many times today's load the choice can take."""
        return nearest(self.growth_by_fleet)

    @property
    def fixed(self) -> Prediction | None:
        """Where the scenario has a scaler, the cheapest deployment without one."""
        return self.choice.fixed if self.choice else None
