"""Connections: one pool for the fleet, or one per instance under the server's cap."""

from workerplan.models.sim.engine.lines import join, leave
from workerplan.models.sim.engine.memory import NONE, Record, compiled, constants
from workerplan.models.sim.engine.state import GONE

GRANTED, QUEUED, REFUSED = constants(3)


@compiled
def pool_for(downstream: Record, i: int) -> int:
    return downstream.pool + (i if downstream.pool_per_instance else 0)


@compiled
def acquire(w: Record, downstream: Record, p: int, lane: int) -> int:
    pool = w.pools[p]
    if pool.idle > 0:
        pool.idle -= 1
    elif pool.opened == pool.size:
        join(w.lanes, pool.waiters, lane)
        return QUEUED
    elif downstream.open >= downstream.max_open:
        return REFUSED
    else:
        pool.opened += 1
        downstream.open += 1
        downstream.peak_open = max(downstream.peak_open, downstream.open)
    downstream.in_use += 1
    downstream.in_use_s -= w.now
    return GRANTED


@compiled
def release(w: Record, downstream: Record, p: int) -> int:
    """Give a connection back. Returns the waiting lane that now has it, or NONE."""
    pool = w.pools[p]
    while pool.waiters.head != NONE:
        lane = leave(w.lanes, pool.waiters)
        if w.instances[w.slots[w.lanes[lane].slot].instance].phase != GONE:
            return lane
    pool.idle += 1
    downstream.in_use -= 1
    downstream.in_use_s += w.now
    return NONE
