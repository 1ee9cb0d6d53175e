"""What the runtime itself costs: the time that a slot stands empty while a job waits, and its own CPU."""

import numpy as np

from workerplan.fitting.cores import shorten_calls
from workerplan.fitting.evidence import Evidence, Notes
from workerplan.fitting.timeline import Load, turns
from workerplan.scenario import Scenario

ENOUGH = 10
STALL_S = 0.025  # a gap longer than this, and than ten usual ones, is an empty queue or a pause
MOST_S = 0.25
# Outside its attempts, Celery's thread pool took 0.8 to 1.6 ms of CPU a job, and BullMQ's loop 0.7 to 2 ms.
ASSUMED_CPU_S = 0.001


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
    elif evidence.contended and scenario.runtime.one_core:  # when they held it is not known
        gaps = gaps.clip(max=np.quantile(gaps, 0.25))
    evidence.start_delay_s = float(np.mean(starts - freed - gaps))
    usual = float(np.median(gaps))
    paced = scenario.worker.pace or any(job.pace for job in scenario.job.values())
    if usual > (STALL_S if paced or np.isnan(enqueued).all() else MOST_S):
        if not np.isnan(enqueued).all():
            notes.say(
                f"Slots stood empty for {usual:.3g} s at a time while jobs waited. That is taken as pacing, "
                "or jobs missing from the record, and not as overhead."
            )
        return None
    if usual < -1e-3:
        notes.say("More attempts ran at once than the run's concurrency allows, so overhead is not fitted.")
        return None
    if evidence.run.info.saturated:
        return max(usual, 0.0)
    return max(float(gaps[gaps <= max(10 * usual, STALL_S)].mean()), 0.0)


def pickup_s(evidence: Evidence, scenario: Scenario) -> float:
    """How long, beyond the overhead, jobs that arrived to a free slot took to start.

    A wait for a busy core is left in, since the simulator counts that in the attempt and not in the queue.
    """
    attempts = evidence.attempts
    starts, ends, lanes, enqueued = (attempts[key].to_numpy() for key in ("start", "end", "lane", "enqueued"))
    freed = turns(starts, ends, evidence.slots_per_lane, lanes)
    unhindered = ~(attempts.attempt > 1).to_numpy() & (enqueued > np.fmax(freed, starts.min()))
    paced = scenario.worker.pace or any(job.pace for job in scenario.job.values())
    if unhindered.sum() < ENOUGH or paced or evidence.run.info.saturated:
        return 0.0
    delays = (starts - enqueued)[unhindered]
    if np.median(delays) > MOST_S:  # no queue is that slow: the slots were not really free
        return 0.0
    usual = delays[delays <= max(10 * np.median(delays), STALL_S)]
    return max(float(usual.mean()) - (evidence.overhead_s or 0.0), 0.0)


def add_runtime_cpu(evidence: Evidence, scenario: Scenario, notes: Notes) -> None:
    """Add to each attempt the CPU that was used outside it, on the same cores. Slot time stays as it was."""
    attempts, overhead_s = evidence.attempts, evidence.overhead_s or 0.0
    cpu_s = evidence.unseen_cpu_s
    if cpu_s is None:
        if not (scenario.runtime.one_core and overhead_s > 0 and evidence.run.info.origin != "simulation"):
            return
        cores = evidence.lanes * evidence.instances_per_lane
        idle_s = attempts.end.max() * cores / len(attempts) - attempts.cpu.mean()
        cpu_s = min(ASSUMED_CPU_S, max(idle_s, 0.0))
        notes.say(f"The runtime's own CPU was not recorded. It is taken as {cpu_s * 1000:.2g} ms a job.")
    attempts["cpu"] += cpu_s
    rest_s = max(cpu_s - overhead_s, 0.0)
    if evidence.overhead_s is not None:
        evidence.overhead_s = max(overhead_s - cpu_s, 0.0)
    if evidence.traced:
        shorten_calls(evidence, scenario, rest_s * attempts.groupby("kind", sort=False).size().to_numpy())
    else:
        attempts["wait"] = (attempts.wait - rest_s).clip(lower=0)
