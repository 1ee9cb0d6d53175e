"""From replications to a 90% prediction interval for one real run.

The spread of the replications covers chance and the uncertainty of the fit. The allowance for model error is
added to it in quadrature; docs/accuracy.md gives the real runs that set its size.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from workerplan.metrics import METRICS
from workerplan.scenario.distributions import Floats

Z95 = 1.6448536269514722
SKEWED_Z95 = 2.5
"""The 95th percentile in standard deviations of a sample that lacks the tail. It is 2 for a whole exponential."""
FEW_RUNS = 6
"""With fewer runs than this, identical values may be luck: a rare long wait or burst has had no chance to show."""
ENOUGH_FOR_QUANTILES = 40
"""With this many replications, two lie beyond each end of the interval."""
MOST_PRECISE = 200
"""More runs than this narrow no standard error. A check at another seed may have no more, and counts move in steps."""
QUANTILE_NOISE = 1.4
"""A sample's 95th percentile varies this much more than one worked out from its mean and deviation."""
BEYOND_CHANCE = 0.003
"""The chance of being three standard errors out."""
NOISY_RATIO = 2.0
"""A run that skipped steady stretches counts as past a limit only if it is this many times past it."""

TIME_ALLOWANCE = 0.02
STORM_ALLOWANCE = 0.08
STORM_FROM_SHARE = 0.05
WAIT_ALLOWANCE = 0.20
SHARE_ALLOWANCE = 0.06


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

    def of(self, metric: str, mean: float) -> float:
        """The allowance, in the metric's own unit."""
        allowance = METRICS[metric].allowance
        if allowance == "none":
            return 0.0
        if allowance == "share":
            return max(0.0, min(SHARE_ALLOWANCE, mean / 2, 1 - mean))
        if allowance == "wait" and self.arriving:
            return mean * WAIT_ALLOWANCE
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


def summarise(figures: Mapping[str, Floats], error: ModelError | None) -> Intervals:
    """An interval for each figure."""
    return {metric: interval_of(metric, values, error) for metric, values in figures.items()}


def clearance(values: Floats, limit: float, allowance: float, is_noisy: bool, step: float = 0.0) -> float:
    """By how many standard errors the high end of the interval is under a limit. Negative if it is over.

    Skipping steady stretches makes replications differ more than real runs do. So where `is_noisy`, the spread
    counts against a pass, but is no evidence of a miss. A figure that counts rare events, each worth `step`, varies
    at least as a Poisson count does, even if a few runs happen to agree.
    """
    count = len(values)
    if too_many_over(int((values > limit * (NOISY_RATIO if is_noisy else 1)).sum()), count):
        return -math.inf
    mean = float(values.mean())
    deviation = float(values.std(ddof=1)) if count > 1 else 0.0
    if count < ENOUGH_FOR_QUANTILES and mean < limit:
        deviation = max(deviation, math.sqrt(mean * step))
    reach = Z95 * deviation
    noise = Z95 / math.sqrt(2 * max(1, count - 1))
    if count >= ENOUGH_FOR_QUANTILES:
        reach = max(0.0, float(np.quantile(values, 0.95, method="weibull")) - mean)
        noise *= QUANTILE_NOISE
    room = limit - mean - math.hypot(reach, allowance)
    if room < 0 and is_noisy:
        reach = 0.0
        room = min(-1e-300, limit - mean - allowance)
    if count > MOST_PRECISE:
        noise *= math.sqrt(count / MOST_PRECISE)
    weight = reach / max(math.hypot(reach, allowance), 1e-300)
    standard_error = deviation * math.sqrt(1 / min(count, MOST_PRECISE) + (weight * noise) ** 2)
    if standard_error <= 1e-12 * abs(room) or standard_error == 0:
        return math.inf if room >= 0 else -math.inf
    over = int((values > limit).sum())
    # A heavy tail makes a percentile far less sure than the deviation says, and only a count of runs shows it.
    if room >= 0 and over and count >= ENOUGH_FOR_QUANTILES:
        return min(room / standard_error, max(0.0, _spare_runs(over, count)))
    if mean + allowance < limit < mean + reach and count >= ENOUGH_FOR_QUANTILES:
        return max(room / standard_error, min(-1e-9, _spare_runs(over, count)))
    if room < 0 and over == 1 and count > 2 and np.median(values) < limit / 2:
        return max(room / standard_error, -1.0)  # one stray run may be one in ten, or one in a hundred
    return room / standard_error


def _spare_runs(over: int, count: int) -> float:
    """By how many standard errors fewer than one run in twenty is over. The root of a count varies by a half."""
    return 2 * (math.sqrt(0.05 * count) - math.sqrt(over + 0.5))


def too_many_over(over: int, count: int) -> bool:
    """Whether so many of these runs could hardly pass a limit, if only one in twenty did in the long run."""
    if count >= ENOUGH_FOR_QUANTILES:
        return over > count / 2
    ways = [math.comb(count, each) * 0.05**each * 0.95 ** (count - each) for each in range(over, count + 1)]
    return sum(ways) < BEYOND_CHANCE


def may_hide_a_tail(values: Floats, limit: float, allowance: float) -> bool:
    """Whether a figure could pass its limit if it were skewed, and varied more than these few runs happened to."""
    count = len(values)
    if not 1 < count < ENOUGH_FOR_QUANTILES:
        return False
    deviation = float(values.std(ddof=1)) * (1 + 2 / math.sqrt(count - 1))
    highest_mean = float(values.mean()) + 2 * deviation / math.sqrt(count)
    return highest_mean + math.hypot(SKEWED_Z95 * deviation, allowance) > limit


def _spread(ordered: list[float], mean: float) -> tuple[float, float]:
    """Many replications give their own quantiles. Few give Student's interval."""
    count = len(ordered)
    if ordered[0] == ordered[-1]:
        return mean, mean
    if count >= ENOUGH_FOR_QUANTILES:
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
