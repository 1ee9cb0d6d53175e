"""An instance's cores. Short steps take turns on them; long ones share them evenly."""

from workerplan.models.sim.engine.events import has_any, least, pop, push, schedule
from workerplan.models.sim.engine.lines import join
from workerplan.models.sim.engine.memory import FIRST, Record, compiled
from workerplan.models.sim.engine.state import CPU_SHARE, GONE, INF, WAKE


@compiled
def _speed(w: Record, instance: Record) -> float:
    share = w.cpu_cores / instance.cores.size
    return min(1.0, share * (1 - w.switch_loss) if instance.cores.size > 1 else share)


@compiled
def _catch_up(w: Record, instance: Record) -> None:
    """All sharers advance at one speed, so one running total of work serves for them all."""
    if has_any(instance.cores):
        instance.work_done_s += (w.now - instance.work_clock) * _speed(w, instance)
    instance.work_clock = w.now


@compiled
def _arm_share(w: Record, i: int) -> None:
    instance = w.instances[i]
    if has_any(instance.cores):
        at = w.now + max(0.0, least(instance.cores) - instance.work_done_s) / _speed(w, instance)
        if at < instance.share_alarm_at:
            instance.share_alarm_at = at
            schedule(w, at, CPU_SHARE, i)


@compiled
def compute(w: Record, s: int, demand_s: float) -> None:
    """Wake slot `s` when it has had `demand_s` of a core."""
    slot = w.slots[s]
    instance = w.instances[slot.instance]
    slot.cpu_s += demand_s
    w.cpu_s += demand_s
    if not w.cpu_contended:
        schedule(w, w.now + demand_s, WAKE, s)
    elif w.cpu_shared:
        _catch_up(w, instance)
        push(instance.cores, instance.work_done_s + demand_s, s)
        instance.busy_until = max(w.now, instance.busy_until) + demand_s / w.cpu_cores
        _arm_share(w, slot.instance)
    else:
        ends_at = max(w.now, least(instance.cores)) + demand_s / w.cpu_speed
        pop(instance.cores)
        push(instance.cores, ends_at, FIRST)
        schedule(w, ends_at, WAKE, s)


@compiled
def on_share_alarm(w: Record, i: int) -> None:
    instance = w.instances[i]
    if w.now != instance.share_alarm_at or instance.phase == GONE:
        return
    instance.share_alarm_at = INF
    _catch_up(w, instance)
    rounding_s = 1e-9 + 1e-14 * w.now
    while has_any(instance.cores) and least(instance.cores) <= instance.work_done_s + rounding_s:
        join(w.slots, w.runnable, pop(instance.cores))
    _arm_share(w, i)


@compiled
def next_turn_at(w: Record, instance: Record) -> float:
    """When a job that was fetched, slept or had a reply can go on. On one core it must first get that core."""
    if not w.waits_for_core:
        return w.now
    if w.cpu_shared:
        # It takes the lock once to send and once to receive, and each time every sharer has a slice first,
        # unless they run out of work.
        return min(w.now + 2 * instance.cores.size * w.cpu_slice_s, instance.busy_until)
    return least(instance.cores)


@compiled
def on_waited(w: Record, s: int) -> None:
    turn_at = next_turn_at(w, w.instances[w.slots[s].instance])
    if turn_at > w.now:
        schedule(w, turn_at, WAKE, s)
    else:
        join(w.slots, w.runnable, s)
