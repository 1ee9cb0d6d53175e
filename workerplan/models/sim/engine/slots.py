"""A slot runs its job's steps in turn, and then ends the attempt."""

from workerplan.models.sim.engine.broker import retry, will_retry
from workerplan.models.sim.engine.calls import connect, let_go
from workerplan.models.sim.engine.chance import draw, uniform
from workerplan.models.sim.engine.cpu import compute
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.fetching import serve
from workerplan.models.sim.engine.ledger import log_attempt, retire
from workerplan.models.sim.engine.lines import join
from workerplan.models.sim.engine.memory import NONE, Record, compiled
from workerplan.models.sim.engine.state import (
    BAD_LUCK,
    CALL,
    CPU,
    DRAINING,
    OK,
    STOP_TIMEOUT,
    WAIT,
    WAITED,
    WAKE,
)


@compiled
def _start_calls(w: Record, s: int, step: Record) -> bool:
    """Open as many lanes as the step runs in parallel. Returns whether it makes any call at all."""
    slot = w.slots[s]
    if slot.calls_to_succeed == 0:
        whole = int(step.times)
        slot.calls_to_succeed = whole + (step.times > whole and uniform(w.random) < step.times - whole)
    lanes = slot.calls_open = min(slot.calls_to_succeed, step.parallel)
    slot.calls_to_start = slot.calls_to_succeed - lanes
    for index in range(lanes):
        c = s * w.lanes_per_slot + index
        w.lanes[c].step, w.lanes[c].tries, w.lanes[c].place = (
            slot.step - 1,
            0,
            slot.calls_to_succeed - 1 - index,
        )
        connect(w, c)
    return lanes > 0


@compiled
def _end_attempt(w: Record, s: int) -> None:
    slot = w.slots[s]
    j, instance = slot.job, w.instances[slot.instance]
    job = w.jobs[j]
    root = w.jobs[job.root]
    outcome = BAD_LUCK if slot.outcome == OK and root.doomed else slot.outcome
    again = outcome != OK and will_retry(w, job)
    root.faulted |= outcome != OK and outcome != BAD_LUCK
    w.calls_repeated += slot.calls_made if root.settled or (again and not w.resumes) else 0
    log_attempt(w, slot, outcome, not again)
    job.owner, job.hidden, job.running = NONE, False, False
    if again:
        if w.resumes:
            job.resume_step = slot.step - 1 - w.kinds[job.kind].first_step
            job.resume_calls = slot.calls_to_succeed
        retry(w, j, slot.retry_after_s)
    else:
        retire(w, j, outcome)
    slot.job = NONE
    join(w.slots, instance.idle_slots, s)
    instance.running -= 1
    instance.held -= not (w.acks_early and w.prefetches)
    if instance.phase == DRAINING and instance.running == 0:
        schedule(w, w.now, STOP_TIMEOUT, slot.instance)
    serve(w, slot.instance)


@compiled
def carry_on(w: Record, s: int) -> None:
    """Run the slot's steps until one has to wait, or the attempt ends."""
    slot = w.slots[s]
    while slot.job != NONE:
        if slot.outcome != OK or slot.step == slot.end_step:
            if slot.holds:
                let_go(w, slot, slot.holds)
            _end_attempt(w, s)
            return
        step = w.steps[slot.step]
        slot.step += 1
        if step.action == CALL:
            if _start_calls(w, s, step):
                return
        elif step.action == CPU:
            compute(w, s, draw(w, w.random, step.time))
            return
        elif step.action == WAIT:
            schedule(w, w.now + draw(w, w.random, step.time), WAITED if w.waits_for_core else WAKE, s)
            return
        else:
            let_go(w, slot, 1 << step.downstream)
