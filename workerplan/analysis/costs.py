"""What speed costs: the cheapest deployment for each of several deadlines, or goals on the time in the queue."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.changes import changes_between
from workerplan.analysis.gauges import main_gauge
from workerplan.analysis.result import Result
from workerplan.analysis.subject import final_plan
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.planner import cheapest, plan
from workerplan.planning.plans import Plan
from workerplan.planning.rounding import round_duration
from workerplan.planning.wording import cost_words
from workerplan.prediction.goals import Target
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario
from workerplan.scenario.units import read_duration

DEADLINES = (0.35, 0.5, 0.7, 0.85, 1.4, 2.0, 3.0)
WAITS = (0.1, 0.3, 3.0, 10.0)
"""The goals that are tried, as multiples of the scenario's own."""
LABELS = {
    "drain_s": "deadline",
    "wait_p95_s": "p95 time in the queue",
    "wait_mean_s": "mean time in the queue",
    "finish_p95_s": "p95 time to finish",
}


@dataclass(frozen=True, repr=False)
class CostCurve(Result):
    """The cheapest deployment for each goal, in seconds. None where there is none."""

    label: str
    """The goal that is varied."""
    goal_s: float | None
    floor_s: float | None
    """The soonest that the downstreams allow, whatever the fleet."""
    points: dict[float, Prediction | None]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"goal_s": goal_s, "fleet": best and str(best.fleet), "cost": best and best.cost}
            for goal_s, best in self.points.items()
        ]


def cost_curve(subject: Plan | Scenario, *, executor: Executor | None = None) -> CostCurve:
    """Vary the goal on time that is nearest to being missed. With none, a p95 time in the queue is varied."""
    if isinstance(subject, Scenario):
        subject = plan(subject, executor=executor)
    final = final_plan(subject)
    prepared = final.search.prepared
    target = main_gauge(final.closest).target
    is_stated = target.is_time
    if not is_stated:
        target = Target("wait_p95_s", prepared.per_job.slot_s)
    floor_s, floor_words = _floor(prepared, target)
    middle_s = max(target.limit or prepared.per_job.slot_s, floor_s)

    options = SimulationOptions(final.closest.seed, effort="quick", executor=executor)
    factors = DEADLINES if target.metric == "drain_s" else WAITS
    goals = {round_duration(middle_s * factor) for factor in factors}
    points: dict[float, Prediction | None] = {
        read_duration(goal): cheapest(final.scenario.set({target.key: goal}), options) for goal in goals
    }
    if is_stated:
        points[target.limit] = final.recommended
    points = _never_dearer_when_looser(points)

    label = LABELS[target.metric] + (f" for {target.job}" if target.job else "")
    is_near = floor_s >= min(points) / 2
    return CostCurve(
        finding=_finding(points, label),
        detail=floor_words if is_near else "",
        label=label,
        goal_s=target.limit if is_stated else None,
        floor_s=floor_s if is_near else None,
        points=points,
        assumes=changes_between(subject.scenario, final.scenario),
    )


def _floor(prepared: PreparedScenario, target: Target) -> tuple[float, str]:
    """The soonest that the downstreams let a backlog or a batch through, and that as a sentence."""
    if target.metric != "drain_s" or target.job:
        return 0.0, ""
    floors = [
        (ceiling.earliest_s(burst.jobs), ceiling.label)
        for ceiling in prepared.reachable()
        for burst in prepared.work.bursts
    ]
    floor_s, label = max(floors, default=(0.0, ""))
    return floor_s, f"With {label}, no fleet can finish in under {words.duration(floor_s)}."


def _never_dearer_when_looser(points: dict[float, Prediction | None]) -> dict[float, Prediction | None]:
    """What meets a tight goal meets every looser one, whatever a short search of that one found."""
    settled: dict[float, Prediction | None] = {}
    best = None
    for goal_s in sorted(points):
        own = points[goal_s]
        if own and (best is None or own.cost <= best.cost):
            best = own
        settled[goal_s] = best
    return settled


def _finding(points: dict[float, Prediction | None], label: str) -> str:
    possible = {goal_s: best for goal_s, best in points.items() if best}
    if not possible:
        return f"No fleet was found, even with a {label} of {words.duration(max(points))}."
    soonest = min(possible)
    thriftiest = min(possible, key=lambda goal_s: possible[goal_s].cost)
    finding = f"A {label} of {words.duration(soonest)} takes {cost_words(possible[soonest])}"
    if thriftiest == soonest:
        return f"{finding}, and a looser one saves nothing."
    return f"{finding}; one of {words.duration(thriftiest)} takes {cost_words(possible[thriftiest])}."
