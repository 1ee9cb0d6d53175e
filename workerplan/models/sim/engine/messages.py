"""The record of every job: it is created once, may be copied, and is settled exactly once.

A job's record stays until its last copy has gone and its last descendant is settled. It is then used again.
"""

from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.memory import NONE, Record
from workerplan.models.sim.engine.rng import uniform
from workerplan.models.sim.engine.state import OK
from workerplan.models.sim.engine.tallies import note_family_ended, note_settled

MOST_COPIES = 0xFFFF
LAST_NUMBER = 2**31 - 1


@compiled
def new_message(world: Record, enqueued_at: float, number: int, job_class: int, tenant: int) -> int:
    """A job that has not yet run."""
    job_id = world.free_job
    if job_id != NONE:
        world.free_job = world.jobs[job_id].next
    else:
        job_id = world.jobs_used
        if job_id + 1 < len(world.jobs):
            world.jobs_used += 1
        else:
            world.halted = True
    job = world.jobs[job_id]
    job.enqueued_at = enqueued_at
    job.number = number
    job.job_class = job_class
    job.tenant = tenant
    job.root = job_id
    job.cost = 1.0
    job.copies = job.pending = 1
    job.owner = job.parent = NONE
    job.due_at = job.lineage_s = 0.0
    job.retries = job.redeliveries = job.resume_step = job.resume_calls = job.woken_by = 0
    job.hidden = job.running = job.orphan = job.interrupted = job.started = job.settled = False
    job.faulted = job.has_permit = job.drains = False
    job.timed = True
    always_fails = world.classes[job_class].always_fails
    job.doomed = always_fails > 0 and uniform(world.rng) < always_fails
    world.live += 1
    world.created += 1
    return job_id


@compiled_apart
def like(world: Record, job: Record) -> int:
    """A new job of the same class, tenant and age, which has come as far through its retries."""
    world.children += 1
    new_id = new_message(
        world, job.enqueued_at, LAST_NUMBER - world.children, job.job_class + 0, job.tenant + 0
    )
    new = world.jobs[new_id]
    new.cost = job.cost
    new.due_at = job.due_at
    new.interrupted = job.interrupted
    new.retries = job.retries
    new.redeliveries = job.redeliveries
    new.resume_step = job.resume_step
    new.resume_calls = job.resume_calls
    new.drains = job.drains
    new.timed = job.timed
    return new_id


@compiled_apart
def copy_of(world: Record, job_id: int) -> int:
    """Another message for the same job."""
    job = world.jobs[job_id]
    copy_id = like(world, job)
    copy = world.jobs[copy_id]
    copy.number = job.number
    copy.root = job.root
    copy.pending = 0
    root = world.jobs[job.root]
    root.copies += 1
    world.created -= 1
    world.halted |= root.copies == MOST_COPIES
    return copy_id


@compiled
def child_of(world: Record, parent_id: int, job_class: int) -> int:
    """A job that another enqueues now. `parent_id` is the parent's first message."""
    parent = world.jobs[parent_id]
    world.children += 1
    child_id = new_message(world, world.now, LAST_NUMBER - world.children, job_class, parent.tenant + 0)
    child = world.jobs[child_id]
    child.cost = parent.cost
    child.drains = parent.drains
    child.timed = parent.timed
    child.lineage_s = world.now - parent.enqueued_at + parent.lineage_s
    if parent.pending > 0:  # a duplicate can run after its job's family has ended
        child.parent = parent_id
        parent.pending += 1
    return child_id


@compiled
def _free(world: Record, job_id: int) -> None:
    job = world.jobs[job_id]
    job.copies = 0
    job.next = world.free_job
    world.free_job = job_id


@compiled
def _one_fewer_pending(world: Record, root_id: int) -> None:
    """Go up the family for as long as each ancestor was waiting for just this one."""
    while root_id != NONE:
        root = world.jobs[root_id]
        root.pending -= 1
        if root.pending > 0:
            return
        note_family_ended(world, root)
        parent_id = root.parent + 0
        root.parent = NONE
        if root.copies == 0:
            _free(world, root_id)
        root_id = parent_id


@compiled
def retire(world: Record, job_id: int, outcome: int) -> None:
    """This message is finished with. The job is settled by its first success, or when its last copy goes."""
    job = world.jobs[job_id]
    job.owner = NONE
    job.hidden = False
    root_id = job.root + 0
    root = world.jobs[root_id]
    root.copies -= 1
    world.live -= 1
    if job_id != root_id:
        _free(world, job_id)
    if not root.settled and (outcome == OK or root.copies == 0):
        root.settled = True
        note_settled(world, root, outcome)
        _one_fewer_pending(world, root_id)
    elif root.copies == 0 and root.pending == 0:
        _free(world, root_id)
