"""One thing varied at a time: the slots, the latency of calls, or the load."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, Literal

from workerplan import words
from workerplan.analysis.gauges import row_of, why_not
from workerplan.analysis.resolution import resolution_for
from workerplan.analysis.result import Result
from workerplan.analysis.sizing.neighbours import Neighbours, spread
from workerplan.analysis.subject import Subject, assumed_changes, evaluator_for, planned, prediction_of, this
from workerplan.models.bisection import first_true
from workerplan.planning import reasons
from workerplan.planning.margins import (
    Edge,
    LatencyRange,
    latency_range,
    limit_to_growth,
    nearest,
    next_limits,
    room_for_growth,
)
from workerplan.planning.plans import Plan
from workerplan.planning.risks import WHY_FASTER_HURTS
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Fleet
from workerplan.scenario.deployment import MAX_SLOTS
from workerplan.scenario.variants import with_latency, with_load

LIGHTER = tuple(percent / 100 for percent in range(95, 0, -5))


@dataclass(frozen=True, repr=False)
class Sweep(Result):
    """A prediction at each value of what is varied."""

    is_estimate = True
    varied: Literal["slots", "max", "latency", "load"]
    """A count of slots, a scaler's maximum, or a factor on the latency or the load."""
    base: Prediction
    present: float
    """The value that `base` has."""
    points: dict[float, Prediction]
    holds: tuple[float, float] | None
    """The range over which the goal is met."""
    fleet: str | None = field(default=None, kw_only=True)
    """The fleet that is varied, if one is."""
    throttled_when_full: dict[float, float] = field(default_factory=dict, kw_only=True)
    """For each maximum, the share of calls throttled once a full queue has taken the scaler there."""
    more_is_wasted: bool = field(default=False, kw_only=True)
    """The range ends where more slots would mostly wait, and not where the goal is missed."""

    def rows(self) -> list[dict[str, Any]]:
        return [{self.varied: value} | row_of(prediction) for value, prediction in self.points.items()]

    @property
    def below(self) -> Prediction | None:
        """The nearest point under the range that misses the goal."""
        return self._first_miss(
            [value for value in reversed(self.points) if self.holds and value < self.holds[0]]
        )

    @property
    def above(self) -> Prediction | None:
        """The nearest point over the range that misses the goal."""
        return self._first_miss([value for value in self.points if self.holds and value > self.holds[1]])

    def _first_miss(self, values: list[float]) -> Prediction | None:
        return next((self.points[value] for value in values if self.points[value].misses), None)


def cliff(
    subject: Subject, fleet: str | None = None, *, points: int | None = None, executor: Executor | None = None
) -> Sweep:
    """The same instances at ever higher concurrency. With several fleets: `fleet`, or else the largest."""
    subject = planned(subject, executor)
    neighbours = Neighbours(subject, fleet, executor)
    instances, concurrency = neighbours.size
    least = min(neighbours.landmarks)
    most = max(neighbours.landmarks)
    top = min(MAX_SLOTS // instances, max(8, 3 * concurrency, most + 1))
    edges = {max(1, least - 1), min(top, most + 1)}
    points = points or resolution_for(neighbours.base).cliff_points
    widths = spread(least / 2, top, points, neighbours.landmarks | edges)
    swept = {float(instances * width): neighbours.at(Fleet(instances, width)) for width in widths}

    working = [slots for slots, prediction in swept.items() if prediction.meets_goal]
    holds: tuple[float, float] | None = None
    if neighbours.safe:
        holds = neighbours.safe.slots
    elif working:
        holds = (min(working), max(working))
    on = "at most " * bool(neighbours.setup.policy) + words.count(instances, "instance") + neighbours.whose
    finding, detail = _cliff_words(swept, holds, on, neighbours)
    return Sweep(
        finding,
        detail,
        "slots",
        neighbours.base,
        neighbours.size.slots,
        swept,
        holds,
        fleet=neighbours.name,
        more_is_wasted=bool(neighbours.safe and neighbours.safe.top == "wasted"),
        assumes=assumed_changes(subject),
    )


def _cliff_words(
    points: dict[float, Prediction], holds: tuple[float, float] | None, on: str, neighbours: Neighbours
) -> tuple[str, str]:
    safe = neighbours.safe
    present = neighbours.size.slots
    if holds is None:
        slots = min(points, key=lambda slots: (*_distance_from_goal(points[slots]), abs(slots - present)))
        nearest = f"The nearest is {words.count(slots, 'slot')}, where {why_not(points[slots])}."
        return f"No concurrency meets the goal on {on}.", nearest
    least, most = holds
    under = [slots for slots in points if slots < least and points[slots].misses]
    over = [slots for slots in points if slots > most and points[slots].misses]
    details = [
        f"With {words.count(slots, 'slot')}, {why_not(points[slots])}." for slots in under[-1:] + over[:1]
    ]
    finding = f"On {on}, the safe range is {slot_range(least, most)}"
    if safe and safe.top == "wasted":
        return f"{finding}. More would mostly wait for {safe.waits_for}.", " ".join(details)
    if over:
        return f"{finding}, and more slots break the goal.", " ".join(details)
    if safe and safe.top == "fails":
        return f"{finding}, and more slots leave too little margin.", " ".join(details)
    return f"{finding}. No cliff was found above it.", " ".join(details)


def _distance_from_goal(prediction: Prediction) -> tuple[int, float]:
    return len(prediction.misses), round(prediction.strain, 2)


def slot_range(least: float, most: float) -> str:
    """A range of slots in words."""
    if least == most:
        return f"exactly {words.count(least, 'slot')}"
    return f"{least:,.0f} to {most:,.0f} slots"


def latency_words(margin: LatencyRange) -> str:
    """The range of latency in which the goal holds, as in "from 20% faster to 35% slower"."""
    if margin.faster.factor == margin.slower.factor:
        return "only at their present speed"
    return f"from {_edge_words(margin.faster, 'faster')} to {_edge_words(margin.slower, 'slower')}"


def _edge_words(edge: Edge, direction: str) -> str:
    if edge.factor == 1:
        return "their present speed"
    tried = "" if edge.beyond else " (the most tried)"
    return f"{words.percent(abs(edge.factor - 1))} {direction}{tried}"


def _around(low: float, high: float, count: int, edges: set[float]) -> list[float]:
    """About `count` factors from `low` to `high`: the edges, and the rest as evenly spaced as they allow."""
    percents = spread(100 * low, 100 * high, count, {round(100 * edge) for edge in edges})
    exact = {round(100 * edge): edge for edge in edges}
    return [exact.get(percent, percent / 100) for percent in percents]


def latency_sweep(subject: Subject, *, points: int | None = None, executor: Executor | None = None) -> Sweep:
    """The same deployment with every call faster, and slower."""
    subject = planned(subject, executor)
    base = prediction_of(subject)
    if not any(base.scenario.calls()):
        finding = "The jobs make no calls, so no latency can move the plan."
        return Sweep(finding, "", "latency", base, 1, {}, None)
    evaluator = evaluator_for(subject, executor)
    margin = subject.final.latency_range if isinstance(subject, Plan) else None
    if margin is None and base.meets_goal:
        margin = latency_range(evaluator)
    holds = (margin.faster.factor, margin.slower.factor) if margin else None
    low, high = holds or (1.0, 1.0)
    ends = (max(0.25, 0.6 * low), 1.35 * high)
    factors = _around(*ends, points or resolution_for(base).latency_points, {1.0, low, high, *ends})
    swept = {
        factor: evaluator.estimate(with_latency(base.scenario, factor), effort="quick") for factor in factors
    }

    fleet = words.capitalised(this(base))
    details = []
    if margin:
        finding = f"{fleet} meets the goal with calls {latency_words(margin)}."
        if margin.faster.beyond:
            details += [f"Just past the faster end, {margin.faster.beyond}.", WHY_FASTER_HURTS]
        if margin.slower.beyond:
            details.append(f"Just past the slower end, {margin.slower.beyond}.")
    elif working := [words.percent(factor) for factor, each in swept.items() if each.meets_goal]:
        finding = f"{fleet} misses the goal at the present latency."
        details.append(
            f"It meets it with calls that take {words.listed(working, 'or')} of their present time."
        )
    else:
        finding = f"{fleet} misses the goal at every latency tried."
    return Sweep(
        finding, " ".join(details), "latency", base, 1, swept, holds, assumes=assumed_changes(subject)
    )


def growth_words(edge: Edge) -> str:
    """How much load a deployment can take, as in "35% more load"."""
    if edge.factor == 1:
        return "no more load"
    if edge.factor < 2:
        return f"{words.percent(edge.factor - 1)} more load"
    return f"{words.times(edge.factor)} the load{'' if edge.beyond else ', the most tried'}"


def growth(subject: Subject, *, points: int | None = None, executor: Executor | None = None) -> Sweep:
    """The same deployment under more load: a larger backlog by the same deadline, or faster arrivals."""
    subject = planned(subject, executor)
    base = prediction_of(subject)
    fleet = words.capitalised(this(base))

    details = []
    evaluator = evaluator_for(subject, executor)
    most: float | None
    room: dict[str, Edge] = {}
    if base.meets_goal:
        room = (isinstance(subject, Plan) and subject.final.growth_by_fleet) or room_for_growth(evaluator)
        edge = nearest(room)
        assert edge
        most = edge.factor
        finding = f"{fleet} can take {growth_words(edge)}."
        if edge.beyond:
            details.append(f"Past that, {edge.beyond}.")
    elif most := _heaviest_lighter_load(evaluator):
        finding = f"{fleet} has no room to grow. It meets the goal at {words.times(most)} this load."
    else:
        finding = f"{fleet} has no room to grow: it misses the goal at every load tried."
    details.append(limit_to_growth_words(subject, room))

    reach = most or 1.0
    ends = (0.6 * min(1, reach), 1.25 * max(1, reach))
    factors = _around(*ends, points or resolution_for(base).growth_points, {1.0, reach, *ends})
    swept = {
        factor: evaluator.estimate(with_load(base.scenario, factor), effort="quick") for factor in factors
    }
    holds = (factors[0], most) if most else None
    detail = " ".join(details).strip()
    return Sweep(finding, detail, "load", base, 1, swept, holds, assumes=assumed_changes(subject))


def _heaviest_lighter_load(evaluator: Evaluator) -> float | None:
    """For a deployment that misses the goal, the largest part of the load at which it meets it."""
    base = evaluator.baseline

    def meets_goal(place: int) -> bool:
        return evaluator.estimate(with_load(base.scenario, LIGHTER[place])).meets_goal

    likely = min((limit.growth for limit in next_limits(base)), default=1.0)
    place = first_true(0, len(LIGHTER) - 1, sum(factor > likely for factor in LIGHTER), meets_goal)
    return LIGHTER[place] if place < len(LIGHTER) else None


def limit_to_growth_words(subject: Plan | Prediction, room: dict[str, Edge] | None = None) -> str:
    """What stops a deployment as the load grows and instances are added. Empty unless it meets the goal now."""
    if isinstance(subject, Plan):
        return subject.final.sentences.get("limit", "")
    if subject.misses:
        return ""
    evaluator = Evaluator(subject)
    return reasons.limit_to_growth(limit_to_growth(evaluator, room or room_for_growth(evaluator)), subject)
