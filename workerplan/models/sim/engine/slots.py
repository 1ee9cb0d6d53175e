"""A slot runs its job's steps in turn, and then ends the attempt."""

from workerplan.models.sim.engine.broker import put_back, retry, will_retry
from workerplan.models.sim.engine.calls import begin_call, connect_rarely, release_held
from workerplan.models.sim.engine.caps import release_permit
from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.cpu import compute
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.fetching import serve
from workerplan.models.sim.engine.fifo import append
from workerplan.models.sim.engine.memory import NONE, Record
from workerplan.models.sim.engine.messages import child_of, retire
from workerplan.models.sim.engine.rng import draw, draw_count
from workerplan.models.sim.engine.state import (
    BACKGROUND,
    CALL,
    CPU,
    DRAINING,
    ENQUEUE,
    ERROR,
    LIFE,
    OK,
    WAIT,
    WAITED,
)
from workerplan.models.sim.engine.tallies import note_attempt
from workerplan.scenario.jobs import MAX_CALLS


@compiled
def _start_calls(world: Record, slot: Record, step: Record) -> int:
    """Open as many lanes as the step runs in parallel. Returns the last, for the loop to connect, or NONE."""
    if slot.calls_to_succeed == 0:
        slot.calls_to_succeed = min(MAX_CALLS, draw_count(world, step.rng, step.count))
    lanes = min(slot.calls_to_succeed, step.parallel)
    slot.calls_open = lanes
    slot.calls_to_start = slot.calls_to_succeed - lanes
    lane_id = NONE
    for index in range(lanes):
        if lane_id != NONE:
            connect_rarely(world, lane_id)
        lane_id = slot.first_lane + index
        world.lanes[lane_id].step = slot.step - 1
        begin_call(world.lanes[lane_id], slot.calls_to_succeed - 1 - index)
    return lane_id


@compiled_apart
def _enqueue_children(world: Record, slot: Record, step: Record) -> None:
    parent_id = world.jobs[slot.job].root + 0
    for _ in range(draw_count(world, step.rng, step.count)):
        if not world.halted:
            put_back(world, child_of(world, parent_id, step.target))


@compiled
def vacate(world: Record, fleet: Record, slot: Record) -> None:
    """The slot's job no longer runs."""
    instance = world.instances[slot.instance]
    slot.job = NONE
    instance.running -= 1
    fleet.running -= 1
    world.fleet_tallies[instance.fleet].busy_s += world.now


@compiled
def _end_attempt(world: Record, slot_id: int) -> None:
    slot = world.slots[slot_id]
    instance = world.instances[slot.instance]
    fleet = world.fleets[instance.fleet]
    job_id = slot.job
    job = world.jobs[job_id]
    root = world.jobs[job.root]
    if slot.holds:
        release_held(world, slot, slot.holds)
    if job.has_permit:
        release_permit(world, job)
    outcome = slot.outcome
    if outcome == OK and root.doomed:
        outcome = BACKGROUND
    again = outcome != OK and will_retry(world, fleet, job)
    root.faulted |= outcome == ERROR
    world.calls_repeated += slot.calls_admitted * root.settled
    note_attempt(world, fleet, slot, outcome, not again, outcome == ERROR)
    job.owner = NONE
    job.hidden = job.running = False
    if again and fleet.resumes:
        job.resume_step = slot.step - 1 - world.classes[job.job_class].first_step
        job.resume_calls = slot.calls_to_succeed
    if again:
        retry(world, fleet, job_id, outcome, slot.retry_after_s)
    else:
        retire(world, job_id, outcome)
    vacate(world, fleet, slot)
    append(world.slots, instance.idle_slots, slot_id)
    instance.held -= not (fleet.acks_early and fleet.prefetches)
    if instance.phase == DRAINING and instance.running == 0 and not fleet.waits_out_stop:
        instance.exits_at = world.now + fleet.exit_s
        instance.life_alarm_at = world.now
        schedule(world, world.now, LIFE, slot.instance)
    serve(world, slot.instance)


@compiled
def carry_on(world: Record, slot_id: int) -> int:
    """Run the slot's steps until one has to wait, or the attempt ends. Returns a lane to connect, or NONE."""
    slot = world.slots[slot_id]
    if world.now > slot.deadline:
        slot.outcome = ERROR
    while slot.outcome == OK and slot.step < slot.end_step:
        step = world.steps[slot.step]
        slot.step += 1
        if step.action == CALL:
            lane_id = _start_calls(world, slot, step)
            if lane_id != NONE:
                return lane_id
        elif step.action == CPU:
            compute(world, slot_id, draw(world, step.rng, step.time))
            return NONE
        elif step.action == WAIT:
            ends_at = world.now + draw(world, step.rng, step.time)
            if ends_at > slot.deadline:
                slot.outcome = ERROR
            schedule(world, min(ends_at, slot.deadline), WAITED, slot_id)
            return NONE
        elif step.action == ENQUEUE:
            _enqueue_children(world, slot, step)
        else:
            release_held(world, slot, 1 << step.target)
    _end_attempt(world, slot_id)
    return NONE
