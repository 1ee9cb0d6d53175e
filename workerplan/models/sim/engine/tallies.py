"""What is measured of jobs: by account for the whole run, and by bin of time for its worst window."""

import numpy as np

from workerplan.models.sim.engine.compiling import compiled
from workerplan.models.sim.engine.memory import NONE, Record
from workerplan.models.sim.engine.state import (
    COUNT_CELL,
    FINISHES,
    HISTOGRAM_BINS,
    HISTOGRAM_CELLS,
    LOST,
    OK,
    SHORTEST_S,
    SUM_CELL,
    WAITS,
)

# A float's exponent and first four bits are its bin, which spares a logarithm.
BITS_DROPPED = 48
FIRST_BIN_BITS = int(np.float64(SHORTEST_S).view(np.int64)) >> BITS_DROPPED
ROUNDING_S = 1e-6


@compiled
def bin_of(world: Record, at: float) -> int:
    """The bin of time that holds a moment of the engine's clock, or NONE if that moment is not measured."""
    scenario_time = at + world.offset_s + ROUNDING_S
    if scenario_time < 0 or scenario_time >= world.measured_until:
        return NONE
    return min(int(scenario_time * world.bins_per_s), world.bins - 1)


@compiled
def histogram_bin(seconds: float) -> int:
    """The bin of a histogram that holds a duration."""
    bits = int(np.float64(seconds).view(np.int64)) >> BITS_DROPPED
    return max(0, min(bits - FIRST_BIN_BITS + 1, HISTOGRAM_BINS - 1))


@compiled
def tenant_account(world: Record, tenant: int) -> int:
    """The account of the largest tenant, or of the rest."""
    return len(world.classes) + (tenant != world.largest_tenant)


@compiled
def account_histogram(world: Record, measure: int, account: int) -> int:
    """Where an account's histogram begins in `histograms`."""
    return (measure * len(world.accounts) + account) * HISTOGRAM_CELLS


@compiled
def window_histogram(world: Record, measure: int, group: int, time_bin: int) -> int:
    """Where a group's histogram for one bin of time begins, in `windows`."""
    return (
        (measure * world.groups + group) * world.wait_bins + min(time_bin, world.wait_bins - 1)
    ) * HISTOGRAM_CELLS


@compiled
def add_to(table: Record, start: int, seconds: float) -> None:
    """Count a duration in the histogram that begins at `start`."""
    table[start + histogram_bin(seconds)].value += 1
    table[start + SUM_CELL].value += seconds
    table[start + COUNT_CELL].value += 1


@compiled
def _note_for_account(world: Record, measure: int, account: int, seconds: float) -> None:
    add_to(world.histograms, account_histogram(world, measure, account), seconds)
    row = world.accounts[account]
    if measure == WAITS:
        row.longest_wait_s = max(row.longest_wait_s, seconds)
    else:
        row.longest_finish_s = max(row.longest_finish_s, seconds)


@compiled
def note_time(world: Record, measure: int, job: Record, seconds: float) -> None:
    """A job's wait, or its time to finish. It belongs to the bin in which the job was enqueued."""
    time_bin = bin_of(world, job.enqueued_at)
    if time_bin == NONE:
        return
    _note_for_account(world, measure, job.job_class + 0, seconds)
    if world.has_tenants:
        _note_for_account(world, measure, tenant_account(world, job.tenant), seconds)
    group = world.classes[job.job_class].group
    add_to(world.windows, window_histogram(world, measure, group, time_bin), seconds)


@compiled
def _join_cohort(world: Record, account: int, time_bin: int) -> None:
    world.account_tallies[account].started += 1
    if time_bin != NONE:
        world.cohorts[account * world.bins + time_bin].jobs += 1


@compiled
def join_cohort(world: Record, root: Record) -> None:
    """A job is counted, and its failure too, in the bin in which it first starts."""
    root.started = True
    time_bin = bin_of(world, world.now)
    root.start_bin = time_bin
    _join_cohort(world, root.job_class + 0, time_bin)
    if world.has_tenants:
        _join_cohort(world, tenant_account(world, root.tenant), time_bin)


@compiled
def _note_failure(world: Record, account: int, root: Record, outcome: int) -> None:
    avoidable = outcome == LOST or (root.faulted and not root.doomed)
    world.account_tallies[account].failed += 1
    world.account_tallies[account].avoidable += avoidable
    world.accounts[account].lost += outcome == LOST
    time_bin = root.start_bin + 0
    if (
        time_bin == NONE and root.orphan
    ):  # it began in the warm-up, and what ended its worker may have come later
        time_bin = bin_of(world, world.now)
    if time_bin != NONE:
        cohort = world.cohorts[account * world.bins + time_bin]
        cohort.failed += 1
        cohort.avoidable += avoidable


@compiled
def note_settled(world: Record, root: Record, outcome: int) -> None:
    """A job has succeeded, failed for good or been lost."""
    world.ended_at = world.now + world.offset_s
    if outcome == OK:
        world.account_tallies[root.job_class].succeeded += 1
        return
    if not root.started:
        join_cohort(world, root)
    _note_failure(world, root.job_class + 0, root, outcome)
    if world.has_tenants:
        _note_failure(world, tenant_account(world, root.tenant), root, outcome)


@compiled
def note_family_ended(world: Record, root: Record) -> None:
    """A job and all its descendants are settled."""
    took_s = world.now - root.enqueued_at
    if root.drains:
        account = world.accounts[root.job_class]
        account.drain_s = max(account.drain_s, took_s + root.lineage_s)
        if world.has_tenants:
            account = world.accounts[tenant_account(world, root.tenant)]
            account.drain_s = max(account.drain_s, took_s + root.lineage_s)
    if world.times_finishes and root.timed:
        note_time(world, FINISHES, root, took_s + world.fleets[world.classes[root.job_class].fleet].pickup_s)


@compiled
def _note_attempt(tally: Record, slot: Record, busy_s: float, retries: int, faulted: bool) -> None:
    tally.attempts += 1
    tally.busy_s += busy_s
    tally.calls += slot.calls_sent
    tally.throttled += slot.calls_throttled
    if retries > 0:
        tally.retries += 1
        tally.retry_faults += faulted
    else:
        tally.first_faults += faulted


@compiled
def note_attempt(
    world: Record, fleet: Record, slot: Record, outcome: int, final: bool, faulted: bool
) -> None:
    """An attempt has ended, or been cut off."""
    job = world.jobs[slot.job]
    busy_s = world.now - slot.started_at + fleet.overhead_s
    _note_attempt(world.account_tallies[job.job_class], slot, busy_s, job.retries + 0, faulted)
    if world.has_tenants:
        tally = world.account_tallies[tenant_account(world, job.tenant)]
        _note_attempt(tally, slot, busy_s, job.retries + 0, faulted)
    if world.attempts_logged < len(world.attempt_log):
        row = world.attempt_log[world.attempts_logged]
        world.attempts_logged += 1
        parent = world.jobs[job.root].parent
        row.number = job.number
        row.parent = NONE if parent == NONE else world.jobs[parent].number
        row.job_class = job.job_class
        row.tenant = job.tenant
        row.instance = slot.instance
        row.serial = fleet.roster.lives[slot.instance - fleet.first_instance].serial
        row.enqueued_at = job.enqueued_at - fleet.pickup_s
        row.started_at = slot.started_at
        row.finished_at = world.now
        row.cpu_s = slot.cpu_s
        row.outcome = outcome
        row.final = final
