"""A call: get a connection, meet the limits, wait for the reply, and perhaps try again.

A slot has one lane for each call that it can have open at once.
"""

import numpy as np

from workerplan.models.backoff import backoff_s
from workerplan.models.contention import slowdown
from workerplan.models.limiters import NO_COSTS, Costs, admit, end_call, refund, retry_after_s
from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.cpu import next_turn_at
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.fifo import popleft
from workerplan.models.sim.engine.memory import FIRST, NO, NONE, YES, Record
from workerplan.models.sim.engine.pools import QUEUED, REFUSED, acquire, pool_for, put_idle, wait_limit_s
from workerplan.models.sim.engine.rng import GOLDEN, as_uniform, draw, quantile, scrambled, uniform
from workerplan.models.sim.engine.state import (
    ABANDONED,
    ANSWER,
    BACKGROUND,
    CALL_AGAIN,
    ERROR,
    NOTHING,
    OK,
    PEAK_WINDOW_S,
    POOL_ALARM,
    PROCEED,
    REPLY,
    THROTTLED,
)
from workerplan.scenario.references import MAX_METERS

# An ABANDONED event says whose call it was, to which downstream, and whether it still has a connection.
KEEPS_CONNECTION = 1
DOWNSTREAM_SHIFT = 1
TENANT_SHIFT = 8
ON_TIME_S = 1e-9


@compiled_apart
def _is_down(world: Record, downstream: Record) -> bool:
    down = False
    for index in range(len(downstream.outages)):
        outage = downstream.outages[index]
        down |= outage.starts_at <= world.now + world.offset_s < outage.ends_at
    return down


@compiled_apart
def _cost(world: Record, lane: Record, meter: int, reserved: bool) -> float:
    """A call costs the same each time it is tried. Drawn afresh, cheap tries would slip past a limit."""
    step = world.steps[lane.step]
    if meter >= world.downstreams[step.target].meters:
        return 0.0
    job = world.jobs[world.slots[lane.slot].job]
    call = job.number << 35 | lane.step << 18 | lane.place << 2 | meter
    share = as_uniform(scrambled(world.seed + np.uint64(call) * GOLDEN))
    reservation = world.costs[step.first_cost + MAX_METERS + meter]
    if reserved and reservation.scale >= 0:
        return quantile(world, reservation, share)
    return quantile(world, world.costs[step.first_cost + meter], share) * job.cost


@compiled_apart
def _costs(world: Record, lane: Record, reserved: bool) -> Costs:
    return (
        _cost(world, lane, FIRST, reserved),
        _cost(world, lane, FIRST + 1, reserved),
        _cost(world, lane, FIRST + 2, reserved),
        _cost(world, lane, FIRST + 3, reserved),
    )


@compiled
def _add_admitted(tally: Record, takes_s: float, costs: Costs, metered: bool) -> None:
    tally.admitted += 1
    tally.in_flight_s += takes_s
    if metered:
        tally.spent_0 += costs[0]
        tally.spent_1 += costs[1]
        tally.spent_2 += costs[2]
        tally.spent_3 += costs[3]


@compiled
def _count(world: Record, slot: Record, step: Record) -> None:
    downstream = world.downstreams[step.target]
    world.call_tallies[step.tally].calls += 1
    slot.calls_sent += 1
    if world.now >= downstream.window_ends_at:
        downstream.window_ends_at = world.now + PEAK_WINDOW_S
        downstream.window_calls = 0
    downstream.window_calls += 1
    downstream.peak_window_calls = max(downstream.peak_window_calls, downstream.window_calls)


@compiled
def _work_s(downstream: Record, alone_s: float) -> float:
    """The server takes on a call. Returns how long it will need, given how long it would with no other."""
    downstream.in_flight += 1
    downstream.peak_in_flight = max(downstream.peak_in_flight, downstream.in_flight)
    factor = slowdown(float(downstream.in_flight), downstream.contention, downstream.coherency)
    return alone_s * factor


@compiled_apart
def _abandon(world: Record, lane: Record, takes_s: float) -> None:
    """The client will give up, and the server will work on. Its own queue stays blocked until it is done."""
    downstream_id = world.steps[lane.step].target
    who = world.slots[lane.slot].tenant + 1 << TENANT_SHIFT | downstream_id << DOWNSTREAM_SHIFT
    if world.downstreams[downstream_id].queue_counts and lane.pool != NONE:
        who |= KEEPS_CONNECTION
        lane.pool = NONE
    lane.status = ERROR
    schedule(world, world.now + takes_s, ABANDONED, who)


@compiled
def _serve_call(world: Record, lane: Record, held_s: float, costs: Costs) -> float:
    """The time that the client waits for an admitted call."""
    slot = world.slots[lane.slot]
    step = world.steps[lane.step]
    downstream = world.downstreams[step.target]
    slot.calls_admitted += 1
    takes_s = held_s + _work_s(downstream, draw(world, step.rng, step.time))
    if step.reserves:
        lane.admitted_at = world.now + held_s
        costs = _costs(world, lane, NO)
    _add_admitted(world.call_tallies[step.tally], takes_s, costs, downstream.meters > 0)
    if world.has_tenants and slot.tenant == world.largest_tenant:
        own_tally = world.call_tallies[len(world.fleets) * len(world.downstreams) + step.target]
        _add_admitted(own_tally, takes_s, costs, downstream.meters > 0)
    queued_s = (world.now - lane.began_at) * downstream.queue_counts
    allowed_s = min(downstream.timeout_s - queued_s, slot.deadline - world.now)
    if takes_s > allowed_s + ON_TIME_S:
        _abandon(world, lane, takes_s)
        return max(0.0, allowed_s)
    lane.in_flight = True
    lane.status = OK
    if downstream.error_rate > 0 and uniform(world.rng) < downstream.error_rate:
        lane.status = BACKGROUND
    return takes_s


@compiled
def _retry_at(world: Record, lane: Record, failed_at: float) -> float:
    """When the client tries a failed call again, or -1 if it does not."""
    step = world.steps[lane.step]
    policy = world.downstreams[step.target].retry
    if lane.tries >= policy.max_retries:
        return -1.0
    at = failed_at + backoff_s(policy, lane.tries, uniform(world.rng), lane.retry_after_s)
    if at >= world.slots[lane.slot].deadline:
        return -1.0
    lane.tries += 1
    world.call_tallies[step.tally].retries += 1
    return at


@compiled_apart
def _log_call(world: Record, lane: Record, takes_s: float) -> None:
    row = world.call_log[world.calls_logged]
    world.calls_logged += 1
    costs = _costs(world, lane, NO)
    row.number = world.jobs[world.slots[lane.slot].job].number
    row.downstream = world.steps[lane.step].target
    row.status = lane.status
    row.cost = costs[0] + costs[1] + costs[2] + costs[3]
    row.started_at = lane.began_at
    row.sent_at = world.now
    row.finished_at = world.now + takes_s


@compiled
def send(world: Record, lane_id: int, connected: bool, failing_s: float) -> None:
    """Make the lane's call. One that is not `connected` fails after `failing_s`."""
    lane = world.lanes[lane_id]
    slot = world.slots[lane.slot]
    step = world.steps[lane.step]
    downstream = world.downstreams[step.target]
    if step.hold and lane.pool != NONE:
        slot.holds |= 1 << step.target
        lane.pool = NONE
    _count(world, slot, step)
    lane.status = ERROR
    lane.retry_after_s = 0.0
    takes_s = failing_s
    if connected and not (len(downstream.outages) > 0 and _is_down(world, downstream)):
        costs = NO_COSTS
        if downstream.meters > 0:
            costs = _costs(world, lane, step.reserves)
        admitted, wait_s = admit(downstream.limits, slot.tenant, world.now, costs)
        if admitted:
            takes_s = _serve_call(world, lane, wait_s, costs)
        else:
            lane.status = THROTTLED
            slot.calls_throttled += 1
            world.call_tallies[step.tally].throttled += 1
            lane.retry_after_s = retry_after_s(wait_s) * downstream.sends_retry_after
    if world.calls_logged < len(world.call_log):
        _log_call(world, lane, takes_s)
    at = world.now + takes_s
    kind = REPLY
    lane.awaits = ANSWER
    if lane.status == THROTTLED or lane.status == ERROR:
        lane.faulted = True
        world.call_tallies[step.tally].first_faults += lane.tries == 0
        world.call_tallies[step.tally].retry_faults += lane.tries > 0
        # A failure that frees nothing and is simply retried needs no event of its own.
        if lane.pool == NONE and not world.fleets[world.instances[slot.instance].fleet].waits_for_core:
            retry_at = _retry_at(world, lane, at)
            if retry_at >= 0:
                at = retry_at
                kind = CALL_AGAIN
                lane.awaits = NOTHING
    schedule(world, at, kind, lane_id)


@compiled_apart
def _send_rarely(world: Record, lane_id: int, connected: bool, failing_s: float) -> None:
    send(world, lane_id, connected, failing_s)


@compiled
def connect(world: Record, lane_id: int) -> None:
    """Send the lane's call as soon as it has a connection."""
    lane = world.lanes[lane_id]
    slot = world.slots[lane.slot]
    downstream_id = world.steps[lane.step].target
    downstream = world.downstreams[downstream_id]
    lane.began_at = world.now
    lane.pool = NONE
    connected = True
    if downstream.pool != NONE and not slot.holds >> downstream_id & 1:
        lane.pool = pool_for(downstream, slot.instance)
        answer = acquire(world, downstream, lane.pool, lane_id)
        if answer == QUEUED:
            return
        if answer == REFUSED:
            lane.pool = NONE
            connected = False
    send(world, lane_id, connected, downstream.reject_latency_s)


@compiled_apart
def connect_rarely(world: Record, lane_id: int) -> None:
    """`connect`, for callers that are off the usual path."""
    connect(world, lane_id)


@compiled_apart
def _serve_next(world: Record, pool: Record) -> None:
    downstream = world.downstreams[pool.downstream]
    if pool.abandoned > 0:  # nobody waits for this call any more, but the server does not know that
        mean_s = pool.abandoned_s / pool.abandoned
        pool.abandoned -= 1
        pool.abandoned_s -= mean_s
        ends_at = world.now + _work_s(downstream, mean_s)
        schedule(world, ends_at, ABANDONED, pool.downstream << DOWNSTREAM_SHIFT | KEEPS_CONNECTION)
    else:
        _send_rarely(world, popleft(world.lanes, pool.waiters), YES, downstream.reject_latency_s)


@compiled
def release(world: Record, pool_id: int) -> None:
    """Give a connection to whoever has waited longest for it."""
    pool = world.pools[pool_id]
    if pool.waiters.head == NONE and pool.abandoned == 0:
        put_idle(world, pool)
    else:
        _serve_next(world, pool)


@compiled_apart
def release_held(world: Record, slot: Record, which: int) -> None:
    """Give back the slot's held connections to the downstreams whose bits are in `which`."""
    for downstream_id in range(len(world.downstreams)):
        if (slot.holds & which) >> downstream_id & 1:
            slot.holds ^= 1 << downstream_id
            release(world, pool_for(world.downstreams[downstream_id], slot.instance))


@compiled_apart
def on_pool_alarm(world: Record, pool_id: int) -> None:
    """Fail the calls that have waited too long for a connection. They are the oldest in the queue."""
    pool = world.pools[pool_id]
    downstream = world.downstreams[pool.downstream]
    pool.armed = False
    while pool.waiters.head != NONE and not pool.armed:
        lane = world.lanes[pool.waiters.head]
        gives_up_at = lane.began_at + wait_limit_s(downstream)
        if gives_up_at > world.now:
            pool.armed = True
            schedule(world, gives_up_at, POOL_ALARM, pool_id)
        else:
            if wait_limit_s(downstream) < downstream.pool_timeout_s:
                pool.abandoned += 1
                pool.abandoned_s += draw(world, world.rng, world.steps[lane.step].time)
            lane.pool = NONE
            _send_rarely(world, popleft(world.lanes, pool.waiters), NO, 0.0)


@compiled_apart
def on_abandoned(world: Record, who: int) -> None:
    """The server has finished a call whose client gave up."""
    downstream = world.downstreams[(who & (1 << TENANT_SHIFT) - 1) >> DOWNSTREAM_SHIFT]
    tenant = (who >> TENANT_SHIFT) - 1
    downstream.in_flight -= 1
    if downstream.caps_in_flight and tenant >= 0:
        end_call(downstream.limits, tenant)
    if who & KEEPS_CONNECTION:
        release(world, downstream.pool)


@compiled_apart
def _settle_limits(world: Record, lane: Record) -> None:
    step = world.steps[lane.step]
    downstream = world.downstreams[step.target]
    tenant = world.slots[lane.slot].tenant
    if downstream.caps_in_flight:
        end_call(downstream.limits, tenant)
    if step.reserves:
        reserved = _costs(world, lane, YES)
        refund(downstream.limits, tenant, world.now, lane.admitted_at, reserved, _costs(world, lane, NO))


@compiled
def hang_up(world: Record, lane: Record) -> None:
    """The lane's call is over: it is no longer in flight, and its connection is free."""
    step = world.steps[lane.step]
    downstream = world.downstreams[step.target]
    lane.awaits = NOTHING
    if lane.in_flight:
        lane.in_flight = False
        downstream.in_flight -= 1
        if downstream.caps_in_flight or step.reserves:
            _settle_limits(world, lane)
    if lane.pool != NONE:
        release(world, lane.pool)


@compiled
def on_reply(world: Record, lane_id: int) -> bool:
    """The downstream has answered. Returns whether the job can act on that at once."""
    lane = world.lanes[lane_id]
    hang_up(world, lane)
    turn_at = next_turn_at(world, world.slots[lane.slot])
    if turn_at > world.now:
        schedule(world, turn_at, PROCEED, lane_id)
    return turn_at <= world.now


@compiled
def begin_call(lane: Record, place: int) -> None:
    """The lane takes up another of its step's calls."""
    lane.place = place
    lane.tries = 0
    lane.faulted = False


@compiled
def proceed(world: Record, lane_id: int) -> tuple[int, int]:
    """Act on a reply. Returns the slot if its step is over, and the lane if it makes another call; or else NONE."""
    lane = world.lanes[lane_id]
    slot = world.slots[lane.slot]
    if lane.status == OK:
        slot.calls_to_succeed -= 1
    else:
        retry_at = _retry_at(world, lane, world.now)
        if retry_at >= 0:
            schedule(world, retry_at, CALL_AGAIN, lane_id)
            return NONE, NONE
        slot.outcome = ERROR if lane.faulted or slot.outcome == ERROR else BACKGROUND
        slot.retry_after_s = max(slot.retry_after_s, lane.retry_after_s)
        slot.calls_to_start = 0
    if slot.calls_to_start > 0:
        slot.calls_to_start -= 1
        begin_call(lane, slot.calls_to_start)
        return NONE, lane_id
    slot.calls_open -= 1
    if slot.calls_open == 0:
        return lane.slot, NONE
    return NONE, NONE
