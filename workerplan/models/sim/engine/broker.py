"""The queues: which job is next, where a retry re-enters, and how a hidden job comes back."""

import math

from workerplan.models.backoff import backoff_s
from workerplan.models.sim.engine.arrivals import move_on
from workerplan.models.sim.engine.chance import uniform
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.ledger import copy_of, new_message, retire
from workerplan.models.sim.engine.lines import join, leave
from workerplan.models.sim.engine.memory import FIRST, NONE, Record, compiled
from workerplan.models.sim.engine.state import ARRIVAL, ERROR, FETCHING, INF, LOST, POLL, RETRY_DUE, SWEEP


@compiled
def _has_work(w: Record, queue: Record) -> bool:
    return queue.fresh.at <= w.now or queue.back.head != NONE or queue.front.head != NONE


@compiled
def _choose_queue(w: Record) -> int:
    """Among the queues with work, one of the highest priority, by weight. They are sorted by priority."""
    chosen, total = NONE, 0.0
    for q in range(len(w.queues)):
        queue = w.queues[q]
        if chosen != NONE and queue.priority < w.queues[chosen].priority:
            break
        if _has_work(w, queue):
            total += queue.weight
            if chosen == NONE or uniform(w.random) * total < queue.weight:
                chosen = q
    return chosen


@compiled
def _note_empty(w: Record) -> None:
    w.may_have_work = False
    if w.emptied_at == INF:
        w.emptied_at = w.now
        for k in range(len(w.kinds)):
            w.attempts_when_emptied += w.kinds[k].attempts
        for i in range(len(w.instances)):
            w.attempts_when_emptied -= w.instances[i].running / 2
    if w.catching_up:
        w.catching_up, w.recovered_at = False, w.now
    soonest = INF
    for q in range(len(w.queues)):
        soonest = min(soonest, w.queues[q].fresh.at)
    if soonest < w.arrival_alarm_at:
        w.arrival_alarm_at = soonest
        schedule(w, soonest, ARRIVAL, FIRST)


@compiled
def take(w: Record) -> int:
    """The next job, or NONE. Fresh jobs and retries are in one line, in the order in which they joined it."""
    q = _choose_queue(w)
    if q == NONE:
        _note_empty(w)
        return NONE
    queue = w.queues[q]
    fresh = queue.fresh
    if queue.front.head != NONE:
        return leave(w.jobs, queue.front)
    if queue.back.head != NONE and fresh.at > (w.now if w.fresh_first else w.jobs[queue.back.head].at):
        return leave(w.jobs, queue.back)
    j = new_message(w, fresh.at, fresh.number, fresh.kind, fresh.cost)
    always_fails = w.kinds[fresh.kind].always_fails
    w.jobs[j].doomed = always_fails > 0 and uniform(w.random) < always_fails
    move_on(w, fresh, q)
    return j


@compiled
def _to_back(w: Record, j: int) -> None:
    w.jobs[j].at = w.now
    join(w.jobs, w.queues[w.kinds[w.jobs[j].kind].queue].back, j)
    w.may_have_work = True


@compiled
def will_retry(w: Record, job: Record) -> bool:
    return job.retries < w.retry.max_retries and w.now - job.enqueued_at < w.give_up_after_s


@compiled
def retry(w: Record, j: int, retry_after_s: float) -> None:
    job = w.jobs[j]
    job.due_at = w.now + backoff_s(w.retry, job.retries + 0, uniform(w.random), retry_after_s)
    job.retries += 1
    if w.retries_wait_in_worker:
        _to_back(w, j)
    else:
        schedule(w, job.due_at, RETRY_DUE, j)


@compiled
def _arm_poll(w: Record) -> None:
    """Each instance polls on its own random timer, slower in a larger fleet. Only the next poll matters."""
    mean_s = w.poll_every_s * max(1, w.fetching)
    soonest = w.now + 2 * mean_s
    for i in range(len(w.instances)):
        instance = w.instances[i]
        if instance.phase == FETCHING:
            instance.polls_at = max(instance.polls_at, w.now - 10 * mean_s)
            while instance.polls_at <= w.now:
                chance = uniform(w.random)
                instance.polls_at += mean_s * (0.5 + chance if w.fetching < 10 else 2 * chance)
            soonest = min(soonest, instance.polls_at)
    schedule(w, soonest, POLL, FIRST)


@compiled
def on_retry_due(w: Record, j: int) -> None:
    if w.poll_every_s == 0:
        _to_back(w, j)
        return
    if w.due.head == NONE:
        _arm_poll(w)
    join(w.jobs, w.due, j)


@compiled
def on_poll(w: Record) -> None:
    while w.due.head != NONE:
        _to_back(w, leave(w.jobs, w.due))


@compiled
def arm_sweep(w: Record, expires_at: float) -> None:
    """See that a sweep follows `expires_at`. Sweeps fall on a regular grid."""
    if expires_at + w.sweep_every_s < w.sweep_alarm_at:
        at = (math.ceil(expires_at / w.sweep_every_s - w.sweep_phase) + w.sweep_phase) * w.sweep_every_s
        w.sweep_alarm_at = max(at, expires_at)
        schedule(w, w.sweep_alarm_at, SWEEP, FIRST)


@compiled
def redeliver(w: Record, j: int) -> None:
    """Put a copy of a fetched job at the front of its queue."""
    job = w.jobs[j]
    job.hidden = False
    w.run_again += job.running or not job.orphan
    join(w.jobs, w.queues[w.kinds[job.kind].queue].front, copy_of(w, j))
    w.may_have_work = True


@compiled
def sweep(w: Record) -> None:
    """Redeliver every job that has been hidden too long, whether its worker is dead or only slow."""
    soonest = INF
    for j in range(w.jobs_used):
        job = w.jobs[j]
        if job.hidden and job.at > w.now:
            soonest = min(soonest, job.at)
        elif job.hidden:
            root = w.jobs[job.root]
            given_up = job.redeliveries >= w.max_redeliveries
            job.redeliveries = min(job.redeliveries + 1, 254)
            if root.settled or given_up:
                job.hidden = False
                root.faulted = True
            else:
                redeliver(w, j)
            if job.orphan:
                retire(w, j, ERROR if given_up else LOST)
    if w.sweep_alarm_at <= w.now:
        w.sweep_alarm_at = INF
    arm_sweep(w, soonest)
