"""When no fleet meets the goal: which limit forbids it, and what that limit or the goal would have to be.

Each proposal is checked by searching again with it, so the figure given is one that works.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.models.demand import Ceiling
from workerplan.planning.search import Search
from workerplan.prediction import goals
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import Method, Trial
from workerplan.scenario import Fleet, Rate
from workerplan.scenario.units import MAX_SECONDS, write_duration

MARGINS = (1.05, 1.1, 1.2, 1.4, 2.0, 4.0, 10.0)
Changes = dict[str, Any]


@dataclass(frozen=True)
class Relaxation:
    text: str
    changes: Changes
    fleet: Fleet | None
    """A fleet that then meets the goal. None if the figure is only what arithmetic requires."""


def round_up(value: float, digits: int = 2) -> float:
    step = 10.0 ** (math.floor(math.log10(value)) - digits + 1)
    return float(f"{math.ceil(value / step - 1e-9) * step:.{digits + 1}g}")


def round_duration(seconds: float) -> str:
    """A duration rounded up to two figures, as a scenario would have it."""
    unit_s = next((unit for unit in (86_400, 3600, 60) if seconds >= 2 * unit), 1)
    return write_duration(min(MAX_SECONDS, round_up(max(seconds, 1e-3) / unit_s) * unit_s))


def shortfall(system: System, ceiling: Ceiling) -> float:
    """How many times higher the ceiling would have to be for the goal to be possible at all."""
    deadline_s, arriving = system.scenario.goal.drain_within, system.work.arriving_per_s
    ratio = arriving / ceiling.jobs_per_s if system.sustained else 0.0
    if deadline_s and system.work.backlog:
        if ceiling.limit and ceiling.limit.rate and ceiling.limit.algorithm != "token-bucket":
            deadline_s = (
                math.ceil(deadline_s / ceiling.limit.rate.period_s) - 1
            ) * ceiling.limit.rate.period_s
        ratio = max(ratio, system.work.backlog / (ceiling.head_start + ceiling.jobs_per_s * deadline_s))
    return ratio


def forbidding(system: System) -> list[Ceiling]:
    """The ceilings that put the goal out of any fleet's reach, worst first."""
    over = [ceiling for ceiling in system.binding() if shortfall(system, ceiling) > 1]
    return sorted(over, key=lambda ceiling: -shortfall(system, ceiling))


def relaxations(system: System, closest: Prediction, method: Method) -> list[Relaxation]:
    scenario, over = system.scenario, forbidding(system)
    at_fault = over or [c for c in system.binding() if c.resource == closest.bottleneck][:1]
    at_fault = at_fault or system.binding()[:1]

    def higher_limits(margin: float) -> tuple[str, Changes]:
        raised = [_raised(system, c, max(1.0, shortfall(system, c)) * margin) for c in at_fault]
        return words.listed(text for text, _ in raised), {k: v for _, each in raised for k, v in each.items()}

    def later_goals(margin: float) -> tuple[str, Changes]:
        texts, changes = [], {}
        for target in goals.targets(scenario):
            if target.cause == "slow":
                floors = [c.earliest_s(system.work.backlog) for c in over if target.metric == "drain_s"]
                key = f"{'goal' if target.job is None else f'job.{target.job}.goal'}.{target.key}"
                reached = (closest.metrics if target.job is None else closest.classes[target.job])[
                    target.metric
                ]
                floor_s = max(floors, default=reached.mean if reached else 0.0)
                changes[key] = round_duration(max(target.limit, floor_s) * margin)
                texts.append(
                    f"{'the deadline' if target.metric == 'drain_s' else target.key} to {changes[key]}"
                )
        return f"relax {words.listed(texts)}", changes

    proposals: list[Callable[[float], tuple[str, Changes]]] = [higher_limits] if at_fault else []
    if goals.has_time_goal(scenario) and not system.overloaded():
        proposals.append(later_goals)
    found = (_first_that_works(system, map(propose, MARGINS), method) for propose in proposals)
    return [relaxation for relaxation in found if relaxation.fleet or over]


def _first_that_works(system: System, proposals: Iterable[tuple[str, Changes]], method: Method) -> Relaxation:
    options = list(proposals)

    def attempt(text: str, changes: Changes) -> Relaxation:
        relaxed = System.of(system.scenario.set(changes))
        found = None if forbidding(relaxed) else Search(relaxed, method.at("quick")).any_good()
        if found and not Trial(System.of(found.scenario), found.fleet, method).run("search").meets_goal:
            found = None
        return Relaxation(text, changes, found.fleet if found else None)

    for index, option in enumerate(options):
        if (tried := attempt(*option)).fleet:
            return tried
        if index == 1 and not attempt(*options[-1]).fleet:
            break
    return Relaxation(*options[0], None)


def _raised(system: System, ceiling: Ceiling, factor: float) -> tuple[str, Changes]:
    name, limit = ceiling.resource, ceiling.limit
    downstream = system.scenario.downstream[name]
    if limit is None:
        connections = math.ceil((downstream.usable_connections or 0) * factor) + downstream.reserved
        return f"raise {name}'s connections to {connections:,}", {
            f"downstream.{name}.connections": connections
        }
    key = f"downstream.{name}.limits.{downstream.limits.index(limit)}"
    if limit.rate is None:
        in_flight = math.ceil((limit.in_flight or 0) * factor)
        return f"raise {name}'s limit to {in_flight:,} in flight", {f"{key}.in_flight": in_flight}
    rate = Rate(round_up(limit.rate.count * factor, 3), limit.rate.period_s)
    return f"raise {name}'s limit to {rate}", {f"{key}.rate": str(rate)}
