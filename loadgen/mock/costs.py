"""What one call spends of a downstream's limits, and what it holds until its answer ends."""

import random
from typing import NamedTuple, cast

from workerplan.models.limiters import NO_COSTS, Costs
from workerplan.scenario import Amount, Step


class Charge(NamedTuple):
    """Both are in the order of the downstream's meters."""

    costs: Costs = NO_COSTS
    reserved: Costs = NO_COSTS

    @property
    def total(self) -> float:
        """The `cost` of a row of `calls.csv`. A call that has no cost counts as 1."""
        return sum(self.costs) or 1.0


def draw_charge(step: Step, meters: list[str], rng: random.Random, factor: float = 1.0) -> Charge:
    """One call of a step, by a job that multiplies its costs by `factor`."""
    if not meters:
        return Charge()
    costs = list(NO_COSTS)
    reserved = list(NO_COSTS)
    for place, meter in enumerate(meters):
        share = rng.random()
        costs[place] = _quantile(step.cost_of(meter), share) * factor
        reserved[place] = costs[place]
        if meter in step.reserves:
            reserved[place] = _quantile(step.reserves[meter], share)
    return Charge(cast(Costs, tuple(costs)), cast(Costs, tuple(reserved)))


def _quantile(amount: Amount, share: float) -> float:
    if not amount.scv:
        return amount.average
    return float(amount.quantile(share))
