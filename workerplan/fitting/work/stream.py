"""The stream of arrivals: its rate, and how it bunches.

Bunching has two scales. Uneven gaps are `burstiness`. Busy and quiet stretches, which the same gaps in
another order would not give, are a `profile`; `burstiness` is then what remains on the profile's own clock.
"""

import math
from typing import Any

import numpy as np

from workerplan.fitting.distributions import rounded, seconds, uncertain
from workerplan.fitting.intervals import Array
from workerplan.scenario import Rate
from workerplan.scenario.work import Arrivals

ENOUGH = 20  # arrivals
JOBS_PER_PART = 20
FEWEST_PARTS = 6
MAX_PARTS = 400
MAX_BURSTINESS = 2500
SHUFFLES = 30
MOST_SHUFFLED = 200_000  # gaps
DAY_S = 86_400.0
ALIKE = 0.05  # of the mean rate: neighbouring parts of a profile that differ by less are one


def fit_stream(
    times: Array, rng: np.random.Generator, duration_s: float | None = None, weight: float = 1.0
) -> Arrivals:
    """A stream like these sorted times, from 0. Each stands for `weight` jobs.

    It gets a profile only if `duration_s` has room for all of it.
    """
    gaps = np.diff(times)
    span_s = float(times[-1])
    parts = _part_count(len(gaps) / JOBS_PER_PART, span_s)
    edges = np.linspace(0, span_s, parts + 1)
    total = np.searchsorted(times, edges, "right").astype(float)
    counts = np.diff(total)
    burstiness = _scv(gaps)
    keys: dict[str, Any] = {"rate": readable_rate(weight * len(gaps) / span_s)}
    if parts >= FEWEST_PARTS and _bunched(gaps, edges, rng):
        if has_room(duration_s, span_s):
            burstiness = _scv(np.diff(np.interp(times, edges, total)))
            keys = _profile(times, weight * np.arange(len(times)), parts, weight * burstiness)
        else:
            burstiness = max(burstiness, counts.var(ddof=1) / counts.mean())
    error = math.sqrt(burstiness / len(gaps))
    # The measure of a Poisson stream's burstiness has a standard error of 2 / sqrt(n).
    if abs(math.log(max(burstiness, 1e-9))) > 3 * 2 / math.sqrt(len(gaps)):
        unsampled = max(1 + (burstiness - 1) * weight, 0.0)  # sampling brings any stream nearer to Poisson
        keys["burstiness"] = min(round(rounded(unsampled, 3), 4), MAX_BURSTINESS)
    return Arrivals(**keys, **uncertain(error))


def fit_counted_stream(edges: Array, jobs: Array, duration_s: float | None = None) -> Arrivals:
    """A Poisson stream that brings so many `jobs` between each two `edges`, from 0."""
    span_s = float(edges[-1])
    total = np.append(0.0, np.cumsum(jobs))
    parts = _part_count(min(total[-1] / JOBS_PER_PART, len(jobs)), span_s)
    counts = np.diff(np.interp(np.linspace(0, span_s, parts + 1), edges, total))
    keys: dict[str, Any] = {"rate": readable_rate(total[-1] / span_s)}
    uneven = counts.var() > counts.mean() * (1 + 4 * math.sqrt(2 / parts))
    if parts >= FEWEST_PARTS and uneven and has_room(duration_s, span_s):
        keys = _profile(edges, total, parts, 1.0)
    return Arrivals(**keys, **uncertain(total[-1] ** -0.5))


def has_room(duration_s: float | None, span_s: float) -> bool:
    """Whether work of this duration lasts as long as a record did."""
    return duration_s is None or duration_s >= 0.95 * span_s


def readable_rate(per_s: float) -> Rate:
    """The rate over the shortest usual period that has a job in it."""
    period_s = next((period_s for period_s in (1.0, 60.0, 3600.0) if per_s * period_s >= 1), DAY_S)
    return Rate(rounded(per_s * period_s), period_s)


def period_of(span_s: float) -> float:
    """The time after which a record is taken to repeat: its whole days, or else all of it."""
    return _days(span_s) * DAY_S or rounded(span_s)


def _days(span_s: float) -> int:
    return int(span_s / DAY_S + 0.05)


def _part_count(most: float, span_s: float) -> int:
    """A count that halves again and again, and that divides days into hours."""
    most = min(most, MAX_PARTS)
    parts = 3 * max(_days(span_s), 1)
    if parts > most:
        return max(int(most), 2)
    return parts * 2 ** int(math.log2(most / parts))


def _profile(times: Array, total: Array, parts: int, burstiness: float) -> dict[str, Any]:
    """A rate with its profile, from a running total of jobs. Time past the last whole day joins the first."""
    span_s = float(times[-1])
    period_s = period_of(span_s)
    one_period = np.linspace(0, min(period_s, span_s), parts + 1)
    edges = np.array([one_period, one_period + one_period[-1]])
    counts = np.diff(np.interp(edges, times, total)).sum(axis=0)
    rates = counts / np.diff(edges.clip(max=span_s)).sum(axis=0)
    profile = _without_noise(rates / rates.mean(), burstiness / counts.mean())
    while len(profile) % 2 == 0 and len(profile) > 2 and np.ptp(profile.reshape(-1, 2), axis=1).max() < ALIKE:
        profile = profile.reshape(-1, 2).mean(axis=1)
    return {
        "rate": readable_rate(rates.mean()),
        "profile": tuple(profile.round(2).tolist()),
        "period": seconds(period_s, 9),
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
