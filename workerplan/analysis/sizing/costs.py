"""What speed costs: the cheapest deployment for each of several deadlines, or goals on the time in the queue."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from workerplan import words
from workerplan.analysis.gauges import main_gauge
from workerplan.analysis.resolution import resolution_for
from workerplan.analysis.result import Result
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.planner import PLAN_STEPS, cheapest, plan
from workerplan.planning.plans import Plan
from workerplan.planning.wording import cost_words
from workerplan.prediction.budget import Budget
from workerplan.prediction.goals import Target
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario
from workerplan.scenario.changes import changes_between
from workerplan.scenario.rounding import round_duration
from workerplan.scenario.units import read_duration

DEADLINES = (0.5, 2.0, 0.7, 0.35, 0.85, 1.4, 3.0)
WAITS = (0.1, 10.0, 0.3, 3.0)
"""The goals that are tried, as multiples of the scenario's own. A coarse figure has only the first few."""
ROUGH = "Other goals than yours get only a short search, so plan again before you adopt one."
LABELS = {
    "drain_s": "deadline",
    "wait_p95_s": "p95 time in the queue",
    "wait_mean_s": "mean time in the queue",
    "finish_p95_s": "p95 time to finish",
}
Points = dict[float, Prediction | None]


@dataclass(frozen=True, repr=False)
class CostCurve(Result):
    """The cheapest deployment for each goal, in seconds. None where there is none."""

    is_estimate = True
    label: str
    """The goal that is varied."""
    goal_s: float | None
    floor_s: float | None
    """The soonest that the downstreams allow, whatever the fleet."""
    points: Points

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"goal_s": goal_s, "fleet": best and str(best.fleet), "cost": best and best.cost}
            for goal_s, best in self.points.items()
        ]


def cost_curve(subject: Plan | Scenario, *, executor: Executor | None = None) -> CostCurve:
    """Vary the goal on time that is nearest to being missed. With none, a p95 time in the queue is varied."""
    if isinstance(subject, Scenario):
        subject = plan(subject, executor=executor)
    final = subject.final
    prepared = final.search.prepared
    target = main_gauge(final.closest).target
    is_stated = target.is_time
    if not is_stated:
        target = Target("wait_p95_s", prepared.per_job.slot_s)
    floor_s, floor_words = _floor(prepared, target)
    middle_s = max(target.limit or prepared.per_job.slot_s, floor_s)

    options = SimulationOptions(
        final.closest.seed, executor=executor, gives_up=True, budget=Budget(PLAN_STEPS)
    )
    factors = DEADLINES if target.metric == "drain_s" else WAITS
    count = resolution_for(final.closest).other_goals
    rounded = [round_duration(middle_s * factor) for factor in factors[:count]]
    goals: dict[float, str] = {read_duration(goal): goal for goal in rounded}

    def search(goal_s: float, effort: Effort = "quick") -> Prediction | None:
        return cheapest(final.scenario.set({target.key: goals[goal_s]}), replace(options, effort=effort))

    planned = {target.limit: final.recommended} if is_stated else {}
    points = _searched(sorted({*goals, *planned}), planned, search)
    # The tightest goal is the one that is quoted, and a short search errs most near a limit.
    tightest_s = min((goal_s for goal_s, best in points.items() if best), default=None)
    if (
        tightest_s is not None
        and tightest_s not in planned
        and _cost(points[tightest_s]) > min(map(_cost, points.values()))
    ):
        points[tightest_s] = search(tightest_s, "full")
    if is_stated:
        points = _agreeing_with_plan(points, target.limit)
    points = _never_dearer_when_looser(points)

    label = LABELS[target.metric] + (f" for {target.job}" if target.job else "")
    is_near = floor_s >= min(points) / 2
    return CostCurve(
        finding=_finding(points, label),
        detail=f"{floor_words} {ROUGH}".strip() if is_near else ROUGH,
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


def _cost(best: Prediction | None) -> float:
    return best.cost if best else math.inf


def _searched(goals_s: list[float], known: Points, search: Callable[[float], Prediction | None]) -> Points:
    """The cheapest for each goal, by bisection: between two goals that cost the same, none needs a search."""
    points = dict(known)
    for end_s in (goals_s[0], goals_s[-1]):
        if end_s not in points:
            points[end_s] = search(end_s)
    while left := [goal_s for goal_s in goals_s if goal_s not in points]:
        goal_s = left[len(left) // 2]
        tighter = points[max(each for each in points if each < goal_s)]
        looser = points[min(each for each in points if each > goal_s)]
        points[goal_s] = tighter if _cost(tighter) <= _cost(looser) else search(goal_s)
    return points


def _agreeing_with_plan(points: Points, stated_s: float) -> Points:
    """The plan ruled out all that is cheaper than its pick, so no short search may offer that for a tighter goal."""
    least = _cost(points[stated_s])
    return {goal_s: best for goal_s, best in points.items() if goal_s >= stated_s or _cost(best) >= least}


def _never_dearer_when_looser(points: Points) -> Points:
    """What meets a tight goal meets every looser one, whatever a short search of that one found."""
    settled: Points = {}
    best = None
    for goal_s in sorted(points):
        own = points[goal_s]
        if own and (best is None or own.cost <= best.cost):
            best = own
        settled[goal_s] = best
    return settled


def _finding(points: Points, label: str) -> str:
    possible = {goal_s: best for goal_s, best in points.items() if best}
    if not possible:
        return f"No fleet was found, even with a {label} of {words.duration(max(points))}."
    soonest = min(possible)
    thriftiest = min(possible, key=lambda goal_s: possible[goal_s].cost)
    finding = f"A {label} of {words.duration(soonest)} takes {cost_words(possible[soonest])}"
    if thriftiest == soonest:
        return f"{finding}, and a looser one saves nothing."
    return f"{finding}; one of {words.duration(thriftiest)} takes {cost_words(possible[thriftiest])}."
