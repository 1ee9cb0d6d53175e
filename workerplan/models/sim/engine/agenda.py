"""What happens by the scenario's clock: time zero, each bin, events, drills, and the end of arrivals.

Under endless load, jobs keep arriving after the horizon until those from within it no longer depend on them.
"""

from workerplan.models.lifecycle import apply_change
from workerplan.models.limiters import BUCKET, advance, limiter_at, spend
from workerplan.models.sim.engine.arrivals import choose_source
from workerplan.models.sim.engine.compiling import compiled_apart
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.instances import follow_roster
from workerplan.models.sim.engine.memory import FIRST, NO, YES, Record
from workerplan.models.sim.engine.peaks import note_peaks
from workerplan.models.sim.engine.snapshots import copy_tallies, pass_edge, read_gauges, special_row
from workerplan.models.sim.engine.state import AT_END, AT_FINISH, INF, TICK
from workerplan.models.sim.engine.tallies import ROUNDING_S

COOLING_STEP = 0.25
"""Between two looks at whether arrivals may stop, this share of the time since the horizon's end."""


@compiled_apart
def _begin_measuring(world: Record) -> None:
    """Peaks count from time zero, when each limit has what the scenario says is spent."""
    for fleet_id in range(len(world.fleets)):
        world.fleets[fleet_id].peak_replicas = world.fleets[fleet_id].replicas
    for downstream_id in range(len(world.downstreams)):
        downstream = world.downstreams[downstream_id]
        for index in range(len(downstream.limits.limiters)):
            limiter = downstream.limits.limiters[index]
            if limiter.spent_at_zero > 0:
                advance(limiter, world.now + ROUNDING_S * (limiter.kind != BUCKET))
                spend(limiter, world.now, max(0.0, limiter.spent_at_zero - limiter.used))


@compiled_apart
def _is_waiting(world: Record, unfetched: bool) -> bool:
    """Whether a measured job still depends on the load. With `unfetched`, only one that has not been fetched counts."""
    end_at = world.end_s - world.offset_s
    for queue_id in range(len(world.queues)):
        if world.queues[queue_id].fresh_at < end_at:
            return True
    for job_id in range(world.jobs_used * (not unfetched)):
        job = world.jobs[job_id]
        if job.root != job_id or job.copies == 0 or job.settled:
            continue
        is_timed = not job.started or (world.times_finishes and job.retries == 0)
        if job.drains or (is_timed and job.enqueued_at - job.lineage_s < end_at):
            return True
    return False


@compiled_apart
def _cool_down(world: Record, now: float) -> None:
    out_of_time = now >= world.arrivals_until
    if not out_of_time and _is_waiting(world, NO):
        step_s = max(COOLING_STEP * (now - world.end_s), world.bin_s / 100)
        world.cools_at = min(world.arrivals_until, now + step_s)
        return
    world.cut_short = _is_waiting(world, YES)
    world.cools_at = INF
    world.arrivals_until = -INF
    for queue_id in range(len(world.queues)):
        world.queues[queue_id].stream.at = world.queues[queue_id].counter.at = INF
        choose_source(world, world.queues[queue_id])


@compiled_apart
def _next_due_at(world: Record) -> float:
    at = min(world.cools_at, world.pauses_at)
    if world.edges_passed <= world.bins:
        at = min(at, world.edges_passed * world.bin_s)
    if world.next_change < len(world.changes):
        at = min(at, world.changes[world.next_change].at)
    if not world.reached_end:
        at = min(at, world.end_s)
    return at


@compiled_apart
def _do_what_is_due(world: Record) -> None:
    now = world.now + world.offset_s + ROUNDING_S
    if now >= 0 and not world.is_measuring:
        world.is_measuring = True
        _begin_measuring(world)
    while world.edges_passed <= world.bins and world.edges_passed * world.bin_s <= now:
        pass_edge(world)
    if not world.reached_end and now >= world.end_s:
        world.reached_end = True
        copy_tallies(world, special_row(world, AT_END))
    while world.next_change < len(world.changes) and world.changes[world.next_change].at <= now:
        change = world.changes[world.next_change]
        world.next_change += 1
        if change.drill != 0 and change.drill != world.drill:
            continue
        world.fleets[change.fleet].disrupted = True
        apply_change(world.fleets[change.fleet].roster, change, world.now)
        follow_roster(world, change.fleet)
    if world.cools_at <= now:
        _cool_down(world, now)


@compiled_apart
def on_tick(world: Record) -> None:
    """Do all that is due, and set the alarm for what comes next."""
    if world.pauses_at <= world.now + world.offset_s + ROUNDING_S and not world.halted:
        world.is_paused = world.halted = True
        return
    _do_what_is_due(world)
    world.ticks_at = max(world.now, _next_due_at(world) - world.offset_s)
    if world.ticks_at < INF:
        schedule(world, world.ticks_at, TICK, FIRST)


@compiled_apart
def finish(world: Record) -> None:
    """The last snapshot, and how full each limit ever was, as a share of its capacity."""
    copy_tallies(world, special_row(world, AT_FINISH))
    note_peaks(world)
    for edge in range(world.edges_passed, world.bins + 1):
        copy_tallies(world, edge)
        read_gauges(world, edge)
    for downstream_id in range(len(world.downstreams)):
        downstream = world.downstreams[downstream_id]
        limits = downstream.limits
        for place in range(limits.shared + limits.per_tenant):
            peak = world.limit_peaks[downstream.first_limit + place]
            for tenant in range(1 if place < limits.shared else len(world.tenant_edges) - 1):
                limiter: Record = limiter_at(limits, tenant, place)
                peak.value = max(peak.value, limiter.peak_asked / limiter.capacity)
