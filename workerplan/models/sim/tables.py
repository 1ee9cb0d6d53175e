"""Distributions as the tables of quantiles that the engine draws from (see `engine.rng`)."""

from functools import lru_cache

import numpy as np

from workerplan.models.sim.engine.rng import BINS, BODY_BINS, LEVELS
from workerplan.scenario import Distribution
from workerplan.scenario.distributions import Floats


class Quantiles:
    """Collects the tables of one scenario, end to end."""

    def __init__(self) -> None:
        self._starts: dict[Distribution, int] = {}

    def draw(self, distribution: Distribution | None, otherwise: float = 0.0) -> dict[str, float]:
        """The engine's record of a distribution: where its table starts (-1 for a constant), and its mean."""
        if distribution is None:
            return {"table": -1, "scale": otherwise}
        if distribution.scv == 0:
            return {"table": -1, "scale": distribution.average}
        start = self._starts.setdefault(distribution, len(self._starts) * LEVELS * (BINS + 1))
        return {"table": start, "scale": distribution.average}

    def values(self) -> Floats:
        """All the tables."""
        return np.concatenate([np.empty(0), *map(_table, self._starts)])


@lru_cache(maxsize=512)
def _table(distribution: Distribution) -> Floats:
    """The levels of one table, scaled so that draws from it have a mean of exactly 1."""
    widths = (1 - BODY_BINS / BINS) ** np.arange(LEVELS)[:, None]
    places = np.clip(np.arange(BINS + 1), 0.25, BINS - 0.25) / BINS
    values = distribution.quantile(1 - widths * (1 - places))
    bin_means = (values[:, 1:] + values[:, :-1]) / 2 * widths / BINS
    return values.ravel() / (bin_means[:, :BODY_BINS].sum() + bin_means[-1, BODY_BINS:].sum())
