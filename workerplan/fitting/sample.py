"""The attempts of one class, with their calls, and the making of steps from columns of them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import FittedDistribution, fit_distribution, rounded, standard_error
from workerplan.fitting.timeline import Array
from workerplan.scenario import Amount, Step

NEGLIGIBLE = 0.01  # of an attempt's time: less than this gets no step of its own


@dataclass(frozen=True, eq=False)
class Sample:
    attempts: pd.DataFrame
    calls: pd.DataFrame  # those that succeeded or timed out, in order; `row` counts `attempts` from 0
    source: Literal["mock", "production"]
    rng: np.random.Generator

    def where(self, chosen: Array) -> "Sample":
        calls = self.calls[chosen[self.calls.row]]
        return replace(
            self,
            attempts=self.attempts[chosen].reset_index(drop=True),
            calls=calls.assign(row=(np.cumsum(chosen) - 1)[calls.row]).reset_index(drop=True),
        )

    @property
    def weights(self) -> Array:
        return self.attempts.weight.to_numpy()

    def per_attempt(self, calls: pd.DataFrame, column: str | None = None) -> Array:
        """For each attempt, the count of these calls, or the sum of one of their columns."""
        return np.bincount(calls.row, calls[column] if column else None, len(self.attempts)).astype(float)

    def mean(self, values: Any) -> float:
        return float(np.average(values, weights=self.weights))

    def variance(self, values: Any) -> float:
        return self.mean((values - self.mean(values)) ** 2)

    @property
    def work(self) -> Array:
        """Each attempt's demand, as if its calls ran in turn."""
        return (self.attempts.cpu + self.attempts.wait).to_numpy() + self.per_attempt(self.calls, "latency")

    def own_step(self, key: str, values: Array) -> "Drafted":
        """A `cpu` or `wait` step, from its time in each attempt."""
        whole = self.weights > 0
        attempt_s = self.mean((self.attempts.end - self.attempts.start) * self.attempts.speedup)
        fitted = fit_distribution(values[whole], self.weights[whole], least_spread=NEGLIGIBLE * attempt_s)
        error = standard_error(values[whole], self.rng, self.weights[whole])
        return Drafted(step(self.source, error, **{key: fitted.chosen}), {key: fitted})

    def call_step(self, calls: pd.DataFrame, times: float, times_error: float = 0.0) -> "Drafted":
        """A step from calls to one downstream. An attempt's calls may be alike, so are resampled together."""
        weights, latency = calls.weight.to_numpy(), calls.latency.to_numpy()
        fits = {"latency": fit_distribution(latency, weights)}
        if (costs := calls[calls.cost.notna()]).cost.ne(1).any():
            fits["cost"] = fit_distribution(costs.cost.to_numpy(), costs.weight.to_numpy(), Amount)
        groups = pd.factorize(calls.row)[0] if calls.row.min() >= 0 else np.arange(len(calls))
        totals, counts = np.bincount(groups, latency * weights), np.bincount(groups, weights)
        doubt = calls.doubt.sum() / max(latency.sum(), 1e-12)
        error = math.hypot(standard_error(totals, self.rng, counts=counts), times_error, doubt)
        keys: dict[str, Any] = {key: fitted.chosen for key, fitted in fits.items()}
        if (times := rounded(times)) != 1:
            keys["times"] = min(times, 50_000)
        return Drafted(step(self.source, error, call=str(calls.downstream.iloc[0]), **keys), fits)


@dataclass
class Drafted:
    """A step, and the fits behind its keys."""

    step: Step
    fits: dict[str, FittedDistribution] = field(default_factory=dict)


def step(source: str, error: float, **keys: Any) -> Step:
    return Step(**keys, **uncertain(error)).but(source=source)


def uncertain(error: float) -> dict[str, Any]:
    """The `uncertainty` key, unless it would be nothing."""
    return {"uncertainty": min(rounded(error, 2), 1.0)} if error >= 5e-4 else {}
