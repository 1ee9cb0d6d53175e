"""Caps on running jobs, per class and per tenant. A blocked job is parked in the broker, and holds no slot.

The table has a row for each capped class. Each tenant then has a row for its cap, and one more for each capped class,
in which it parks that class's jobs. Otherwise a backlog would move between two full caps each time that a job ended.
"""

from workerplan.models.sim.engine.broker import put_front
from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.fifo import append, popleft
from workerplan.models.sim.engine.memory import NONE, Record


@compiled
def is_capped(world: Record, job: Record) -> bool:
    """Whether the job needs a permit to run."""
    return world.classes[job.job_class].cap != NONE or world.first_tenant_cap != NONE


@compiled
def _cap_id(world: Record, job: Record, which: int) -> int:
    """The job's first cap is its class's, and its second its tenant's. Either may be NONE."""
    if which == 0:
        return world.classes[job.job_class].cap
    if world.first_tenant_cap == NONE:
        return NONE
    return world.first_tenant_cap + job.tenant * (world.first_tenant_cap + 1)


@compiled
def _is_full(cap: Record) -> bool:
    """Room that is promised to a woken job is not there for a newcomer."""
    return cap.running + cap.promised >= cap.most


@compiled
def _forget_promise(world: Record, job: Record) -> None:
    if job.woken_by > 0:
        world.caps[_cap_id(world, job, job.woken_by - 1)].promised -= 1
        job.woken_by = 0


@compiled
def _is_older(job: Record, other: Record) -> bool:
    if job.enqueued_at == other.enqueued_at:
        return job.number < other.number
    return job.enqueued_at < other.enqueued_at


@compiled_apart
def _next_of_tenant(world: Record, cap_id: int, must_wake: bool) -> int:
    """The row that has a tenant's oldest job whose class has room. If none has and it `must_wake`, any with a job."""
    chosen = NONE
    blocked = NONE
    for row in range(cap_id, cap_id + world.first_tenant_cap + 1):
        head = world.caps[row].parked.head
        if head == NONE:
            continue
        if row > cap_id and _is_full(world.caps[row - cap_id - 1]):
            blocked = row
        elif chosen == NONE or _is_older(world.jobs[head], world.jobs[world.caps[chosen].parked.head]):
            chosen = row
    return blocked if chosen == NONE and must_wake else chosen


@compiled_apart
def _unpark(world: Record, job: Record, has_left: bool) -> None:
    """Each of the job's caps that has room lets its oldest parked job try again.

    Room that a job `has_left` always wakes one, which may then wait at its class's cap.
    """
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id == NONE or _is_full(world.caps[cap_id]):
            continue
        row = _next_of_tenant(world, cap_id, has_left) if which else cap_id
        if row != NONE and world.caps[row].parked.head != NONE:
            parked_id = popleft(world.jobs, world.caps[row].parked)
            world.jobs[parked_id].woken_by = which + 1
            world.caps[cap_id].promised += 1
            world.fleets[world.classes[world.jobs[parked_id].job_class].fleet].parked -= 1
            put_front(world, parked_id)


@compiled_apart
def acquire_permit(world: Record, fleet: Record, job_id: int) -> bool:
    """Count the job against its caps, or park it at one that is full."""
    job = world.jobs[job_id]
    was_woken = job.woken_by > 0
    _forget_promise(world, job)
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id == NONE:
            continue
        cap = world.caps[cap_id]
        # A woken job does not yield to others' promises, or two could send each other back for ever.
        if cap.running >= cap.most or (_is_full(cap) and not was_woken):
            job.owner = NONE
            job.hidden = False
            fleet.parked += 1
            row = cap_id + which * (1 + world.classes[job.job_class].cap)
            append(world.jobs, world.caps[row].parked, job_id)
            _unpark(world, job, False)  # it may have been woken for room at its other cap
            return False
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id != NONE:
            world.caps[cap_id].running += 1
    job.has_permit = True
    return True


@compiled_apart
def release_permit(world: Record, job: Record) -> None:
    """The job no longer counts against its caps, if it did."""
    _forget_promise(world, job)
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id != NONE:
            world.caps[cap_id].running -= job.has_permit
    job.has_permit = False
    _unpark(world, job, True)
