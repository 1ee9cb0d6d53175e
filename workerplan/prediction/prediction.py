"""What a fleet would do, and each way in which it would miss the goal."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from workerplan.prediction.intervals import Intervals
from workerplan.scenario import Fleet, Scenario

if TYPE_CHECKING:
    import pandas as pd

Cause = Literal[
    "slow", "unstable", "busy", "throttled", "failed", "lost", "stuck", "memory", "connections", "host"
]
TOO_FEW: tuple[Cause, ...] = ("slow", "unstable", "busy")


@dataclass(frozen=True)
class Miss:
    cause: Cause
    text: str
    """A clause with the numbers, such as "3.1% of calls are throttled (goal: 1%)"."""
    drill: str | None = None
    """`rollout` or `instance loss`, if the goal is missed only then."""


@dataclass(frozen=True)
class Figures:
    """Intervals from one set of replications. A figure with no finite value is None."""

    metrics: Intervals
    classes: dict[str, Intervals]
    downstreams: dict[str, Intervals]

    def to_dict(self) -> dict[str, Any]:
        return asdict(Figures(self.metrics, self.classes, self.downstreams))


@dataclass(frozen=True, repr=False)
class Prediction(Figures):
    scenario: Scenario
    fleet: Fleet
    stable: bool
    bottleneck: str
    """A downstream's name, `cpu`, `slots` or `arrivals`."""
    utilisation: dict[str, float]
    """Of `slots`, `cpu`, `memory`, and each downstream's `NAME.connections` and `NAME.limits.N`."""
    misses: tuple[Miss, ...]
    strain: float
    """The largest ratio of a metric's high end to its goal. The goal is met up to 1."""
    replications: int
    seed: int
    drills: dict[str, Figures] = field(default_factory=dict)
    """The same run with a `rollout`, or an `instance loss`, at peak load."""
    notes: tuple[str, ...] = ()

    @property
    def instances(self) -> int:
        return self.fleet.instances

    @property
    def concurrency(self) -> int:
        return self.fleet.concurrency

    @property
    def meets_goal(self) -> bool:
        return not self.misses

    @property
    def cost_per_month(self) -> float | None:
        price = self.scenario.size.cost_per_month
        return None if price is None else round(price * self.instances, 2)

    @property
    def cost(self) -> float:
        """The price per month, or the instance count where there is none."""
        return self.instances if self.cost_per_month is None else self.cost_per_month

    @property
    def why_not(self) -> str:
        return "; ".join(miss.text for miss in self.misses)

    def mean(self, metric: str) -> float | None:
        interval = self.metrics.get(metric)
        return interval.mean if interval else None

    def __repr__(self) -> str:
        return f"<Prediction {self.fleet}: {self.why_not or 'meets the goal'}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "instances": self.instances,
            "concurrency": self.concurrency,
            "slots": self.fleet.slots,
            "size": self.scenario.size.name,
            "cost": self.cost,
            "cost_per_month": self.cost_per_month,
            "meets_goal": self.meets_goal,
            "stable": self.stable,
            "bottleneck": self.bottleneck,
            **super().to_dict(),
            "utilisation": self.utilisation,
            "misses": [asdict(miss) for miss in self.misses],
            "drills": {name: figures.to_dict() for name, figures in self.drills.items()},
            "replications": self.replications,
            "seed": self.seed,
            "notes": list(self.notes),
        }

    def frame(self) -> "pd.DataFrame":
        """A row per metric: mean, low and high."""
        import pandas as pd

        return pd.DataFrame({name: asdict(value) for name, value in self.metrics.items() if value}).T


class Predictions(list[Prediction]):
    """Several fleets, side by side."""

    def frame(self) -> "pd.DataFrame":
        """A row per fleet, with the mean of each metric."""
        import pandas as pd

        keys = ("instances", "concurrency", "cost", "meets_goal", "stable", "bottleneck", "why_not")
        rows = [
            {key: getattr(p, key) for key in keys} | {name: p.mean(name) for name in p.metrics} for p in self
        ]
        return pd.DataFrame(rows, index=pd.Index([str(p.fleet) for p in self], name="fleet"))
