"""Which input matters most, and which limit binds next."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.base import (
    Gauge,
    Result,
    Subject,
    focus,
    gauge_like,
    headline,
    needed_per_s,
    row_of,
    vary,
)
from workerplan.analysis.knobs import knobs
from workerplan.errors import InputError
from workerplan.models.demand import Ceiling
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System


@dataclass(frozen=True, repr=False)
class Sensitivity(Result):
    base: Prediction
    gauge: Gauge
    change: float
    swings: dict[str, tuple[Prediction, Prediction]]
    """For each input, the fleet with less of it and with more. The input that matters most comes first."""

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"input": name, "change": sign * self.change} | row_of(found)
            for name, pair in self.swings.items()
            for sign, found in zip((-1, 1), pair, strict=True)
        ]


def sensitivity(subject: Subject, change: float = 0.2, *, executor: Executor | None = None) -> Sensitivity:
    """Each input lowered and raised by `change`. Those that turn the verdict rank first."""
    if not 0 < change < 1:
        raise InputError(f"change should lie between 0 and 1, such as 0.2, not {change}.")
    base = focus(subject, executor)
    gauge = headline(base)
    swings = {
        name: (vary(base, turn(1 - change), executor), vary(base, turn(1 + change), executor))
        for name, turn in knobs(base.scenario).items()
    }

    def level(found: Prediction) -> float:
        value = gauge_like(gauge, found).value
        return value.mean if value else math.inf

    def weight(name: str) -> tuple[int, float]:
        less, more = map(level, swings[name])
        turned = sum(found.meets_goal != base.meets_goal for found in swings[name])
        return turned, 0.0 if less == more else abs(more - less)

    ranked = sorted(swings, key=weight, reverse=True)
    step, (less, more) = words.percent(change), swings[ranked[0]]
    finding = f"What matters most to {base.fleet} is {ranked[0]}."
    turning = [name for name in ranked if weight(name)[0]]
    verb = "breaks the goal" if base.meets_goal else "is enough to meet the goal"
    detail = (
        f"{gauge.label} is {words.metric(gauge.metric, level(less))} with {step} less, and "
        f"{words.metric(gauge.metric, level(more))} with {step} more. "
    ) + (
        f"A change of {step} in {words.listed(turning, 'or')} {verb}."
        if turning
        else f"No change of {step} in one input {verb}."
    )
    return Sensitivity(finding, detail, base, gauge, change, {name: swings[name] for name in ranked})


@dataclass(frozen=True, repr=False)
class Limits(Result):
    ceilings: list[Ceiling]
    """Lowest first."""
    needed_per_s: float

    def rows(self) -> list[dict[str, Any]]:
        return [{"ceiling": c.label, "kind": c.kind, "jobs_per_s": c.jobs_per_s} for c in self.ceilings]


def next_limits(subject: Subject) -> Limits:
    """Every ceiling on the fleet's throughput, in the order in which they would bind."""
    base = focus(subject)
    system = System.of(base.scenario)
    ceilings = system.binding(base.fleet)
    if not ceilings:
        return Limits("The jobs take no time, so nothing limits them.", "", [], needed_per_s(system))
    first, *rest = ceilings
    finding = f"The lowest ceiling is {first.label}"
    if rest:
        finding += (
            f"; next, {words.percent(rest[0].jobs_per_s / first.jobs_per_s - 1)} higher, is {rest[0].label}"
        )
    fixed = next(iter(system.binding()), None)
    detail = (
        f"With {fixed.label}, no fleet can do more than {words.rate(fixed.jobs_per_s, 'jobs')}."
        if fixed
        else "Nothing that the jobs call has a stated limit, so more workers lift every ceiling."
    )
    return Limits(f"{finding}.", detail, ceilings, needed_per_s(system))
