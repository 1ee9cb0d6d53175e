"""The engine's records for classes of job: their steps, queues, pacing gates and caps."""

from typing import Any, NamedTuple

from workerplan.models.limiters import meters_of, pacer_for
from workerplan.models.sim.draft import Draft
from workerplan.models.sim.engine import state
from workerplan.models.sim.records import EMPTY_FIFO, columns_of, joined, stack, table
from workerplan.scenario import Step
from workerplan.scenario.references import MAX_METERS


class _Gate(NamedTuple):
    first: int = -1
    per_instance: bool = False


class _QueueKey(NamedTuple):
    """Sorted, these put each fleet's queues together, highest priority first."""

    fleet: int
    rank: int
    weight: float
    weighted_class: str
    gate: _Gate


def lay_out_jobs(layout: Draft) -> list[int]:
    """Add the tables of every class to the layout. Returns how many queues each fleet has."""
    prepared = layout.prepared
    scenario = prepared.scenario
    fleet_ids = {name: index for index, name in enumerate(prepared.fleets)}
    gates = _lay_out_gates(layout)
    keys = []
    for name, job in scenario.job.items():
        fleet = prepared.fleet_names[name]
        runtime = prepared.fleets[fleet].runtime
        # Where a paced job waits in the broker, each pacer needs a queue of its own.
        gate = _Gate() if runtime.prefetch or runtime.pace_in_worker else gates.get(name, _Gate())
        keys.append(
            _QueueKey(fleet_ids[fleet], -job.priority, job.weight or 1.0, name * bool(job.weight), gate)
        )
    queues = sorted(set(keys))
    capped = [name for name, job in scenario.job.items() if job.max_running]
    classes = []
    steps: list[dict[str, Any]] = []
    costs: list[dict[str, Any]] = []
    for (name, job), key, group in zip(scenario.job.items(), keys, layout.groups, strict=True):
        classes.append(
            {
                "first_step": len(steps),
                "end_step": len(steps) + len(job.steps),
                "fleet": key.fleet,
                "queue": queues.index(key),
                "gate": gates.get(name, _Gate()).first,
                "gate_per_instance": gates.get(name, _Gate()).per_instance,
                "cap": capped.index(name) if job.max_running else -1,
                "always_fails": job.always_fails,
                "group": group,
            }
        )
        steps += [_step(layout, step, key.fleet, costs) for step in job.steps]
    most_running = [scenario.job[name].max_running for name in capped]
    if scenario.tenants and scenario.tenants.max_running:
        layout.world["first_tenant_cap"] = len(capped)
        most_running += [scenario.tenants.max_running] * layout.tenants * (1 + len(capped))
    layout.tables |= {
        "classes": stack(state.JOB_CLASS, classes),
        "steps": stack(state.STEP, steps),
        "costs": stack(state.DRAW, costs),
        "queues": stack(state.QUEUE, [_queue(key, queues) for key in queues]),
        "caps": table(state.CAP, len(most_running), most=most_running, parked=EMPTY_FIFO),
    }
    return [sum(key.fleet == index for key in queues) for index in fleet_ids.values()]


def _lay_out_gates(layout: Draft) -> dict[str, _Gate]:
    tables: list[Any] = []
    gates: dict[str, _Gate] = {}
    for spec, records in zip(layout.prepared.fleets.values(), layout.records, strict=True):
        for pacer in layout.prepared.pacers[spec.name]:
            gate = _Gate(sum(map(len, tables)), pacer.per == "instance")
            gates |= dict.fromkeys(pacer.classes, gate)
            limiter = columns_of(pacer_for(pacer.rate, spec.runtime.pace_window), "log")
            count = records if gate.per_instance else 1
            tables.append(table(state.GATE_ROW, count, limiter=limiter, waiting=EMPTY_FIFO))
    layout.tables["gates"] = joined(state.GATE_ROW, tables)
    return gates


def _queue(key: _QueueKey, queues: list[_QueueKey]) -> dict[str, Any]:
    return {
        "priority": -key.rank,
        "weight": key.weight,
        "pooled_with": next(index for index, other in enumerate(queues) if other[:-1] == key[:-1]),
        "gate": key.gate.first,
        "gate_per_instance": key.gate.per_instance,
        "front": EMPTY_FIFO,
        "back": EMPTY_FIFO,
    }


def _step(layout: Draft, step: Step, fleet_id: int, costs: list[dict[str, Any]]) -> dict[str, Any]:
    scenario = layout.prepared.scenario
    downstreams = list(scenario.downstream)
    draw = layout.quantiles.draw
    row = {"time": draw(step.time), "count": draw(step.count), "parallel": step.parallel, "hold": step.hold}
    if step.cpu:
        return row | {"action": state.CPU}
    if step.wait:
        return row | {"action": state.WAIT}
    if step.enqueue is not None:
        return row | {"action": state.ENQUEUE, "target": list(scenario.job).index(step.enqueue)}
    if step.call is None:
        return row | {"action": state.RELEASE, "target": downstreams.index(str(step.release))}
    meters = meters_of(scenario, step.call)
    unused = [draw(None)] * (MAX_METERS - len(meters))
    first_cost = len(costs)
    costs += [draw(step.cost_of(meter)) for meter in meters] + unused
    costs += [draw(step.reserves.get(meter), otherwise=-1.0) for meter in meters] + unused
    return row | {
        "action": state.CALL,
        "target": downstreams.index(step.call),
        "tally": fleet_id * len(downstreams) + downstreams.index(step.call),
        "first_cost": first_cost,
        "reserves": bool(step.reserves),
    }
