"""Each queue's next fresh job, from the batches and the stream (see `models.workload`)."""

import math

import numpy as np

from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.memory import FIRST, Record
from workerplan.models.sim.engine.rng import GOLDEN, draw, fill_guide, locate, scrambled, shuffled, uniform
from workerplan.models.sim.engine.state import INF


@compiled
def time_at_clock(world: Record, clock: float) -> float:
    """The time of the scenario by which the stream is expected to have brought `clock` jobs."""
    parts = len(world.profile) - 1
    per_period = world.profile[parts].value
    if parts == 1:
        return clock * world.period_s / per_period
    periods = math.floor(clock / per_period)
    rest = min(max(0.0, clock - periods * per_period), per_period * (1 - 1e-15))
    part = locate(world.profile, world.profile_guide, rest / per_period)
    start = world.profile[part].value
    end = world.profile[part + 1].value
    return (periods + (part + (rest - start) / (end - start)) / parts) * world.period_s


@compiled_apart
def clock_at_time(world: Record, at: float) -> float:
    """The inverse of `time_at_clock`."""
    parts = len(world.profile) - 1
    place = min(at, world.arrivals_until) / world.period_s * parts
    periods = math.floor(place / parts)
    part = min(parts - 1, int(place - periods * parts))
    start = world.profile[part].value
    end = world.profile[part + 1].value
    return periods * world.profile[parts].value + start + (end - start) * (place - periods * parts - part)


@compiled_apart
def _read_trace(world: Record, cursor: Record) -> None:
    cursor.clock += 1
    periods = math.floor(cursor.clock / len(world.trace))
    row = world.trace[int(cursor.clock) - periods * len(world.trace)]
    cursor.at = periods * world.period_s + row.at
    cursor.cost = row.cost


@compiled
def advance_stream(world: Record, cursor: Record, queue_id: int) -> None:
    """Move to the stream's next job that belongs to the queue. At the end, `at` is INF."""
    is_trace = len(world.trace) > 0
    is_own = False
    tenant_draw = 0.0
    while not is_own:
        if is_trace:
            _read_trace(world, cursor)
        else:
            cursor.clock += draw(world, cursor.rng, world.gaps)
        if len(world.classes) > 1:
            cursor.job_class = locate(world.class_edges, world.class_guide, uniform(cursor.rng))
        if world.has_tenants:
            tenant_draw = uniform(cursor.rng)
        job_class = world.classes[cursor.job_class]
        is_own = job_class.queue == queue_id and cursor.clock >= job_class.first_clock
        if not is_own and cursor.clock > world.last_clock:
            cursor.at = INF
            return
    if not is_trace:
        cursor.at = time_at_clock(world, cursor.clock)
    if world.has_tenants:
        cursor.tenant = locate(world.tenant_edges, world.tenant_guide, tenant_draw)
    if cursor.at >= world.arrivals_until:
        cursor.at = INF


@compiled
def _place_in_mix(world: Record, queue: Record, batch: Record) -> float:
    """Where the queue's next batch job falls among the shares, in [0, 1)."""
    key = scrambled(world.arrival_seed + np.uint64(2 * queue.batch + 1) * GOLDEN)
    return shuffled(queue.batch_place, batch.jobs, key)


@compiled
def share_of_batch(world: Record, batch: Record, queue_id: int) -> float:
    """The part of a batch that belongs to a queue."""
    if batch.job_class < 0:
        return world.queues[queue_id].share
    return 1.0 * (world.classes[batch.job_class].queue == queue_id)


@compiled
def seek_batch_job(world: Record, queue: Record, queue_id: int) -> None:
    """From `batch_place` on, find the next job of any batch that belongs to the queue."""
    while queue.batch < len(world.batches):
        batch = world.batches[queue.batch]
        if queue.batch_place >= batch.jobs or share_of_batch(world, batch, queue_id) == 0:
            queue.batch += 1
            queue.batch_place = 0
            continue
        queue.batch_class = max(FIRST, batch.job_class)
        if batch.job_class < 0 and len(world.classes) > 1:
            place = _place_in_mix(world, queue, batch)
            queue.batch_class = locate(world.class_edges, world.class_guide, place)
        if world.classes[queue.batch_class].queue == queue_id:
            return
        queue.batch_place += 1


@compiled
def batch_tenant(world: Record, queue: Record) -> int:
    """The tenant of the queue's next batch job. Each class has the exact shares, as it would in a fleet on its own."""
    batch = world.batches[queue.batch]
    if batch.tenant >= 0 or not world.has_tenants:
        return max(FIRST, batch.tenant)
    place = _place_in_mix(world, queue, batch)
    if batch.job_class < 0:
        start = world.class_edges[queue.batch_class].value
        place = (place - start) / (world.class_edges[queue.batch_class + 1].value - start)
    return locate(world.tenant_edges, world.tenant_guide, min(max(place, 0.0), 1 - 1e-15))


@compiled
def choose_source(world: Record, queue: Record) -> None:
    """Set `fresh_at` to the sooner of the queue's next batch job and its next stream job."""
    batch_at = INF
    if queue.batch < len(world.batches) and world.batches[queue.batch].at < world.arrivals_until:
        batch_at = world.batches[queue.batch].at
    queue.from_batch = batch_at <= queue.stream.at
    queue.fresh_at = min(batch_at, queue.stream.at) - world.offset_s


@compiled
def advance_queue(world: Record, queue: Record, queue_id: int) -> None:
    """The queue's fresh job has been taken. Move on to its next."""
    if queue.from_batch:
        queue.batch_place += 1
        queue.batch_jobs_waiting -= 1
        seek_batch_job(world, queue, queue_id)
    else:
        queue.stream.seen += 1
        advance_stream(world, queue.stream, queue_id)
    choose_source(world, queue)


@compiled_apart
def prepare_stream(world: Record) -> None:
    """Fill in the guide tables, and find where in the stream each class begins. A trace is always played whole."""
    fill_guide(world.profile_guide, world.profile)
    fill_guide(world.class_guide, world.class_edges)
    fill_guide(world.tenant_guide, world.tenant_edges)
    for class_id in range(len(world.classes)):
        job_class = world.classes[class_id]
        job_class.first_clock = -INF
        if job_class.arrives_from > -INF and len(world.trace) == 0:
            job_class.first_clock = clock_at_time(world, job_class.arrives_from)


@compiled_apart
def _open_stream(world: Record, cursor: Record, queue_id: int) -> None:
    cursor.rng.state = world.arrival_seed
    cursor.cost = 1.0
    cursor.at = INF
    world.last_clock = clock_at_time(world, world.arrivals_until)
    if len(world.trace) > 0:
        cursor.clock = math.floor(world.offset_s / world.period_s) * len(world.trace) - 1
        world.last_clock = (world.arrivals_until / world.period_s + 1) * len(world.trace)
    elif world.profile[len(world.profile) - 1].value > 0:
        cursor.clock = clock_at_time(world, world.offset_s)
    else:
        return
    if world.queues[queue_id].share > 0:
        advance_stream(world, cursor, queue_id)
        while cursor.at < world.offset_s:
            advance_stream(world, cursor, queue_id)


@compiled_apart
def open_queue(world: Record, queue_id: int) -> None:
    """Find the queue's first job."""
    queue = world.queues[queue_id]
    _open_stream(world, queue.stream, queue_id)
    _open_stream(world, queue.counter, queue_id)
    seek_batch_job(world, queue, queue_id)
    choose_source(world, queue)


@compiled_apart
def queue_length(world: Record, queue_id: int) -> float:
    """The jobs that wait in the broker. Only a scaler or a timeline asks, so only they pay for the count."""
    queue = world.queues[queue_id]
    now = world.now + world.offset_s
    if queue.counter.seen < queue.stream.seen:  # jobs that have been fetched need not be counted
        queue.counter.rng.state = queue.stream.rng.state
        queue.counter.clock = queue.stream.clock
        queue.counter.at = queue.stream.at
        queue.counter.seen = queue.stream.seen
    while queue.counter.at <= now:
        queue.counter.seen += 1
        advance_stream(world, queue.counter, queue_id)
    while queue.counter_batch < len(world.batches) and world.batches[queue.counter_batch].at <= now:
        batch = world.batches[queue.counter_batch]
        queue.batch_jobs_waiting += batch.jobs * share_of_batch(world, batch, queue_id)
        queue.counter_batch += 1
    # A mixed batch's share leaves fractions of a job. An empty queue sets the count right.
    if queue.batch >= queue.counter_batch:
        queue.batch_jobs_waiting = 0.0
    if queue.fresh_at > world.now:
        return queue.stored + 0.0
    return queue.stored + max(1.0, queue.batch_jobs_waiting + queue.counter.seen - queue.stream.seen)
