"""The event loop. `run` is the engine's one entry point."""

from collections.abc import Callable
from typing import Any

from workerplan.models import backoff, contention, lifecycle, limiters, scaling
from workerplan.models.sim.engine import (
    agenda,
    autoscaling,
    broker,
    calls,
    cpu,
    fetching,
    instances,
    recovery,
    state,
)
from workerplan.models.sim.engine.arrivals import open_queue, prepare_stream
from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.events import KIND_BITS, KIND_MASK, has_any, least, pop, schedule
from workerplan.models.sim.engine.fifo import popleft
from workerplan.models.sim.engine.memory import NONE, Record, constants
from workerplan.models.sim.engine.slots import carry_on
from workerplan.models.sim.engine.state import INF

PAUSED, FINISHED, STUCK, AT_BRANCH = constants(4)

_function: Callable[..., Any]
for _function in (*limiters.COMPILED_INLINE, backoff.backoff_s, contention.slowdown):
    compiled(_function)
for _function in (*limiters.COMPILED_APART, *lifecycle.COMPILED_APART, *scaling.COMPILED_APART):
    compiled_apart(_function)


@compiled_apart
def _set_off(world: Record) -> None:
    prepare_stream(world)
    for queue_id in range(len(world.queues)):
        open_queue(world, queue_id)
    for fleet_id in range(len(world.fleets)):
        fleet = world.fleets[fleet_id]
        instances.follow_roster(world, fleet_id)
        for instance_id in range(fleet.first_instance, fleet.end_instance):
            instances.on_life_alarm(world, instance_id)
        if fleet.autoscales:
            autoscaling.start_scaler(world, fleet_id)
    agenda.on_tick(world)


@compiled_apart
def _handle_rare(world: Record, kind: int, who: int) -> None:
    if kind == state.CPU_SHARE:
        cpu.on_share_alarm(world, who)
    elif kind == state.RETRY_DUE:
        broker.on_retry_due(world, who)
    elif kind == state.HELD_DUE:
        fetching.on_held_due(world, who)
    elif kind == state.REFETCH:
        fetching.stall_if_full(world, who)
        fetching.serve_rarely(world, who)
    elif kind == state.GATE:
        world.gates[who].armed = False
        fetching.open_gate(world, who)
    elif kind == state.ABANDONED:
        calls.on_abandoned(world, who)
    elif kind == state.POOL_ALARM:
        calls.on_pool_alarm(world, who)
    elif kind == state.POLL:
        broker.on_poll(world, world.fleets[who])
    elif kind == state.SWEEP:
        recovery.sweep(world, who)
    elif kind == state.LIFE:
        instances.on_life_alarm(world, who)
    elif kind == state.SCALE:
        autoscaling.on_scale(world, who)
    elif kind == state.TICK and world.now == world.ticks_at:  # or else a sooner alarm has taken its place
        agenda.on_tick(world)


@compiled
def _next_event(world: Record) -> tuple[int, int]:
    """Handle the soonest event. Returns a slot to carry on with and a lane to connect; either may be NONE."""
    world.now = least(world.events)
    tag = pop(world.events)
    kind = tag & KIND_MASK
    who = tag >> KIND_BITS
    if kind <= state.PROCEED:
        if kind == state.PROCEED or calls.on_reply(world, who):
            return calls.proceed(world, who)
    elif kind == state.CALL_AGAIN:
        return NONE, who
    elif kind == state.WAKE:
        return who, NONE
    elif kind == state.WAITED:
        turn_at = cpu.next_turn_at(world, world.slots[who])
        if turn_at <= world.now:
            return who, NONE
        schedule(world, turn_at, state.WAKE, who)
    elif kind == state.ARRIVAL:
        if world.now == world.fleets[who].arrival_alarm_at:  # or else a sooner alarm has taken its place
            world.fleets[who].arrival_alarm_at = INF
            broker.offer_work(world, who)
    else:
        _handle_rare(world, kind, who)
    return NONE, NONE


@compiled
def _all_done(world: Record) -> bool:
    done = world.live == 0 and world.reached_end
    for queue_id in range(len(world.queues) * done):
        done &= world.queues[queue_id].fresh_at == INF
    return done


def run(world: Record, budget: int) -> Any:
    """Run until the work is done, a drill is due, or `budget` more steps have been taken.

    With a budget of -1, it closes the books.
    """
    if budget < 0:
        agenda.finish(world)
    elif world.handled == 0 and budget > 0:
        _set_off(world)
    elif world.is_paused:
        world.is_paused = world.halted = False
        agenda.on_tick(world)
    for _step in range(budget):
        world.handled += 1
        slot_id = lane_id = NONE
        if world.runnable.head != NONE:
            slot_id = popleft(world.slots, world.runnable)
        elif world.halted:
            return AT_BRANCH if world.is_paused else STUCK
        elif world.fetchers.head != NONE:
            fetching.fetch(world)
        elif _all_done(world):
            return FINISHED
        elif has_any(world.events):
            slot_id, lane_id = _next_event(world)
        else:
            return STUCK
        if slot_id != NONE:
            lane_id = carry_on(world, slot_id)
        if lane_id != NONE:
            calls.connect(world, lane_id)
    return PAUSED
