"""The cycle that saves simulating a steady load in full: settle, sample, and skip if the sample is steady."""

import math

from workerplan.models.sim.engine.compiling import compiled_apart
from workerplan.models.sim.engine.fast_forward import skip
from workerplan.models.sim.engine.memory import FIRST, NO, NONE, YES, Record
from workerplan.models.sim.engine.peaks import note_peaks, restart_peaks
from workerplan.models.sim.engine.snapshots import copy_tallies, special_row
from workerplan.models.sim.engine.state import AT_SAMPLE_START, FIRST_HALF, INF, SECOND_HALF, SETTLING
from workerplan.models.sim.engine.steadiness import steady_for_s

SETTLING_PART = 0.25
"""Of a sample's jobs. A sample is many relaxation times long, so a quarter of one is several."""
SHORTEST_PHASE_S = 1e-3
LONGEST_PHASE_S = 1e9


@compiled_apart
def _attempts(world: Record) -> float:
    attempts = 0.0
    for class_id in range(len(world.classes)):
        attempts += world.account_tallies[class_id].attempts
    return attempts


@compiled_apart
def _check_after(world: Record, phase_s: float) -> None:
    """Look again when the phase has lasted this long, and a whole number of the load's rounds."""
    phase_s = max(phase_s, SHORTEST_PHASE_S)
    if world.rhythm_s > 0:
        phase_s = math.ceil(phase_s / world.rhythm_s - 1e-9) * world.rhythm_s
    world.checks_at = world.phase_began_at + phase_s if phase_s < LONGEST_PHASE_S else INF


@compiled_apart
def _begin_phase(world: Record, phase: int, least_s: float) -> None:
    world.sample_phase = phase
    world.phase_began_at = world.now
    world.phase_first_job = _attempts(world)
    _check_after(world, least_s)


@compiled_apart
def _is_scaling(world: Record) -> bool:
    """Whether a count may be about to change. A sample must then be long enough to show a scaler's slow cycles."""
    is_scaling = False
    for fleet_id in range(len(world.fleets)):
        fleet = world.fleets[fleet_id]
        is_scaling |= fleet.autoscales and not (fleet.scaler_rests or fleet.is_left_out)
    return is_scaling


@compiled_apart
def settle(world: Record) -> None:
    """The load or the fleet has changed, so whatever was sampled no longer holds."""
    if world.sample_jobs < INF:
        world.patience = 1.0
        _begin_phase(world, SETTLING, world.scaling_settle_s if _is_scaling(world) else world.settle_s)


@compiled_apart
def _mark_limiters(world: Record, is_midway: bool) -> None:
    for downstream_id in range(len(world.downstreams)):
        limits = world.downstreams[downstream_id].limits
        for place in range(limits.shared):
            limiter = limits.limiters[place]
            limiter.refused_early = limiter.refusals > 0
            limiter.refusals = 0
            if not is_midway:
                limiter.peak_kept = max(limiter.peak_kept, limiter.peak_asked)
                limiter.peak_asked = 0.0


@compiled_apart
def _begin_sample(world: Record) -> None:
    world.sample_began_at = world.now
    world.sampled_live = world.live
    copy_tallies(world, world.snapshots, special_row(world, AT_SAMPLE_START))
    for cell in range(len(world.sample_histograms)):
        world.sample_histograms[cell].value = 0.0
    for queue_id in range(len(world.queues)):
        queue = world.queues[queue_id]
        queue.fresh_taken = 0.0
        queue.caught_up = queue.fresh_at > world.now
        queue.sampled_batch = queue.batch if queue.from_batch else -2 - queue.batch
        queue.sampled_stored = queue.stored
        queue.sampled_tail = NONE if queue.back.head == NONE else queue.back.tail
        queue.sampled_age_s = world.now - queue.fresh_at
    for fleet_id in range(len(world.fleets)):
        world.fleets[fleet_id].longest_behind_s = 0.0
    _mark_limiters(world, NO)
    note_peaks(world)
    restart_peaks(world, NO)
    least_s = world.scaling_sample_s if _is_scaling(world) else world.sample_s
    _begin_phase(world, FIRST_HALF, world.patience * least_s / 2)


@compiled_apart
def _end_sample(world: Record, jobs: float, changes_in_s: float) -> None:
    span_s = world.now - world.sample_began_at
    copy_tallies(world, world.sample_tallies, FIRST)
    start = special_row(world, AT_SAMPLE_START) * len(world.tallies)
    for index in range(len(world.tallies)):
        world.sample_tallies[index].value -= world.snapshots[start + index].value
    skip_s = min(changes_in_s, steady_for_s(world, world.first_half_jobs, jobs, span_s))
    if world.rhythm_s > 0 and skip_s < INF:
        skip_s = math.floor(skip_s / world.rhythm_s + 1e-9) * world.rhythm_s
    if span_s / 4 < skip_s < INF:
        skip(world, skip_s, span_s)
        settle(world)
    else:
        world.patience *= 2
        _begin_sample(world)


@compiled_apart
def on_check(world: Record, changes_in_s: float) -> None:
    """A phase may be over. The load next changes in `changes_in_s`."""
    lasted_s = world.now - world.phase_began_at
    jobs = _attempts(world) - world.phase_first_job
    part = SETTLING_PART if world.sample_phase == SETTLING else 0.5
    needed = world.sample_jobs * world.patience * part
    if world.sample_phase == SECOND_HALF:
        _end_sample(world, jobs, changes_in_s)
    elif jobs < needed:
        _check_after(world, lasted_s * min(4.0, 1.05 * needed / max(jobs, 1.0)))
    elif world.sample_phase == SETTLING:
        _begin_sample(world)
    else:
        world.first_half_jobs = jobs
        _mark_limiters(world, YES)
        _begin_phase(world, SECOND_HALF, lasted_s)
