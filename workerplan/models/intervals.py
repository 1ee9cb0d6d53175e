"""From replications to a 90% prediction interval for one real run.

The spread of the replications covers chance and the uncertainty of the fit. The allowance for model error is
added to it in quadrature; docs/accuracy.md gives the real runs that set its size.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from workerplan.metrics import METRICS
from workerplan.models.sequential import LEAST_RUNS
from workerplan.scenario.distributions import Floats

Z95 = 1.6448536269514722

TIME_ALLOWANCE = 0.02
STORM_ALLOWANCE = 0.08
STORM_FROM_SHARE = 0.05
WAIT_ALLOWANCE = 0.20
SHARE_ALLOWANCE = 0.06
FIT_ALLOWANCE = 0.10
RESOLUTION_S = 0.05
"""A smaller difference says nothing about the model, since a real clock and a real queue have jitter."""


@dataclass(frozen=True)
class Interval:
    """A figure's mean, and the range in which nine real runs of ten should fall."""

    mean: float
    low: float
    high: float

    def holds(self, value: float) -> bool:
        """Whether a value is within the range."""
        return self.low - 1e-9 <= value <= self.high + 1e-9


Intervals = dict[str, Interval | None]


@dataclass(frozen=True)
class ModelError:
    """How far the model itself may be off. That depends on what kind of run it is."""

    throttled_share: float
    failed_share: float
    arriving: bool
    running_s: float = 0.0
    """The p95 time to finish with no wait at all. Only the rest of that figure gets the allowance on waits."""

    def of(self, metric: str, mean: float) -> float:
        """The allowance, in the metric's own unit."""
        allowance = METRICS[metric].allowance
        if allowance == "none":
            return 0.0
        if allowance == "share":
            return max(0.0, min(SHARE_ALLOWANCE, mean / 2, 1 - mean))
        if allowance == "fit":
            return mean * FIT_ALLOWANCE
        if allowance == "wait" and self.arriving:
            running_s = min(mean, self.running_s) if metric == "finish_p95_s" else 0.0
            return (mean - running_s) * WAIT_ALLOWANCE + running_s * TIME_ALLOWANCE
        storm = min(1.0, self.throttled_share / STORM_FROM_SHARE)
        relative = TIME_ALLOWANCE + STORM_ALLOWANCE * storm
        if allowance == "attempts":
            return min(mean * relative, abs(mean - 1) / 2)
        if allowance == "throughput" and self.failed_share < 1:
            succeeding = self.of("failed_share", self.failed_share) / (1 - self.failed_share)
            return mean * math.hypot(relative, storm * succeeding)
        return mean * relative


def interval_of(metric: str, values: Floats, error: ModelError | None) -> Interval | None:
    """The interval of one figure, from its value in each replication. None if it never has one."""
    numbers = sorted(value for value in values.tolist() if math.isfinite(value))
    if not numbers:
        return None
    mean = min(max(math.fsum(numbers) / len(numbers), numbers[0]), numbers[-1])
    low, high = _spread(numbers, mean)
    extra = error.of(metric, mean) if error else 0.0
    low = max(0.0, mean - math.hypot(max(0.0, mean - low), extra))
    high = mean + math.hypot(max(0.0, high - mean), extra)
    if METRICS[metric].unit == "share":
        high = max(mean, min(high, 1.0))
    return Interval(mean, low, high)


def tolerance(metric: str, interval: Interval, among: int, resolution: float) -> Interval:
    """Where a measurement agrees with the model, so that nine real runs in ten agree on all the figures it is `among`.

    The interval is stretched about its mean by Bonferroni's correction, and then by what the run cannot resolve.
    """
    factor = NormalDist().inv_cdf(1 - 0.05 / max(1, among)) / Z95
    low = interval.mean - factor * (interval.mean - interval.low) - resolution
    high = interval.mean + factor * (interval.high - interval.mean) + resolution
    if METRICS[metric].allowance == "wait" and interval.mean > RESOLUTION_S:  # waits have a long tail
        high = interval.mean * (interval.high / interval.mean) ** factor + resolution
    return Interval(interval.mean, max(0.0, low), min(high, 1.0) if METRICS[metric].unit == "share" else high)


def summarise(figures: Mapping[str, Floats], error: ModelError | None) -> Intervals:
    """An interval for each figure."""
    return {metric: interval_of(metric, values, error) for metric, values in figures.items()}


def _spread(ordered: list[float], mean: float) -> tuple[float, float]:
    """Many replications give their own quantiles. Few give Student's interval."""
    count = len(ordered)
    if ordered[0] == ordered[-1]:
        return mean, mean
    if count >= LEAST_RUNS:
        low, high = np.interp([0.05 * (count + 1), 0.95 * (count + 1)], range(1, count + 1), ordered)
        return float(low), float(high)
    variance = math.fsum((value - mean) ** 2 for value in ordered) / (count - 1)
    half = _student_95(count - 1) * math.sqrt(variance * (1 + 1 / count))
    # A figure that is skewed, as waits are, would get a low end far below any run.
    return max(mean - half, ordered[0] * mean / (mean + half)), mean + half


def _student_95(freedom: int) -> float:
    """The 95th percentile of Student's t, by its series: importing SciPy would add a fifth to a prediction."""
    if freedom <= 3:
        return (6.314, 2.920, 2.353)[freedom - 1]
    return Z95 + (Z95**3 + Z95) / (4 * freedom) + (5 * Z95**5 + 16 * Z95**3 + 3 * Z95) / (96 * freedom**2)
