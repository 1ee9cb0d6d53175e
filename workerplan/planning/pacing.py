"""The pace to set: the job starts that the downstream limits allow, split among those who pace."""

import math
from typing import Any

from workerplan.models.demand import Ceiling, pace_groups
from workerplan.models.lifecycle import most_fetching, timetable
from workerplan.prediction import goals
from workerplan.prediction.system import System
from workerplan.scenario import Fleet, Rate, Scenario


def paced_limit(system: System, classes: list[str]) -> Ceiling | None:
    """The lowest rate limit that these classes call."""
    called = {step.call for name, step in system.scenario.calls() if name in classes}
    return next((c for c in system.binding() if c.limit and c.limit.rate and c.resource in called), None)


def peak_fetching(scenario: Scenario, fleet: Fleet) -> int:
    """The most instances that start jobs at once, a rollout included."""
    return max(most_fetching(timetable(case, fleet)) for case in goals.lifecycles(scenario))


def safe_pace(
    system: System, classes: list[str], per: str, pacers: int, headroom: float = 1.0
) -> Rate | None:
    """The rate to set for these classes, if they call anything that has a rate limit."""
    ceiling = paced_limit(system, classes)
    share = sum(system.shares[name] for name in classes)
    if ceiling is None or not share:
        return None
    per_s = ceiling.jobs_per_s * share * headroom / (pacers if per == "instance" else 1)
    if system.scenario.runtime.pace_window:
        # A window lets all its starts through at once, so it must be short enough for the burst allowed.
        at_once = min(c.head_start for c in system.binding() if c.limit and c.limit.rate) * share / 4
        count = max(1, math.floor(min(at_once, per_s)))
        return Rate(count, math.ceil(count / per_s * 1000 - 1e-9) / 1000)
    period_s = next((period for period in (1.0, 60.0) if per_s * period >= 1), 3600.0)
    step = 10.0 ** (math.floor(math.log10(per_s * period_s)) - 2)
    return Rate(float(f"{math.floor(per_s * period_s / step + 1e-9) * step:.3g}"), period_s)


def pace_changes(system: System, fleet: Fleet, headroom: float = 1.0) -> dict[str, Any]:
    """The value for each of the scenario's pacers that guards a rate limit."""
    scenario, changes = system.scenario, {}
    for classes in pace_groups(scenario):
        pace = scenario.pace_of(classes[0])
        if pace and (
            rate := safe_pace(system, classes, str(pace.per), peak_fetching(scenario, fleet), headroom)
        ):
            changes[pace_key(scenario, classes[0])] = str(rate)
    return changes


def pace_key(scenario: Scenario, job: str) -> str:
    return f"job.{job}.pace.rate" if scenario.job[job].pace else "worker.pace.rate"
