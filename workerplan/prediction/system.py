"""A scenario that is ready to be predicted, with the arithmetic that every fleet shares."""

from dataclasses import dataclass

import numpy as np

from workerplan.models.demand import Ceiling, Demand, ceilings, demand
from workerplan.models.workload import ANY_KIND, Workload, workload
from workerplan.prediction.goals import targets
from workerplan.scenario import Fleet, Scenario, offers


@dataclass(frozen=True)
class System:
    scenario: Scenario
    work: Workload
    shares: dict[str, float]
    """Of each class, batches of a named class included."""
    per_job: Demand

    @classmethod
    def of(cls, scenario: Scenario) -> "System":
        """Refuses a scenario from which any prediction would mislead."""
        if not scenario.job:
            raise scenario.error(
                "job",
                "there are no jobs. Add a [job.NAME] table with steps, or get them from `workerplan fit`",
            )
        offers.check(scenario)
        work = workload(scenario)
        if work.jobs == 0:
            raise scenario.error("work", "there is nothing to do. Set work.backlog or work.arrivals")
        if any(t.metric == "drain_s" for t in targets(scenario)) and not (
            work.backlog or scenario.work.batches
        ):
            raise scenario.error(
                "goal.drain_within", "there is no backlog to drain. For arrivals, set wait_p95"
            )
        batches = work.batches
        job_cost = 1 + float((batches["jobs"] * (batches["cost"] - 1.0)).sum()) / work.jobs
        named = batches[batches["kind"] != ANY_KIND]
        named_shares = np.bincount(named["kind"], named["jobs"], len(scenario.job)) / work.jobs
        mixed = 1 - named_shares.sum()
        shares = {
            name: float(share * mixed + own)
            for (name, share), own in zip(scenario.shares.items(), named_shares, strict=True)
        }
        return cls(scenario, work, shares, demand(scenario, job_cost, shares))

    def ceilings(self, fleet: Fleet | None = None) -> list[Ceiling]:
        return ceilings(self.scenario, self.per_job, fleet)

    def binding(self, fleet: Fleet | None = None) -> list[Ceiling]:
        """The ceilings, less any quota so large that this work cannot use it up."""
        goes_on = self.scenario.work.arrivals is not None and self.scenario.work.duration is None
        return [ceiling for ceiling in self.ceilings(fleet) if goes_on or ceiling.head_start < self.work.jobs]

    def overloaded(self, fleet: Fleet | None = None) -> Ceiling | None:
        """The lowest ceiling that arriving jobs outrun, if there is one."""
        arriving = self.work.arriving_per_s if self.sustained else 0.0
        return next((c for c in self.binding(fleet) if c.jobs_per_s <= arriving), None)

    @property
    def sustained(self) -> bool:
        """Whether work keeps arriving, so that the queue can be unstable."""
        return self.scenario.work.arrivals is not None or any(b.every for b in self.scenario.work.batches)

    def peak_at(self, fleet: Fleet) -> float:
        """A moment of peak load: early in a backlog's drain, or the busiest stretch of arrivals."""
        work, job_s = self.work, self.per_job.slot_s
        settle_s = 5 * job_s + 1
        if work.backlog:
            slowest = min((c.jobs_per_s for c in self.binding(fleet)), default=np.inf)
            return max(1e-3, min(max(60.0, settle_s), work.backlog / slowest / 4))
        width_s = min(max(60.0, settle_s), work.duration_s)
        if len(work.batches) == 1 and len(work.profile) == 2:
            return work.duration_s / 3
        return work.busiest(width_s)[0] + (job_s / 2 if self.scenario.work.batches else width_s / 2) + 1e-3
