"""The one statistical test: would 19 runs in 20 be within a limit? See "The verdict" in docs/models.md.

It is Wald's sequential probability ratio test on the count of runs that miss, so it assumes no distribution. Where a
window must be pooled over runs, or where there can be only a few runs, a normal tolerance bound takes its place.

    result = judge(Sample.of(drain_s / deadline_s))
    print(result.decision)  # "undecided" asks for more runs
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self

import numpy as np

from workerplan.scenario.distributions import Floats

Decision = Literal["met", "missed", "undecided"]

ALLOWED = 0.05
GOOD = 0.02
BAD = 0.15
"""The shares of runs that miss: at the goal itself, in a fleet that should pass, and in one that must not."""
PASSES_BAD = 0.01
FAILS_GOOD = 0.001
"""The chances of each error. The second is for one window, and a day has a hundred."""
FAILS_GOOD_AT_THE_END = 0.02
"""Where there will be no more runs, this lets two misses in two runs count as a miss."""
MOST_LOOKS = 4
"""A bound is looked at up to this many times as a few runs are added, and the looks share its error."""
_PER_MISS = math.log(BAD / GOOD)
_PER_PASS = math.log((1 - BAD) / (1 - GOOD))
LEAST_RUNS = math.ceil(math.log(PASSES_BAD) / _PER_PASS)
"""The fewest runs, all within the limit, that pass a goal by their count: 33."""
CLEAR = 2.0
"""Standard errors. A figure this far inside its limit is inside it at nearly any seed."""
MOST_PRECISE = 200
"""More runs than this narrow no margin, since a check at another seed may have no more."""
TAIL_RUNS = 8
"""The worst runs, to which an exponential tail is fitted. It is a quarter of the fewest that pass."""
NEIGHBOURS = np.arange(-8, 9, 4)
"""The windows that lend their variance: the two before and the two after that do not overlap."""


@dataclass(frozen=True)
class Sample:
    """Arrays have a row for each run and a column for each window."""

    ratios: Floats
    """The figure over its limit. A pooled window's figure is the mean of its column."""
    missed: np.ndarray
    """Whether that run alone was past the limit."""
    counted: np.ndarray
    """Whether that run had any job in the window. A pooled window is not passed by runs that had none."""
    pooled: Floats
    """For each window, how many runs make up one figure."""
    alone: Floats
    """That run's own figure over the limit, also in a pooled window."""
    shown: Floats | float = math.nan
    """For each window, the figure over its limit as a reader gets it, where the ratios only stand in for that."""
    is_tight: np.ndarray | bool = False
    """For each window, whether its limit was worked out from these runs, and could be much lower with others."""

    @classmethod
    def of(cls, ratios: Floats, pooled: float = 1.0) -> Self:
        """From the ratio of each run, in one window or in several."""
        ratios = ratios.reshape(len(ratios), -1)
        return cls(ratios, ratios > 1, np.ones(ratios.shape, bool), np.full(ratios.shape[1], pooled), ratios)


@dataclass(frozen=True)
class Result:
    """What the test says of a goal, and the ratios of its worst window."""

    decision: Decision
    window: int
    mean: float
    high: float
    """The estimate of the ratio that one run in twenty passes."""
    is_exact: bool
    """False if a pass rests on the variance of a few runs."""
    has_margin: bool
    """Whether it would very likely be met at another seed too, as a pick must be."""
    may_gain_margin: bool
    may_lose_margin: bool
    """Whether the worst runs came so near the limit that more of them may well pass it."""
    is_settled: bool
    """Whether more runs are unlikely to move `high` across the limit. That is enough for an estimate."""


def judge(sample: Sample, is_last: bool = False) -> Result:
    """A goal is met if every window is, and missed if any is. `is_last` says that no more runs can be afforded."""
    runs = len(sample.ratios)
    is_pooled = sample.pooled > 1
    misses = sample.missed.sum(axis=0)
    counted = np.where(is_pooled, sample.counted.sum(axis=0), runs)
    evidence = misses * _PER_MISS + (counted - misses) * _PER_PASS
    few_miss = (evidence <= math.log(PASSES_BAD)) & (misses + 1 <= ALLOWED * (counted + 1))
    fails_good = FAILS_GOOD_AT_THE_END if is_last else FAILS_GOOD
    many_miss = (evidence >= -math.log(fails_good)) & (misses > ALLOWED * counted)

    mean = sample.ratios.mean(axis=0)
    deviation, freedom = _deviations(sample.ratios)
    high = mean + _z(ALLOWED) * deviation / np.sqrt(sample.pooled)
    if runs >= LEAST_RUNS:
        high = np.where(is_pooled, high, np.quantile(sample.ratios, 1 - ALLOWED, axis=0, method="weibull"))
    high = np.where(is_pooled & few_miss, np.minimum(high, np.maximum(mean, 1.0)), high)

    def bound(share: float, confidence: float, wanted: np.ndarray) -> Floats:
        """A confidence bound on the ratio that this share of runs pass, in the windows where it is wanted."""
        bounds = mean.copy()
        if (wanted := wanted & (deviation > 0)).any():
            from scipy.special import nctdtrit

            shift = _z(share) * np.sqrt(runs / sample.pooled[wanted])
            bounds[wanted] += (
                deviation[wanted] * nctdtrit(freedom[wanted], shift, confidence) / math.sqrt(runs)
            )
        return bounds

    is_short = is_last and 1 < runs < LEAST_RUNS
    may_bound = (is_pooled & ((is_last or runs >= MOST_PRECISE) | (counted >= LEAST_RUNS))) | is_short
    is_within = may_bound & ~few_miss & (high <= 1) & (is_pooled | (misses <= ALLOWED * runs))
    is_within &= bound(BAD, 1 - PASSES_BAD / MOST_LOOKS, is_within) <= 1
    met = (few_miss & ((mean <= 1) | ~is_pooled)) | is_within | (counted == 0)
    is_past = ((high > 1) & is_pooled & many_miss) | ((mean > 1) & is_short)
    is_past &= bound(GOOD, fails_good, is_past) > 1
    missed = ~met & (is_past | (many_miss & (~is_pooled | (is_last & (mean > 1)))))

    error = deviation * np.sqrt(
        1 / min(runs, MOST_PRECISE) + _z(ALLOWED) ** 2 / (2 * freedom * sample.pooled)
    )
    room = (1 - high) / np.maximum(error, 1e-300)
    # A few runs stand for the `LEAST_RUNS` that a pick will have.
    is_clear = room >= CLEAR * math.sqrt(min(1.0, runs / LEAST_RUNS))
    is_rare = misses <= GOOD * counted
    is_tight = sample.is_tight & ~is_pooled
    has_margin = np.where(is_pooled, is_clear | (few_miss & is_rare), is_clear & is_rare & ~is_tight)
    may_gain_margin = ((misses <= GOOD * counted + 1) | (is_pooled & (room > -1))) & ~is_tight
    is_sure = np.abs(room) > CLEAR * (1 + CLEAR / freedom)
    at_fault = next(each for each in (missed, ~met & (high > 1), ~has_margin, ~met, met) if each.any())
    window = int(np.argmax(np.where(at_fault, np.where(np.isnan(sample.shown), high, sample.shown), -np.inf)))
    return Result(
        decision="missed" if missed.any() else "met" if met.all() else "undecided",
        window=window,
        mean=float(mean[window]),
        high=float(high[window]),
        is_exact=runs >= LEAST_RUNS,
        has_margin=bool(has_margin.all()),
        may_gain_margin=bool(may_gain_margin.all()),
        may_lose_margin=LEAST_RUNS <= runs < MOST_PRECISE
        and bool((_has_a_long_tail(sample.alone) & (misses < TAIL_RUNS)).any()),
        is_settled=bool(missed.any() or (is_sure & (high > 1)).any() or (is_sure | met).all()),
    )


def _z(share: float) -> float:
    return NormalDist().inv_cdf(1 - share)


def _has_a_long_tail(ratios: Floats) -> np.ndarray:
    """For each window, whether an exponential tail through the worst runs has more than `GOOD` of all past the limit.

    Waits in a queue have such a tail (Kingman). Its scale is taken `CLEAR` standard errors high.
    """
    worst = np.sort(ratios, axis=0)[-TAIL_RUNS - 1 :]
    scale = (worst[1:] - worst[0]).mean(axis=0) * (1 + CLEAR / math.sqrt(TAIL_RUNS))
    return worst[0] + scale * math.log(TAIL_RUNS / len(ratios) / GOOD) > 1


def _deviations(ratios: Floats) -> tuple[Floats, Floats]:
    """Each window's standard deviation between runs, and its degrees of freedom.

    With few runs, neighbouring windows serve as batch means. Satterthwaite's formula says how much they add.
    """
    runs, windows = ratios.shape
    variance = ratios.var(axis=0, ddof=1) if runs > 1 else np.zeros(windows)
    variance = np.where(variance > 1e-24, variance, 0.0)
    freedom = np.full(windows, float(np.clip(runs - 1, 1, MOST_PRECISE)))
    if runs < LEAST_RUNS and windows > 1 and variance.any():
        places = NEIGHBOURS[:, None] + np.arange(windows)
        exists = (places >= 0) & (places < windows)
        near = variance.take(places, mode="clip") * exists
        freedom *= np.maximum(1.0, near.sum(axis=0) ** 2 / (near**2).sum(axis=0).clip(1e-300))
        variance = np.maximum(variance, near.sum(axis=0) / exists.sum(axis=0))
    return np.sqrt(variance), freedom
