"""A call: get a connection, meet the limits, wait for the reply, and perhaps try again.

A slot has one lane for each call that it can have open at once.
"""

import numpy as np

from workerplan.models.backoff import backoff_s
from workerplan.models.limiters import admit, retry_after_s
from workerplan.models.sim.engine.chance import draw, uniform
from workerplan.models.sim.engine.cpu import next_turn_at
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.lines import join
from workerplan.models.sim.engine.memory import NONE, Record, compiled
from workerplan.models.sim.engine.pools import QUEUED, REFUSED, acquire, pool_for, release
from workerplan.models.sim.engine.state import (
    ABANDONED,
    BAD_LUCK,
    CALL_AGAIN,
    ERROR,
    GONE,
    OK,
    PEAK_WINDOW_S,
    PROCEED,
    REPLY,
    THROTTLED,
)


@compiled
def _is_down(w: Record, downstream: Record) -> bool:
    down = False
    for index in range(len(downstream.outages)):
        down |= downstream.outages[index].starts_at <= w.now < downstream.outages[index].ends_at
    return down


@compiled
def _count(w: Record, downstream: Record) -> None:
    downstream.calls += 1
    if w.now >= downstream.window_ends_at:
        downstream.window_ends_at, downstream.window_calls = w.now + PEAK_WINDOW_S, 0
    downstream.window_calls += 1
    downstream.peak_window_calls = max(downstream.peak_window_calls, downstream.window_calls)


@compiled
def _serve_call(w: Record, lane: Record, step: Record, held_s: float) -> float:
    """The time that the client waits for an admitted call."""
    downstream = w.downstreams[step.downstream]
    others = downstream.in_flight
    downstream.in_flight += 1
    downstream.peak_in_flight = max(downstream.peak_in_flight, downstream.in_flight)
    unloaded_s = draw(w, w.random, step.time)
    takes_s = held_s + unloaded_s * (
        1 + others * (downstream.contention + downstream.coherency * (others + 1))
    )
    downstream.in_flight_s += takes_s
    if takes_s > downstream.timeout_s:
        lane.status = BAD_LUCK if unloaded_s > downstream.timeout_s else ERROR
        schedule(w, w.now + takes_s, ABANDONED, step.downstream)
        return downstream.timeout_s
    lane.admitted = True
    lane.status = BAD_LUCK if downstream.error_rate > 0 and uniform(w.random) < downstream.error_rate else OK
    return takes_s


@compiled
def _tries_again(w: Record, c: int, failed_at: float) -> bool:
    """Set the client's retry of a failed call, if it has one left."""
    lane = w.lanes[c]
    policy = w.downstreams[w.steps[lane.step].downstream].retry
    if lane.tries >= policy.max_retries:
        return False
    schedule(
        w, failed_at + backoff_s(policy, lane.tries, uniform(w.random), lane.retry_after_s), CALL_AGAIN, c
    )
    lane.tries += 1
    return True


@compiled
def _cost(w: Record, slot: Record, lane: Record) -> float:
    """A call costs the same each time it is tried. Drawn afresh, cheap tries would slip past a limit."""
    distribution = w.steps[lane.step].cost
    if distribution.table >= 0:
        call = w.jobs[slot.job].number << 33 | lane.step << 16 | lane.place
        w.call_random.state = w.cost_seed + np.uint64(call) * np.uint64(0xD1342543DE82EF95)
    return draw(w, w.call_random, distribution) * slot.cost


@compiled
def _send(w: Record, c: int, connected: bool) -> None:
    lane = w.lanes[c]
    slot, step = w.slots[lane.slot], w.steps[lane.step]
    downstream = w.downstreams[step.downstream]
    if step.hold and lane.pool != NONE:
        slot.holds |= 1 << step.downstream
        lane.pool = NONE
    _count(w, downstream)
    cost = _cost(w, slot, lane)
    lane.status, lane.admitted, lane.retry_after_s = ERROR, False, 0.0
    takes_s = downstream.reject_latency_s
    if connected and not _is_down(w, downstream):
        admitted, wait_s = admit(downstream.limiters, w.now, cost, downstream.in_flight)
        if admitted:
            downstream.admitted += 1
            downstream.admitted_cost += cost
            slot.calls_made += 1
            takes_s = _serve_call(w, lane, step, wait_s)
        else:
            lane.status = THROTTLED
            downstream.throttled += 1
            lane.retry_after_s = retry_after_s(wait_s) if downstream.sends_retry_after else 0.0
    # A rejection that frees nothing and is simply retried needs no event of its own.
    idle_reply = lane.status == THROTTLED and lane.pool == NONE and not w.waits_for_core
    if not (idle_reply and _tries_again(w, c, w.now + takes_s)):
        schedule(w, w.now + takes_s, REPLY, c)
    if w.calls_logged < len(w.call_log):
        row = w.call_log[w.calls_logged]
        row.number, row.downstream, row.status, row.cost = (
            w.jobs[slot.job].number,
            step.downstream,
            lane.status,
            cost,
        )
        row.started_at, row.sent_at, row.finished_at = lane.began_at, w.now, w.now + takes_s
        w.calls_logged += 1


@compiled
def connect(w: Record, c: int) -> None:
    """Send the lane's call as soon as it has a connection."""
    lane = w.lanes[c]
    slot, d = w.slots[lane.slot], w.steps[lane.step].downstream
    downstream = w.downstreams[d]
    lane.began_at, lane.pool = w.now, NONE
    connected = True
    if downstream.pool != NONE and not slot.holds >> d & 1:
        lane.pool = pool_for(downstream, slot.instance)
        answer = acquire(w, downstream, lane.pool, c)
        if answer == QUEUED:
            return
        if answer == REFUSED:
            lane.pool, connected = NONE, False
    _send(w, c, connected)


@compiled
def _hand_on(w: Record, downstream: Record, p: int) -> None:
    waiter = release(w, downstream, p)
    if waiter != NONE:
        _send(w, waiter, waiter != NONE)


@compiled
def let_go(w: Record, slot: Record, which: int) -> None:
    """Give back the slot's held connections to the downstreams whose bits are in `which`."""
    for d in range(len(w.downstreams)):
        if (slot.holds & which) >> d & 1:
            slot.holds ^= 1 << d
            _hand_on(w, w.downstreams[d], pool_for(w.downstreams[d], slot.instance))


@compiled
def on_reply(w: Record, c: int) -> bool:
    """The downstream has answered. Returns whether the job can act on that at once."""
    lane = w.lanes[c]
    downstream = w.downstreams[w.steps[lane.step].downstream]
    downstream.in_flight -= lane.admitted
    if lane.pool != NONE:
        _hand_on(w, downstream, lane.pool)
    turn_at = next_turn_at(w, w.instances[w.slots[lane.slot].instance])
    if turn_at > w.now:
        schedule(w, turn_at, PROCEED, c)
    return turn_at <= w.now


@compiled
def proceed(w: Record, c: int) -> bool:
    """Act on a reply. Returns whether the lane goes straight on to its step's next call."""
    lane = w.lanes[c]
    slot = w.slots[lane.slot]
    if w.instances[slot.instance].phase == GONE:
        return False
    if lane.status == OK:
        slot.calls_to_succeed -= 1
    elif _tries_again(w, c, w.now):
        return False
    else:
        slot.outcome = lane.status if slot.outcome == OK or slot.outcome == BAD_LUCK else slot.outcome
        slot.retry_after_s = max(slot.retry_after_s, lane.retry_after_s)
        slot.calls_to_start = 0
    if slot.calls_to_start > 0:
        slot.calls_to_start -= 1
        lane.tries, lane.place = 0, slot.calls_to_start
        return True
    slot.calls_open -= 1
    if slot.calls_open == 0:
        join(w.slots, w.runnable, lane.slot)
    return False
