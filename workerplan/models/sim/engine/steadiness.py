"""Whether a sample shows a steady state, and for how long that state can last.

After the load changes, the engine lets the system settle, and then takes a sample in two halves. The sample is
steady if each queue either kept up or was backlogged throughout, the halves agree, and nothing is in progress that
a sample of this length cannot show. Any doubt means that nothing is skipped, and that a longer sample is taken.
"""

import math

from workerplan.models.limiters import BUCKET, IN_FLIGHT, ROLLING_WINDOW, advance
from workerplan.models.sim.engine.arrivals import clock_at_time, share_of_batch
from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.events import KIND_MASK, has_any
from workerplan.models.sim.engine.instances import life_of
from workerplan.models.sim.engine.memory import NONE, Record
from workerplan.models.sim.engine.state import ABANDONED, FETCHING, FREE, INF, WAITED

DEVIATIONS = 4.0
"""A difference of more than this many standard deviations is not chance."""
NEGLIGIBLE = 0.01
"""Jobs or slots below this share of a sample's cannot move a result by more than the model's own error."""
BUSY_PERIODS = 4
"""A fleet that keeps up has had at least this many busy periods in a sample, since none is longer than its part."""
NEARLY_SPENT = 0.9
NEARLY_ALL = 0.95
"""A sample that spends this much of a limit's rate may, but for chance, have spent more than all of it."""
STILL_CATCHING_UP = 0.1
"""A queue whose oldest job's age changed by this share of a sample had not yet settled."""


@compiled
def is_backlogged(world: Record, queue: Record) -> bool:
    """Whether fresh jobs have been waiting in the broker throughout the sample."""
    return not queue.caught_up and queue.fresh_at <= world.now


@compiled
def is_routine(world: Record, batch_id: int) -> bool:
    """Whether a batch comes so often that it is part of the steady load."""
    return batch_id < len(world.batches) and world.batches[batch_id].every_s <= world.routine_s


@compiled_apart
def spent_per_s(world: Record, downstream_id: int, limiter: Record, span_s: float) -> float:
    """The rate at which the sample spent a limit that all tenants share."""
    spent = 0.0
    for fleet_id in range(len(world.fleets)):
        tally = world.sample_calls[fleet_id * len(world.downstreams) + downstream_id]
        if limiter.meters == 0:
            spent += tally.admitted
        spent += tally.spent_0 * (limiter.meters & 1) + tally.spent_1 * (limiter.meters >> 1 & 1)
        spent += tally.spent_2 * (limiter.meters >> 2 & 1) + tally.spent_3 * (limiter.meters >> 3 & 1)
    return spent / span_s


@compiled_apart
def _limiter_lasts_s(world: Record, limiter: Record, per_s: float, span_s: float) -> float:
    """How long until the limit starts to refuse calls, or stops refusing them."""
    refusing = limiter.refusals > 0
    if refusing != limiter.refused_early:
        return 0.0
    if limiter.kind == BUCKET and not limiter.outlasts_sample:
        if per_s > (1 + NEGLIGIBLE / 2) * limiter.per_s:  # the sample lived on what the bucket had saved
            return 0.0
        # A deep bucket can make up a small shortfall for far longer than a sample lasts, and then run dry.
        is_deep = limiter.capacity > NEGLIGIBLE * per_s * span_s
        if is_deep and not refusing and per_s > NEARLY_ALL * limiter.per_s:
            return 0.0
    if not limiter.outlasts_sample or limiter.kind == IN_FLIGHT:
        return INF
    advance(limiter, world.now)
    if limiter.kind == BUCKET:
        if refusing or per_s <= limiter.per_s:
            return INF
        return (limiter.capacity - limiter.used) / (per_s - limiter.per_s) - span_s
    turns_in_s = limiter.opened_at + limiter.window_s - world.now
    if limiter.kind == ROLLING_WINDOW:
        turns_in_s = limiter.window_s
    used = limiter.used + limiter.used_before * turns_in_s / limiter.window_s
    if refusing:
        # Only a window that admits nothing more until it turns is steady while it refuses.
        is_shut = per_s == 0 and limiter.used_before == 0 and limiter.kind != ROLLING_WINDOW
        return (turns_in_s - span_s) * is_shut
    if max(used + per_s * turns_in_s, per_s * limiter.window_s) < NEARLY_SPENT * limiter.capacity:
        return INF
    return min(turns_in_s, (limiter.capacity - used) / per_s - span_s)


@compiled_apart
def _backlog_lasts_s(world: Record, fleet: Record, queue_id: int, span_s: float) -> float:
    """How long a backlogged queue goes on as it did, leaving enough jobs to settle and to end on."""
    queue = world.queues[queue_id]
    per_s = queue.fresh_taken / span_s
    age_s = world.now - queue.fresh_at
    lasts_s = INF
    for too_old_s in (fleet.expires_after_s, fleet.give_up_after_s):
        if age_s < too_old_s:
            lasts_s = min(lasts_s, too_old_s - age_s)
    if queue.sampled_batch != (queue.batch if queue.from_batch else -2 - queue.batch):
        return 0.0
    if queue.from_batch:
        batch = world.batches[queue.batch]
        left = (batch.jobs - queue.batch_place) * share_of_batch(world, batch, queue_id)
        piles_up = queue.stored > queue.sampled_stored
        if queue.front.head != NONE or (piles_up and world.jobs[queue.back.tail].parent != NONE):
            return 0.0
        return min(lasts_s, left / per_s - span_s / 2)
    if queue.stored > NEGLIGIBLE * queue.fresh_taken:
        return 0.0
    now = world.now + world.offset_s
    waiting = (clock_at_time(world, now) - queue.stream.clock) * queue.share
    arrived = (clock_at_time(world, now) - clock_at_time(world, now - span_s)) * queue.share
    if now >= world.arrivals_until:  # a stated duration has ended, perhaps during the sample
        arrived = 0.0
    by_chance = DEVIATIONS * math.sqrt(world.variability * max(arrived, queue.fresh_taken))
    if abs(arrived - queue.fresh_taken) < by_chance and waiting < 4 * by_chance:
        return 0.0  # it may be a long excursion of a queue that keeps up
    if queue.fresh_taken > arrived:
        lasts_s = min(lasts_s, (waiting - 2 * by_chance) / (queue.fresh_taken - arrived) * span_s)
    if queue.batch < len(world.batches):
        before_batch = (
            clock_at_time(world, world.batches[queue.batch].at) - queue.stream.clock
        ) * queue.share
        lasts_s = min(lasts_s, before_batch / per_s - span_s / 2)
    return lasts_s


@compiled_apart
def _fleet_lasts_s(world: Record, fleet: Record, span_s: float) -> float:
    for instance_id in range(fleet.first_instance, fleet.end_instance):
        instance = world.instances[instance_id]
        is_changing = instance.phase != FETCHING or life_of(world, instance_id).killed_at < INF
        if instance.phase != FREE and is_changing and fleet.disrupted:
            return 0.0
    lasts_s = INF
    any_backlogged = False
    drift_s = 0.0
    for queue_id in range(fleet.first_queue, fleet.end_queue):
        queue = world.queues[queue_id]
        if is_backlogged(world, queue):
            any_backlogged = True
            lasts_s = min(lasts_s, _backlog_lasts_s(world, fleet, queue_id, span_s))
        elif world.now - queue.fresh_at > span_s / BUSY_PERIODS or (
            queue.from_batch and queue.fresh_at <= world.now and not is_routine(world, queue.batch)
        ):
            return 0.0
        else:
            drift_s = max(drift_s, abs(max(0.0, world.now - queue.fresh_at) - max(0.0, queue.sampled_age_s)))
    if any_backlogged and fleet.scaler_rests and fleet.scaler.least < fleet.scaler.most:
        return 0.0  # the backlog may yet rouse it
    # A queue that was still catching up took slots from the backlog, and will not go on taking them.
    if drift_s > span_s * (NEGLIGIBLE if any_backlogged else STILL_CATCHING_UP):
        return 0.0
    if not any_backlogged and fleet.longest_behind_s > span_s / BUSY_PERIODS:
        return 0.0
    return lasts_s


@compiled_apart
def _jobs_last_s(world: Record, jobs: float) -> float:
    """The jobs in hand must be like those at any other moment of the stretch. Hidden ones come back on time."""
    lasts_s = INF
    growth = world.live - world.sampled_live
    for queue_id in range(len(world.queues)):
        queue = world.queues[queue_id]
        if is_backlogged(world, queue) and queue.from_batch:
            growth -= max(0, queue.stored - queue.sampled_stored)
    in_hand = 0
    for job_id in range(world.jobs_used):
        job = world.jobs[job_id]
        in_hand += job.owner != NONE
        if job.hidden and job.orphan:
            lasts_s = min(lasts_s, job.at - world.now)
            continue
        is_left_over = job.one_off and job.copies > 0 and (job.owner != NONE or not job.started)
        if is_left_over and not is_backlogged(world, world.queues[world.classes[job.job_class].queue]):
            return 0.0
    if abs(growth) > NEGLIGIBLE * jobs + DEVIATIONS * math.sqrt(2 * in_hand):
        return 0.0
    return lasts_s


@compiled_apart
def _has_long_timers(world: Record, jobs: float, span_s: float) -> bool:
    """A skip puts off every timer. That is harmless only for those that would be set again and again."""
    slot_timers = 0
    job_timers = 0
    running = 0
    has_any(world.events)
    for place in range(world.events.size):
        entry = world.events.entries[place]
        if entry.key > world.now + span_s:
            slot_timers += entry.tag & KIND_MASK <= WAITED
            job_timers += WAITED < entry.tag & KIND_MASK <= ABANDONED
    for fleet_id in range(len(world.fleets)):
        running += world.fleets[fleet_id].running
    return slot_timers > 2 * NEGLIGIBLE * running or job_timers > NEGLIGIBLE * jobs


@compiled_apart
def steady_for_s(world: Record, first_jobs: float, second_jobs: float, span_s: float) -> float:
    """How long the state that the sample shows can last, the schedule aside. Zero or less if it is not steady."""
    jobs = first_jobs + second_jobs
    if abs(first_jobs - second_jobs) > DEVIATIONS * math.sqrt(world.variability * jobs):
        return 0.0
    if _has_long_timers(world, jobs, span_s):
        return 0.0
    lasts_s = _jobs_last_s(world, jobs)
    for fleet_id in range(len(world.fleets)):
        lasts_s = min(lasts_s, _fleet_lasts_s(world, world.fleets[fleet_id], span_s))
    for downstream_id in range(len(world.downstreams)):
        limits = world.downstreams[downstream_id].limits
        for place in range(limits.shared):
            limiter = limits.limiters[place]
            per_s = spent_per_s(world, downstream_id, limiter, span_s)
            lasts_s = min(lasts_s, _limiter_lasts_s(world, limiter, per_s, span_s))
    return lasts_s
