"""Choosing a distribution for a sample.

Drain time depends on the mean and waits on the variance. So every candidate has exactly the sample's mean,
and one is accepted only if both its shape and its spread agree with the data. Otherwise the data speak for
themselves, as the means of slices that get thinner toward the tail.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from workerplan.fitting.intervals import Array
from workerplan.scenario import Distribution, Seconds, Time

D = TypeVar("D", bound=Distribution)

MAX_KEPT = 5000  # values kept for choosing a shape and for plotting; the mean uses all
RESAMPLES = 300
CONSTANT_CV = 0.02
SLIVER_S = 1e-4  # a step this short on average has no shape worth keeping
ENOUGH_TO_TEST = 8
EQUAL_SLICES = 20
SLICE_EDGES = np.array([*range(0, 90, 10), 85, 90, 93, 96, 98, 99, 99.5, 99.8, 99.9, 99.97, 99.99, 100]) / 100


@dataclass(frozen=True)
class Candidate:
    """One family, as near to the data as it can be."""

    family: str
    distribution: Distribution
    ks: float
    """The Kolmogorov-Smirnov distance from the data."""
    aic: float | None
    """None for a family that has no density."""


@dataclass(frozen=True, eq=False)
class FittedDistribution:
    """A sample, the distribution chosen for it, and those that were tried."""

    data: Array
    """Sorted. Evenly spaced order statistics, when there are more than `MAX_KEPT`."""
    samples: int
    chosen: Distribution
    candidates: tuple[Candidate, ...]

    @property
    def family(self) -> str:
        """The chosen family's name."""
        return self.chosen.shape()[0]

    @property
    def ks(self) -> float:
        """The chosen distribution's distance from the data."""
        return next(candidate.ks for candidate in self.candidates if candidate.family == self.family)

    def times(self, factor: float) -> "FittedDistribution":
        """The same fit, of data that are all multiplied."""
        candidates = tuple(replace(c, distribution=rescaled(c.distribution, factor)) for c in self.candidates)
        return replace(
            self, data=self.data * factor, chosen=rescaled(self.chosen, factor), candidates=candidates
        )


def rounded(value: float, digits: int = 4) -> float:
    """The value to a few significant digits."""
    return float(f"{value:.{digits}g}")


def seconds(value: float, digits: int = 4) -> Seconds:
    """A duration, in few enough digits to read."""
    return Seconds(round(rounded(value, digits), 9))


def uncertain(error: float) -> dict[str, Any]:
    """The `uncertainty` key for a relative standard error, unless it would be nothing."""
    if error < 5e-4:
        return {}
    return {"uncertainty": min(rounded(error, 2), 1.0)}


def rescaled(distribution: D, factor: float) -> D:
    """The same shape with every value multiplied, in few enough digits to read."""
    scaled = distribution.times(factor)

    def tidy(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(tidy, value))
        return type(value)(rounded(value))

    return scaled.but(**{key: tidy(value) for key, value in scaled if isinstance(value, float | tuple)})


def standard_error(
    values: Array, rng: np.random.Generator, weights: Array | None = None, counts: Array | None = None
) -> float:
    """The bootstrap's relative standard error of a mean, or of sum(values) / sum(counts).

    A large sample is resampled in part, and the error scaled by the root of the sizes.
    """
    size = len(values)
    if weights is None:
        weights = np.ones(size)
    top = values * weights
    bottom = weights
    if counts is not None:
        bottom = counts * weights
    if not top.any():
        return 0.0
    if size < 3:
        return 1 / math.sqrt(size)  # as if exponential
    deviations = (top - bottom * top.sum() / bottom.sum()) / top.mean()
    drawn = min(size, 2000)
    means = deviations[rng.integers(size, size=(RESAMPLES, drawn))].mean(axis=1)
    # The last factor is Student's: a spread taken from few values is itself uncertain.
    return float(means.std() * math.sqrt(drawn / (size - 1)) * (1 + 1 / size))


def fit_distribution(
    values: Array, weights: Array | None = None, kind: type[Distribution] = Time, least_spread: float = 0.0
) -> FittedDistribution:
    """Values whose standard deviation is within `least_spread` are a constant."""
    if weights is None:
        weights = np.ones(len(values))
    order = np.argsort(values)
    values = values[order].clip(0)
    weights = weights[order]
    shares = np.append(0.0, np.cumsum(weights)) / weights.sum()
    totals = np.append(0.0, np.cumsum(values * weights)) / weights.sum()
    mean = float(totals[-1])
    cv = math.sqrt(np.average((values - mean) ** 2, weights=weights)) / max(mean, 1e-300)
    kept = min(len(values), MAX_KEPT)
    data = values[np.searchsorted(shares[1:], (np.arange(kept) + 0.5) / kept)]

    def make(family: str, **keys: Any) -> Distribution:
        return _tidy(kind, family, keys)

    if cv < CONSTANT_CV or cv * mean <= least_spread or (kind is Time and mean < SLIVER_S):
        chosen = make("constant", mean=mean)
        return FittedDistribution(data, len(values), chosen, (_step_candidate(chosen, data),))

    candidates = [
        Candidate(family, make(family, **keys), _ks(law.cdf(data)), _aic(law, data, len(keys)))
        for family, keys, law in _families(data, mean, cv)
    ]
    empirical = _step_candidate(make("empirical", **_slices(shares, totals)), data)
    acceptable = [candidate for candidate in candidates if _agrees(candidate, data, cv)]
    best = min(acceptable, key=lambda candidate: candidate.aic or 0.0, default=empirical)
    return FittedDistribution(data, len(values), best.distribution, (*candidates, empirical))


def _tidy(kind: type[Distribution], family: str, keys: dict[str, Any]) -> Distribution:
    write = rounded
    if kind is Time:
        write = seconds
    for key in keys.keys() & {"mean", "min", "max"}:
        keys[key] = write(keys[key])
    if "quantiles" in keys:
        keys["quantiles"] = tuple(map(write, keys["quantiles"]))
    return kind.model_validate({"distribution": family, **keys})


def _slices(shares: Array, totals: Array) -> dict[str, Any]:
    """The keys of an empirical distribution, from the running sums of a sorted sample's weights and values."""
    count = len(shares) - 1
    if count <= EQUAL_SLICES:
        return {"quantiles": np.diff(np.interp(np.linspace(0, 1, count + 1), shares, totals)) * count}
    edges = np.append(SLICE_EDGES[1 - 1 / count >= SLICE_EDGES], 1.0)
    means = np.diff(np.interp(edges, shares, totals)) / np.diff(edges)
    distinct, slice_of = np.unique([rounded(mean) for mean in means.clip(0)], return_inverse=True)
    percents = 100 * np.bincount(slice_of, np.diff(edges))
    return {"quantiles": distinct, "weights": tuple(percents.round(2).tolist())}


def _families(data: Array, mean: float, cv: float) -> list[tuple[str, dict[str, float], Any]]:
    """Each family with the given mean, and its likeliest spread."""
    from scipy import stats

    logs = np.log(data.clip(mean * 1e-4) / mean)
    sigma = math.sqrt(2 * (math.sqrt(1 + np.mean(logs**2)) - 1)) or cv
    sigma = min(sigma, 2.7)
    gap = max(float(np.mean(np.exp(logs) - 1 - logs)), 1e-6)
    shape = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)  # Minka's approximation
    half = min(mean, max(data[-1] - mean, mean - data[0]) * (1 + 1 / len(data)))
    return [
        (
            "lognormal",
            {"mean": mean, "cv": rounded(math.sqrt(math.expm1(sigma**2)), 3)},
            stats.lognorm(sigma, scale=mean * math.exp(-(sigma**2) / 2)),
        ),
        ("gamma", {"mean": mean, "cv": rounded(shape**-0.5, 3)}, stats.gamma(shape, scale=mean / shape)),
        ("exponential", {"mean": mean}, stats.expon(scale=mean)),
        ("uniform", {"min": mean - half, "max": mean + half}, stats.uniform(mean - half, 2 * half)),
    ]


def _aic(law: Any, data: Array, parameters: int) -> float:
    return float(2 * parameters - 2 * law.logpdf(data.clip(data.mean() * 1e-4)).sum())


def _ks(cdf: Array) -> float:
    return float(np.abs(cdf - (np.arange(len(cdf)) + 0.5) / len(cdf)).max() + 0.5 / len(cdf))


def _step_candidate(distribution: Distribution, data: Array) -> Candidate:
    """A distribution of a few values. Data within rounding of one count as equal to it."""
    points, reached = distribution.steps()
    slack = 1 + 3 * CONSTANT_CV
    if distribution.quantiles:
        slack = 1.0005
    above = np.searchsorted(data, points / slack, "left") / len(data) - np.append(0.0, reached[:-1])
    below = reached - np.searchsorted(data, points * slack, "right") / len(data)
    return Candidate(distribution.shape()[0], distribution, float(max(above.max(), below.max(), 0)), None)


def _agrees(candidate: Candidate, data: Array, cv: float) -> bool:
    if len(data) < ENOUGH_TO_TEST:
        return candidate.family == "lognormal"
    squares = (data / data.mean()) ** 2
    noise = 2 * squares.std() / math.sqrt(len(data))
    spread_agrees = abs(candidate.distribution.scv - cv**2) <= max(noise, 0.05 * (1 + cv**2))
    return spread_agrees and candidate.ks <= max(1.36 / math.sqrt(len(data)), 0.03)
