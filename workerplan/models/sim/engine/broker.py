"""The queues: which job is next, and where a retry re-enters."""

import math

from workerplan.models.backoff import backoff_s
from workerplan.models.limiters import delay
from workerplan.models.sim.engine.arrivals import advance_queue, batch_tenant
from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.fifo import append, popleft
from workerplan.models.sim.engine.memory import NONE, Record
from workerplan.models.sim.engine.messages import new_message
from workerplan.models.sim.engine.rng import uniform
from workerplan.models.sim.engine.state import (
    ARRIVAL,
    BACKGROUND,
    FETCHING,
    INF,
    POLL,
    RETRY_DUE,
)


@compiled
def offer_work(world: Record, fleet_id: int) -> None:
    """Have the loop fetch for this fleet, if one of its instances has room."""
    fleet = world.fleets[fleet_id]
    fleet.may_have_work = True
    fleet.refused = 0
    if fleet.hungry.head != NONE and not fleet.listed:
        fleet.listed = True
        append(world.fleets, world.fetchers, fleet_id)


@compiled
def gate_of(first_gate: int, per_instance: bool, fleet: Record, instance_id: int) -> int:
    """The gate that an instance's jobs go through: its own, or the fleet's."""
    return first_gate + per_instance * (instance_id - fleet.first_instance)


@compiled
def _has_work(world: Record, queue: Record) -> bool:
    return queue.fresh_at <= world.now or queue.stored > 0


@compiled_apart
def _paced_for_s(world: Record, fleet: Record, queue: Record, instance_id: int) -> float:
    """Without prefetch, a paced job stays in the broker until it may start, and so is in no other job's way."""
    gate = world.gates[gate_of(queue.gate, queue.gate_per_instance, fleet, instance_id)]
    return delay(gate.limiter, world.now, 1.0)


@compiled
def _joined_at(world: Record, queue: Record) -> float:
    if queue.front.head != NONE:
        return -INF
    if queue.back.head != NONE:
        return min(queue.fresh_at, world.jobs[queue.back.head].at)
    return queue.fresh_at


@compiled_apart
def _is_older(world: Record, queue: Record, other: Record) -> bool:
    if _joined_at(world, queue) == _joined_at(world, other):
        return queue.batch_place < other.batch_place
    return _joined_at(world, queue) < _joined_at(world, other)


@compiled
def choose_queue(world: Record, fleet: Record, instance_id: int) -> int:
    """Among the queues with a job to give, one of the highest priority, by weight. They are sorted by priority."""
    chosen = NONE
    last_weighed = NONE
    total = 0.0
    for queue_id in range(fleet.first_queue, fleet.end_queue):
        queue = world.queues[queue_id]
        if chosen != NONE and queue.priority < world.queues[chosen].priority:
            break
        if not _has_work(world, queue):
            continue
        if queue.gate != NONE and _paced_for_s(world, fleet, queue, instance_id) > 0:
            continue
        if queue.pooled_with != last_weighed:
            last_weighed = queue.pooled_with
            total += queue.weight
            if chosen == NONE or uniform(world.rng) * total < queue.weight:
                chosen = queue_id
        elif world.queues[chosen].pooled_with == last_weighed and _is_older(
            world, queue, world.queues[chosen]
        ):
            chosen = queue_id
    return chosen


@compiled
def await_work(world: Record, fleet_id: int, instance_id: int) -> bool:
    """No queue had a job for this instance. Set an alarm for the next. Returns whether another might get one."""
    fleet = world.fleets[fleet_id]
    soonest = INF
    is_empty = True
    paced_alone = False
    for queue_id in range(fleet.first_queue, fleet.end_queue):
        queue = world.queues[queue_id]
        if _has_work(world, queue):
            is_empty = False
            paced_alone |= queue.gate_per_instance
            soonest = min(soonest, world.now + _paced_for_s(world, fleet, queue, instance_id))
        else:
            soonest = min(soonest, queue.fresh_at)
    fleet.has_emptied |= is_empty
    if fleet.catching_up and is_empty:
        fleet.catching_up = False
        world.recovered_at = world.now + world.offset_s
    if soonest < fleet.arrival_alarm_at:
        fleet.arrival_alarm_at = soonest
        schedule(world, soonest, ARRIVAL, fleet_id)
    fleet.refused += 1
    return paced_alone and fleet.refused < fleet.fetching


@compiled
def _take_fresh(world: Record, queue: Record, queue_id: int) -> int:
    if queue.from_batch:
        batch = world.batches[queue.batch]
        number = batch.first_number + queue.batch_place
        job_id = new_message(world, queue.fresh_at, number, queue.batch_class, batch_tenant(world, queue))
        job = world.jobs[job_id]
        job.drains = 0 <= batch.at < world.measured_until
        job.timed = world.times_backlog or not batch.is_backlog
    else:
        stream = queue.stream
        number = world.first_stream_number + int(stream.seen) * len(world.queues) + queue_id
        job_id = new_message(world, queue.fresh_at, number, stream.job_class, stream.tenant)
        world.jobs[job_id].cost = stream.cost
    advance_queue(world, queue, queue_id)
    return job_id


@compiled
def take(world: Record, fleet: Record, queue_id: int) -> int:
    """The queue's next job. Fresh jobs and retries wait together, in the order in which they joined."""
    queue = world.queues[queue_id]
    if queue.stored > 0:
        if queue.front.head != NONE:
            queue.stored -= 1
            return popleft(world.jobs, queue.front)
        yields_until = world.now if fleet.fresh_first else world.jobs[queue.back.head].at
        if queue.fresh_at > yields_until:
            queue.stored -= 1
            return popleft(world.jobs, queue.back)
    return _take_fresh(world, queue, queue_id)


@compiled
def put_back(world: Record, job_id: int) -> None:
    """Put a job at the back of its queue."""
    job = world.jobs[job_id]
    job_class = world.classes[job.job_class]
    queue = world.queues[job_class.queue]
    job.at = world.now
    queue.stored += 1
    append(world.jobs, queue.back, job_id)
    offer_work(world, job_class.fleet)


@compiled_apart
def put_front(world: Record, job_id: int) -> None:
    """Put a job ahead of all that wait in the ordinary way."""
    job_class = world.classes[world.jobs[job_id].job_class]
    queue = world.queues[job_class.queue]
    queue.stored += 1
    append(world.jobs, queue.front, job_id)
    offer_work(world, job_class.fleet)


@compiled
def will_retry(world: Record, fleet: Record, job: Record) -> bool:
    """Whether a failed job has a retry left, and is young enough for it."""
    return job.retries < fleet.retry.max_retries and world.now - job.enqueued_at < fleet.give_up_after_s


@compiled
def retry(world: Record, fleet: Record, job_id: int, outcome: int, retry_after_s: float) -> None:
    """Send a failed job round again, after its delay."""
    job = world.jobs[job_id]
    delay_s = backoff_s(fleet.retry, job.retries + 0, uniform(world.rng), retry_after_s)
    if outcome == BACKGROUND and not job.drains and delay_s > fleet.longest_background_delay_s:
        # Retries that come days later are a steady load like any other. They come sooner here, so that the
        # warm-up brings them all. The job ages by the time left out.
        if fleet.give_up_after_s < INF:
            job.enqueued_at -= delay_s - fleet.longest_background_delay_s
        delay_s = fleet.longest_background_delay_s
    job.due_at = world.now + delay_s
    job.retries += 1
    if fleet.retries_wait_in_worker:
        put_back(world, job_id)
    else:
        schedule(world, job.due_at, RETRY_DUE, job_id)


@compiled_apart
def _arm_poll(world: Record, fleet_id: int) -> None:
    """Each instance polls on its own timer, slower in a larger fleet. Only the next poll matters."""
    fleet = world.fleets[fleet_id]
    mean_s = fleet.poll_every_s * max(1, fleet.fetching)
    jitter = 1.0 if fleet.fetching >= fleet.poll_full_jitter_from else fleet.poll_jitter
    soonest = world.now + 2 * mean_s
    for instance_id in range(fleet.first_instance, fleet.end_instance):
        instance = world.instances[instance_id]
        if instance.phase == FETCHING:
            long_ago = math.floor(max(0.0, world.now - instance.polls_at) / mean_s) - 10
            instance.polls_at += max(0, long_ago) * mean_s
            while instance.polls_at <= world.now:
                instance.polls_at += mean_s * (1 + jitter * (2 * uniform(world.rng) - 1))
            soonest = min(soonest, instance.polls_at)
    schedule(world, soonest, POLL, fleet_id)


@compiled
def on_retry_due(world: Record, job_id: int) -> None:
    """A retry's delay is over. It joins its queue now, or at the next poll."""
    fleet_id = world.classes[world.jobs[job_id].job_class].fleet
    fleet = world.fleets[fleet_id]
    if fleet.poll_every_s == 0:
        put_back(world, job_id)
        return
    if fleet.due.head == NONE:
        _arm_poll(world, fleet_id)
    append(world.jobs, fleet.due, job_id)


@compiled_apart
def on_poll(world: Record, fleet: Record) -> None:
    """Move every due retry to its queue."""
    while fleet.due.head != NONE:
        put_back(world, popleft(world.jobs, fleet.due))
