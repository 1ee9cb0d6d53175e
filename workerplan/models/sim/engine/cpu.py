"""An instance's cores. Short steps take turns on them; long ones share them evenly."""

from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.events import has_any, least, pop, push, schedule
from workerplan.models.sim.engine.fifo import append
from workerplan.models.sim.engine.memory import FIRST, Record
from workerplan.models.sim.engine.state import CPU_SHARE, INF, WAKE


@compiled
def _speed(fleet: Record, instance: Record) -> float:
    share = fleet.cpu_cores / instance.cores.size
    if instance.cores.size > 1:
        share *= 1 - fleet.switch_loss
    return min(1.0, share)


@compiled
def _catch_up(world: Record, fleet: Record, instance: Record) -> None:
    """All sharers advance at one speed, so one running total of work serves for them all."""
    if has_any(instance.cores):
        instance.work_done_s += (world.now - instance.work_clock) * _speed(fleet, instance)
    instance.work_clock = world.now


@compiled
def _arm_share(world: Record, fleet: Record, instance_id: int) -> None:
    instance = world.instances[instance_id]
    if has_any(instance.cores):
        at = world.now + max(0.0, least(instance.cores) - instance.work_done_s) / _speed(fleet, instance)
        if at < instance.share_alarm_at:
            instance.share_alarm_at = at
            schedule(world, at, CPU_SHARE, instance_id)


@compiled_apart
def _share(world: Record, fleet: Record, slot_id: int, demand_s: float) -> None:
    instance_id = world.slots[slot_id].instance
    instance = world.instances[instance_id]
    _catch_up(world, fleet, instance)
    push(instance.cores, instance.work_done_s + demand_s, slot_id)
    instance.busy_until = max(world.now, instance.busy_until) + demand_s / fleet.cpu_cores
    _arm_share(world, fleet, instance_id)


@compiled
def compute(world: Record, slot_id: int, demand_s: float) -> None:
    """Wake the slot when it has had `demand_s` of a core."""
    slot = world.slots[slot_id]
    instance = world.instances[slot.instance]
    fleet = world.fleets[instance.fleet]
    slot.cpu_s += demand_s
    fleet.cpu_since_reading_s += demand_s
    world.fleet_tallies[instance.fleet].cpu_s += demand_s
    ends_at = world.now + demand_s
    if fleet.cpu_contended and fleet.cpu_shared:
        _share(world, fleet, slot_id, demand_s)
        return
    if fleet.cpu_contended:
        ends_at = max(world.now, least(instance.cores)) + demand_s / fleet.cpu_speed
        pop(instance.cores)
        push(instance.cores, ends_at, FIRST)
    schedule(world, ends_at, WAKE, slot_id)


@compiled_apart
def on_share_alarm(world: Record, instance_id: int) -> None:
    """One of the steps that share the cores may have had all its time."""
    instance = world.instances[instance_id]
    fleet = world.fleets[instance.fleet]
    if world.now != instance.share_alarm_at:
        return
    instance.share_alarm_at = INF
    _catch_up(world, fleet, instance)
    rounding_s = 1e-9 + 1e-14 * world.now
    while has_any(instance.cores) and least(instance.cores) <= instance.work_done_s + rounding_s:
        append(world.slots, world.runnable, pop(instance.cores))
    _arm_share(world, fleet, instance_id)


@compiled
def next_turn_at(world: Record, slot: Record) -> float:
    """When a job that was fetched, slept or had a reply can go on. On one core it must first get that core."""
    instance = world.instances[slot.instance]
    fleet = world.fleets[instance.fleet]
    if not fleet.waits_for_core:
        return world.now
    if fleet.cpu_shared:
        # It takes the lock once to send and once to receive, and each time every sharer has a slice first,
        # unless they run out of work.
        return min(world.now + 2 * instance.cores.size * fleet.cpu_slice_s, instance.busy_until)
    return least(instance.cores)
