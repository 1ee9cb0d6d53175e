"""Connections: one pool for all fleets, or one per instance under the server's cap."""

from workerplan.models.sim.engine.compiling import compiled
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.fifo import append
from workerplan.models.sim.engine.memory import Record, constants
from workerplan.models.sim.engine.state import CONNECTION, INF, POOL_ALARM

GRANTED, QUEUED, REFUSED = constants(3)


@compiled
def pool_for(downstream: Record, instance_id: int) -> int:
    """The pool from which an instance takes its connections."""
    return downstream.pool + instance_id * downstream.pool_per_instance


@compiled
def wait_limit_s(downstream: Record) -> float:
    """How long a call waits for a connection."""
    if downstream.queue_counts:
        return min(downstream.pool_timeout_s, downstream.timeout_s)
    return downstream.pool_timeout_s


@compiled
def acquire(world: Record, downstream: Record, pool_id: int, lane_id: int) -> int:
    """Give the lane a connection, or a place in the queue for one."""
    pool = world.pools[pool_id]
    if pool.idle > 0:
        pool.idle -= 1
    elif pool.opened == pool.size:
        append(world.lanes, pool.waiters, lane_id)
        world.lanes[lane_id].awaits = CONNECTION
        if wait_limit_s(downstream) < INF and not pool.armed:
            pool.armed = True
            schedule(world, world.now + wait_limit_s(downstream), POOL_ALARM, pool_id)
        return QUEUED
    elif downstream.open >= downstream.max_open:
        return REFUSED
    else:
        pool.opened += 1
        downstream.open += 1
        downstream.peak_open = max(downstream.peak_open, downstream.open)
    downstream.in_use += 1
    world.pool_tallies[pool.downstream].in_use_s -= world.now
    return GRANTED


@compiled
def put_idle(world: Record, pool: Record) -> None:
    """A connection that nobody waits for goes back."""
    pool.idle += 1
    world.downstreams[pool.downstream].in_use -= 1
    world.pool_tallies[pool.downstream].in_use_s += world.now
