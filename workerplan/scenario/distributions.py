"""How long something takes, or how much it costs: a constant or a distribution.

Every shape is reduced to its quantile function. The simulator tabulates that function and the real workers
draw from it, so both see the same distribution.
"""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import Annotated, Any, Generic, Literal, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from workerplan.scenario.table import Table, Word
from workerplan.scenario.units import Duration, Number, Positive, Seconds

Floats = NDArray[np.float64]
V = TypeVar("V", bound=float)

_inverse_normal = np.vectorize(NormalDist().inv_cdf, otypes=[float])
LARGEST_GRID = 4096
_Z = {"p90": 1.2815515655446004, "p95": 1.6448536269514722, "p99": 2.3263478740408408}
_FORMS = (
    'Give a plain value; median with p90, p95, p99 or sigma; mean with distribution = "exponential"; '
    "mean with cv; min with max; or quantiles"
)


@lru_cache(maxsize=64)
def _normal_on_grid(shares: bytes) -> Floats:
    values: Floats = _inverse_normal(np.frombuffer(shares))
    return values


def _normal_quantile(shares: Floats) -> Floats:
    """A search asks for the same few grids of shares hundreds of times, so those are remembered."""
    remembered = _normal_on_grid if 1 < shares.size <= LARGEST_GRID else _normal_on_grid.__wrapped__
    return remembered(shares.tobytes()).reshape(shares.shape)


class Distribution(Table, Generic[V]):
    """A time, a count or a cost can vary.

    A plain value, such as `"120ms"`, is a constant. A table, such as `{ median = "120ms", p95 = "270ms" }`, is a
    distribution.
    """

    distribution: (
        Annotated[Literal["constant", "exponential", "lognormal", "gamma", "uniform", "empirical"], Word]
        | None
    ) = None
    """The family of the distribution. The other keys usually imply it: `mean` alone is exponential, and `mean`
    with `cv` is lognormal."""
    mean: V | None = None
    """The mean."""
    median: V | None = None
    """The median of a lognormal. Give it with one of `p90`, `p95`, `p99`, `sigma` and `mean`."""
    p90: V | None = None
    """The 90th percentile."""
    p95: V | None = None
    """The 95th percentile."""
    p99: V | None = None
    """The 99th percentile."""
    sigma: Annotated[Number, Field(le=4)] | None = None
    """The standard deviation of the logarithm."""
    cv: Annotated[Number, Field(le=50)] | None = None
    """The coefficient of variation (standard deviation ÷ mean), for a lognormal or a gamma."""
    min: V | None = None
    """The least value of a uniform."""
    max: V | None = None
    """The greatest value of a uniform."""
    quantiles: Annotated[tuple[V, ...], Field(min_length=1, max_length=10_000)] | None = None
    """A list of values to draw from, such as measured times. They are equally likely, unless `weights` is given."""
    weights: Annotated[tuple[Positive, ...], Field(max_length=10_000)] | None = None
    """How likely each of `quantiles` is, relative to the others."""

    @classmethod
    def constant(cls, value: float) -> Self:
        """A value that never varies, in base units."""
        keys: dict[str, Any] = {"distribution": "constant", "mean": value}
        return cast(Self, cls.model_construct(**keys))

    @classmethod
    def _expand(cls, value: object) -> object:
        return {"distribution": "constant", "mean": value}

    @model_serializer(mode="wrap")
    def _write(self, write: SerializerFunctionWrapHandler) -> Any:
        data = write(self)
        return data["mean"] if self.distribution == "constant" else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.shape()
        return self

    def shape(self) -> tuple[str, float, float]:
        """The family, its mean, and its one other parameter (sigma, cv or half-width)."""
        given = {
            key: value for key, value in vars(self).items() if value is not None and key != "distribution"
        }
        keys, family = set(given), self.distribution
        if keys - {"weights"} == {"quantiles"} and family in (None, "empirical"):
            if len(given.get("weights", given["quantiles"])) != len(given["quantiles"]):
                raise ValueError("give one weight for each of the quantiles")
            return "empirical", float(np.average(given["quantiles"], weights=self.weights)), 0.0
        if keys == {"min", "max"} and family in (None, "uniform"):
            if given["max"] < given["min"]:
                raise ValueError("max is below min")
            return "uniform", (given["min"] + given["max"]) / 2, (given["max"] - given["min"]) / 2
        if keys == {"mean"} and family in (None, "constant", "exponential"):
            return family or "exponential", given["mean"], 0.0
        if keys == {"mean", "cv"} and family == "gamma":
            return "gamma" if given["cv"] > 1e-4 else "constant", given["mean"], given["cv"]
        if len(keys) != 2 or family not in (None, "lognormal"):
            raise ValueError(f"these keys do not describe a distribution. {_FORMS}")
        sigma = _lognormal_sigma(given)
        return (
            "lognormal",
            given["mean"] if "mean" in given else given["median"] * math.exp(sigma**2 / 2),
            sigma,
        )

    @property
    def average(self) -> float:
        """The mean."""
        return float(self.shape()[1])

    @property
    def scv(self) -> float:
        """The variance over the squared mean."""
        family, mean, spread = self.shape()
        if family == "constant" or mean == 0:
            return 0.0
        if family == "empirical":
            return float(np.average((np.array(self.quantiles) / mean - 1) ** 2, weights=self.weights))
        if family == "lognormal":
            return math.expm1(spread**2)
        return {"exponential": 1.0, "gamma": spread**2, "uniform": (spread / mean) ** 2 / 3}[family]

    def quantile(self, share: ArrayLike) -> Floats:
        """The values below which `share` of all draws fall."""
        u = np.clip(np.asarray(share, dtype=float), 1e-12, 1 - 1e-12)
        family, mean, spread = self.shape()
        if family == "lognormal":
            return mean * np.exp(spread * _normal_quantile(u) - spread**2 / 2)
        if family == "exponential":
            return -mean * np.log1p(-u)
        if family == "gamma":
            from scipy.special import gammaincinv

            return mean * spread**2 * gammaincinv(spread**-2, u)
        if family == "empirical":
            values, reached = self.steps()
            return values[np.searchsorted(reached[:-1], u, "right")]
        return mean + (2 * u - 1) * (spread if family == "uniform" else 0.0)

    def steps(self) -> tuple[Floats, Floats]:
        """The values of a constant or of `quantiles` in order, and the share of all draws up to each."""
        values = np.array(self.quantiles or [self.average], dtype=float)
        order = np.argsort(values)
        reached = np.cumsum(np.array(self.weights or np.ones(len(values)))[order])
        return values[order], reached / reached[-1]

    def at_most(self, limit: float | None) -> Self:
        """The distribution with every larger value cut down to `limit`, as a timeout cuts a time."""
        if limit is None or self.quantile(1.0) <= limit:
            return self
        values, reached = self.steps()
        if not self.quantiles:
            reached = np.append(np.linspace(0, 0.9, 181)[1:-1], 1 - np.geomspace(0.1, 1e-12, 400))
            values = self.quantile(reached - np.diff(reached, prepend=0.0) / 2)
        weights = np.diff(reached, prepend=0.0)
        unset = dict.fromkeys(type(self).model_fields)
        return self.but(**unset | {"quantiles": tuple(np.minimum(values, limit)), "weights": tuple(weights)})

    def sample(self, rng: np.random.Generator, size: int) -> Floats:
        """Independent random draws."""
        return self.quantile(rng.random(size))

    def times(self, factor: float) -> Self:
        """The same shape with every value multiplied."""

        def scale(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(scale, value))
            return (Seconds if isinstance(value, Seconds) else float)(value * factor)

        shape_keys = {"distribution", "sigma", "cv", "weights"}
        return self.but(**{k: scale(v) for k, v in self if v is not None and k not in shape_keys})


def _lognormal_sigma(given: dict[str, float]) -> float:
    anchor = "median" if "median" in given else "mean"
    other = next(key for key in given if key != anchor)
    if anchor not in given or other not in ("sigma", "cv", "mean", *_Z):
        raise ValueError(f"these keys do not describe a distribution. {_FORMS}")
    if other in ("sigma", "cv"):
        return given["sigma"] if other == "sigma" else math.sqrt(math.log1p(given["cv"] ** 2))
    if not 0 < given[anchor] <= given[other]:
        raise ValueError(f"{anchor} must be above zero, and {other} at least as large")
    gap = math.log(given[other] / given[anchor])
    if anchor == "median":
        sigma = math.sqrt(2 * gap) if other == "mean" else gap / _Z[other]
    elif 2 * gap > _Z[other] ** 2:
        raise ValueError(f"no lognormal has a {other} this far above its mean. Give the median instead")
    else:
        sigma = _Z[other] - math.sqrt(_Z[other] ** 2 - 2 * gap)
    if sigma > 4:
        raise ValueError(f"{other} is too far above {anchor}. Check their units")
    return sigma


class Time(Distribution[Duration]):
    """A duration that may vary."""


class Amount(Distribution[Number]):
    """A cost that may vary."""
