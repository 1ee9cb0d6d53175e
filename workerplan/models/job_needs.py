"""When a scenario's jobs come, and what each class of them needs."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from workerplan.models.backoff import mean_delays_s
from workerplan.models.demand import Demand, counts_of, demand_of, durations_of, mixed, with_timeouts
from workerplan.models.pacing import Pacer, pacers
from workerplan.models.workload import Workload, workload
from workerplan.scenario import FleetSpec, Job, Scenario
from workerplan.scenario.distributions import Floats

DURATIONS_DRAWN = 2000
GENERATIONS = 20
"""How far a sample follows jobs that enqueue jobs."""


class JobNeeds:
    """Arrays by class are in the order of the scenario's classes."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario

    @cached_property
    def fleets(self) -> dict[str, FleetSpec]:
        """Each fleet, by name."""
        return self.scenario.fleets

    @cached_property
    def work(self) -> Workload:
        """When jobs arrive."""
        return workload(self.scenario)

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each class's part of all jobs, batches and children included."""
        return dict(zip(self.scenario.job, self.work.mix.tolist(), strict=True))

    @cached_property
    def fleet_names(self) -> dict[str, str]:
        """The fleet of each class."""
        return {job: name for name, fleet in self.fleets.items() for job in fleet.jobs}

    @property
    def scaled_fleets(self) -> list[str]:
        """The names of the fleets that have an autoscaler."""
        return [name for name, fleet in self.fleets.items() if fleet.worker.autoscale]

    @cached_property
    def demands(self) -> list[Demand]:
        """What one job of each class asks for."""
        demands = []
        kept = [name for name, each in self.scenario.downstream.items() if each.keeps_abandoned_calls]
        for name, job in self.scenario.job.items():
            fleet = self.fleets[self.fleet_names[name]]
            timed = with_timeouts(job, self.scenario.downstream, fleet.runtime.job_timeout)
            demands.append(demand_of(job, timed, fleet.worker.overhead, self.work.job_cost, kept))
        return demands

    @cached_property
    def timed_jobs(self) -> dict[str, Job]:
        """Each class, with its calls cut short by their clients' timeouts."""
        return {name: with_timeouts(job, self.scenario.downstream) for name, job in self.scenario.job.items()}

    @cached_property
    def per_job(self) -> Demand:
        """What the mean job asks for."""
        return mixed(self.demands, self.work.mix)

    def per_job_of(self, fleet: str) -> Demand:
        """What the mean job of one fleet asks for."""
        return mixed(self.demands, self.work.mix * self.fleet_mask(fleet))

    @cached_property
    def slot_s(self) -> Floats:
        """The slot time of a job of each class."""
        return np.array([demand.slot_s for demand in self.demands], dtype=float)

    @cached_property
    def cpu_s(self) -> Floats:
        """The CPU time of a job of each class."""
        return np.array([demand.cpu_s for demand in self.demands], dtype=float)

    @cached_property
    def attempts(self) -> Floats:
        """The attempts of a job of each class, counting the retries that `always_fails` and each `error_rate` bring."""
        attempts = []
        for name, job in self.scenario.job.items():
            succeeds = 1.0
            for step in job.steps:
                if downstream := self.scenario.downstream.get(step.call or ""):
                    tries = 1 + len(mean_delays_s(downstream.retry))
                    succeeds *= (1 - downstream.error_rate**tries) ** step.times
            most = 1 + len(mean_delays_s(self.fleets[self.fleet_names[name]].retry))
            by_chance = (1 - (1 - succeeds) ** most) / succeeds if succeeds > 1e-9 else most
            attempts.append(job.always_fails * most + (1 - job.always_fails) * by_chance)
        return np.array(attempts)

    @cached_property
    def class_durations(self) -> Floats:
        """For each class (rows), a sample of how long its jobs take with nothing in their way."""
        return np.array([durations_of(job, DURATIONS_DRAWN) for job in self.timed_jobs.values()])

    @cached_property
    def finish_durations(self) -> Floats:
        """The same, until all the jobs that each one enqueues have ended too."""
        rng = np.random.default_rng(1)
        names = list(self.timed_jobs)
        enqueues = []
        for parent, job in enumerate(self.timed_jobs.values()):
            for place, step in enumerate(job.steps):
                if step.enqueue:
                    before_s = durations_of(job.but(steps=job.steps[:place]), DURATIONS_DRAWN)
                    counts = counts_of(step, DURATIONS_DRAWN, rng)
                    slowest = rng.random(DURATIONS_DRAWN) ** (1 / counts.clip(1))
                    enqueues.append((parent, names.index(step.enqueue), before_s, slowest, counts >= 1))
        ends = self.class_durations.copy()
        for _ in range(GENERATIONS):
            for parent, child, before_s, slowest, has_children in enqueues:
                last_s = before_s + np.quantile(ends[child], slowest)
                ends[parent] = np.maximum(ends[parent], last_s * has_children)
        return ends

    def least_finish_p95_s(self, classes: Iterable[str]) -> float:
        """The p95 time to finish of these classes' jobs with nothing in their way, in any window.

        A window may hold only the usual mix, or only one batch, so it is the least of those.
        """
        usual = np.array(list(self.scenario.shares.values()))
        own = self.mask(classes)
        p95s = []
        for source in self.scenario.work.sources:
            shares = own * (self.mask([source]) if source else usual)
            if shares.any():
                weights = np.repeat(shares, DURATIONS_DRAWN)
                p95s.append(
                    np.quantile(self.finish_durations.ravel(), 0.95, weights=weights, method="inverted_cdf")
                )
        return float(min(p95s, default=0.0))

    @cached_property
    def time_beyond(self) -> tuple[Floats, Floats]:
        """Some lengths of time, and the mean time by which a job of each class (columns) outlasts each (rows)."""
        durations = self.class_durations
        lengths = np.geomspace(1e-3, max(2e-3, durations.max()), 60)
        return lengths, np.array([np.maximum(0.0, durations - length).mean(axis=1) for length in lengths])

    def durations(self, fleet: str | None = None) -> Floats:
        """The same for the mix of one fleet or of all, each class in proportion to its share."""
        mix = self.work.mix if fleet is None else self.work.mix * self.fleet_mask(fleet)
        sizes = np.ceil(DURATIONS_DRAWN * mix / max(mix.sum(), 1e-300)).astype(int)
        samples = [row[:size] for row, size in zip(self.class_durations, sizes, strict=True)]
        return np.concatenate(samples) if sizes.any() else np.zeros(1)

    @cached_property
    def pacers(self) -> dict[str, list[Pacer]]:
        """Each fleet's pacers."""
        return {name: pacers(self.scenario, fleet, self.work) for name, fleet in self.fleets.items()}

    @cached_property
    def largest_tenant_share(self) -> float:
        """The largest tenant's part of all jobs."""
        return float(self.scenario.tenants.weights().max()) if self.scenario.tenants else 1.0

    def longest_in_burst_s(self, job: str) -> float:
        """The time that one step of a class's longest job in a backlog or a batch passes, in one run of twenty."""
        place = self.work.class_names.index(job)
        jobs = max((float(burst.jobs[place]) for burst in self.work.bursts), default=0.0)
        longest_s = 0.0
        for step in self.scenario.job[job].steps:
            if step.time and jobs * step.times >= 1:
                step_s = float(step.time.quantile(0.95 ** (1 / (jobs * step.times))))
                timeout_s = step.call and self.scenario.downstream[step.call].timeout
                longest_s = max(longest_s, min(step_s, timeout_s or step_s))
        return min(longest_s, self.fleets[self.fleet_names[job]].runtime.job_timeout or longest_s)

    def mask(self, classes: Iterable[str]) -> Floats:
        """One for each of these classes, and zero for the others."""
        wanted = set(classes)
        return np.array([name in wanted for name in self.scenario.job], dtype=float)

    def fleet_mask(self, fleet: str) -> Floats:
        """One for each class that a fleet runs."""
        return self.mask(self.fleets[fleet].jobs)
