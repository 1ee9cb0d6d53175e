"""The accounts, shops or customers that jobs belong to."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from workerplan.scenario.distributions import Floats
from workerplan.scenario.table import Table
from workerplan.scenario.units import Count, Positive, Share

MAX_TENANTS = 100_000


class Tenants(Table):
    """The customers that the jobs are for. Each job has one tenant, which its child jobs inherit."""

    shares: Annotated[tuple[Positive, ...], Field(max_length=MAX_TENANTS)] = ()
    """Each tenant's share of the jobs, relative to the others."""
    count: Annotated[Count, Field(ge=1, le=MAX_TENANTS)] | None = None
    """In place of `shares`, the number of tenants."""
    largest: Share | None = None
    """With `count`, the largest tenant's share of the jobs. The others share the rest equally."""
    max_running: Annotated[Count, Field(ge=1)] | None = None
    """The most jobs of one tenant that run at once, over all fleets. A blocked job holds no slot. Blocked jobs start
    in order, whatever their priority."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.shares) == (self.count is not None):
            raise ValueError("give either shares or count")
        if self.largest is not None and self.count is None:
            raise ValueError("largest goes with count. With shares, remove it")
        if self.largest is not None and self.count and self.largest * self.count < 1 - 1e-9:
            raise ValueError(f"the largest of {self.count:,} tenants has at least 1/{self.count} of the jobs")
        return self

    def weights(self) -> Floats:
        """Each tenant's share of the jobs. They add up to 1."""
        weights = np.array(self.shares) if self.shares else np.ones(self.count or 1)
        if self.largest is not None and len(weights) > 1:
            weights *= (1 - self.largest) / (len(weights) - 1)
            weights[0] = self.largest
        return weights / weights.sum()
