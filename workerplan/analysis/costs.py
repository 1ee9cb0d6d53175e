"""What speed costs: the cheapest fleet for each of several deadlines, or goals on waiting."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.result import Result
from workerplan.analysis.subject import cost_words, final_plan
from workerplan.planning.planner import cheapest, plan
from workerplan.planning.plans import Plan
from workerplan.planning.relax import round_duration
from workerplan.prediction import goals
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import Method
from workerplan.scenario import Scenario
from workerplan.scenario.units import read_duration, write_duration

DEADLINES = (0.35, 0.5, 0.7, 0.85, 1.0, 1.4, 2.0, 3.0)
WAITS = (0.1, 0.3, 1.0, 3.0, 10.0)


@dataclass(frozen=True, repr=False)
class CostCurve(Result):
    label: str
    """The goal that is varied."""
    goal_s: float | None
    floor_s: float | None
    """The soonest that the downstreams allow, whatever the fleet."""
    points: dict[float, Prediction | None]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"goal_s": goal_s, "fleet": found and str(found.fleet), "cost": found and found.cost}
            for goal_s, found in self.points.items()
        ]


def cost_curve(subject: Plan | Scenario, *, executor: Executor | None = None) -> CostCurve:
    """Where a scenario has no goal on time, a p95 wait of about one job's length is varied."""
    found = final_plan(subject if isinstance(subject, Plan) else plan(subject, executor=executor))
    scenario, system = found.scenario, System.of(found.scenario)
    stated = next((target for target in goals.targets(scenario) if target.cause == "slow"), None)
    target = stated or goals.Target("wait_p95_s", system.per_job.slot_s, "slow")
    key = f"{'goal' if target.job is None else f'job.{target.job}.goal'}.{target.key}"
    drains = target.metric == "drain_s"
    label = "deadline" if drains else f"{'p95' if 'p95' in target.metric else 'mean'} wait"
    tightest = max(system.binding(), key=lambda c: c.earliest_s(system.work.backlog), default=None)
    floor_s = tightest.earliest_s(system.work.backlog) if tightest and drains and not target.job else 0.0
    middle_s = max(target.limit or system.per_job.slot_s, floor_s)

    method = Method(found.closest.seed, effort="quick", executor=executor)
    tried = {round_duration(middle_s * factor) for factor in (DEADLINES if drains else WAITS) if factor != 1}
    tried.add(write_duration(target.limit) if stated and target.limit else round_duration(middle_s))
    points: dict[float, Prediction | None] = {
        read_duration(goal): cheapest(scenario.set({key: goal}), method)
        for goal in sorted(tried, key=read_duration)
    }
    # The plan simulated its own goal for longer, so where the two differ in cost, it stands.
    if stated and stated.limit:
        quick = points.get(stated.limit)
        same = quick and found.recommended and quick.cost == found.recommended.cost
        points[stated.limit] = quick if same else found.recommended

    possible = {goal_s: each for goal_s, each in points.items() if each}
    if possible:
        soonest, thrifty = min(possible), min(possible, key=lambda goal_s: possible[goal_s].cost)
        finding = f"A {label} of {words.duration(soonest)} takes {cost_words(possible[soonest])}"
        finding += (
            ", and a looser one saves nothing."
            if thrifty == soonest
            else f"; one of {words.duration(thrifty)} takes {cost_words(possible[thrifty])}."
        )
    else:
        finding = f"No fleet was found, even with a {label} of {words.duration(max(points))}."
    binds = tightest and floor_s >= min(points) / 2
    detail = (
        f"With {tightest.label}, no fleet can finish in under {words.duration(floor_s)}."
        if tightest and binds
        else ""
    )
    return CostCurve(
        finding, detail, label, stated.limit if stated else None, floor_s if binds else None, points
    )
