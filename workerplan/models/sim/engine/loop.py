"""The event loop, and the one entry point that Numba compiles and caches."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

from workerplan.models import backoff, limiters, workload
from workerplan.models.sim.engine import broker, calls, cpu, fetching, instances
from workerplan.models.sim.engine import state as kinds
from workerplan.models.sim.engine.arrivals import move_on
from workerplan.models.sim.engine.events import KIND_BITS, has_any, least, pop, schedule
from workerplan.models.sim.engine.lines import join, leave
from workerplan.models.sim.engine.memory import CHECKS_BOUNDS, FIRST, NONE, Record, compiled, constants
from workerplan.models.sim.engine.slots import carry_on
from workerplan.models.sim.engine.state import GONE, INF

PAUSED, FINISHED, STUCK = constants(3)

for _shared in (
    limiters.advance, limiters.delay, limiters.spend, limiters.admit, limiters.retry_after_s, backoff.backoff_s,
):  # fmt: skip
    compiled(_shared)


@compiled
def _set_off(w: Record) -> None:
    for q in range(len(w.queues)):
        move_on(w, w.queues[q].fresh, q)
    move_on(w, w.census, NONE)
    for i in range(len(w.instances)):
        instance = w.instances[i]
        if instance.after == NONE and instance.starts_at == 0:
            instances.start(w, i)
        elif instance.after == NONE:
            schedule(w, instance.starts_at, kinds.START, i)
        if instance.stops_at < instance.killed_at:
            schedule(w, instance.stops_at, kinds.STOP, i)
        if instance.killed_at < INF:
            schedule(w, instance.killed_at, kinds.KILL, i)


@compiled
def _handle_rare(w: Record, kind: int, who: int) -> None:
    if kind == kinds.CPU_SHARE:
        cpu.on_share_alarm(w, who)
    elif kind == kinds.RETRY_DUE:
        broker.on_retry_due(w, who)
    elif kind == kinds.HELD_DUE:
        if not w.jobs[who].orphan:
            fetching.accept(w, who)
    elif kind == kinds.GATE:
        w.gates[who].armed = False
        fetching.open_gate(w, who)
    elif kind == kinds.ABANDONED:
        w.downstreams[who].in_flight -= 1
    elif kind == kinds.POLL:
        broker.on_poll(w)
    elif kind == kinds.SWEEP:
        broker.sweep(w)
    elif kind == kinds.START:
        instances.start(w, who)
    elif kind == kinds.STOP:
        instances.stop(w, who)
    else:
        instances.leave_fleet(w, who, kind == kinds.STOP_TIMEOUT)


@compiled
def _handle(w: Record, kind: int, who: int) -> None:
    calls_now = False
    if kind == kinds.REPLY or kind == kinds.PROCEED:
        calls_now = (kind == kinds.PROCEED or calls.on_reply(w, who)) and calls.proceed(w, who)
    elif kind == kinds.WAKE:
        join(w.slots, w.runnable, who)
    elif kind == kinds.WAITED:
        cpu.on_waited(w, who)
    elif kind == kinds.ARRIVAL:
        w.arrival_alarm_at, w.may_have_work = INF, True
    elif kind == kinds.CALL_AGAIN:
        calls_now = w.instances[w.slots[w.lanes[who].slot].instance].phase != GONE
    else:
        _handle_rare(w, kind, who)
    if calls_now:
        calls.connect(w, who)


@compiled
def _all_done(w: Record) -> bool:
    done = w.live == 0
    for q in range(len(w.queues) if done else 0):
        done &= w.queues[q].fresh.at == INF
    return done


@compiled
def _count_arrivals(w: Record, until: float) -> None:
    """Bring the census up to a pause, for a timeline. A run to the end has no use for it."""
    while w.census.at <= until < INF:
        move_on(w, w.census, NONE)


def _entry_point(sources: str) -> Callable[[Any, float, int], int]:
    """Numba's cache watches only this file, but its key holds the closure. So that holds all the sources."""

    @njit(cache=True, nogil=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)  # type: ignore[call-overload]
    def run(world: Any, until: float, budget: int) -> Any:
        """Run until the work is done, the clock reaches `until`, or `budget` more steps have been taken."""
        _ = sources
        w = world[FIRST]
        if w.handled == 0 and budget > 0:
            _set_off(w)
        for _step in range(budget):
            w.handled += 1
            if w.halted:
                return STUCK
            if w.runnable.head != NONE:
                carry_on(w, leave(w.slots, w.runnable))
            elif w.may_have_work and w.hungry.head != NONE:
                fetching.fetch(w)
            elif _all_done(w):
                _count_arrivals(w, until)
                return FINISHED
            elif not has_any(w.events):
                return STUCK
            elif least(w.events) > until:
                _count_arrivals(w, until)
                break
            else:
                w.now = least(w.events)
                tag = pop(w.events)
                _handle(w, tag & (1 << KIND_BITS) - 1, tag >> KIND_BITS)
        return PAUSED

    return run


def _digest() -> str:
    shared = [Path(str(module.__file__)) for module in (backoff, limiters, workload)]
    text = b"".join(path.read_bytes() for path in [*sorted(Path(__file__).parent.glob("*.py")), *shared])
    return f"{hashlib.sha256(text).hexdigest()}{CHECKS_BOUNDS}"


run = _entry_point(_digest())
