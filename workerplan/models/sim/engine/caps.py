"""Caps on running jobs, per class and per tenant. A blocked job is parked in the broker, and holds no slot."""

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
    return world.first_tenant_cap + job.tenant


@compiled
def _is_full(cap: Record) -> bool:
    """Room that is promised to a woken job is not there for a newcomer."""
    return cap.running + cap.promised >= cap.most


@compiled
def _forget_promise(world: Record, job: Record) -> None:
    if job.woken_by > 0:
        world.caps[_cap_id(world, job, job.woken_by - 1)].promised -= 1
        job.woken_by = 0


@compiled_apart
def _unpark(world: Record, job: Record) -> None:
    """Each of the job's caps that has room lets its oldest parked job try again."""
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id == NONE:
            continue
        cap = world.caps[cap_id]
        if not _is_full(cap) and cap.parked.head != NONE:
            parked_id = popleft(world.jobs, cap.parked)
            world.jobs[parked_id].woken_by = which + 1
            cap.promised += 1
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
            append(world.jobs, cap.parked, job_id)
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
    _forget_promise(world, job)
    for which in range(2):
        cap_id = _cap_id(world, job, which)
        if cap_id != NONE:
            world.caps[cap_id].running -= job.has_permit
    job.has_permit = False
    _unpark(world, job)
