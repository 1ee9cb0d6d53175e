"""From replications to a 90% prediction interval for one real run.

The spread of the replications covers chance and the uncertainty of the fit. The allowance for model error is
added to it in quadrature; docs/accuracy.md gives the real runs that set its size.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Z95 = 1.6448536269514722
ENOUGH_FOR_QUANTILES = 40

TIME_ALLOWANCE = 0.02
STORM_ALLOWANCE = 0.08
STORM_FROM_SHARE = 0.05
WAIT_ALLOWANCE = 0.20
SHARE_ALLOWANCE = 0.06


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def holds(self, value: float) -> bool:
        return self.low - 1e-9 <= value <= self.high + 1e-9


Intervals = dict[str, Interval | None]


@dataclass(frozen=True)
class ModelError:
    """How far the model itself may be off. That depends on what kind of run it is."""

    throttled_share: float
    failed_share: float
    arriving: bool

    def of(self, metric: str, mean: float) -> float:
        """In the metric's own unit."""
        if metric.endswith("_share"):
            return min(SHARE_ALLOWANCE, mean / 2, 1 - mean)
        storm = min(1.0, self.throttled_share / STORM_FROM_SHARE)
        relative = TIME_ALLOWANCE + STORM_ALLOWANCE * storm
        if metric.startswith("wait_") and self.arriving:
            return mean * WAIT_ALLOWANCE
        if metric == "attempts_per_job":
            return min(mean * relative, abs(mean - 1) / 2)
        if metric == "throughput_per_s" and self.failed_share < 1:
            succeeding = self.of("failed_share", self.failed_share) / (1 - self.failed_share)
            return mean * math.hypot(relative, storm * succeeding)
        return mean * relative if metric.endswith("_s") else 0.0


def summarise(replications: Sequence[Mapping[str, float]], error: ModelError | None) -> Intervals:
    """An interval for each figure, with or without the allowance for model error."""
    intervals: Intervals = {}
    for name in dict.fromkeys(name for figures in replications for name in figures):
        values = np.array([figures.get(name, 0.0) for figures in replications], dtype=float)
        values = values[np.isfinite(values)]
        if not len(values):
            intervals[name] = None
            continue
        mean = float(values.mean())
        low, high = _spread(values, skewed=name.startswith("wait_"))
        extra = error.of(name, mean) if error else 0.0
        high = mean + math.hypot(high - mean, extra) if high >= mean else high
        low = max(0.0, mean - math.hypot(max(0.0, mean - low), extra))
        intervals[name] = Interval(mean, low, min(high, 1.0) if name.endswith("_share") else high)
    return intervals


def _spread(values: np.ndarray, skewed: bool) -> tuple[float, float]:
    """Many replications give their own quantiles. Few give Student's interval, on a log scale for waits."""
    count = len(values)
    if count >= ENOUGH_FOR_QUANTILES or count == 1 or (values == 0).any():
        low, high = np.quantile(values, [0.05, 0.95], method="weibull")
        return float(low), float(high)
    scaled = np.log(values) if skewed else values
    half = _student_95(count - 1) * scaled.std(ddof=1) * math.sqrt(1 + 1 / count)
    ends = scaled.mean() + np.array([-half, half])
    low, high = np.exp(ends) if skewed else ends
    return float(low), float(high)


def _student_95(freedom: int) -> float:
    """The 95th percentile of Student's t, by its series: importing SciPy would add a fifth to a prediction."""
    if freedom <= 3:
        return (6.314, 2.920, 2.353)[freedom - 1]
    return Z95 + (Z95**3 + Z95) / (4 * freedom) + (5 * Z95**5 + 16 * Z95**3 + 3 * Z95) / (96 * freedom**2)
