"""`run.toml` for a real run: all that is known of it apart from its rows."""

from collections.abc import Mapping
from typing import Any

from loadgen.context import RunContext
from loadgen.instances.health import Health, usable_cpus
from loadgen.instances.instance import Instance
from loadgen.instances.lifecycle import Instances
from loadgen.runtimes.backend import Backend
from workerplan.runs.info import InstanceLife, RunEvent, RunInfo
from workerplan.version import __version__


def describe(
    run: RunContext, backend_of: Mapping[str, Backend], instances: Instances, health: Health, notes: list[str]
) -> RunInfo:
    """The run as it stands now. The order's `info` outranks what is found here, and its notes come first."""
    order = run.order
    lived = [instance for instance in instances.all if instance.started_at is not None]
    keys = {
        "source": "mock",
        "latency_replayed": True,
        "time_zero": run.clock.time_zero,
        "jobs": len(run.recorder.jobs),
        "machine_cpu": health.machine_cpu,
        "stolen": health.stolen,
        "saturated": bool(health.complaints),
        "seed": order.seed,
        "version": __version__,
        "events": _events(lived),
        "lives": [_life(instance) for instance in lived],
        "replica_counts": instances.replica_counts,
        **_fleets(run, backend_of),
        **order.info,
        "notes": list(dict.fromkeys([*order.info.get("notes", []), *notes])),
    }
    return RunInfo.checked(keys, "info")


def _fleets(run: RunContext, backend_of: Mapping[str, Backend]) -> dict[str, Any]:
    """One fleet is described by the run's own keys, and several under `fleets`."""
    fleets = {}
    for name, spec in run.scenario.fleets.items():
        fleet = run.order.deployment[name]
        fleets[name] = {
            "instances": fleet.instances,
            "concurrency": fleet.concurrency,
            "runtime": spec.worker.runtime,
            "cores": float(backend_of[name].cores(spec, len(usable_cpus()))),
        }
    if len(fleets) == 1:
        return next(iter(fleets.values()))
    return {"fleets": fleets}


def _events(lived: list[Instance]) -> list[RunEvent]:
    """The moments at which attempts can have been cut off."""
    events = []
    for instance in lived:
        if instance.sigkill_at:
            events.append(RunEvent(kind="kill", time=instance.sigkill_at, instance=instance.name))
        elif instance.exited_at:
            events.append(RunEvent(kind="exit", time=instance.exited_at, instance=instance.name))
    return sorted(events, key=lambda event: event.time or 0.0)


def _life(instance: Instance) -> InstanceLife:
    return InstanceLife(
        instance=instance.name,
        fleet=instance.recorded_fleet,
        started_at=instance.started_at,
        sigterm_at=instance.sigterm_at,
        sigkill_at=instance.sigkill_at,
        exited_at=instance.exited_at,
    )
