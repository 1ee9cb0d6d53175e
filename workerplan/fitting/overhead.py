"""The time that a slot stands empty between attempts, although a job is waiting for it."""

import numpy as np

from workerplan.fitting.evidence import Evidence, Notes
from workerplan.fitting.timeline import Load, turns
from workerplan.scenario import Scenario

ENOUGH = 10
STALL_S = 0.025  # a gap longer than this, and than ten usual ones, is an empty queue or a pause
MOST_S = 0.25


def slot_overhead_s(evidence: Evidence, scenario: Scenario, notes: Notes) -> float | None:
    attempts = evidence.attempts
    starts, ends, lanes = (attempts[key].to_numpy() for key in ("start", "end", "lane"))
    freed = turns(starts, ends, evidence.slots_per_lane, lanes)
    enqueued = attempts.enqueued.to_numpy()
    fresh = ~(attempts.attempt > 1).to_numpy()
    usable = fresh & np.isfinite(freed) & ~(enqueued > freed)
    if usable.sum() < ENOUGH:  # jobs seldom waited, so the delay in picking one up stands in
        freed = np.fmax(freed, enqueued)
        usable = fresh & (freed > 0)
    if usable.sum() < ENOUGH:
        return None
    freed, starts, lanes = freed[usable], starts[usable], lanes[usable]
    gaps = starts - freed
    if evidence.busy:  # time in which other jobs held the one core is waiting, not overhead
        span = 2 * ends.max() + 10
        lane, opens, closes = evidence.busy
        busy = Load(opens + lane * span, closes + lane * span)
        gaps -= busy.over(freed + lanes * span, starts + lanes * span, lambda n: n > 0.5)
    usual = float(np.median(gaps))
    paced = scenario.worker.pace or any(job.pace for job in scenario.job.values())
    if usual > (STALL_S if paced or np.isnan(enqueued).all() else MOST_S):
        if not np.isnan(enqueued).all():
            notes.say(
                f"Slots stood empty for {usual:.3g} s at a time while jobs waited. That is taken as pacing, or "
                "jobs missing from the record, and not as overhead."
            )
        return None
    if usual < -1e-3:
        notes.say("More attempts ran at once than the run's concurrency allows, so overhead is not fitted.")
        return None
    if evidence.run.info.saturated:
        return max(usual, 0.0)
    return max(float(gaps[gaps <= max(10 * usual, STALL_S)].mean()), 0.0)
