"""The most work that each resource can sustain, whatever the others do.

A ceiling is a capacity per second, and what one job of each class uses of it. So the load on it is a product:

    ceiling.per_job @ jobs_per_s_of_each_class / ceiling.per_s
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workerplan.models.contention import slowdown
from workerplan.models.job_needs import JobNeeds
from workerplan.models.limiters import largest_cost
from workerplan.models.pacing import pace_words
from workerplan.scenario import Deployment, FleetSpec, Limit
from workerplan.scenario.distributions import Floats

Kind = Literal["slots", "cpu", "pace", "cap", "connections", "contention", "limit"]


@dataclass(frozen=True, eq=False)
class Ceiling:
    """One resource's capacity, and what jobs use of it."""

    key: str
    """Its key in a prediction's `utilisation`, such as `cpu`, `bulk.slots` or `api.limits.0`."""
    kind: Kind
    resource: str
    """What a prediction calls it as a bottleneck: a downstream's name, `slots`, `cpu`, `pace` or `cap`."""
    label: str
    """Its name in a sentence."""
    per_s: float
    """Its capacity, in its own units per second. For slots, that is the number of slots."""
    per_job: Floats
    """The units that one job of each class uses."""
    mix: Floats
    """Each class's part of all jobs."""
    at_once: float = 0.0
    """The units that a full bucket or a fresh window lets through at time zero."""
    fleet: str | None = None
    """The fleet that it belongs to. None for what all fleets share."""
    limit: Limit | None = None
    setting: str | None = None
    """The scenario's key that sets it, where one does."""
    grows_with_instances: bool = False

    @property
    def jobs_per_s(self) -> float:
        """The most jobs of the scenario's mix that it can sustain."""
        return self.per_s / max(float(self.per_job @ self.mix), 1e-300)

    @property
    def head_start(self) -> float:
        """The jobs of the scenario's mix that it lets through at time zero."""
        return self.at_once / max(float(self.per_job @ self.mix), 1e-300)

    @property
    def rejects(self) -> bool:
        """Whether it is a limit that turns calls away. Every other ceiling makes jobs wait."""
        return self.limit is not None and self.limit.excess == "reject"

    @property
    def is_per_tenant(self) -> bool:
        """Whether each tenant has one of its own. `per_job` is then what the mean job uses of the largest tenant's."""
        return self.key == "tenants.max_running" or (self.limit is not None and self.limit.per == "tenant")

    @property
    def period_s(self) -> float:
        """How long a rate limit remembers: its window, or the time that its bucket takes to fill."""
        if self.kind != "limit" or self.limit is None or self.limit.rate is None:
            return 0.0
        if self.limit.is_window:
            return self.limit.rate.period_s
        return self.limit.capacity() / self.per_s

    def load(self, jobs_per_s: Floats) -> float:
        """The share of it that these rates of each class would use."""
        return float(self.per_job @ jobs_per_s) / self.per_s

    def earliest_s(self, jobs: Floats) -> float:
        """The soonest that this many jobs of each class can be through. Under a window, this is a staircase."""
        beyond = max(0.0, float(self.per_job @ jobs) - self.at_once)
        if self.kind == "limit" and self.limit and self.limit.is_window:
            return math.ceil(beyond / (self.per_s * self.period_s) - 1e-9) * self.period_s
        return beyond / self.per_s


def shared_ceilings(prepared: JobNeeds) -> list[Ceiling]:
    """Those that no number of instances can raise."""
    ceilings = [*_limits(prepared), *_contention(prepared), *_caps(prepared), *_connections(prepared, None)]
    return [ceiling for ceiling in ceilings if ceiling.per_job.any()]


def fleet_ceilings(prepared: JobNeeds, deployment: Deployment) -> list[Ceiling]:
    """Those that depend on the deployment. Its pools take the place of the server's connections."""
    ceilings = [*_connections(prepared, deployment)]
    for name, fleet in prepared.fleets.items():
        ceilings += _workers(prepared, fleet, *deployment[name])
    return [ceiling for ceiling in ceilings if ceiling.per_job.any()]


def peak_in_flight(contention: float, coherency: float) -> float:
    """The calls in flight at which a downstream with some `coherency` does the most work."""
    return max(1.0, math.sqrt(max(0.0, 1 - contention) / coherency))


def _limits(prepared: JobNeeds) -> Iterator[Ceiling]:
    scenario = prepared.scenario
    for name, downstream in scenario.downstream.items():
        for index, limit in enumerate(downstream.limits):
            part = prepared.largest_tenant_share if limit.per == "tenant" else 1.0
            capacity = limit.capacity(largest_cost(scenario, name, limit) * prepared.work.most_job_cost)
            key = f"{name}.limits.{index}"
            label = f"{name}'s limit of {limit}"
            yield Ceiling(
                key=key,
                kind="limit",
                resource=name,
                label=label,
                per_s=limit.per_s if limit.rate else capacity,
                per_job=part * np.array([demand.spends(name, limit) for demand in prepared.demands]),
                mix=prepared.work.mix,
                at_once=capacity * (1 - limit.spent) if limit.rate else 0.0,
                limit=limit,
                setting=f"downstream.{key}",
            )


def _contention(prepared: JobNeeds) -> Iterator[Ceiling]:
    for name, downstream in prepared.scenario.downstream.items():
        if downstream.coherency:
            in_flight = peak_in_flight(downstream.contention, downstream.coherency)
            per_s = in_flight / slowdown(in_flight, downstream.contention, downstream.coherency)
        elif downstream.contention:
            per_s = max(1.0, 1 / downstream.contention)
        else:
            continue
        per_job = np.array([demand.in_flight_s[name] for demand in prepared.demands], dtype=float)
        label = f"{name}'s slowing under load"
        yield Ceiling(f"{name}.contention", "contention", name, label, per_s, per_job, prepared.work.mix)


def _caps(prepared: JobNeeds) -> Iterator[Ceiling]:
    scenario = prepared.scenario
    mix = prepared.work.mix
    for name, job in scenario.job.items():
        if job.max_running:
            label = f"the cap of {job.max_running:,} on running {name} jobs"
            per_job = prepared.slot_s * prepared.mask([name])
            key = f"job.{name}.max_running"
            yield Ceiling(key, "cap", "cap", label, job.max_running, per_job, mix, setting=key)
    if scenario.tenants and (most := scenario.tenants.max_running):
        label = f"the cap of {most:,} on each tenant's running jobs"
        per_job = prepared.slot_s * prepared.largest_tenant_share
        key = "tenants.max_running"
        yield Ceiling(key, "cap", "cap", label, most, per_job, mix, setting=key)


def _connections(prepared: JobNeeds, deployment: Deployment | None) -> Iterator[Ceiling]:
    for name, downstream in prepared.scenario.downstream.items():
        per_job = np.array([demand.connection_s[name] for demand in prepared.demands], dtype=float)
        connections = downstream.usable_connections or math.inf
        setting = f"downstream.{name}.connections"
        if deployment is not None:
            if not downstream.pool:
                continue
            callers = [fleet for fleet in deployment if per_job @ prepared.fleet_mask(fleet)]
            in_pools = downstream.pool * sum(deployment[fleet].instances for fleet in callers)
            if in_pools < connections:
                connections = in_pools
                setting = f"downstream.{name}.pool"
        if connections < math.inf:
            label = f"{name}'s {connections:,} connections" if connections > 1 else f"{name}'s one connection"
            if setting.endswith(".pool"):
                label += " in pools" if connections > 1 else " in a pool"
            key = f"{name}.connections"
            yield Ceiling(
                key,
                "connections",
                name,
                label,
                connections,
                per_job,
                prepared.work.mix,
                setting=setting,
                grows_with_instances=setting.endswith(".pool"),
            )


def _workers(prepared: JobNeeds, fleet: FleetSpec, instances: int, concurrency: int) -> Iterator[Ceiling]:
    mix = prepared.work.mix
    own = prepared.fleet_mask(fleet.name)
    prefix = f"{fleet.name}." if fleet.table else ""
    whose = f"the {fleet.name} fleet's" if fleet.table else "the fleet's"
    slots = instances * concurrency
    label = f"{whose} {slots:,} slots" if slots > 1 else f"{whose} one slot"
    if fleet.worker.autoscale:
        label = f"{whose} slots (up to {slots:,})"
    yield Ceiling(
        f"{prefix}slots",
        "slots",
        "slots",
        label,
        slots,
        prepared.slot_s * own,
        mix,
        fleet=fleet.name,
        grows_with_instances=True,
    )
    if fleet.has_instances:
        cores = instances * usable_cores(prepared, fleet, concurrency)
        label = f"{whose} CPU ({'up to ' * bool(fleet.worker.autoscale)}{cores:.3g} vCPU usable)"
        yield Ceiling(
            f"{prefix}cpu",
            "cpu",
            "cpu",
            label,
            cores,
            prepared.cpu_s * own,
            mix,
            fleet=fleet.name,
            grows_with_instances=True,
        )
    for pacer in prepared.pacers[fleet.name]:
        key = f"{prefix}pace"
        if len(prepared.pacers[fleet.name]) > 1:
            key += f".{pacer.classes[0]}"
        label = f"the pace of {pace_words(pacer.rate, pacer.per)}"
        if key != "pace":
            label += f" for {pacer.classes[0] if len(pacer.classes) == 1 else fleet.name}"
        per_job = prepared.mask(pacer.classes)
        yield Ceiling(
            key,
            "pace",
            "pace",
            label,
            pacer.per_s(instances),
            per_job,
            mix,
            fleet=fleet.name,
            setting=pacer.key,
            grows_with_instances=pacer.per == "instance",
        )


def shares_cores(prepared: JobNeeds, fleet: FleetSpec) -> bool:
    """Whether most of a fleet's CPU time is in steps so long that they share the cores, and do not take turns."""
    slice_s = fleet.runtime.cpu_slice or math.inf
    in_long_steps = in_all_steps = 0.0
    for name in fleet.jobs:
        for step in prepared.scenario.job[name].steps:
            if step.cpu:
                work = prepared.shares[name] * step.cpu.average
                in_all_steps += work
                in_long_steps += work * (step.cpu.average > slice_s)
    return in_long_steps > in_all_steps / 2


def usable_cores(prepared: JobNeeds, fleet: FleetSpec, concurrency: int) -> float:
    """The cores of one busy instance, less what is lost to handing them over."""
    if fleet.runtime.switch_loss and concurrency > fleet.cores and shares_cores(prepared, fleet):
        return fleet.cores * (1 - fleet.runtime.switch_loss)
    return fleet.cores
