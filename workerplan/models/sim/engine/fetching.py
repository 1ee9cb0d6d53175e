"""From the broker to a slot: prefetch, retries held in the worker, pacing, and the start of an attempt."""

from workerplan.models.limiters import delay, spend
from workerplan.models.sim.engine.broker import await_work, choose_queue, gate_of, take
from workerplan.models.sim.engine.caps import acquire_permit, is_capped, release_permit
from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.fifo import append, popleft
from workerplan.models.sim.engine.memory import NONE, Record
from workerplan.models.sim.engine.messages import retire
from workerplan.models.sim.engine.recovery import arm_sweep
from workerplan.models.sim.engine.state import FETCHING, GATE, HELD_DUE, INF, LOST, OK, REFETCH, WAITED, WAITS
from workerplan.models.sim.engine.tallies import join_cohort, note_time


@compiled
def _note_first_start(world: Record, fleet: Record, root: Record) -> None:
    join_cohort(world, root)
    if root.timed:
        note_time(world, WAITS, root, world.now - root.enqueued_at + fleet.overhead_s + fleet.pickup_s)


@compiled
def _begin_attempt(world: Record, fleet: Record, instance: Record) -> None:
    slot_id = popleft(world.slots, instance.idle_slots)
    job_id = popleft(world.jobs, instance.ready)
    slot = world.slots[slot_id]
    job = world.jobs[job_id]
    job_class = world.classes[job.job_class]
    instance.running += 1
    fleet.running += 1
    world.fleet_tallies[instance.fleet].busy_s -= world.now
    job.running = True
    if fleet.acks_early:
        job.hidden = False
        instance.held -= fleet.prefetches
    slot.job = job_id
    slot.tenant = job.tenant
    slot.started_at = world.now + fleet.overhead_s
    slot.deadline = slot.started_at + fleet.job_timeout_s
    slot.step = job_class.first_step + job.resume_step
    slot.end_step = job_class.end_step
    slot.calls_to_succeed = job.resume_calls
    slot.calls_admitted = slot.calls_sent = slot.calls_throttled = 0
    slot.cpu_s = slot.retry_after_s = 0.0
    slot.outcome = OK
    if job.interrupted:
        job.interrupted = False
        world.reruns += 1
        world.rerun_delay_s += slot.started_at - job.due_at
        world.recovered_at = max(world.recovered_at, slot.started_at + world.offset_s)
    if not world.jobs[job.root].started:
        _note_first_start(world, fleet, world.jobs[job.root])
    if fleet.overhead_s > 0 or fleet.waits_for_core:
        schedule(world, slot.started_at, WAITED, slot_id)
    else:
        append(world.slots, world.runnable, slot_id)


@compiled
def serve(world: Record, instance_id: int) -> None:
    """Start what the instance can, and line it up for more if it has room."""
    instance = world.instances[instance_id]
    if instance.phase != FETCHING:
        return
    fleet = world.fleets[instance.fleet]
    while instance.ready.head != NONE and instance.idle_slots.head != NONE:
        _begin_attempt(world, fleet, instance)
    if instance.held < fleet.room and not instance.hungry:
        instance.hungry = True
        append(world.instances, fleet.hungry, instance_id)
        fleet.may_have_work |= fleet.refused > 1  # the others were held back by their own pace
        if fleet.may_have_work and not fleet.listed:
            fleet.listed = True
            append(world.fleets, world.fetchers, instance.fleet)


@compiled_apart
def serve_rarely(world: Record, instance_id: int) -> None:
    """`serve`, for callers that are off the usual path."""
    serve(world, instance_id)


@compiled_apart
def open_gate(world: Record, gate_id: int) -> None:
    """Let paced jobs through while the limiter allows, then wait for it."""
    gate = world.gates[gate_id]
    while gate.waiting.head != NONE and not gate.armed:
        wait_s = delay(gate.limiter, world.now, 1.0)
        if wait_s > 0:
            gate.armed = True
            schedule(world, world.now + wait_s, GATE, gate_id)
        else:
            spend(gate.limiter, world.now, 1.0)
            job_id = popleft(world.jobs, gate.waiting)
            owner = world.jobs[job_id].owner + 0
            append(world.jobs, world.instances[owner].ready, job_id)
            serve_rarely(world, owner)


@compiled
def accept(world: Record, fleet: Record, job_id: int) -> None:
    """A due job takes up prefetch room, and waits for a slot, through a gate if it is paced."""
    job = world.jobs[job_id]
    job_class = world.classes[job.job_class]
    instance_id = job.owner + 0
    if is_capped(world, job) and not acquire_permit(world, fleet, job_id):
        return
    world.instances[instance_id].held += 1
    if job_class.gate == NONE:
        append(world.jobs, world.instances[instance_id].ready, job_id)
    else:
        gate_id = gate_of(job_class.gate, job_class.gate_per_instance, fleet, instance_id)
        append(world.jobs, world.gates[gate_id].waiting, job_id)
        open_gate(world, gate_id)


@compiled_apart
def on_held_due(world: Record, job_id: int) -> None:
    """A retry that a worker has been holding is due."""
    instance_id = world.jobs[job_id].owner + 0
    accept(world, world.fleets[world.instances[instance_id].fleet], job_id)
    serve_rarely(world, instance_id)


@compiled_apart
def _expire(world: Record, job_id: int) -> None:
    if is_capped(world, world.jobs[job_id]):
        release_permit(world, world.jobs[job_id])
    retire(world, job_id, LOST)


@compiled
def _hand_over(world: Record, fleet_id: int, instance_id: int, job_id: int) -> None:
    fleet = world.fleets[fleet_id]
    job = world.jobs[job_id]
    if world.now - job.enqueued_at > fleet.expires_after_s:
        _expire(world, job_id)
        return
    job.owner = instance_id
    job.hidden = True
    job.at = INF
    if not fleet.renews:
        job.at = world.now + fleet.visibility_s
        arm_sweep(world, fleet_id, job.at)
    if job.due_at > world.now:
        schedule(world, job.due_at, HELD_DUE, job_id)
    else:
        accept(world, fleet, job_id)


@compiled_apart
def stall_if_full(world: Record, instance_id: int) -> None:
    """An instance that has no room stays out of the line for jobs, until it next looks."""
    instance = world.instances[instance_id]
    fleet = world.fleets[instance.fleet]
    instance.hungry = instance.phase == FETCHING and instance.held >= fleet.room
    if instance.hungry:
        schedule(world, world.now + fleet.refetch_after_s, REFETCH, instance_id)


@compiled
def fetch(world: Record) -> None:
    """Give one job to the instance that has waited longest, as a blocking pop does."""
    fleet_id = world.fetchers.head
    fleet = world.fleets[fleet_id]
    instance_id = fleet.hungry.head
    instance = world.instances[instance_id]
    queue_id = NONE
    if instance.phase == FETCHING and instance.held < fleet.room:
        queue_id = choose_queue(world, fleet, instance_id)
        fleet.may_have_work = queue_id != NONE or await_work(world, fleet_id, instance_id)
    if fleet.may_have_work:
        popleft(world.instances, fleet.hungry)
        instance.hungry = False
        if queue_id != NONE:
            fleet.refused = 0
            _hand_over(world, fleet_id, instance_id, take(world, fleet, queue_id))
            if fleet.refetch_after_s > 0 and not instance.hungry:  # a pacer can put it back in line
                stall_if_full(world, instance_id)
        serve(world, instance_id)
    if not fleet.may_have_work or fleet.hungry.head == NONE:
        fleet.listed = False
        popleft(world.fleets, world.fetchers)
