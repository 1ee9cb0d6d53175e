"""One thing varied at a time: the slots, the latency of calls, or the load."""

from bisect import bisect_left
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from workerplan import words
from workerplan.analysis.base import (
    Neighbours,
    Result,
    Subject,
    focus,
    planned,
    row_of,
    settled,
    vary,
)
from workerplan.analysis.fleets import safe_edges, spread
from workerplan.analysis.knobs import with_load
from workerplan.planning import reasons
from workerplan.planning.margins import latency_range, with_latency
from workerplan.planning.plans import Plan
from workerplan.planning.relax import shortfall
from workerplan.prediction.prediction import TOO_FEW, Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import Method
from workerplan.scenario import Fleet
from workerplan.scenario.deployment import MAX_SLOTS

HEAVIER = [n / 100 for n in (*range(101, 110), *range(110, 200, 5), *range(200, 401, 25))]
LIGHTER = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)


@dataclass(frozen=True, repr=False)
class Sweep(Result):
    varied: str
    """`slots`, or a factor on `latency` or `load`."""
    base: Prediction
    points: dict[float, Prediction]
    holds: tuple[float, float] | None
    """The range over which the goal is met."""

    def rows(self) -> list[dict[str, Any]]:
        return [{self.varied: value} | row_of(found) for value, found in self.points.items()]


def cliff(subject: Subject, *, executor: Executor | None = None) -> Sweep:
    """The same instances at ever higher concurrency."""
    around = Neighbours(subject, executor)
    base, edges = around.base, safe_edges(around)
    top = min(MAX_SLOTS // base.instances, max(8, 3 * base.concurrency, max(edges) + 1))
    widths = spread(min(edges) / 2, top, 12, edges | {max(1, min(edges) - 1), min(top, max(edges) + 1)})
    points = {float(base.instances * c): around.at(Fleet(base.instances, c)) for c in widths}
    good = [slots for slots, found in points.items() if found.meets_goal]
    most, best = points[max(points)], max(points.values(), key=_succeeding)
    past = [p for slots, p in points.items() if slots > max(good, default=0) and p.misses]
    harmed = [p for p in past if good or any(miss.cause not in TOO_FEW for miss in p.misses)]
    if good and harmed:
        finding = f"The goal holds up to {max(good):,.0f} slots, and more slots break it."
    elif good:
        finding = f"No cliff: the goal holds from {min(good):,.0f} slots to {max(good):,.0f}, the most tried."
    else:
        finding = f"No concurrency meets the goal on {words.count(base.instances, 'instance')}."
    detail = (
        f"At {most.fleet}, {most.why_not}. " if most.misses else ""
    ) + f"Throughput peaks at {words.rate(_succeeding(best), 'jobs')}, with {best.fleet}."
    return Sweep(finding, detail, "slots", base, points, (min(good), max(good)) if good else None)


def _succeeding(found: Prediction) -> float:
    return found.mean("throughput_per_s") or 0.0


def latency_sweep(subject: Subject, *, executor: Executor | None = None) -> Sweep:
    """The same fleet with every call faster, and slower. A faster API gets more calls from the same slots."""
    subject = planned(subject, executor)
    base = focus(subject)
    if not any(base.scenario.calls()):
        return Sweep(
            "The jobs make no calls, so no latency can move the plan.", "", "latency", base, {}, None
        )
    margin = settled(subject).latency_range if isinstance(subject, Plan) else None
    if margin is None and base.meets_goal:
        margin = latency_range(base.scenario, base.fleet, Method(base.seed, executor=executor))
    holds = (margin.faster.factor, margin.slower.factor) if margin else None
    low, high = holds or (1.0, 1.0)
    factors = {1.0, low, high, *np.linspace(max(0.25, 0.6 * low), 1.35 * high, 8).round(2).tolist()}
    points = {
        f: base if f == 1 else vary(base, with_latency(base.scenario, f), executor) for f in sorted(factors)
    }
    if margin:
        finding, _, faster = reasons.latency_words(margin).replace("It", str(base.fleet), 1).partition(" Any")
        slower = f" Any slower, and {margin.slower.beyond}." if margin.slower.beyond else ""
        return Sweep(finding, f"{faster and 'Any'}{faster}{slower}".strip(), "latency", base, points, holds)
    good = [words.percent(factor) for factor, found in points.items() if found.meets_goal]
    finding = f"{base.fleet} misses the goal at {'the present latency' if good else 'every latency tried'}."
    detail = (
        f"It meets it with calls that take {words.listed(good, 'or')} of their present time." if good else ""
    )
    return Sweep(finding, detail, "latency", base, points, None)


def growth(subject: Subject, *, executor: Executor | None = None) -> Sweep:
    """The same fleet under more load: a larger backlog by the same deadline, or faster arrivals."""
    base = focus(subject, executor)

    @cache
    def at(factor: float) -> Prediction:
        return vary(base, with_load(base.scenario, factor), executor)

    if base.meets_goal:
        breaks = bisect_left(HEAVIER, True, key=lambda factor: not at(factor).meets_goal)
        last = HEAVIER[breaks - 1] if breaks else 1.0
        most: float | None = last
        more = f"{words.percent(last - 1)} more" if breaks else "no more"
        finding = f"{base.fleet} can take {more} load{'' if HEAVIER[breaks:] else ', the most tried'}."
        detail = f"Past that, {at(HEAVIER[breaks]).why_not}." if HEAVIER[breaks:] else ""
    else:
        most = next((f for f in LIGHTER if at(f).meets_goal), None)
        carried = f"only at {words.percent(most)} of this load" if most else "at no load tried"
        finding, detail = f"{base.fleet} has no room to grow: it meets the goal {carried}.", ""
    system = System.of(base.scenario)
    tightest = max(system.binding(), key=lambda ceiling: shortfall(system, ceiling), default=None)
    if tightest and (used := shortfall(system, tightest)):
        detail += (
            f" With {tightest.label}, no fleet can take more than {words.number(1 / used)}× the present load."
        )
    reach = most or 1.0
    factors = {1.0, reach, *np.linspace(0.6 * min(1, reach), 1.4 * max(1, reach), 6).round(2).tolist()}
    points = {factor: at(factor) for factor in sorted(factors)}
    good = [factor for factor, found in points.items() if found.meets_goal and factor <= reach]
    return Sweep(finding, detail.strip(), "load", base, points, (min(good), reach) if most else None)
