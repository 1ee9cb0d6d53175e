"""A sample on its way through the steps that shrink it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim import simulate
from workerplan.scenario import Deployment, Scenario
from workerplan.scenario.distributions import Floats

CATCHING_UP = 1.5
"""Arrivals come in clumps, so for moments a fleet works this many times as fast as they come."""
MOST_STRETCHES = 2000
TRIAL_REPLICATIONS = range(5)


@dataclass(frozen=True)
class Sample:
    """What a real run is to be, and how it differs from what it stands for."""

    scenario: Scenario
    deployment: Deployment
    seconds: float
    """About how long it should take."""
    limit_s: float = math.inf
    """When the run is cut off."""
    speedup: float = 1.0
    pieces: float = 1.0
    """Into how many jobs each one with a large family was divided."""
    endless: bool = False
    """Whether the load that it stands for never stops."""
    notes: tuple[str, ...] = ()

    def changed(self, scenario: Scenario, *notes: str, **others: Any) -> "Sample":
        """The sample after one more step."""
        return replace(self, scenario=scenario, notes=(*self.notes, *notes), **others)

    @cached_property
    def prepared(self) -> PreparedScenario:
        """Its scenario's arithmetic."""
        return PreparedScenario(self.scenario)

    @cached_property
    def expected_s(self) -> float | None:
        """How long the simulator says that it usually takes. None for jobs that are not yet measured."""
        if not self.scenario.job:
            return None
        return float(np.median(simulate(self.scenario, self.deployment, 0, TRIAL_REPLICATIONS).ended_s))

    @cached_property
    def peak_rates(self) -> Floats:
        """The most jobs of each class that start per second, if no rate limit holds them back."""
        return np.sum([self._peak_rates_of(fleet) for fleet in self.deployment], axis=0)

    def _peak_rates_of(self, fleet: str) -> Floats:
        work = self.prepared.work
        own = self.prepared.fleet_mask(fleet)
        mix = work.mix * own
        if not mix.any():
            return mix
        ceilings = [each for each in self.prepared.ceilings(self.deployment) if each.limit is None]
        load = max((ceiling.load(mix) for ceiling in ceilings), default=0.0)
        rates = mix / max(load, 1e-12)
        in_batches = work.one_off_jobs + sum(work.family(batch.job) for batch in work.batches)
        if in_batches @ own:
            return rates
        return np.minimum(rates, CATCHING_UP * self._peak_arrivals_per_s() * work.family(None))

    def _peak_arrivals_per_s(self) -> float:
        work = self.prepared.work
        stretches = min(MOST_STRETCHES, max(len(work.profile), math.ceil(work.duration_s / self.seconds)))
        edges = np.linspace(0, work.duration_s, stretches + 1)
        return float(np.diff(work.stream_by(edges)).max() / edges[1])
