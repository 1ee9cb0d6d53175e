"""Fitting around call steps that are already known.

This is for a log without calls, for calls that name no job, and for stated steps that say more than a run
can: a held connection, or a latency that the mock only replayed. The call steps stay where they are. CPU and
waiting are fitted so that the attempt takes as long, and varies as much, as it did.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import rescaled, rounded, standard_error, uncertain
from workerplan.fitting.intervals import Array
from workerplan.fitting.jobs.sample import FittedStep, Sample, least_s
from workerplan.fitting.notes import Notes
from workerplan.scenario import Amount, Step

DRAWS = 1000  # for the time that calls in parallel take


class SeenCalls(NamedTuple):
    """One class's calls to one downstream."""

    calls: pd.DataFrame
    times: float
    """For each attempt."""
    error: float = 0.0
    """The relative standard error of `times`."""


def steps_around(
    sample: Sample, steps: list[FittedStep], recorded: set[str], name: str, notes: Notes
) -> list[FittedStep]:
    """The steps, with CPU and waiting around their calls.

    `recorded` names the downstreams whose calls are already out of the attempts' waiting.
    """
    attempts = sample.attempts
    wait = attempts.wait.to_numpy()
    unrecorded = [index for index, each in enumerate(steps) if each.step.call not in (None, *recorded)]
    if unrecorded:
        mean_s, variance = np.sum([_call_time(steps[index].step, sample.rng) for index in unrecorded], axis=0)
        room_s = max(sample.mean(attempts.took_s - attempts.cpu), 0.0)
        if mean_s > room_s * (1 + 2 * standard_error(wait, sample.rng, sample.weights)) and mean_s > 0:
            notes.say(
                f"The calls of '{name}' would take {mean_s:.3g} s, but its attempts left only {room_s:.3g} s "
                "for them. Their latencies are shortened to fit."
            )
            steps = list(steps)
            for index in unrecorded:
                steps[index] = steps[index].with_time_scaled(room_s / mean_s).but(source=sample.source)
        wait = _remainder(sample, wait, mean_s, variance)
    if attempts.cpu.any():
        steps = _filled(sample, steps, "cpu", attempts.cpu.to_numpy())
    else:  # unrecorded, so what is stated stands
        wait = _remainder(sample, wait, sum(each.step.cpu.average for each in steps if each.step.cpu), 0.0)
    return _filled(sample, steps, "wait", wait) or [sample.own_step("wait", wait)]


def with_seen_calls(
    sample: Sample, stated: tuple[Step, ...], seen: dict[str, SeenCalls], replayed: bool
) -> list[FittedStep]:
    """The stated steps, making as many calls as were seen, and as slow unless the latencies were `replayed`."""
    steps = [FittedStep(step) for step in stated]
    for name, (calls, times, error) in seen.items():
        if calls.empty or not times:
            continue
        fitted = sample.call_step(calls, times, error)
        alike = [step for step in stated if step.call == name]
        if sum(step.times for step in alike):
            steps = [
                _as_seen(each.step, alike, fitted, replayed) if each.step.call == name else each
                for each in steps
            ]
        elif replayed:
            steps.append(fitted.but(source="stated"))
        else:
            steps.append(fitted)
    return steps


def _as_seen(step: Step, alike: list[Step], fitted: FittedStep, replayed: bool) -> FittedStep:
    """A stated call step, which is one of `alike`, with its part of what `fitted` shows of them all."""
    seen = fitted.step
    latency = step.latency
    assert latency and seen.latency
    stated_times = sum(each.times for each in alike)
    if abs(seen.times / stated_times - 1) > 1e-3:
        count = Amount.constant(rounded(step.times * seen.times / stated_times))
        step = step.but(count=count, uncertainty=seen.uncertainty)
    if replayed:
        return FittedStep(step)
    step = step.but(source=seen.source, uncertainty=seen.uncertainty)
    stated_s = sum(each.times * each.latency.average for each in alike if each.latency) / stated_times
    if len(alike) > 1 and stated_s:  # the run cannot tell them apart, so they keep their proportions
        return FittedStep(step.but(latency=rescaled(latency, seen.latency.average / stated_s)))
    if isinstance(step.cost, dict) or step.reserve:  # a run records one cost, which cannot be parted by name
        return FittedStep(step.but(latency=seen.latency), {"latency": fitted.fits["latency"]})
    return FittedStep(step.but(latency=seen.latency, cost=seen.cost or step.cost), fitted.fits)


def _call_time(step: Step, rng: np.random.Generator) -> tuple[float, float]:
    """The mean and variance of the time that a call step takes."""
    assert step.latency is not None
    mean_s = step.latency.average
    if step.parallel == 1 or step.times > DRAWS:
        return step.times * mean_s / step.parallel, variance_of(step) / step.parallel**2
    draws = np.arange(DRAWS)
    lanes = np.zeros((DRAWS, step.parallel))
    for call in range(math.ceil(step.times)):
        made = rng.random(DRAWS) < step.times - call
        lanes[draws, lanes.argmin(axis=1)] += step.latency.sample(rng, DRAWS) * made
    return float(lanes.max(axis=1).mean()), float(lanes.max(axis=1).var())


def variance_of(step: Step) -> float:
    """The variance of a step's time, with its calls in turn."""
    if step.time is None:
        return 0.0
    fraction = step.times % 1
    count_variance = step.count.scv * step.times**2 or fraction * (1 - fraction)
    return (step.times * step.time.scv + count_variance) * step.time.average**2


def _remainder(sample: Sample, values: Array, mean_s: float, variance: float) -> Array:
    """Values of the same shape, with a given mean and variance taken out."""
    whole_s = sample.mean(values)
    if whole_s <= mean_s:
        return np.zeros(len(values))
    shrink = math.sqrt(max(1 - variance / max(sample.variance(values), 1e-30), 0))
    rest = (whole_s - mean_s + (values - whole_s) * shrink).clip(0)
    return rest * (whole_s - mean_s) / sample.mean(rest)


def _filled(sample: Sample, steps: list[FittedStep], key: str, values: Array) -> list[FittedStep]:
    """Make the `cpu` or `wait` steps add up to `values`. Several keep their proportions and shapes."""
    mean_s = sample.mean(values)
    if mean_s <= least_s(key, sample.mean(sample.attempts.took_s)):
        return [each for each in steps if not getattr(each.step, key)]
    fitted = sample.own_step(key, values)
    places = [index for index, each in enumerate(steps) if getattr(each.step, key)]
    if not places and key == "cpu":
        return [fitted, *steps]
    if not places:
        return [*steps, fitted]
    steps = list(steps)
    stated_s = sum(getattr(steps[index].step, key).average for index in places)
    if len(places) == 1 or not stated_s:
        steps[places[0]] = fitted
        return steps
    error = uncertain(fitted.step.uncertainty * math.sqrt(len(places)))
    for index in places:
        steps[index] = steps[index].with_time_scaled(mean_s / stated_s).but(**error, source=sample.source)
    return steps
