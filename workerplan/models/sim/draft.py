"""The engine's tables while they are being laid out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workerplan.models.horizon import Horizon
from workerplan.models.lifecycle import records_needed
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.records import Array, Link
from workerplan.models.sim.tables import Quantiles
from workerplan.scenario import Deployment, Event


class Draft:
    """It starts with no tables. Each `lay_out` function adds its own."""

    def __init__(
        self,
        prepared: PreparedScenario,
        deployment: Deployment,
        horizon: Horizon,
        drills: Sequence[tuple[Event, ...]],
    ) -> None:
        scenario = prepared.scenario
        self.prepared = prepared
        self.deployment = deployment
        self.drills = drills
        self.horizon = horizon
        self.tenant_shares = scenario.tenants.weights() if scenario.tenants else np.ones(1)
        self.tenants = len(self.tenant_shares)
        self.accounts = len(scenario.job) + 2 * (scenario.tenants is not None)
        cases = [scenario.but(event=(*scenario.event, *drill)) for drill in drills or [()]]
        self.records = [
            max(records_needed(case, spec, deployment[name].instances) for case in cases)
            for name, spec in prepared.fleets.items()
        ]
        self.is_external = self._external_classes()
        self.groups = self._groups()
        self.quantiles = Quantiles()
        self.world: dict[str, Any] = {"first_tenant_cap": -1}
        self.tables: dict[str, Array] = {}
        """What each replication starts from."""
        self.constants: dict[str, Array] = {}
        """What no replication changes."""
        self.scratch: dict[str, tuple[np.dtype, int]] = {}
        """The type and length of each table that needs no first values. Pages that are not touched cost nothing."""
        self.links: list[Link] = []

    def _external_classes(self) -> list[bool]:
        """Whether jobs of each class come from outside, and not only from other jobs."""
        batched = {batch.job for batch in self.prepared.work.batches}
        return [bool(job.share) or name in batched for name, job in self.prepared.scenario.job.items()]

    def _groups(self) -> list[int]:
        """Times are binned for each class with a goal, and for each fleet's other outside jobs and other children."""
        jobs = self.prepared.scenario.job.items()
        keys = [
            (name * bool(job.goal), outside, self.prepared.fleet_names[name])
            for (name, job), outside in zip(jobs, self.is_external, strict=True)
        ]
        distinct = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        return [distinct[key] for key in keys]
