"""Caps on running jobs, per class and per tenant. A blocked job is parked in the broker, and holds no slot."""

from workerplan.models.sim.engine.broker import put_front
from workerplan.models.sim.engine.fifo import append, popleft
from workerplan.models.sim.engine.memory import NONE, Record, compiled, compiled_apart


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
    return world.first_tenant_cap + job.tenant


@compiled_apart
def _unpark(world: Record, job: Record) -> None:
    """Each of the job's caps that has room lets its oldest parked job try again."""
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id == NONE:
            continue
        cap = world.caps[cap_id]
        if cap.running < cap.most and cap.parked.head != NONE:
            parked_id = popleft(world.jobs, cap.parked)
            world.fleets[world.classes[world.jobs[parked_id].job_class].fleet].parked -= 1
            put_front(world, parked_id)


@compiled_apart
def acquire_permit(world: Record, fleet: Record, job_id: int) -> bool:
    """Count the job against its caps, or park it at one that is full."""
    job = world.jobs[job_id]
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id != NONE and world.caps[cap_id].running >= world.caps[cap_id].most:
            job.owner = NONE
            job.hidden = False
            fleet.parked += 1
            append(world.jobs, world.caps[cap_id].parked, job_id)
            _unpark(world, job)  # it may have been woken for room at its other cap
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
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id != NONE:
            world.caps[cap_id].running -= job.has_permit
    job.has_permit = False
    _unpark(world, job)
