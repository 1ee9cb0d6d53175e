"""A scenario with the arithmetic that all its deployments share, worked out once."""

import math
from collections.abc import Iterable
from functools import cached_property

from workerplan.models.ceilings import Ceiling, fleet_ceilings, shared_ceilings
from workerplan.models.job_needs import JobNeeds
from workerplan.models.workload import Burst
from workerplan.scenario import Deployment, Fleet, Scenario

_SAME_JOBS = (
    "work",
    "shares",
    "demands",
    "timed_jobs",
    "per_job",
    "slot_s",
    "cpu_s",
    "attempts",
    "class_durations",
    "finish_durations",
    "time_beyond",
    "largest_tenant_share",
    "shared_ceilings",
    "parts",
    "efficiencies",
)


class PreparedScenario(JobNeeds):
    """It adds the ceilings, and what runs have shown."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self.parts: dict[tuple[str, ...], PreparedScenario] = {}
        """The arithmetic of some of its fleets alone, kept by `prediction.parts`."""
        self.efficiencies: dict[tuple[str, float, int, bool], float] = {}
        """By fleet, cores, concurrency and whether it stalls, kept by `prediction.saturation`."""

    def with_settings(self, scenario: Scenario) -> "PreparedScenario":
        """For a scenario with the same work, jobs and downstreams. Sizes, paces, scalers and events may differ."""
        other = PreparedScenario(scenario)
        vars(other).update({name: getattr(self, name) for name in _SAME_JOBS})
        return other

    def without_scalers(self, names: Iterable[str] | None = None) -> "PreparedScenario":
        """The same arithmetic, with these fleets or all at a fixed count. Its `scenario` still has the scalers."""
        other = self.with_settings(self.scenario)
        other.fleets = self.fleets | {
            name: self.fleets[name].without_scaler() for name in names or self.fleets
        }
        return other

    def fleets_using(self, ceiling: Ceiling) -> tuple[str, ...]:
        """The fleets whose jobs use a ceiling."""
        return tuple(name for name in self.fleets if ceiling.per_job @ self.fleet_mask(name))

    def one_instance_per_s(self, fleet: str, concurrency: int, cores: float = math.inf) -> float:
        """The jobs that one instance runs with a full queue, as far as its slots, its pools and `cores` allow."""
        demand = self.per_job_of(fleet)
        needs = [(concurrency, demand.slot_s), (cores, demand.cpu_s)]
        needs += [
            (each.pool or 0, demand.connection_s[name]) for name, each in self.scenario.downstream.items()
        ]
        return min(has / max(job_s, 1e-9) for has, job_s in needs if has)

    def used_by(self, burst: Burst, ceiling: Ceiling) -> float:
        """What a burst uses of a ceiling. One tenant's batch falls wholly on that tenant's own."""
        share = self.largest_tenant_share if burst.tenant and ceiling.is_per_tenant else 1.0
        return float(ceiling.per_job @ burst.jobs) / share

    def tenant_factor(self, ceiling: Ceiling) -> float:
        """How many times the largest tenant's usual load one tenant's own limit can get while a queue is full.

        One parent's children, or one tenant's batch, sit together in the queue, and so take every slot.
        """
        if ceiling.limit is None or ceiling.limit.per != "tenant":
            return 1.0
        together = [burst.jobs for burst in self.work.bursts if burst.tenant]
        together += [
            float(step.count.quantile(0.99)) * self.work.family(step.enqueue)
            for _, step in self.scenario.enqueues()
        ]
        factor = 1 / self.largest_tenant_share
        if any(
            factor * float(ceiling.per_job @ jobs) > (ceiling.at_once or ceiling.per_s) for jobs in together
        ):
            return factor
        return 1.0

    def at_most(self, deployment: Deployment) -> Deployment:
        """The deployment with each autoscaled fleet at its maximum."""
        fleets = dict(deployment)
        for name, fleet in self.fleets.items():
            if fleet.worker.autoscale and fleet.worker.autoscale.max:
                fleets[name] = Fleet(fleet.worker.autoscale.max, deployment[name].concurrency)
        return Deployment(fleets)

    @cached_property
    def shared_ceilings(self) -> list[Ceiling]:
        """The ceilings that no fleet can raise."""
        return shared_ceilings(self)

    def has_bursts(self, fleet: str) -> bool:
        """Whether a backlog or a batch brings jobs to a fleet."""
        return any(burst.jobs @ self.fleet_mask(fleet) for burst in self.work.bursts)

    def ceilings(self, deployment: Deployment | None = None) -> list[Ceiling]:
        """Every ceiling, lowest first. Without a deployment, only those that no fleet can raise."""
        by_key = {ceiling.key: ceiling for ceiling in self.shared_ceilings}
        if deployment is not None:
            by_key |= {ceiling.key: ceiling for ceiling in fleet_ceilings(self, self.at_most(deployment))}
        return sorted(by_key.values(), key=lambda ceiling: ceiling.jobs_per_s)

    def reachable(self, deployment: Deployment | None = None) -> list[Ceiling]:
        """The ceilings, less any quota so large that this work cannot use it up."""
        return [ceiling for ceiling in self.ceilings(deployment) if ceiling.head_start < self.work.jobs]

    def overloaded(self, deployment: Deployment | None = None) -> Ceiling | None:
        """The ceiling that recurring work outruns by most. One that no fleet can raise comes first."""
        loads = {ceiling: ceiling.load(self.work.rates) for ceiling in self.reachable(deployment)}
        worst = max(loads, key=loads.__getitem__, default=None)
        if worst is None or loads[worst] < 1 - 1e-9 or not self.scenario.work.recurs:
            return None
        return (deployment and self.overloaded()) or worst
