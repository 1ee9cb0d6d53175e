"""What a deployment can break whatever its load: memory, the host's caps, pools, and a scaler's bounds."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workerplan import words
from workerplan.models.intervals import TIME_ALLOWANCE
from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import HOUR_S
from workerplan.prediction.full_queue import highest_safe_max
from workerplan.prediction.goals import classes_behind, targets
from workerplan.prediction.misses import Miss, overload_clause
from workerplan.prediction.overlap import connections_opened
from workerplan.prediction.safe_max import SafeMax
from workerplan.prediction.stranding import strands_retries
from workerplan.scenario import Deployment, FleetSpec


def broken_rules(prepared: PreparedScenario, deployment: Deployment, cache: dict[Any, Any]) -> list[Miss]:
    """The misses that need no run of the scenario. `cache` is for deployments that differ only in their fleets."""
    misses = [*_overload(prepared, deployment), *_pools(prepared, deployment)]
    at_most = prepared.at_most(deployment)
    for name, fleet in prepared.fleets.items():
        misses += _memory(prepared, fleet, deployment[name].concurrency)
        misses += _host_cap(fleet, *at_most[name])
        if fleet.worker.autoscale:
            key = name, at_most, *(each.size for each in prepared.fleets.values()), repr(prepared.pacers)
            if key not in cache:
                cache[key] = highest_safe_max(prepared, deployment, name, at_most[name].instances)
            misses += _scaler_max(fleet, at_most[name].instances, cache[key])
            misses += _stranded_retries(prepared, fleet)
    return [replace(miss, needs_no_run=True) for miss in misses]


def too_full_for_a_pick(prepared: PreparedScenario, deployment: Deployment) -> Iterator[Miss]:
    """A peak may fill a fleet only if its jobs could wait out the model's allowance on times."""
    if prepared.work.is_flat:
        return
    scenario = prepared.scenario
    window_s = scenario.goal.window or HOUR_S
    peak = prepared.work.peak_rates(window_s) * prepared.attempts
    for ceiling in prepared.ceilings(deployment):
        load = ceiling.load(peak)
        if ceiling.kind not in ("slots", "cpu") or not 1 - TIME_ALLOWANCE < load <= 1:
            continue
        timed = {target: classes_behind(scenario, target) for target in targets(scenario) if target.is_time}
        allowed_s = max(
            min((target.limit for target, classes in timed.items() if job in classes), default=math.inf)
            for job in prepared.fleets[str(ceiling.fleet)].jobs
        )
        if (load / (1 - TIME_ALLOWANCE) - 1) * window_s > allowed_s:
            text = (
                f"the peak keeps {ceiling.label} so full that jobs {TIME_ALLOWANCE:.0%} slower would pile up"
            )
            yield Miss("busy", text, fleets=(str(ceiling.fleet),), resource=ceiling.resource)


def is_shared_pool(miss: Miss) -> bool:
    """Whether the pools of several fleets together open too many connections."""
    return miss.cause == "connections" and len(miss.fleets) > 1


def _whose(fleet: FleetSpec) -> str:
    return f"in the {fleet.name} fleet, " if fleet.table else ""


def _overload(prepared: PreparedScenario, deployment: Deployment) -> Iterator[Miss]:
    ceiling = prepared.overloaded(deployment)
    if ceiling is None:
        return
    rates = prepared.work.rates
    load = ceiling.load(rates)
    yield Miss(
        "unstable",
        overload_clause(ceiling, load, float(rates @ (ceiling.per_job > 0))),
        fleets=prepared.fleets_using(ceiling),
        resource=ceiling.resource,
        value=load,
        limit=1.0,
    )


def _memory(prepared: PreparedScenario, fleet: FleetSpec, concurrency: int) -> Iterator[Miss]:
    used = fleet.memory_used(concurrency)
    most = prepared.scenario.goal.max_memory
    if used > most + 1e-9:
        text = (
            f"{_whose(fleet)}a concurrency of {concurrency:,} fills {words.percent(used)} of an instance's memory "
            f"(goal: {words.percent(most)})"
        )
        yield Miss("memory", text, fleets=(fleet.name,), resource="memory", value=used, limit=most)


def _host_cap(fleet: FleetSpec, instances: int, concurrency: int) -> Iterator[Miss]:
    if fleet.has_instances and instances > fleet.max_instances:
        text = f"{_whose(fleet)}the host allows {words.count(fleet.max_instances, 'instance')} of this size"
        yield Miss("host", text, fleets=(fleet.name,), value=instances, limit=fleet.max_instances)
    asked = concurrency if fleet.has_instances else instances * concurrency
    cap = fleet.runtime.concurrency_cap or math.inf
    if asked > cap:
        text = f"{_whose(fleet)}{fleet.worker.runtime} allows a concurrency of at most {cap:,}"
        yield Miss("host", text, fleets=(fleet.name,), value=asked, limit=cap)


def _pools(prepared: PreparedScenario, deployment: Deployment) -> Iterator[Miss]:
    for name, downstream in prepared.scenario.downstream.items():
        usable = downstream.usable_connections
        if not (downstream.pool and usable):
            continue
        at_peak = connections_opened(prepared, deployment, name)
        opened = sum(at_peak.values())
        if opened <= usable:
            continue
        at_rest = sum(connections_opened(prepared, deployment, name, at_rest=True).values())
        when = " during a deploy" if at_rest <= usable else ""
        text = f"pools can open {opened:,} connections to {name}{when} (allowed: {usable:,})"
        yield Miss("connections", text, fleets=tuple(at_peak), resource=name, value=opened, limit=usable)


def _scaler_max(fleet: FleetSpec, stated: int, safe: SafeMax | None) -> Iterator[Miss]:
    if safe is None or stated <= safe.instances or safe.kind == "pool":  # pools have a rule of their own
        return
    allowed = f"the highest safe max is {safe.instances:,}"
    if safe.instances == 0:
        allowed = "even one instance could, at this concurrency"
    text = (
        f"{_whose(fleet)}a full queue at the scaler's max of {stated:,} could break {safe.label} ({allowed})"
    )
    yield Miss("max", text, fleets=(fleet.name,), resource=safe.resource, value=stated, limit=safe.instances)


def _stranded_retries(prepared: PreparedScenario, fleet: FleetSpec) -> Iterator[Miss]:
    if strands_retries(prepared, fleet):
        text = f"{_whose(fleet)}retries that fall due at zero instances wait until a new job wakes the fleet"
        yield Miss("stuck", text, fleets=(fleet.name,))
