"""Reading a class's steps off the calls that its attempts made.

Calls in a row to one downstream form a block, and an attempt's n-th block to a downstream is the same step in
every attempt. A block that always has the same few calls is cut where their latencies differ, or where the
job works between them. What lies before each step, and after the last, is CPU and waiting.
"""

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import standard_error
from workerplan.fitting.intervals import TICK_S, Array, apart, changes, open_at, ordinals
from workerplan.fitting.jobs.sample import NEGLIGIBLE, FittedStep, Sample, least_s
from workerplan.fitting.notes import Notes

MAX_BLOCKS = 12  # with more, the job is a loop: each downstream gets one step
MAX_CUT = 8
MAX_PARALLEL = 256


def traced_steps(sample: Sample, name: str, notes: Notes) -> list[FittedStep]:
    """The steps of a class whose calls are known by attempt."""
    calls = sample.calls
    attempts = sample.attempts
    began = attempts.start.to_numpy()[calls.row]
    starts, ends = apart(calls.row, calls.start - began, calls.end - began)
    reached = np.maximum.accumulate(np.append(-np.inf, ends))[:-1]
    calls = calls.assign(starts=starts, ends=ends, overlaps=starts < reached - 5 * TICK_S)
    crossed = (calls.overlaps & changes(calls.downstream.cat.codes.to_numpy())).sum() > 0.1 * len(attempts)

    blocks = [part for block in _blocks(sample, calls, crossed) for part in _cut(sample, block)]
    call_steps = [_call_step(sample, block) for block in blocks]
    if crossed:
        factor = _covered_s(sample, calls) / max(sum(_covered_s(sample, block) for block in blocks), 1e-12)
        call_steps = [each.with_time_scaled(factor) for each in call_steps]
        notes.say(
            f"'{name}' calls different downstreams at once, and steps run in turn. Their latencies are "
            "shortened to keep the job's length, so its use of connections is understated."
        )
    between = {key: _between(sample, blocks, key) for key in ("cpu", "wait")}
    steps = []
    for place in range(len(blocks) + 1):
        steps += [sample.own_step(key, parts[place]) for key, parts in between.items() if place in parts]
        steps += call_steps[place : place + 1]
    return steps or [sample.own_step("wait", attempts.wait.to_numpy())]


def _blocks(sample: Sample, calls: pd.DataFrame, crossed: bool) -> list[pd.DataFrame]:
    """The calls of each step, with the steps in their usual order."""
    row = calls.row.to_numpy()
    downstream = calls.downstream.cat.codes.to_numpy().astype(int)
    opens = pd.Series(changes(row) | changes(downstream))
    visit = opens.groupby(row * 64 + downstream).cumsum().to_numpy()
    whole = sample.weights[row] > 0
    keys = visit * 64 + downstream
    if crossed or len(np.unique(keys[whole])) > MAX_BLOCKS:
        keys = downstream
    place = pd.Series(ordinals(row)[whole] / np.bincount(row)[row[whole]]).groupby(keys[whole]).mean()
    return [calls[keys == key] for key in place.sort_values(kind="stable").index]


def _cut(sample: Sample, block: pd.DataFrame) -> list[pd.DataFrame]:
    counts = sample.per_attempt(block)[sample.weights > 0]
    if np.ptp(counts) or not 1 < counts[0] <= MAX_CUT or block.overlaps.mean() > 0.1:
        return [block]
    places = ordinals(block.row.to_numpy()).clip(max=int(counts[0]) - 1)
    parting_s = 2 * NEGLIGIBLE * sample.mean(sample.work)
    latency = block.latency.to_numpy()
    before = (block.cpu + block.wait).to_numpy()
    edges = [0]
    for place in range(1, int(counts[0])):
        here = places == place
        so_far = (places >= edges[-1]) & (places < place)
        if before[here].mean() > parting_s or _differ(latency[so_far], latency[here]):
            edges.append(place)
    parts = np.searchsorted(edges, places, "right") - 1
    return [block[parts == part] for part in range(len(edges))]


def _differ(first: Array, second: Array) -> bool:
    noise = np.sqrt(first.var() / len(first) + second.var() / len(second))
    return bool(abs(first.mean() - second.mean()) > max(3.5 * noise, 0.1 * first.mean()))


def _call_step(sample: Sample, block: pd.DataFrame) -> FittedStep:
    counts = sample.per_attempt(block)
    whole = sample.weights > 0
    error = standard_error(counts[whole], sample.rng, sample.weights[whole])
    fitted = sample.call_step(block[block.weight > 0], sample.mean(counts), error)
    if not block.overlaps.any():
        return fitted
    starts = block.starts.to_numpy()
    at_once = pd.Series(open_at(starts, block.ends.to_numpy() - 5 * TICK_S, starts))
    parallel = int(at_once.groupby(block.row.to_numpy()).max().quantile(0.9, "lower"))
    if parallel > 1:
        return fitted.but(parallel=min(parallel, MAX_PARALLEL))
    return fitted


def _covered_s(sample: Sample, calls: pd.DataFrame) -> float:
    """The time in which at least one of these calls was under way."""
    reached = np.maximum.accumulate(np.append(-np.inf, calls.ends))[:-1]
    return float((calls.ends - np.maximum(calls.starts, reached)).clip(lower=0) @ sample.weights[calls.row])


def _between(sample: Sample, blocks: list[pd.DataFrame], key: str) -> dict[int, Array]:
    """Each attempt's CPU or waiting before each step, and after the last. Slivers join the largest part."""
    total = sample.attempts[key].to_numpy()
    parts = [sample.per_attempt(block, key) for block in blocks]
    parts.append((total - sum(parts)).clip(0))
    means = [sample.mean(part) for part in parts]
    work_s = sample.mean(sample.work)
    if sum(means) <= least_s(key, work_s):
        return {}
    largest = int(np.argmax(means))
    kept = {i: part for i, part in enumerate(parts) if i != largest and means[i] > NEGLIGIBLE * work_s}
    return kept | {largest: (total - sum(kept.values())).clip(0)}
