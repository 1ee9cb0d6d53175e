"""Which input matters most, and which limit is reached next."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from workerplan import words
from workerplan.analysis.downstreams import main_downstreams
from workerplan.analysis.gauges import Gauge, gauges, main_gauge, row_of
from workerplan.analysis.result import Result
from workerplan.analysis.subject import Subject, assumed_changes, evaluator_for, planned, prediction_of, this
from workerplan.analysis.what_if.sweeps import limit_to_growth_words
from workerplan.errors import InputError
from workerplan.models.prepared import PreparedScenario
from workerplan.planning import margins
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario
from workerplan.scenario.variants import with_cpu, with_latency, with_limits, with_load


@dataclass(frozen=True, repr=False)
class Sensitivity(Result):
    """What a change in each input does to the part of the goal that is most at risk."""

    is_estimate = True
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


def _inputs(scenario: Scenario) -> dict[str, Callable[[float], Scenario]]:
    """Each input worth varying, with a function from a factor on it to a scenario."""
    prepared = PreparedScenario(scenario)
    inputs: dict[str, Callable[[float], Scenario]] = {"the load": partial(with_load, scenario)}
    if prepared.per_job.cpu_s:
        inputs["CPU per job"] = partial(with_cpu, scenario)
    for name in main_downstreams(prepared):
        downstream = scenario.downstream[name]
        inputs[f"{name}'s latency"] = partial(with_latency, scenario, downstream=name)
        if downstream.limits or downstream.connections:
            label = f"{name}'s {'limit' if downstream.limits else 'connections'}"
            inputs[label] = partial(with_limits, scenario, downstream=name)
    return inputs


def _telling_gauge(base: Prediction, varied: list[Prediction]) -> Gauge:
    """The part of the goal whose verdict the changes turn most often, or else the one nearest to being missed."""

    def turns(gauge: Gauge) -> int:
        return sum(gauge.of(each).met != gauge.met for each in varied)

    return max([main_gauge(base), *gauges(base)], key=turns)


def sensitivity(subject: Subject, change: float = 0.2, *, executor: Executor | None = None) -> Sensitivity:
    """Each input lowered and raised by `change`. Those that turn the verdict rank first."""
    if not 0 < change < 1:
        raise InputError(f"change should lie between 0 and 1, such as 0.2, not {change}.")
    subject = planned(subject, executor)
    base = prediction_of(subject)

    evaluator = evaluator_for(subject, executor)
    # Rare long waits move a figure with the number of runs, so the baseline gets the same few as each change.
    baseline = evaluator.evaluation(base.scenario).prediction("firm")
    swings = {
        name: (evaluator.estimate(scaled(1 - change)), evaluator.estimate(scaled(1 + change)))
        for name, scaled in _inputs(base.scenario).items()
    }

    gauge = _telling_gauge(base, [each for pair in swings.values() for each in pair]).of(baseline)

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
    finding = f"What matters most to {this(base)} is {ranked[0]}."
    detail = (
        f"{gauge.label}: {gauge.reading()} as it is, {less} with {step} less, and {more} with {step} more. "
    )
    effect = "breaks the goal" if base.meets_goal else "is enough to meet the goal"
    if turning := list(filter(turns_verdict, ranked)):
        detail += f"A change of {step} in {words.listed(turning, 'or')} {effect}."
    else:
        detail += f"No change of {step} in one input {effect}."
    detail += " These figures come from fewer runs than a prediction has, so compare them with each other."
    in_order = {name: swings[name] for name in ranked}
    return Sensitivity(finding, detail, base, gauge, change, in_order, assumes=assumed_changes(subject))


@dataclass(frozen=True, repr=False)
class Limits(Result):
    """Every resource that the jobs use, in the order in which growth would fill them."""

    each: list[margins.NextLimit]

    def rows(self) -> list[dict[str, Any]]:
        return [asdict(limit) for limit in self.each]


def next_limits(subject: Subject) -> Limits:
    """The multiple of today's load at which each resource is full, at the worst time."""
    subject = planned(subject)
    base = prediction_of(subject)
    limits = margins.next_limits(base)
    if not limits:
        return Limits("The jobs take no time, so nothing limits them.", "", [])
    first, *rest = (f"{limit.label}, at {words.times(limit.growth)} this load" for limit in limits[:2])
    finding = " ".join([f"The first limit is {first}.", *(f"The next is {each}." for each in rest)])
    shared = (
        f"The first that more instances cannot raise is {limit.label}, at {words.times(limit.growth)} this load."
        for limit in limits
        if limit.fleet is None
    )
    detail = limit_to_growth_words(subject) or next(shared, "Nothing that the jobs call has a stated limit.")
    return Limits(finding, detail, limits, assumes=assumed_changes(subject))
