"""Which input matters most, and which limit is reached next."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.gauges import Gauge, main_gauge, row_of
from workerplan.analysis.result import Result
from workerplan.analysis.subject import Subject, assumed_changes, fleet_words, planned, prediction_of, vary
from workerplan.analysis.variants import needed_per_s, variants
from workerplan.errors import InputError
from workerplan.models.demand import Ceiling
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System


@dataclass(frozen=True, repr=False)
class Sensitivity(Result):
    """What a change in each input does to the goal that is nearest to being missed."""

    base: Prediction
    gauge: Gauge
    change: float
    swings: dict[str, tuple[Prediction, Prediction]]
    """For each input, the fleet with less of it and with more. The input that matters most comes first."""

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"input": name, "change": sign * self.change} | row_of(prediction)
            for name, pair in self.swings.items()
            for sign, prediction in zip((-1, 1), pair, strict=True)
        ]


def sensitivity(subject: Subject, change: float = 0.2, *, executor: Executor | None = None) -> Sensitivity:
    """Each input lowered and raised by `change`. Those that turn the verdict rank first."""
    if not 0 < change < 1:
        raise InputError(f"change should lie between 0 and 1, such as 0.2, not {change}.")
    subject = planned(subject, executor)
    base = prediction_of(subject)
    gauge = main_gauge(base)
    swings = {
        name: (vary(base, scaled(1 - change), executor), vary(base, scaled(1 + change), executor))
        for name, scaled in variants(base.scenario).items()
    }

    def level(prediction: Prediction) -> float:
        value = gauge.of(prediction).value
        return value.mean if value else math.inf

    def turns_verdict(name: str) -> int:
        return sum(prediction.meets_goal != base.meets_goal for prediction in swings[name])

    def swing(name: str) -> float:
        less, more = map(level, swings[name])
        return 0.0 if less == more else abs(more - less)

    ranked = sorted(swings, key=lambda name: (turns_verdict(name), swing(name)), reverse=True)
    step = words.percent(change)
    less, more = (gauge.of(prediction).reading() for prediction in swings[ranked[0]])
    finding = f"What matters most to {fleet_words(base)} is {ranked[0]}."
    detail = f"{gauge.label}: {less} with {step} less, and {more} with {step} more. "
    effect = "breaks the goal" if base.meets_goal else "is enough to meet the goal"
    if turning := list(filter(turns_verdict, ranked)):
        detail += f"A change of {step} in {words.listed(turning, 'or')} {effect}."
    else:
        detail += f"No change of {step} in one input {effect}."
    in_order = {name: swings[name] for name in ranked}
    return Sensitivity(finding, detail, base, gauge, change, in_order, assumes=assumed_changes(subject))


@dataclass(frozen=True, repr=False)
class Limits(Result):
    ceilings: list[Ceiling]
    """Lowest first."""
    needed_per_s: float

    def rows(self) -> list[dict[str, Any]]:
        return [{"ceiling": c.label, "kind": c.kind, "jobs_per_s": c.jobs_per_s} for c in self.ceilings]


def next_limits(subject: Subject) -> Limits:
    """Every ceiling on the fleet's throughput, in the order in which they would bind."""
    subject = planned(subject)
    base = prediction_of(subject)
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
    detail = "Nothing that the jobs call has a stated limit, so more workers lift every ceiling."
    if fixed := next(iter(system.binding()), None):
        detail = f"With {fixed.label}, no fleet can do more than {words.rate(fixed.jobs_per_s, 'jobs')}."
    return Limits(f"{finding}.", detail, ceilings, needed_per_s(system), assumes=assumed_changes(subject))
