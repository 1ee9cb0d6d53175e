"""Copies of every tally at the edge of each bin of time, and for a timeline the state of the queues then."""

from workerplan.models.sim.engine.autoscaling import jobs_in_broker
from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.memory import NONE, Record
from workerplan.models.sim.engine.peaks import note_peaks, restart_peaks
from workerplan.models.sim.engine.state import FETCHING


@compiled_apart
def _add_open_time(world: Record, now: float) -> None:
    """A tally of time takes off `now` when something begins and adds it at the end. Add it for what goes on."""
    for fleet_id in range(len(world.fleets)):
        fleet = world.fleets[fleet_id]
        tally = world.fleet_tallies[fleet_id]
        tally.busy_s += fleet.running * now
        tally.fetching_s += fleet.fetching * now
        tally.replica_s += fleet.replicas * now
        tally.paid_s += fleet.paid_for * now
    for downstream_id in range(len(world.downstreams)):
        world.pool_tallies[downstream_id].in_use_s += world.downstreams[downstream_id].in_use * now


@compiled
def special_row(world: Record, which: int) -> int:
    """The row of `snapshots` for AT_END or AT_FINISH."""
    return world.bins + 1 + which


@compiled_apart
def copy_tallies(world: Record, row: int) -> None:
    """Write every tally, as it stands now, into one row of `snapshots`."""
    count = len(world.tallies)
    _add_open_time(world, world.now)
    for index in range(count):
        world.snapshots[row * count + index].value = world.tallies[index].value
    _add_open_time(world, -world.now)


@compiled
def _older(world: Record, fifo: Record, oldest_at: float) -> float:
    if fifo.head == NONE:
        return oldest_at
    return min(oldest_at, world.jobs[fifo.head].enqueued_at)


@compiled_apart
def _oldest_at(world: Record, fleet_id: int) -> float:
    """When the oldest job that is waiting its turn was enqueued."""
    fleet = world.fleets[fleet_id]
    oldest_at = world.now
    for queue_id in range(fleet.first_queue, fleet.end_queue):
        queue = world.queues[queue_id]
        oldest_at = min(oldest_at, queue.fresh_at)
        oldest_at = _older(world, queue.back, _older(world, queue.front, oldest_at))
    for instance_id in range(fleet.first_instance, fleet.end_instance):
        if world.instances[instance_id].phase >= FETCHING:
            oldest_at = _older(world, world.instances[instance_id].ready, oldest_at)
    for index in range(len(world.gates) + len(world.caps) * (fleet.parked > 0)):
        fifo = (
            world.gates[index].waiting
            if index < len(world.gates)
            else world.caps[index - len(world.gates)].parked
        )
        if fifo.head != NONE and world.classes[world.jobs[fifo.head].job_class].fleet == fleet_id:
            oldest_at = _older(world, fifo, oldest_at)
    return oldest_at


@compiled_apart
def read_gauges(world: Record, edge: int) -> None:
    """The state of each fleet and downstream, if a timeline is wanted."""
    if len(world.fleet_gauges) == 0:
        return
    for fleet_id in range(len(world.fleets)):
        fleet = world.fleets[fleet_id]
        gauge = world.fleet_gauges[edge * len(world.fleets) + fleet_id]
        gauge.waiting = jobs_in_broker(world, fleet) - fleet.parked - fleet.running
        for queue_id in range(fleet.first_queue, fleet.end_queue):
            gauge.waiting -= world.queues[queue_id].stored
        gauge.oldest_s = world.now - _oldest_at(world, fleet_id)
        gauge.running = fleet.running
        gauge.fetching = fleet.fetching
        gauge.replicas = fleet.replicas
        for instance_id in range(fleet.first_instance, fleet.end_instance):
            gauge.alive += world.instances[instance_id].phase >= FETCHING
    for job_id in range(world.jobs_used):
        job = world.jobs[job_id]
        if job.root == job_id and job.copies > 0 and not job.settled:
            world.fleet_gauges[edge * len(world.fleets) + world.classes[job.job_class].fleet].waiting += 1
    for downstream_id in range(len(world.downstreams)):
        downstream = world.downstreams[downstream_id]
        connections = downstream.in_flight
        if downstream.pool != NONE:
            connections = downstream.open if downstream.pool_per_instance else downstream.in_use
        world.connection_gauges[edge * len(world.downstreams) + downstream_id].value = connections


@compiled_apart
def pass_edge(world: Record) -> None:
    """The scenario's time has reached the next edge between bins."""
    note_peaks(world)
    restart_peaks(world)
    copy_tallies(world, world.edges_passed)
    read_gauges(world, world.edges_passed)
    world.edges_passed += 1
