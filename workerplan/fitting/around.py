"""Fitting around call steps that are already known.

This is for a log without calls, for calls that name no job, and for stated steps that say more than a run
can: a held connection, or a latency that the mock only replayed. The call steps stay where they are. CPU and
waiting are fitted so that the attempt takes as long, and varies as much, as it did.
"""

import math

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import rescaled, rounded, standard_error
from workerplan.fitting.evidence import Notes
from workerplan.fitting.sample import NEGLIGIBLE, Drafted, Sample, uncertain
from workerplan.fitting.timeline import Array
from workerplan.scenario import Amount, Step


def steps_around(
    sample: Sample, drafts: list[Drafted], recorded: set[str], name: str, notes: Notes
) -> list[Drafted]:
    """`recorded` names the downstreams whose calls are already out of the attempts' waiting."""
    attempts = sample.attempts
    wait = attempts.wait.to_numpy()
    if made := [draft for draft in drafts if draft.step.call and draft.step.call not in recorded]:
        mean_s, variance = np.sum([_call_time(draft.step, sample.rng) for draft in made], axis=0)
        outside_cpu = (attempts.end - attempts.start).to_numpy() * attempts.speedup - attempts.cpu
        room_s = max(sample.mean(outside_cpu), 0.0)
        if mean_s > room_s * (1 + 2 * standard_error(wait, sample.rng, sample.weights)) and mean_s > 0:
            notes.say(
                f"The calls of '{name}' would take {mean_s:.3g} s, but its attempts left only {room_s:.3g} s "
                "for them. Their latencies are shortened to fit."
            )
            for draft in made:
                assert draft.step.latency is not None
                latency = rescaled(draft.step.latency, room_s / mean_s)
                draft.step, draft.fits = draft.step.but(latency=latency, source=sample.source), {}
        wait = _remainder(sample, wait, mean_s, variance)
    if attempts.cpu.any():
        drafts = _fill(sample, drafts, "cpu", attempts.cpu.to_numpy(), 1e-6)
    else:  # unrecorded, so what is stated stands
        wait = _remainder(sample, wait, sum(d.step.cpu.average for d in drafts if d.step.cpu), 0.0)
    least_s = NEGLIGIBLE / 20 * sample.mean((attempts.end - attempts.start) * attempts.speedup)
    return _fill(sample, drafts, "wait", wait, least_s) or [sample.own_step("wait", wait)]


def with_observed_calls(
    sample: Sample, stated: tuple[Step, ...], calls: pd.DataFrame, times: dict[str, float], replayed: bool
) -> list[Drafted]:
    """The stated steps, making `times` calls to each downstream, and as slow as `calls` unless replayed."""
    drafts = [Drafted(step) for step in stated]
    for name, count in times.items():
        own = [draft for draft in drafts if draft.step.call == name]
        seen = calls[calls.downstream == name]
        if seen.empty or not count:
            continue
        fitted = sample.call_step(seen, count)
        if not (stated_count := sum(draft.step.times for draft in own)):
            if replayed:
                fitted.step = fitted.step.but(source="stated")
            drafts.append(fitted)
            continue
        mean_s = sum(d.step.times * d.step.latency.average for d in own if d.step.latency) / stated_count
        for draft in own:
            step, stated_latency = draft.step, draft.step.latency
            assert stated_latency and fitted.step.latency
            if abs(count / stated_count - 1) > 1e-3:
                step = step.but(count=Amount.constant(rounded(step.times * count / stated_count)))
            if not replayed:
                latency = fitted.step.latency
                if len(own) > 1 and mean_s:  # the run cannot tell them apart, so they keep their proportions
                    latency = rescaled(stated_latency, latency.average / mean_s)
                else:
                    draft.fits = fitted.fits
                    step = step.but(cost=fitted.step.cost or step.cost)
                step = step.but(latency=latency, source=sample.source, uncertainty=fitted.step.uncertainty)
            draft.step = step
    return drafts


def _call_time(step: Step, rng: np.random.Generator) -> tuple[float, float]:
    """The mean and variance of the time that a call step takes."""
    assert step.latency is not None
    mean_s, odd = step.latency.average, step.times % 1
    if step.parallel == 1 or step.times > 1000:
        variance = (step.times * step.latency.scv + odd * (1 - odd)) * mean_s**2
        return step.times * mean_s / step.parallel, variance / step.parallel**2
    draws = np.arange(1000)
    lanes = np.zeros((len(draws), step.parallel))
    for call in range(math.ceil(step.times)):
        made = rng.random(len(draws)) < step.times - call
        lanes[draws, lanes.argmin(axis=1)] += step.latency.sample(rng, len(draws)) * made
    return float(lanes.max(axis=1).mean()), float(lanes.max(axis=1).var())


def _remainder(sample: Sample, values: Array, mean_s: float, variance: float) -> Array:
    """Values of the same shape, with a given mean and variance taken out."""
    whole_s, spread = sample.mean(values), sample.variance(values)
    if whole_s <= mean_s:
        return np.zeros(len(values))
    shrink = math.sqrt(max(1 - variance / spread, 0)) if spread else 0.0
    rest = (whole_s - mean_s + (values - whole_s) * shrink).clip(0)
    return rest * (whole_s - mean_s) / sample.mean(rest)


def _fill(sample: Sample, drafts: list[Drafted], key: str, values: Array, least_s: float) -> list[Drafted]:
    """Make the `cpu` or `wait` steps add up to `values`. Several keep their proportions and shapes."""
    own = [draft for draft in drafts if getattr(draft.step, key)]
    stated_s = sum(getattr(draft.step, key).average for draft in own)
    if (mean_s := sample.mean(values)) <= least_s:
        return [draft for draft in drafts if not getattr(draft.step, key)]
    fitted = sample.own_step(key, values)
    if len(own) > 1 and stated_s:
        error = uncertain(fitted.step.uncertainty * math.sqrt(len(own)))
        for draft in own:
            time = rescaled(getattr(draft.step, key), mean_s / stated_s)
            draft.step = draft.step.but(**{key: time}, **error, source=sample.source)
    elif own:
        own[0].step, own[0].fits = fitted.step, fitted.fits
    else:
        return [fitted, *drafts] if key == "cpu" else [*drafts, fitted]
    return drafts
