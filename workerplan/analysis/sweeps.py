"""One thing varied at a time: the slots, the latency of calls, or the load."""

from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from workerplan import words
from workerplan.analysis.gauges import row_of
from workerplan.analysis.neighbours import Neighbours, spread
from workerplan.analysis.result import Result
from workerplan.analysis.subject import (
    Subject,
    assumed_changes,
    final_plan,
    fleet_words,
    planned,
    prediction_of,
    vary,
)
from workerplan.analysis.variants import with_load
from workerplan.planning.margins import LatencyRange, latency_range, with_latency
from workerplan.planning.plans import Plan
from workerplan.planning.relax import shortfall
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import Method
from workerplan.scenario import Fleet
from workerplan.scenario.deployment import MAX_SLOTS

HEAVIER = [percent / 100 for percent in (*range(101, 110), *range(110, 200, 5), *range(200, 401, 25))]
LIGHTER = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
WHY_FASTER_HURTS = "A faster API lets the same slots make more calls a second, which can pass its own limit."


@dataclass(frozen=True, repr=False)
class Sweep(Result):
    """A prediction at each value of what is varied."""

    varied: Literal["slots", "latency", "load"]
    """A count of slots, or a factor on the latency or the load."""
    base: Prediction
    present: float
    """The value that `base` has."""
    points: dict[float, Prediction]
    holds: tuple[float, float] | None
    """The range over which the goal is met."""

    def rows(self) -> list[dict[str, Any]]:
        return [{self.varied: value} | row_of(prediction) for value, prediction in self.points.items()]

    @property
    def below(self) -> Prediction | None:
        """The nearest point under the range that misses the goal."""
        return self._first_miss(lambda value: bool(self.holds and value < self.holds[0]), descending=True)

    @property
    def above(self) -> Prediction | None:
        """The nearest point over the range that misses the goal."""
        return self._first_miss(lambda value: bool(self.holds and value > self.holds[1]), descending=False)

    def _first_miss(self, is_outside: Callable[[float], bool], descending: bool) -> Prediction | None:
        outside = [
            self.points[value] for value in sorted(self.points, reverse=descending) if is_outside(value)
        ]
        return next((prediction for prediction in outside if prediction.misses), None)


def cliff(subject: Subject, fleet: str | None = None, *, executor: Executor | None = None) -> Sweep:
    """The same instances at ever higher concurrency. With several fleets: `fleet`, or else the largest."""
    subject = planned(subject, executor)
    neighbours = Neighbours(subject, fleet, executor)
    instances, concurrency = neighbours.size
    least = min(neighbours.landmarks)
    most = max(neighbours.landmarks)
    top = min(MAX_SLOTS // instances, max(8, 3 * concurrency, most + 1))
    widths = spread(least / 2, top, 12, neighbours.landmarks | {max(1, least - 1), min(top, most + 1)})
    points = {float(instances * width): neighbours.at(Fleet(instances, width)) for width in widths}

    working = [slots for slots, prediction in points.items() if prediction.meets_goal]
    holds = None
    if safe := neighbours.safe:
        holds = (float(instances * safe.least), float(instances * safe.most))
    elif working:
        holds = (min(working), max(working))
    finding, detail = _cliff_words(points, holds, f"{words.count(instances, 'instance')}{neighbours.whose}")
    base = neighbours.base
    return Sweep(
        finding,
        detail,
        "slots",
        base,
        instances * concurrency,
        points,
        holds,
        assumes=assumed_changes(subject),
    )


def _cliff_words(
    points: dict[float, Prediction], holds: tuple[float, float] | None, on: str
) -> tuple[str, str]:
    best = max(points, key=lambda slots: points[slots].mean("throughput_per_s") or 0.0)
    peak = words.rate(points[best].mean("throughput_per_s") or 0.0, "jobs")
    throughput = f"Throughput peaks at {peak}, with {words.count(best, 'slot')}."
    if holds is None:
        return f"No concurrency meets the goal on {on}.", throughput
    least, most = holds
    safe = f"On {on}, the safe range is {slot_range(least, most)}"
    under = [slots for slots in points if slots < least and points[slots].misses]
    over = [slots for slots in points if slots > most and points[slots].misses]
    edges = [
        f"With {words.count(slots, 'slot')}, {points[slots].why_not}." for slots in (*under[-1:], *over[:1])
    ]
    detail = " ".join([*edges, throughput])
    if over:
        return f"{safe}, and more slots break the goal.", detail
    return f"{safe}. No cliff was found above it.", detail


def slot_range(least: float, most: float) -> str:
    """A range of slots in words."""
    if least == most:
        return f"exactly {words.count(least, 'slot')}"
    return f"{least:,.0f} to {most:,.0f} slots"


def latency_margin(subject: Plan | Prediction, executor: Executor | None = None) -> LatencyRange | None:
    """How much faster and slower every call may get. None if the goal is missed, or nothing is called."""
    base = prediction_of(subject)
    if isinstance(subject, Plan) and final_plan(subject).latency_range:
        return final_plan(subject).latency_range
    if base.misses:
        return None
    return latency_range(base.scenario, base.fleet, Method(base.seed, executor=executor))


def latency_words(margin: LatencyRange) -> str:
    """The range of latency in which the goal holds, as in "from 20% faster to 35% slower"."""
    faster = "their present speed"
    if margin.faster.factor < 1:
        faster = f"{words.percent(1 - margin.faster.factor)} faster"
    slower = "their present speed"
    if margin.slower.factor > 1:
        slower = f"{words.percent(margin.slower.factor - 1)} slower"
    if not margin.faster.beyond:
        faster += " (the most tried)"
    if not margin.slower.beyond:
        slower += " (the most tried)"
    return f"from {faster} to {slower}"


def latency_sweep(subject: Subject, *, executor: Executor | None = None) -> Sweep:
    """The same fleet with every call faster, and slower."""
    subject = planned(subject, executor)
    base = prediction_of(subject)
    if not any(base.scenario.calls()):
        return Sweep(
            "The jobs make no calls, so no latency can move the plan.", "", "latency", base, 1, {}, None
        )
    margin = latency_margin(subject, executor)
    holds = (margin.faster.factor, margin.slower.factor) if margin else None
    low, high = holds or (1.0, 1.0)
    factors = {1.0, low, high, *np.linspace(max(0.25, 0.6 * low), 1.35 * high, 7).round(2).tolist()}
    points = {
        f: base if f == 1 else vary(base, with_latency(base.scenario, f), executor) for f in sorted(factors)
    }
    details = []
    if margin:
        finding = f"{fleet_words(base)} meets the goal with calls {latency_words(margin)}."
        if margin.faster.beyond:
            details += [f"Any faster, and {margin.faster.beyond}.", WHY_FASTER_HURTS]
        if margin.slower.beyond:
            details.append(f"Any slower, and {margin.slower.beyond}.")
    elif working := [words.percent(factor) for factor, point in points.items() if point.meets_goal]:
        finding = f"{fleet_words(base)} misses the goal at the present latency."
        details.append(
            f"It meets it with calls that take {words.listed(working, 'or')} of their present time."
        )
    else:
        finding = f"{fleet_words(base)} misses the goal at every latency tried."
    return Sweep(
        finding, " ".join(details), "latency", base, 1, points, holds, assumes=assumed_changes(subject)
    )


def growth(subject: Subject, *, executor: Executor | None = None) -> Sweep:
    """The same fleet under more load: a larger backlog by the same deadline, or faster arrivals."""
    subject = planned(subject, executor)
    base = prediction_of(subject)
    fleet = fleet_words(base)

    @cache
    def at(factor: float) -> Prediction:
        return vary(base, with_load(base.scenario, factor), executor)

    details = []
    most: float | None
    if base.meets_goal:
        breaks = bisect_left(HEAVIER, True, key=lambda factor: not at(factor).meets_goal)
        most = [1.0, *HEAVIER][breaks]
        if breaks == len(HEAVIER):
            finding = f"{fleet} can take {words.times(most)} the load, the most tried."
        else:
            finding = f"{fleet} can take {words.percent(most - 1) if breaks else 'no'} more load."
            details.append(f"Past that, {at(HEAVIER[breaks]).why_not}.")
    elif most := next((factor for factor in LIGHTER if at(factor).meets_goal), None):
        finding = f"{fleet} has no room to grow: it meets the goal only at {words.times(most)} this load."
    else:
        finding = f"{fleet} has no room to grow: it misses the goal at every load tried."
    system = System.of(base.scenario)
    nearest = max(system.binding(), key=lambda ceiling: shortfall(system, ceiling), default=None)
    if nearest and (used := shortfall(system, nearest)):
        details.append(
            f"With {nearest.label}, no fleet can take more than {words.times(1 / used)} the present load."
        )

    reach = most or 1.0
    factors = {1.0, reach, *np.linspace(0.6 * min(1, reach), 1.4 * max(1, reach), 5).round(2).tolist()}
    points = {factor: at(factor) for factor in sorted(factors)}
    holds = None
    if most:
        holds = (min(factor for factor, point in points.items() if point.meets_goal), most)
    return Sweep(finding, " ".join(details), "load", base, 1, points, holds, assumes=assumed_changes(subject))
