"""The stream of arrivals: its rate, and how it bunches.

Bunching has two scales. Uneven gaps are `burstiness`. Busy and quiet stretches, which the same gaps in
another order would not give, are a `profile`; `burstiness` is then what remains on the profile's own clock.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import rounded, seconds, uncertain
from workerplan.fitting.intervals import Array
from workerplan.fitting.work.clock import Clock
from workerplan.fitting.work.holes import DAY_S, NO_HOLES, Holes
from workerplan.scenario import Rate
from workerplan.scenario.work import Arrivals

ENOUGH = 20  # arrivals
JOBS_PER_PART = 20
FEWEST_PARTS = 6
MAX_PARTS = 400
MAX_BURSTINESS = 2500
SHUFFLES = 30
MOST_SHUFFLED = 200_000  # gaps
MOST_HOURS = 366 * 24
ALIKE = 0.05  # of the mean rate: neighbouring parts of a profile that differ by less are one


def fit_stream(
    times: Array,
    rng: np.random.Generator,
    duration_s: float | None = None,
    weight: float = 1.0,
    holes: Holes = NO_HOLES,
) -> Arrivals:
    """A stream like these sorted times, from 0, in which `holes` are closed up. Each stands for `weight` jobs.

    It gets a profile only if `duration_s` has room for all of it.
    """
    gaps = np.diff(times)
    span_s = float(times[-1])
    clock = Clock(span_s + holes.total_s, holes)
    parts = _part_count(len(gaps) / JOBS_PER_PART, clock)
    edges = np.linspace(0, span_s, parts + 1)
    total = np.searchsorted(times, edges, "right").astype(float)
    counts = np.diff(total)
    burstiness = _scv(gaps)
    keys: dict[str, Any] = {"rate": readable_rate(weight * len(gaps) / span_s)}
    if parts >= FEWEST_PARTS and _bunched(gaps, edges, rng):
        if has_room(duration_s, span_s):
            burstiness = _scv(np.diff(np.interp(times, edges, total)))
            keys = _profile(times, weight * np.arange(len(times)), clock, parts, weight * burstiness)
        else:
            burstiness = max(burstiness, counts.var(ddof=1) / counts.mean())
    error = math.sqrt(burstiness / len(gaps))
    # The measure of a Poisson stream's burstiness has a standard error of 2 / sqrt(n).
    if abs(math.log(max(burstiness, 1e-9))) > 3 * 2 / math.sqrt(len(gaps)):
        unsampled = max(1 + (burstiness - 1) * weight, 0.0)  # sampling brings any stream nearer to Poisson
        keys["burstiness"] = min(round(rounded(unsampled, 3), 4), MAX_BURSTINESS)
    return Arrivals(**keys, **uncertain(error))


def fit_counted_stream(edges: Array, jobs: Array, duration_s: float | None, holes: Holes) -> Arrivals:
    """A Poisson stream that brings so many `jobs` between each two `edges`, from 0, with `holes` closed up."""
    span_s = float(edges[-1])
    total = np.append(0.0, np.cumsum(jobs))
    clock = Clock(span_s + holes.total_s, holes)
    intervals = len(jobs) * max(clock.period_s / clock.span_s, 1)
    parts = _part_count(min(total[-1] / JOBS_PER_PART, intervals), clock)
    counts = np.diff(np.interp(np.linspace(0, span_s, parts + 1), edges, total))
    keys: dict[str, Any] = {"rate": readable_rate(total[-1] / span_s)}
    uneven = counts.var() > counts.mean() * (1 + 4 * math.sqrt(2 / parts))
    if parts >= FEWEST_PARTS and uneven and has_room(duration_s, span_s):
        keys = _profile(edges, total, clock, parts, 1.0)
    return Arrivals(**keys, **uncertain(total[-1] ** -0.5))


def has_room(duration_s: float | None, span_s: float) -> bool:
    """Whether work of this duration lasts as long as a record did."""
    return duration_s is None or duration_s >= 0.95 * span_s


def readable_rate(per_s: float) -> Rate:
    """The rate over the shortest usual period that has a job in it."""
    period_s = next((period_s for period_s in (1.0, 60.0, 3600.0) if per_s * period_s >= 1), DAY_S)
    return Rate(rounded(per_s * period_s), period_s)


def _part_count(most: float, clock: Clock) -> int:
    """A count that halves again and again, and that has room for each hour of a long record."""
    most = min(most, max(MAX_PARTS, min(24 * clock.days, MOST_HOURS)))
    parts = 3 * max(clock.days, 1)
    if parts > most:
        return max(int(most), 2)
    return parts * 2 ** int(math.log2(most / parts))


def _profile(times: Array, total: Array, clock: Clock, parts: int, burstiness: float) -> dict[str, Any]:
    """A rate with its profile, from a running total of jobs over recorded time."""
    edges = clock.edges(parts)
    recorded_s = np.diff(edges)
    rates = pd.Series(np.diff(np.interp(edges, times, total)) / recorded_s.clip(1e-9))
    rates = rates.where(recorded_s > recorded_s.max() / 2)
    jobs_in_a_part = rates.mean() * recorded_s.max()
    if clock.days and parts % clock.days == 0:
        rates = rates.fillna(rates.groupby(rates.index % (parts // clock.days)).transform("mean"))
    per_s = rates.interpolate(limit_direction="both").to_numpy()
    profile = _without_noise(per_s / per_s.mean(), burstiness / jobs_in_a_part)
    while len(profile) % 2 == 0 and len(profile) > 2 and np.ptp(profile.reshape(-1, 2), axis=1).max() < ALIKE:
        profile = profile.reshape(-1, 2).mean(axis=1)
    return {
        "rate": readable_rate(per_s.mean()),
        "profile": tuple(profile.round(2).tolist()),
        "period": seconds(clock.period_s, 9),
    }


def _without_noise(rates: Array, noise: float) -> Array:
    """Rates less the variance, `noise` each, that chance gave them and that the stream will add again.

    Each scale is shrunk by its own share of noise, so a slow tide survives while the ripples go.
    """
    result = np.zeros(len(rates))
    finer = rates
    width = 1
    while 8 * width <= len(rates):
        blocks = np.arange(len(rates)) // (2 * width)
        coarser = (np.bincount(blocks, rates) / np.bincount(blocks))[blocks]
        detail = finer - coarser
        noise_share = noise / (2 * width) / max(detail.var(), 1e-12)
        if noise_share * (1 + 3 * math.sqrt(2 / (blocks[-1] + 1))) < 1:
            result += detail * math.sqrt(1 - noise_share)
        finer = coarser
        width *= 2
    return (result + finer).clip(0)


def _scv(gaps: Array) -> float:
    return float(gaps.var() / gaps.mean() ** 2)


def _bunched(gaps: Array, edges: Array, rng: np.random.Generator) -> bool:
    """Whether counts vary more, at a fine or a coarse scale, than they do with the gaps shuffled."""
    silences = gaps[gaps > 2 * edges[1]]
    if (silences**2).sum() > (
        gaps**2
    ).sum() / 2:  # as by night. Shuffling moves these, and leaves them as long
        return True
    every = len(gaps) // MOST_SHUFFLED + 1
    gaps = np.add.reduceat(gaps, np.arange(0, len(gaps), every))

    def spread(ordered: Array) -> Array:
        reached = np.searchsorted(np.cumsum(ordered), edges)
        scales = [step for step in (1, 4, 16) if len(edges) > 5 * step]
        return np.log([np.diff(reached[::step]).var() + 1 for step in scales])

    shuffled = np.array([spread(rng.permutation(gaps)) for _ in range(SHUFFLES)])
    return bool((spread(gaps) > shuffled.mean(axis=0) + np.maximum(3.3 * shuffled.std(axis=0), 0.2)).any())
