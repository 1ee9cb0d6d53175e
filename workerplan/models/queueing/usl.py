"""The Universal Scalability Law (Gunther), fitted to throughput measured at a few concurrencies.

    X(N) = gamma·N / (1 + alpha·(N − 1) + beta·N·(N − 1))

`gamma` is one slot's throughput. `alpha` is the share of work done one at a time, which levels the curve
off. `beta` is the cost of slots getting in each other's way, which makes it peak and fall. The curve
describes the data and knows of no limit beyond them, so the advice stays within the range measured.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from workerplan.errors import InputError

LEVEL = 0.90
ASSUMED_NOISE = 0.05  # of mean throughput, when no point is left over to estimate it from
ENOUGH = 0.8  # of the best throughput seen
FLAT = 0.1  # throughputs within this share of the best are the same
MAX_POINTS = 10_000


@dataclass(frozen=True)
class Interval:
    """A best estimate and its 90% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class UslFit:
    alpha: Interval
    beta: Interval
    gamma: Interval
    peak: Interval  # the concurrency of greatest throughput; infinite where the curve never turns down
    recommended: (
        float  # the least concurrency that gives most of the best throughput seen; never past the peak
    )
    advice: str
    assumptions: tuple[str, ...]

    def throughput(self, concurrency: ArrayLike) -> Any:
        """The fitted curve, at a number or an array."""
        return self.gamma.value * _speedup(np.asarray(concurrency, float), self.alpha.value, self.beta.value)


def fit_usl(
    concurrency: ArrayLike, throughput_per_s: ArrayLike | None = None, *, job_s: ArrayLike | None = None
) -> UslFit:
    """Fit by least squares to throughputs or, with every slot busy, to the time that a job took."""
    n, x = _points(concurrency, throughput_per_s, job_s)
    assumptions = [] if job_s is None else ["Every slot was busy, so throughput is slots / time per job."]
    with_beta = len(np.unique(n)) > 2
    if not with_beta:
        assumptions.append(
            "Two concurrencies cannot show a peak, so the curve is assumed never to turn down."
        )

    scale = float(x.mean())
    y = x / scale
    fitted = _least_squares(n, y, with_beta)
    residual = float(np.sum((fitted[2] * _speedup(n, *fitted[:2]) - y) ** 2))
    if spare := len(n) - (3 if with_beta else 2):
        from scipy.special import stdtrit

        margin = math.sqrt(residual / spare) * stdtrit(spare, (1 + LEVEL) / 2)
    else:
        from scipy.special import ndtri

        margin = ASSUMED_NOISE * ndtri((1 + LEVEL) / 2)
        assumptions.append(
            f"{len(n)} points cannot show their own error, so it is taken as {ASSUMED_NOISE:.0%}."
        )

    errors = margin * _sensitivity(n, fitted, with_beta)
    alpha, beta, gamma = (
        Interval(
            float(value * unit), float(max(value - error, 0) * unit), float(min(value + error, most) * unit)
        )
        for value, error, unit, most in zip(
            fitted, errors, (1, 1, scale), (1, math.inf, math.inf), strict=True
        )
    )
    peak = _peak(n, y, fitted, tolerated=residual + margin**2)
    recommended, advice = _advise(n, x, peak)
    return UslFit(alpha, beta, gamma, peak, recommended, " ".join([advice, *assumptions]), tuple(assumptions))


def _speedup(n: np.ndarray, alpha: Any, beta: Any) -> np.ndarray:
    return n / np.maximum(1 + alpha * (n - 1) + beta * n * (n - 1), 1e-12)


def _points(
    concurrency: ArrayLike, throughput_per_s: ArrayLike | None, job_s: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    if (throughput_per_s is None) == (job_s is None):
        raise InputError("Give either throughput_per_s or job_s.")
    try:
        n, measured = np.array([concurrency, throughput_per_s if job_s is None else job_s], float).reshape(
            2, -1
        )
    except (TypeError, ValueError):
        raise InputError(
            "Give two lists of numbers of the same length: one measurement per concurrency."
        ) from None
    if len(n) > MAX_POINTS:
        raise InputError(f"Over the limit of {MAX_POINTS:,} points. Average them by concurrency first.")
    if len(np.unique(n)) < 2:
        raise InputError("One concurrency cannot show how throughput scales. Measure at two or more.")
    possible = (n > 0) & (n < 1e9) & (measured < 1e30) & (measured >= 0 if job_s is None else measured > 0)
    if not (possible.all() and measured.any()):
        raise InputError("Concurrencies and measurements should be finite numbers above 0.")
    return n, measured if job_s is None else n / measured


def _least_squares(n: np.ndarray, y: np.ndarray, with_beta: bool) -> np.ndarray:
    """Alpha, beta and gamma. Gamma enters linearly, so only the other two are searched."""
    from scipy.optimize import least_squares

    units = np.array([1 / max(n.max(), 1), with_beta / n.max() ** 2])

    def residuals(scaled: np.ndarray) -> np.ndarray:
        return _residuals(_speedup(n, *(scaled * units)), y)

    bounds = ([0, 0], [1 / units[0], np.inf])
    starts = ([0.1, 0.1], [0.5 / units[0], 1.0], [0.1, 10.0])
    tries = [
        least_squares(residuals, start, bounds=bounds, xtol=1e-14, ftol=1e-14, gtol=1e-14) for start in starts
    ]
    best = min(tries, key=lambda result: result.cost).x
    alpha, beta = np.where(best < 1e-5, 0, best) * units  # the search nears a bound but never lands on it
    shape = _speedup(n, alpha, beta)
    return np.array([alpha, beta, shape @ y / (shape @ shape)])


def _residuals(shapes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The misfit of each curve (along the last axis) under its own best gamma."""
    return shapes * (shapes @ y / np.sum(shapes**2, axis=-1))[..., None] - y


def _sensitivity(n: np.ndarray, fitted: np.ndarray, with_beta: bool) -> np.ndarray:
    """Standard errors of the coefficients per unit of noise, from the curve's slopes."""
    shape = _speedup(n, *fitted[:2])
    by_alpha = -fitted[2] * shape**2 * (n - 1) / n
    slopes = np.column_stack([by_alpha, by_alpha * n, shape])[:, [True, with_beta, True]]
    sizes = np.linalg.norm(slopes, axis=0)
    errors = np.linalg.norm(np.linalg.pinv(slopes / sizes), axis=1) / sizes
    return errors if with_beta else np.insert(errors, 1, math.inf)


def _peak(n: np.ndarray, y: np.ndarray, fitted: np.ndarray, tolerated: float) -> Interval:
    """The interval holds every peak that some curve can have while fitting nearly as well as the best."""
    alpha, beta, _ = fitted
    best = max(math.sqrt((1 - alpha) / beta), min(n.min(), 1)) if beta else math.inf
    alphas = np.concatenate([[0, alpha], np.geomspace(1e-4, 1, 100), alpha * np.linspace(0.5, 1.5, 51)])
    alphas = alphas.clip(0, 1)[:, None]
    plausible = [
        float(peak)
        for peak in [*np.geomspace(min(n.min(), 1), 30 * n.max(), 300), math.inf]
        if np.sum(_residuals(_speedup(n, alphas, (1 - alphas) / peak**2), y) ** 2, axis=1).min() <= tolerated
    ]
    return Interval(float(best), min([best, *plausible]), max([best, *plausible]))


def _advise(n: np.ndarray, x: np.ndarray, peak: Interval) -> tuple[float, str]:
    levels, level_of = np.unique(n, return_inverse=True)
    means = np.bincount(level_of, x) / np.bincount(level_of)
    best, least, most = means.max(), levels[0], levels[-1]
    if means.min() >= (1 - FLAT) * best and most >= 1.5 * least:
        return float(least), (
            f"Throughput is flat at {_figure(means.mean())}/s from {_figure(least)} to {_figure(most)}: "
            "something serialises the work, and more concurrency adds only latency. "
            f"Use {_figure(least)}, and look for the lock, connection, core or limit that the jobs share."
        )

    pick = int(np.argmax(means >= ENOUGH * best))
    recommended, top = float(levels[pick]), f"{_figure(best)}/s at {_figure(levels[means.argmax()])}"
    if recommended > (ceiling := max(np.round(peak.value), least)):
        recommended = float(ceiling)
        use = f"Use {_figure(ceiling)}, and measure there: the best seen, {top}, lies past the fitted peak."
    elif recommended == most:
        use = f"Use at most {_figure(most)}, the most measured: throughput was still rising there."
    else:
        share = means[pick] / best
        use = f"Use {_figure(recommended)}: it already gives {share:.0%} of the best throughput seen ({top})."
    return recommended, f"{use} {_about_peak(peak, most, fell=means[-1] < (1 - FLAT) * best)}"


def _about_peak(peak: Interval, most: float, fell: bool) -> str:
    beyond = f"Measure again before going past {_figure(most)}."
    if peak.value > 2 * most:
        return f"Throughput was lower at {_figure(most)}." if fell else f"The data show no peak. {beyond}"
    high = "no peak at all" if math.isinf(peak.high) else _figure(peak.high)
    uncertain = " and uncertain" if peak.value > most or peak.high > 1.5 * peak.low else ""
    span = f"{LEVEL:.0%} interval: {_figure(peak.low)} to {high}"
    where = f"The fitted peak is near {peak.value:,.0f}{uncertain} ({span})."
    if peak.value > most:
        return f"{where} It lies outside the data. {beyond}"
    return f"{where} Past it, more concurrency does less."


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
