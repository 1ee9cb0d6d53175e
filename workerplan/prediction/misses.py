"""Each way in which a deployment can miss its goal: the facts, and the clause that says them."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from workerplan import words
from workerplan.metrics import METRICS
from workerplan.models.ceilings import Ceiling
from workerplan.models.intervals import Interval
from workerplan.prediction.goals import FAILURES, Target

Cause = Literal[
    "slow",
    "unstable",
    "busy",
    "throttled",
    "failed",
    "lost",
    "interrupted",
    "stuck",
    "memory",
    "connections",
    "host",
    "max",
]
TOO_FEW: tuple[Cause, ...] = ("slow", "unstable", "busy")
"""More slots may fix these. The others are harm, which more slots make no better."""
THROTTLING: tuple[Cause, ...] = ("throttled", "failed")
"""A slower pace may fix these."""


@dataclass(frozen=True)
class Miss:
    """One reason why the goal is not met."""

    cause: Cause
    text: str
    """A clause with the numbers, such as "3.1% of calls are throttled (goal: 1%)"."""
    drill: str | None = None
    """`rollout` or `instance loss`, if the goal is missed only then."""
    metric: str | None = None
    job: str | None = None
    fleets: tuple[str, ...] = ()
    """The fleets whose count or concurrency bears on it."""
    resource: str | None = None
    """The downstream or other bottleneck at fault, where one is known."""
    value: float | None = None
    limit: float | None = None
    needs_no_run: bool = False
    """Whether it breaks a rule, such as that on memory, and so is certain even in an estimate."""
    is_close_call: bool = False
    """For what only lacks the margin of a pick: whether more runs may yet give it that margin."""


def shortfall(misses: list[Miss]) -> float:
    """The worst figure over its limit. Infinite if there is a miss with no figure."""
    return max(
        miss.value / miss.limit if miss.metric and miss.value and miss.limit else math.inf for miss in misses
    )


@dataclass(frozen=True)
class GoalRow:
    """One target, and how the deployment does against it at the worst time."""

    target: Target
    value: Interval | None
    """None if no job is measured, or if the queue grows without end."""
    met: bool
    drill: str | None = None
    """The drill in which it is worst. None if that is the run without one."""
    window: tuple[float, float] | None = None
    """The worst window, in seconds from time zero. None if the whole run is judged."""
    too_close: bool = False
    """The test could not decide it."""

    @property
    def metric(self) -> str:
        """Its key in `METRICS`."""
        return self.target.metric

    @property
    def limit(self) -> float:
        """The most that the goal allows."""
        return self.target.limit

    @property
    def job(self) -> str | None:
        """The class that it is for. None for all jobs."""
        return self.target.job

    @property
    def strain(self) -> float:
        """The high end of the interval over the limit. The goal is met up to 1."""
        if self.value is None:
            return 0.0
        ratio = self.value.high / max(self.limit, 1e-12)
        return min(ratio, 1.0) if self.met else ratio


@dataclass
class Verdict:
    """How some fleets do in one case, or in all: the scenario as it is, and each drill."""

    rows: list[GoalRow] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)
    undecided: list[Miss] = field(default_factory=list)
    """What more runs would have to show. In an estimate, these are only the close calls."""
    narrow: list[Miss] = field(default_factory=list)
    """What lacks the margin that a pick needs."""
    is_exact: bool = True

    @property
    def too_narrow(self) -> list[Miss]:
        """What more runs are unlikely to give the margin of a pick."""
        return [miss for miss in self.narrow if not miss.is_close_call]

    def add(self, other: "Verdict") -> None:
        """Take in another case or another part."""
        self.rows += other.rows
        self.misses += other.misses
        self.undecided += other.undecided
        self.narrow += other.narrow
        self.is_exact &= other.is_exact


def worst_rows(rows: list[GoalRow]) -> list[GoalRow]:
    """One for each goal: from the run without a drill if that misses, and else from the worst case.

    A goal on throttling or failures has one row for all fleets, which is that of the worst.
    """
    by_goal: dict[Target, list[GoalRow]] = {}
    for row in rows:
        by_goal.setdefault(goal_of(row.target), []).append(row)
    return [replace(max(each, key=_severity), target=goal) for goal, each in by_goal.items()]


def goal_of(target: Target) -> Target:
    """The target under which a prediction lists this one."""
    return replace(target, fleet=None) if METRICS[target.metric].kind == "harm" else target


def _severity(row: GoalRow) -> tuple[bool, bool, bool, float]:
    is_missed = not row.met and not row.too_close
    return is_missed, is_missed and row.drill is None, not row.met, row.strain


def cause_of(metric: str) -> Cause:
    """What it is called when a goal on this metric is missed."""
    causes: dict[str, Cause] = {"busy_share": "busy", "throttled_share": "throttled", FAILURES: "failed"}
    return causes.get(metric, "slow")


def during(drill: str | None) -> str:
    """The opening of a clause about a drill."""
    if drill is None:
        return ""
    return f"in {words.one(drill)}, "


def goal_clause(row: GoalRow, names_fleet: bool) -> str:
    """What a missed row comes to, beside its goal."""
    assert row.value
    metric = METRICS[row.metric]
    is_typical = row.value.mean > row.limit
    goal = metric.format(row.limit)
    shown = metric.format(row.value.mean if is_typical else row.value.high, row.limit)
    if shown == goal and row.value.high > row.limit:
        shown = f"{'sometimes ' * (not is_typical)}just over {shown}"
    elif not is_typical:
        shown = f"up to {shown}"
    whose = ""
    if row.job:
        whose = f"for {row.job}, "
    elif row.target.fleet and names_fleet:
        whose = f"in the {row.target.fleet} fleet, "
    when = " at the worst time" if row.window else ""
    clause = f"{during(row.drill)}{whose}{metric.clause.format(shown)}{when} ({row.target.called}: {goal})"
    return (
        clause if row.value.high > row.limit else f"{clause}, but the runs vary too much to be sure of that"
    )


def overload_clause(ceiling: Ceiling, load: float, jobs_per_s: float) -> str:
    """Why a queue is unstable, where the jobs that use a ceiling arrive at this rate."""
    served = words.rate(jobs_per_s / load, "jobs", like=jobs_per_s)
    result = "jobs fail or pile up without end" if ceiling.rejects else "the queue grows without end"
    clause = f"{result}: jobs arrive at {words.rate(jobs_per_s)}, and {ceiling.label} can serve {served}"
    if ceiling.kind != "slots":
        return clause
    busy = load * ceiling.per_s
    needed = math.floor(busy + 1e-9) + 1
    return f"{clause}. The work would keep {words.number(busy)} slots busy, so it needs at least {needed:,} slots"
