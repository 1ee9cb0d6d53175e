"""From the broker to a slot: prefetch, retries held in the worker, pacing, and the start of an attempt."""

from workerplan.models.limiters import delay, spend
from workerplan.models.sim.engine.broker import arm_sweep, take
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.ledger import note_start
from workerplan.models.sim.engine.lines import join, leave
from workerplan.models.sim.engine.memory import NONE, Record, compiled
from workerplan.models.sim.engine.state import FETCHING, GATE, HELD_DUE, INF, OK, WAITED


@compiled
def _begin_attempt(w: Record, instance: Record) -> None:
    s, j = leave(w.slots, instance.idle_slots), leave(w.jobs, instance.ready)
    slot, job = w.slots[s], w.jobs[j]
    kind = w.kinds[job.kind]
    instance.running += 1
    job.running = True
    if w.acks_early:
        job.hidden = False
        instance.held -= w.prefetches
    slot.job, slot.started_at, slot.cost = j, w.now + w.overhead_s, job.cost
    slot.step, slot.end_step = kind.first_step + job.resume_step, kind.end_step
    slot.calls_to_succeed, slot.calls_made, slot.cpu_s = job.resume_calls, 0, 0.0
    slot.outcome, slot.retry_after_s = OK, 0.0
    note_start(w, job, slot.started_at)
    if w.overhead_s > 0 or w.waits_for_core:
        schedule(w, slot.started_at, WAITED, s)
    else:
        join(w.slots, w.runnable, s)


@compiled
def serve(w: Record, i: int) -> None:
    """Start what the instance can, and line it up for more if it has room."""
    instance = w.instances[i]
    if instance.phase != FETCHING:
        return
    while instance.ready.head != NONE and instance.idle_slots.head != NONE:
        _begin_attempt(w, instance)
    if instance.held < w.room and not instance.hungry:
        instance.hungry = True
        join(w.instances, w.hungry, i)


@compiled
def _make_ready(w: Record, j: int) -> None:
    i = w.jobs[j].owner + 0
    join(w.jobs, w.instances[i].ready, j)
    serve(w, i)


@compiled
def open_gate(w: Record, g: int) -> None:
    """Let paced jobs through while the limiter allows, then wait for it."""
    gate = w.gates[g]
    while gate.waiting.head != NONE and not gate.armed:
        wait_s = delay(gate.limiter, w.now, 1.0)
        if w.jobs[gate.waiting.head].orphan:
            leave(w.jobs, gate.waiting)
        elif wait_s > 0:
            gate.armed = True
            schedule(w, w.now + wait_s, GATE, g)
        else:
            spend(gate.limiter, w.now, 1.0)
            _make_ready(w, leave(w.jobs, gate.waiting))


@compiled
def accept(w: Record, j: int) -> None:
    """The job takes up prefetch room, and joins the worker's own line, through a gate if it is paced."""
    job = w.jobs[j]
    kind = w.kinds[job.kind]
    w.instances[job.owner].held += 1
    if kind.gate == NONE:
        _make_ready(w, j)
    else:
        g = kind.gate + (job.owner if kind.gate_per_instance else 0)
        join(w.jobs, w.gates[g].waiting, j)
        open_gate(w, g)
        serve(w, job.owner + 0)


@compiled
def fetch(w: Record) -> None:
    """Give one job to the instance that has waited longest, as a blocking pop does."""
    i = w.hungry.head
    instance = w.instances[i]
    wants_one = instance.phase == FETCHING and instance.held < w.room
    j = take(w) if wants_one else NONE
    if wants_one and j == NONE:
        return
    leave(w.instances, w.hungry)
    instance.hungry = False
    if j == NONE:
        return
    job = w.jobs[j]
    job.owner, job.hidden, job.at = i, True, INF
    if not w.renews:
        job.at = w.now + w.visibility_s
        arm_sweep(w, job.at)
    if job.due_at > w.now:
        schedule(w, job.due_at, HELD_DUE, j)
        serve(w, i)
    else:
        accept(w, j)
