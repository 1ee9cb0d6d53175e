"""The account of every job: it is created once, may be copied, and is settled exactly once."""

import math

from workerplan.models.sim.engine.memory import NONE, Record, compiled
from workerplan.models.sim.engine.state import LOST, OK, SHORTEST_WAIT_S, WAIT_BINS, WAIT_BINS_PER_E


@compiled
def new_message(w: Record, enqueued_at: float, number: int, kind: int, cost: float) -> int:
    j = w.free_job
    if j != NONE:
        w.free_job = w.jobs[j].next
    else:
        j = w.jobs_used
        if j + 1 < len(w.jobs):
            w.jobs_used += 1
        else:
            w.halted = True
    job = w.jobs[j]
    job.enqueued_at, job.number, job.kind, job.cost = enqueued_at, number, kind, cost
    job.root, job.copies, job.owner, job.due_at = j, 1, NONE, 0.0
    job.retries = job.redeliveries = job.resume_step = job.resume_calls = 0
    job.hidden = job.running = job.orphan = job.interrupted = False
    job.started = job.settled = job.doomed = job.faulted = False
    w.live += 1
    return j


@compiled
def copy_of(w: Record, j: int) -> int:
    job = w.jobs[j]
    c = new_message(w, job.enqueued_at, job.number, job.kind, job.cost)
    copy = w.jobs[c]
    copy.root, copy.due_at, copy.interrupted = job.root, job.due_at, job.interrupted
    copy.retries, copy.redeliveries = job.retries, job.redeliveries
    copy.resume_step, copy.resume_calls = job.resume_step, job.resume_calls
    w.jobs[job.root].copies += 1
    w.halted |= w.jobs[job.root].copies == 0xFFFF
    return c


@compiled
def _free(w: Record, j: int) -> None:
    if not w.jobs[j].orphan:
        w.jobs[j].next = w.free_job
        w.free_job = j


@compiled
def retire(w: Record, j: int, outcome: int) -> None:
    """This message is finished with. The job is settled by its first success, or when its last copy goes."""
    r = w.jobs[j].root + 0
    root = w.jobs[r]
    root.copies -= 1
    w.live -= 1
    if not root.settled and (outcome == OK or root.copies == 0):
        root.settled = True
        w.settled += 1
        w.ended_at = w.now
        kind = w.kinds[root.kind]
        if root.number < w.drains_below:
            kind.drain_s = max(kind.drain_s, w.now - root.enqueued_at)
        if outcome == OK:
            kind.succeeded += 1
        elif outcome == LOST:
            kind.lost += 1
        else:
            kind.failed += 1
            kind.unavoidable += root.doomed or not root.faulted
    if j != r:
        _free(w, j)
    if root.copies == 0:
        _free(w, r)


@compiled
def note_start(w: Record, job: Record, at: float) -> None:
    root, kind = w.jobs[job.root], w.kinds[job.kind]
    kind.attempts += 1
    if job.interrupted:
        job.interrupted = False
        w.reruns += 1
        w.rerun_delay_s += at - job.due_at
        w.recovered_at = max(w.recovered_at, at)
    if not root.started and job.number >= w.waits_from:
        wait_s = at - job.enqueued_at + w.pickup_s
        kind.wait_total_s += wait_s
        kind.wait_longest_s = max(kind.wait_longest_s, wait_s)
        place = (
            1 + int(math.log(wait_s / SHORTEST_WAIT_S) * WAIT_BINS_PER_E) if wait_s > SHORTEST_WAIT_S else 0
        )
        kind.waits[min(place, WAIT_BINS - 1)].count += 1
    root.started = True


@compiled
def log_attempt(w: Record, slot: Record, outcome: int, final: bool) -> None:
    job = w.jobs[slot.job]
    w.kinds[job.kind].busy_s += w.now - slot.started_at + w.overhead_s
    if w.attempts_logged < len(w.attempt_log):
        row = w.attempt_log[w.attempts_logged]
        row.number, row.kind, row.instance, row.enqueued_at = (
            job.number,
            job.kind,
            slot.instance,
            job.enqueued_at,
        )
        row.started_at, row.finished_at, row.cpu_s = slot.started_at, w.now, slot.cpu_s
        row.outcome, row.final = outcome, final
        w.attempts_logged += 1
