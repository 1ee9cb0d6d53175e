"""Refusing a size or a setting that a host or a platform does not sell.

This runs before a prediction and not on loading, so that a saved file still opens after its host has changed its offer.
"""

import math
from collections.abc import Iterator

from workerplan import words
from workerplan.scenario.fleets import FleetSpec
from workerplan.scenario.offers import shortfall, size_for, sizes_sold
from workerplan.scenario.scenario import Scenario
from workerplan.scenario.units import write_duration

NEAREST = 3

# Each key of [runtime] that a platform caps, and the key that holds the cap.
_RUNTIME_CAPS = {
    "job_timeout": "max_job_timeout",
    "expires_after": "max_expires_after",
    "visibility_timeout": "max_visibility_timeout",
}
# A step that overruns is retried, so a rare overrun does no harm.
_STEP_QUANTILE = 0.9


def check(scenario: Scenario) -> None:
    """Refuse a scenario that asks for a size or a setting that its host or platform does not sell."""
    for fleet in scenario.fleets.values():
        for key, problem in (*_size(fleet), *_grace(fleet), *_timeouts(fleet), *_steps(scenario, fleet)):
            raise scenario.error(key, problem)


def _size(fleet: FleetSpec) -> Iterator[tuple[str, str]]:
    worker = fleet.worker
    sold = sizes_sold(worker, fleet.host)
    stated = sorted(worker.model_fields_set & {"cpus", "memory"})
    if not (fleet.has_instances and sold and stated) or size_for(worker, fleet.host):
        return
    asked = {"cpus": f"{worker.cpus:g} vCPU", "memory": words.memory(worker.memory)}
    nearest = sorted(sold, key=lambda size: (shortfall(worker, size), -size.cpus, -size.memory))[:NEAREST]
    too_few_cpus = "cpus" in stated and all(size.cpus < worker.cpus for size in sold)
    yield (
        fleet.key("worker.cpus" if too_few_cpus else f"worker.{stated[-1]}"),
        f"{worker.host or 'the host'} sells no instance with {' and '.join(asked[key] for key in stated)}. "
        f"The nearest it sells: {'; '.join(size.description for size in nearest)}",
    )


def _grace(fleet: FleetSpec) -> Iterator[tuple[str, str]]:
    host = fleet.host
    if host.max_grace is None or host.grace <= host.max_grace or not fleet.has_instances:
        return
    yield (
        fleet.key("host.grace"),
        f"{fleet.worker.host or 'the host'} allows at most {host.max_grace:g} s, not {host.grace:g} s, and then "
        "kills the jobs that are still running. Shorten the grace, or raise "
        f"{fleet.key('host.max_grace')} if your account allows more",
    )


def _timeouts(fleet: FleetSpec) -> Iterator[tuple[str, str]]:
    for key, cap_key in _RUNTIME_CAPS.items():
        cap = getattr(fleet.runtime, cap_key)
        if cap is not None and (getattr(fleet.runtime, key) or math.inf) > cap:
            yield (
                fleet.key(f"runtime.{key}"),
                f"{fleet.worker.runtime} allows at most {write_duration(cap)}. Shorten it, or raise "
                f"{fleet.key(f'runtime.{cap_key}')} if your account allows more",
            )


def _steps(scenario: Scenario, fleet: FleetSpec) -> Iterator[tuple[str, str]]:
    cap = fleet.runtime.max_step
    if cap is None:
        return
    for name in fleet.jobs:
        for index, step in enumerate(scenario.job[name].steps):
            if step.time and (long_s := float(step.time.quantile(_STEP_QUANTILE))) > cap:
                yield (
                    f"job.{name}.steps.{index}",
                    f"it can take {words.duration(long_s)}, and {fleet.worker.runtime} ends a step after "
                    f"{cap:g} s. Split the step, or raise {fleet.key('runtime.max_step')} if it only sleeps",
                )
