"""The attempts of one class, with their calls, and the making of steps from columns of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import (
    FittedDistribution,
    fit_distribution,
    rescaled,
    rounded,
    standard_error,
    uncertain,
)
from workerplan.fitting.intervals import Array
from workerplan.scenario import Amount, Step
from workerplan.scenario.jobs import MAX_CALLS

NEGLIGIBLE = 0.01  # of an attempt's time: less than this gets no step of its own


def least_s(key: str, attempt_s: float) -> float:
    """The least `cpu` or `wait` in all that is worth a step. Any CPU is, since cores run out."""
    if key == "cpu":
        return 1e-6
    return NEGLIGIBLE / 20 * attempt_s


@dataclass(frozen=True)
class FittedStep:
    """A step, and the fits behind its keys."""

    step: Step
    fits: Mapping[str, FittedDistribution] = field(default_factory=dict)

    def but(self, **values: object) -> "FittedStep":
        """The same, with other values in the step."""
        return replace(self, step=self.step.but(**values))

    def with_time_scaled(self, factor: float) -> "FittedStep":
        """The same, with its time multiplied. That time is then no longer a fit of any data."""
        key = next(key for key in ("cpu", "wait", "latency") if getattr(self.step, key))
        fits = {name: fitted for name, fitted in self.fits.items() if name != key}
        return FittedStep(self.step.but(**{key: rescaled(getattr(self.step, key), factor)}), fits)


@dataclass(frozen=True, eq=False)
class Sample:
    """Attempts at full scale, from one run or several."""

    attempts: pd.DataFrame
    """With `took_s`, `cpu`, `wait` and `weight`, which is 0 unless the attempt is whole."""
    calls: pd.DataFrame
    """Those that succeeded or timed out, in order. `row` counts `attempts` from 0."""
    source: Literal["mock", "production"]
    rng: np.random.Generator

    def where(self, chosen: Array) -> "Sample":
        """Some of the attempts, with their calls."""
        calls = self.calls[chosen[self.calls.row]]
        return replace(
            self,
            attempts=self.attempts[chosen].reset_index(drop=True),
            calls=calls.assign(row=(np.cumsum(chosen) - 1)[calls.row]).reset_index(drop=True),
        )

    @property
    def weights(self) -> Array:
        """How much each attempt counts."""
        return self.attempts.weight.to_numpy()

    @property
    def size(self) -> int:
        """The number of whole attempts."""
        return int((self.weights > 0).sum())

    def per_attempt(self, calls: pd.DataFrame, column: str | None = None) -> Array:
        """For each attempt, the count of these calls, or the sum of one of their columns."""
        return np.bincount(calls.row, calls.get(column), len(self.attempts)).astype(float)

    def mean(self, values: Any) -> float:
        """The weighted mean of a value for each attempt."""
        return float(np.average(values, weights=self.weights))

    def variance(self, values: Any) -> float:
        """The weighted variance of a value for each attempt."""
        return self.mean((values - self.mean(values)) ** 2)

    @property
    def work(self) -> Array:
        """Each attempt's demand, as if its calls ran in turn."""
        return (self.attempts.cpu + self.attempts.wait).to_numpy() + self.per_attempt(self.calls, "latency")

    def own_step(self, key: str, values: Array) -> FittedStep:
        """A `cpu` or `wait` step, from its time in each attempt."""
        whole = self.weights > 0
        least_spread = NEGLIGIBLE * self.mean(self.attempts.took_s)
        fitted = fit_distribution(values[whole], self.weights[whole], least_spread=least_spread)
        return self._step({key: fitted}, standard_error(values[whole], self.rng, self.weights[whole]))

    def call_step(self, calls: pd.DataFrame, times: float, times_error: float = 0.0) -> FittedStep:
        """A step from calls to one downstream. An attempt's calls may be alike, so are resampled together."""
        weights = calls.weight.to_numpy()
        latency = calls.latency.to_numpy()
        fits = {"latency": fit_distribution(latency, weights)}
        costed = calls[calls.cost.notna()]
        if costed.cost.ne(1).any():
            fits["cost"] = fit_distribution(costed.cost.to_numpy(), costed.weight.to_numpy(), Amount)
        groups = np.arange(len(calls))
        if calls.row.min() >= 0:
            groups = pd.factorize(calls.row)[0]
        latency_error = standard_error(
            np.bincount(groups, latency * weights), self.rng, counts=np.bincount(groups, weights)
        )
        service_error = calls.latency_error.sum() / max(latency.sum(), 1e-12)
        keys: dict[str, Any] = {"call": str(calls.downstream.iloc[0])}
        if rounded(times) != 1:
            keys["times"] = min(rounded(times), MAX_CALLS)
        return self._step(fits, math.hypot(latency_error, times_error, service_error), **keys)

    def _step(self, fits: dict[str, FittedDistribution], error: float, **keys: Any) -> FittedStep:
        keys |= {key: fitted.chosen for key, fitted in fits.items()}
        return FittedStep(Step(**keys, **uncertain(error), source=self.source), fits)
