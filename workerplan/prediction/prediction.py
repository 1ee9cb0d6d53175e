"""What a deployment would do, and each way in which it would miss the goal."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from workerplan import words
from workerplan.models.ceilings import Ceiling
from workerplan.models.intervals import Intervals
from workerplan.prediction.goals import FAILURES
from workerplan.prediction.misses import GoalRow, Miss
from workerplan.prediction.worst_window import Use
from workerplan.scenario import Autoscale, Deployment, Fleet, FleetSpec, Scenario

if TYPE_CHECKING:
    import pandas as pd

Basis = Literal["runs", "few runs", "estimate"]
"""What a result rests on: enough whole runs for the test's guarantee, the variance of fewer, or an estimate."""


def _plain(intervals: Intervals) -> dict[str, dict[str, float] | None]:
    return {name: asdict(interval) if interval else None for name, interval in intervals.items()}


def _plain_by_name(groups: dict[str, Intervals]) -> dict[str, Any]:
    return {name: _plain(intervals) for name, intervals in groups.items()}


@dataclass(frozen=True)
class Figures:
    """Intervals from one set of replications, over the whole run. A figure with no finite value is None."""

    metrics: Intervals
    classes: dict[str, Intervals]
    downstreams: dict[str, Intervals]

    def mean(self, metric: str) -> float | None:
        """The mean of one metric, if it has a value."""
        interval = self.metrics.get(metric)
        return interval.mean if interval else None

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "metrics": _plain(self.metrics),
            "classes": _plain_by_name(self.classes),
            "downstreams": _plain_by_name(self.downstreams),
        }


@dataclass(frozen=True)
class FleetFigures:
    """One fleet of a deployment: what it is, what it costs, and how its own jobs do."""

    spec: FleetSpec
    fleet: Fleet
    """Under an autoscaler, its count is the one to start from."""
    instances_billed: float
    """The mean count that is paid for, from launch to exit."""
    metrics: Intervals
    downstreams: dict[str, Intervals]
    """Its own calls to each downstream."""
    replications: int = 0

    @property
    def instances(self) -> int:
        """The instance count."""
        return self.fleet.instances

    @property
    def concurrency(self) -> int:
        """The jobs at once on each instance."""
        return self.fleet.concurrency

    @property
    def autoscale(self) -> Autoscale | None:
        """Its scaler, with `min`, `max` and `target` filled in."""
        autoscale = self.spec.worker.autoscale
        return autoscale.but(target=autoscale.aim) if autoscale else None

    @property
    def cost_per_month(self) -> float | None:
        """None if its size has no price."""
        price = self.spec.size.cost_per_month
        return None if price is None else round(price * self.instances_billed, 2)

    @property
    def memory_used(self) -> float:
        """The share of an instance's memory that its processes fill."""
        return self.spec.memory_used(self.concurrency)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "instances": self.instances,
            "concurrency": self.concurrency,
            "slots": self.fleet.slots,
            "size": self.spec.size.name,
            "jobs": list(self.spec.jobs),
            "cost": self.instances_billed if self.cost_per_month is None else self.cost_per_month,
            "cost_per_month": self.cost_per_month,
            "autoscale": _policy(self.autoscale),
            "metrics": _plain(self.metrics),
            "downstreams": _plain_by_name(self.downstreams),
            "replications": self.replications,
        }


def _policy(autoscale: Autoscale | None) -> dict[str, Any] | None:
    if autoscale is None:
        return None
    return {
        "scaler": autoscale.scaler,
        "metric": autoscale.watches,
        "min": autoscale.min,
        "max": autoscale.max,
        "target": autoscale.aim,
    }


@dataclass(frozen=True)
class HorizonFacts:
    """The stretch of time that a prediction covers."""

    endless: bool
    """Whether the load goes on for ever. If not, the run starts empty and ends when its work is done."""
    measured_s: float
    warm_up_s: float
    window_s: float
    """Goals hold in the worst stretch of this length."""
    skipped_share: float
    """The share of it in which no job was simulated: 0, or 1 for an estimate by the fluid model."""
    starts_at_s: float = 0.0
    """Where schedules coincide only rarely, the horizon is the cycle in which they do, and starts then."""

    @property
    def sentence(self) -> str:
        """The horizon in words."""
        measured = words.duration(self.measured_s)
        text = f"The run starts empty, and lasts {measured}, until its work is done."
        if self.endless:
            text = f"The load never stops: {measured} of it is covered, after a warm-up."
        if self.starts_at_s:
            text += f" It starts {words.duration(self.starts_at_s)} in, when the schedules coincide."
        if self.window_s < 0.99 * self.measured_s:
            text += f" Goals are judged in the worst {words.duration(self.window_s)}."
        return text


@dataclass(frozen=True, repr=False)
class Prediction(Figures):
    """`metrics` is the whole run's. `goals`, `uses` and the bottleneck are those at the worst time."""

    scenario: Scenario
    deployment: Deployment
    fleets: dict[str, FleetFigures]
    tenants: dict[str, Intervals]
    """Of the `largest` tenant and the `rest`, if there are tenants."""
    stable: bool
    bottleneck_ceiling: Ceiling | None
    """None if the fleet keeps up with nothing near full."""
    uses: tuple[Use, ...]
    """How full each resource is in its worst window, fullest first."""
    goals: tuple[GoalRow, ...]
    misses: tuple[Miss, ...]
    too_close: bool
    """Whether the test could not decide. The goal is then not met, unless this is only an estimate."""
    basis: Basis
    horizon: HorizonFacts
    replications: int
    """The runs of the fleet that had fewest."""
    seed: int
    drills: dict[str, Figures] = field(default_factory=dict)
    """The same run with a `rollout`, or an `instance loss`, at peak load."""
    is_bottleneck_tested: bool = False
    """Whether more of `bottleneck_ceiling` was shown to help. If not, it is only the busiest resource."""

    @property
    def fleet(self) -> Fleet | Deployment:
        """The one fleet, or the deployment if there are several."""
        return self.deployment.only or self.deployment

    @property
    def instances(self) -> int:
        """The instances of all fleets."""
        return self.deployment.instances

    @property
    def concurrency(self) -> int | None:
        """None if there are several fleets."""
        only = self.deployment.only
        return only.concurrency if only else None

    @property
    def autoscale(self) -> Autoscale | None:
        """The scaler, if exactly one fleet has one. `fleets` has each fleet's own."""
        scalers = [fleet.autoscale for fleet in self.fleets.values() if fleet.autoscale]
        return scalers[0] if len(scalers) == 1 else None

    @property
    def changes(self) -> dict[str, Any]:
        """How its scenario differs from the user's file."""
        return self.scenario.changes

    @property
    def meets_goal(self) -> bool:
        """Whether nothing is missed."""
        return not self.misses

    @property
    def why_not(self) -> str:
        """Every miss, as clauses."""
        return "; ".join(miss.text for miss in self.misses)

    @property
    def strain(self) -> float:
        """The largest ratio of a figure's high end to its goal. The goal is met up to 1."""
        return max((row.strain for row in self.goals), default=0.0)

    @property
    def bottleneck(self) -> str:
        """A downstream's name, `cpu`, `slots`, `pace`, `cap` or `arrivals`."""
        return self.bottleneck_ceiling.resource if self.bottleneck_ceiling else "arrivals"

    @property
    def utilisation(self) -> dict[str, float]:
        """At the worst time: `slots`, `cpu` and `memory` of the fullest fleet, and each ceiling by its key."""
        shares = {
            kind: max((use.share for use in self.uses if use.ceiling.kind == kind), default=0.0)
            for kind in ("slots", "cpu")
        }
        shares["memory"] = max(fleet.memory_used for fleet in self.fleets.values())
        return shares | {use.ceiling.key: use.share for use in self.uses}

    @property
    def cost_per_month(self) -> float | None:
        """None unless every fleet has a price."""
        prices = [fleet.cost_per_month for fleet in self.fleets.values()]
        if None in prices:
            return None
        return round(sum(price or 0.0 for price in prices), 2)

    @property
    def cost(self) -> float:
        """The price per month, or the mean instance count where there is none."""
        if self.cost_per_month is not None:
            return self.cost_per_month
        billed = round(sum(fleet.instances_billed for fleet in self.fleets.values()), 2)
        return int(billed) if billed.is_integer() else billed

    @property
    def excused_failed_share(self) -> float:
        """The jobs that fail by `always_fails` or an `error_rate`, if they alone pass `max_failed`. Else zero."""
        share = (self.mean("failed_share") or 0.0) - (self.mean(FAILURES) or 0.0)
        return share if share > (self.scenario.goal.max_failed or 0.0) + 1e-12 else 0.0

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know beside the verdict."""
        return tuple(filter(None, [self.horizon.sentence, self.caveat]))

    @property
    def confirmed(self) -> bool:
        """Whether it is a verdict, and not an estimate."""
        return self.basis != "estimate"

    @property
    def is_certain(self) -> bool:
        """Whether `meets_goal` rests on whole runs, or on a rule that needs none."""
        return self.confirmed or any(miss.needs_no_run for miss in self.misses)

    @property
    def caveat(self) -> str:
        """What weakens the verdict, as a sentence. Empty if nothing does."""
        if not self.confirmed:
            return "This is an estimate, which whole runs have not confirmed."
        if self.too_close:
            return (
                f"This fleet is too close to call: {words.count(self.replications, 'run')} could not decide."
            )
        if self.basis == "few runs":
            return f"Only {self.replications} whole runs were affordable, which could miss a rare collapse."
        return ""

    def __repr__(self) -> str:
        return f"<Prediction {self.fleet}: {self.why_not or 'meets the goal'}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        sizes = {fleet.spec.size.name for fleet in self.fleets.values()}
        return {
            "fleet": str(self.deployment),
            "instances": self.instances,
            "concurrency": self.concurrency,
            "slots": self.deployment.slots,
            "size": sizes.pop() if len(sizes) == 1 else None,
            "cost": self.cost,
            "cost_per_month": self.cost_per_month,
            "autoscale": _policy(self.autoscale),
            "meets_goal": self.meets_goal,
            "too_close": self.too_close,
            "confirmed": self.confirmed,
            "basis": self.basis,
            "stable": self.stable,
            "bottleneck": self.bottleneck,
            "is_bottleneck_tested": self.is_bottleneck_tested,
            **super().to_dict(),
            "fleets": {name: fleet.to_dict() for name, fleet in self.fleets.items()},
            "tenants": _plain_by_name(self.tenants),
            "utilisation": self.utilisation,
            "goals": [_plain_row(row) for row in self.goals],
            "misses": [asdict(miss) for miss in self.misses],
            "drills": {name: figures.to_dict() for name, figures in self.drills.items()},
            "horizon": asdict(self.horizon),
            "changes": self.changes,
            "replications": self.replications,
            "seed": self.seed,
            "notes": list(self.notes),
        }

    def frame(self) -> "pd.DataFrame":
        """A row per metric: mean, low and high."""
        import pandas as pd

        return pd.DataFrame({name: asdict(value) for name, value in self.metrics.items() if value}).T


def _plain_row(row: GoalRow) -> dict[str, Any]:
    plain = asdict(row)
    return plain.pop("target") | plain


class Predictions(list[Prediction]):
    """Several deployments, side by side."""

    def frame(self) -> "pd.DataFrame":
        """A row per deployment, with the mean of each metric."""
        import pandas as pd

        keys = ("instances", "concurrency", "cost", "meets_goal", "stable", "bottleneck", "why_not")
        rows = [
            {key: getattr(each, key) for key in keys} | {name: each.mean(name) for name in each.metrics}
            for each in self
        ]
        return pd.DataFrame(rows, index=pd.Index([str(each.fleet) for each in self], name="fleet"))
