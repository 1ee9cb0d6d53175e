"""An instance starts, is told to stop, and exits or is killed. What happens then to the jobs that it had."""

from workerplan.models.sim.engine.broker import arm_sweep, redeliver, sweep
from workerplan.models.sim.engine.calls import let_go
from workerplan.models.sim.engine.chance import uniform
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.fetching import serve
from workerplan.models.sim.engine.ledger import log_attempt, retire
from workerplan.models.sim.engine.memory import NONE, Record, compiled
from workerplan.models.sim.engine.pools import pool_for
from workerplan.models.sim.engine.state import (
    DRAINING,
    FETCHING,
    GONE,
    INF,
    KILL,
    LOST,
    START,
    STOP_TIMEOUT,
    UNBORN,
)


@compiled
def _disturb(w: Record) -> None:
    """The fleet has changed. If it was keeping up before, it has recovered once the queue is next empty."""
    if w.now > 0:
        w.recovered_at = w.now
        w.catching_up = w.emptied_at < w.now
        w.may_have_work = True


@compiled
def start(w: Record, i: int) -> None:
    instance = w.instances[i]
    if instance.phase == UNBORN:
        instance.phase = FETCHING
        instance.polls_at = w.now + w.poll_every_s * (2 + uniform(w.random))
        w.fetching += 1
        _disturb(w)
        if not w.renews and w.now > 0:
            sweep(w)
        serve(w, i)


@compiled
def stop(w: Record, i: int) -> None:
    """SIGTERM."""
    instance = w.instances[i]
    if instance.phase == FETCHING and w.drains_on_stop:
        instance.phase = DRAINING
        w.fetching -= 1
        if instance.running == 0 or w.stop_timeout_s < INF:
            schedule(w, w.now + (w.stop_timeout_s if instance.running else 0.0), STOP_TIMEOUT, i)
    else:
        schedule(w, w.now, KILL, i)


@compiled
def _interrupt(w: Record, slot: Record, clean: bool) -> None:
    job = w.jobs[slot.job]
    job.interrupted, job.due_at = True, w.now
    w.interrupted += 1
    if job.hidden or (clean and w.requeues_on_stop):
        w.calls_repeated += slot.calls_made
    log_attempt(w, slot, LOST, not job.hidden)
    let_go(w, slot, slot.holds)
    slot.job = NONE


@compiled
def _abandon(w: Record, j: int, clean: bool) -> None:
    """A clean exit gives unacknowledged jobs back at once. After a kill they stay hidden until they expire."""
    job = w.jobs[j]
    job.owner, job.orphan = NONE, True
    never_fetched = not (job.running or w.prefetches)  # paced, so really still in the broker
    if (job.hidden and (clean or never_fetched)) or (job.running and clean and w.requeues_on_stop):
        redeliver(w, j)
    if not job.hidden:
        retire(w, j, LOST)
        return
    if w.renews:  # a lease is renewed when half of it is left
        job.at = w.now + w.visibility_s * (1 - uniform(w.random) / 2)
    arm_sweep(w, job.at)


@compiled
def leave_fleet(w: Record, i: int, clean: bool) -> None:
    instance = w.instances[i]
    if instance.phase == GONE:
        return
    w.fetching -= instance.phase == FETCHING
    instance.phase = GONE
    _disturb(w)
    for s in range(i * w.concurrency, (i + 1) * w.concurrency):
        if w.slots[s].job != NONE:
            _interrupt(w, w.slots[s], clean)
    instance.running = 0
    for j in range(w.jobs_used):
        if w.jobs[j].owner == i:
            _abandon(w, j, clean)
    for d in range(len(w.downstreams)):
        if w.downstreams[d].pool_per_instance:
            w.downstreams[d].open -= w.pools[pool_for(w.downstreams[d], i)].opened
    if instance.successor != NONE:
        successor = w.instances[instance.successor]
        schedule(w, max(successor.starts_at, w.now + successor.gap_s), START, instance.successor)
