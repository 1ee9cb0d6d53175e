"""Everything that the simulator knows, as named records. Times are seconds from time zero."""

from dataclasses import fields

import numpy as np

from workerplan.models.backoff import Backoff
from workerplan.models.limiters import Limiter
from workerplan.models.sim.engine.memory import constants, record, rows
from workerplan.models.workload import BATCH

F, I, B = "f8", "i8", "?"  # noqa: E741

# What a step does.
CPU, WAIT, CALL, RELEASE = constants(4)
# How a call or an attempt ended. An ERROR is the fleet's doing, or an outage; no fleet could prevent BAD_LUCK.
OK, THROTTLED, ERROR, BAD_LUCK, LOST = constants(5)
# An instance's phase.
UNBORN, FETCHING, DRAINING, GONE = constants(4)
# Events.
(
    REPLY, WAKE, WAITED, ARRIVAL, PROCEED, CALL_AGAIN, ABANDONED, CPU_SHARE, GATE, RETRY_DUE, HELD_DUE, POLL, SWEEP,
    START, STOP, STOP_TIMEOUT, KILL,
) = constants(17)  # fmt: skip

LIMITER = record(**{field.name: field.type for field in fields(Limiter)})
BACKOFF = record(**{field.name: field.type for field in fields(Backoff)})

VALUE = record(value=F)
TALLY = record(count=I)
RANDOM = record(state="u8")
DRAW = record(table=I, scale=F)  # a distribution: where its quantiles start (NONE if constant), and its mean
ENTRY = record(key=F, tag=I)
HEAP = record(entries=rows(ENTRY), size=I, hollow=B)
LINE = record(head=I, tail=I)  # first in, first out, linked through the rows' `next`

# A message. A redelivered job has several; `root` is the first, and keeps the job's own account.
JOB = record(
    enqueued_at=F,
    at=F,  # in a queue, when it joined; in a worker, when it stops being hidden
    due_at=F,  # when its retry may start, or when it was interrupted
    cost="f4",
    number="i4",
    next="i4",
    root="i4",
    owner="i4",  # the instance that has it
    kind="u2",
    retries="u2",
    resume_calls="u2",
    copies="u2",
    resume_step="u1",
    redeliveries="u1",
    hidden=B,  # fetched and not acknowledged
    running=B,
    orphan=B,  # its instance is gone; a line or a timer may still point at it, so it is never reused
    interrupted=B,
    started=B,
    settled=B,
    doomed=B,
    faulted=B,  # an attempt failed for a reason that another fleet could have avoided
)
STEP = record(action=I, time=DRAW, cost=DRAW, times=F, parallel=I, downstream=I, hold=B)
KIND = record(
    first_step=I,
    end_step=I,
    queue=I,
    gate=I,
    gate_per_instance=B,
    always_fails=F,
    # Results.
    succeeded=I,
    failed=I,
    lost=I,
    unavoidable=I,
    attempts=I,
    busy_s=F,
    drain_s=F,
    wait_total_s=F,
    wait_longest_s=F,
    waits=rows(TALLY),
)
SLOT = record(
    next=I,
    instance=I,
    job=I,
    started_at=F,
    step=I,  # the next to run
    end_step=I,
    calls_to_start=I,
    calls_to_succeed=I,
    calls_open=I,
    calls_made=I,  # admitted in this attempt: what a second run would repeat
    holds=I,  # a bit per downstream whose connection it keeps
    outcome=I,
    retry_after_s=F,
    cost=F,
    cpu_s=F,
)
LANE = record(
    next=I,
    slot=I,
    step=I,
    place=I,  # which of the step's calls this is, counting down
    tries=I,
    status=I,
    retry_after_s=F,
    began_at=F,
    pool=I,
    admitted=B,
)
INSTANCE = record(
    next=I,
    phase=I,
    hungry=B,
    held=I,  # jobs that count against its prefetch
    running=I,
    idle_slots=LINE,
    ready=LINE,
    cores=HEAP,  # taking turns: when each core is next free. Sharing: the work at which each step ends
    work_done_s=F,  # by each sharer, since time zero
    work_clock=F,
    busy_until=F,  # sharing: when the steps that have begun would all be done
    share_alarm_at=F,
    polls_at=F,
    starts_at=F,
    stops_at=F,
    killed_at=F,
    after=I,
    successor=I,
    gap_s=F,
)
POOL = record(size=I, opened=I, idle=I, waiters=LINE)
OUTAGE = record(starts_at=F, ends_at=F)
DOWNSTREAM = record(
    limiters=rows(LIMITER),
    outages=rows(OUTAGE),
    retry=BACKOFF,
    reject_latency_s=F,
    sends_retry_after=B,
    timeout_s=F,
    error_rate=F,
    contention=F,
    coherency=F,
    pool=I,
    pool_per_instance=B,
    max_open=I,
    in_flight=I,
    open=I,
    in_use=I,
    window_ends_at=F,
    window_calls=I,
    # Results.
    calls=I,
    throttled=I,
    admitted=I,
    admitted_cost=F,
    in_flight_s=F,
    in_use_s=F,
    peak_open=I,
    peak_in_flight=I,
    peak_window_calls=I,
)
GATE_ROW = record(limiter=LIMITER, waiting=LINE, armed=B)
# Fresh jobs are never stored. Each queue replays the one sequence of arrivals, and looks only at its own next.
CURSOR = record(
    random=RANDOM, batch=I, taken=I, mixed=I, clock=F, stream_at=F, at=F, kind=I, cost=F, number=I
)
QUEUE = record(priority=I, weight=F, fresh=CURSOR, front=LINE, back=LINE)

ATTEMPT_ROW = record(
    number=I, kind=I, instance=I, enqueued_at=F, started_at=F, finished_at=F, outcome=I, final=B, cpu_s=F
)
CALL_ROW = record(number=I, downstream=I, started_at=F, sent_at=F, finished_at=F, status=I, cost=F)

WORLD = record(
    now=F,
    random=RANDOM,
    call_random=RANDOM,
    cost_seed="u8",
    events=HEAP,
    runnable=LINE,
    hungry=LINE,
    may_have_work=B,
    halted=B,
    # Tables.
    jobs=rows(JOB),
    steps=rows(STEP),
    kinds=rows(KIND),
    slots=rows(SLOT),
    lanes=rows(LANE),
    instances=rows(INSTANCE),
    pools=rows(POOL),
    downstreams=rows(DOWNSTREAM),
    gates=rows(GATE_ROW),
    queues=rows(QUEUE),
    quantiles=rows(VALUE),
    # The work.
    batches=rows(BATCH),
    mix=rows(TALLY),
    shares=rows(VALUE),
    profile=rows(VALUE),
    period_s=F,
    duration_s=F,
    gaps=DRAW,
    census=CURSOR,
    drains_below=I,  # job numbers below this count toward the drain time
    waits_from=I,  # and from this, toward the waits
    # The runtime.
    concurrency=I,
    lanes_per_slot=I,
    room=I,
    prefetches=B,
    acks_early=B,
    visibility_s=F,
    renews=B,
    sweep_every_s=F,
    sweep_phase=F,
    max_redeliveries=I,
    retry=BACKOFF,
    resumes=B,
    give_up_after_s=F,
    retries_wait_in_worker=B,
    poll_every_s=F,
    fresh_first=B,
    drains_on_stop=B,
    stop_timeout_s=F,
    requeues_on_stop=B,
    overhead_s=F,
    pickup_s=F,
    cpu_cores=F,
    cpu_speed=F,
    cpu_contended=B,
    cpu_shared=B,
    cpu_slice_s=F,
    switch_loss=F,
    waits_for_core=B,  # even to act on a reply
    # The broker.
    jobs_used=I,
    free_job=I,
    live=I,
    due=LINE,
    arrival_alarm_at=F,
    sweep_alarm_at=F,
    fetching=I,
    # Results.
    handled=I,
    settled=I,
    ended_at=F,
    emptied_at=F,
    attempts_when_emptied=F,  # those still running count as half
    cpu_s=F,
    interrupted=I,
    run_again=I,
    calls_repeated=I,
    reruns=I,
    rerun_delay_s=F,
    catching_up=B,
    recovered_at=F,
    attempt_log=rows(ATTEMPT_ROW),
    attempts_logged=I,
    call_log=rows(CALL_ROW),
    calls_logged=I,
)

# Waits are tallied in bins that widen by a constant ratio, from a tenth of a millisecond to years.
SHORTEST_WAIT_S = 1e-4
WAIT_BINS_PER_E = 40
WAIT_BINS = 28 * WAIT_BINS_PER_E
PEAK_WINDOW_S = 5.0
INF = np.inf
