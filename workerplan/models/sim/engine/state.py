"""Everything that the simulator knows, as named records.

Times are seconds on the engine's own clock, which starts at 0. The scenario's time is that plus
`world.offset_s`, and is below zero during the warm-up. A field that holds a time of the scenario says so.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from workerplan.models.backoff import Backoff
from workerplan.models.lifecycle import Change, HostRules, Life
from workerplan.models.limiters import Limiter, LogEntry
from workerplan.models.scaling import Reading, Scaler
from workerplan.models.sim.engine.memory import constants, record, rows
from workerplan.models.workload import BATCH, TRACE_ROW

INF = np.inf
FLOAT, INT, BOOL = "f8", "i8", "?"

# What a step does.
CPU, WAIT, CALL, RELEASE, ENQUEUE = constants(5)
# How a call or an attempt ended. BACKGROUND is a failure by `error_rate` or `always_fails`.
OK, THROTTLED, ERROR, BACKGROUND, LOST = constants(5)
# An instance's phase. Its record is FREE before it is planned, and again once it has exited.
FREE, PLANNED, BOOTING, FETCHING, DRAINING = constants(5)
# What a lane is waiting for.
NOTHING, CONNECTION, ANSWER = constants(3)
# Events. Those up to WAITED concern a lane or a slot.
(
    REPLY, PROCEED, CALL_AGAIN, WAKE, WAITED, RETRY_DUE, HELD_DUE, ABANDONED, ARRIVAL, CPU_SHARE, GATE, POOL_ALARM,
    POLL, SWEEP, LIFE, SCALE, TICK, REFETCH, CANCELLED,
) = constants(19)  # fmt: skip
# The two times that are tallied in histograms.
WAITS, FINISHES = constants(2)
# The rows of `world.snapshots` that come after the bins' own.
AT_END, AT_FINISH = constants(2)

# A histogram has sixteen bins to each doubling, from an eighth of a millisecond to a year. The first bin holds
# what is shorter. After the last come two more cells: the sum of the times, and their count.
BINS_PER_DOUBLING = 16
SHORTEST_S = 2.0**-13
HISTOGRAM_BINS = 1 + 38 * BINS_PER_DOUBLING
SUM_CELL = HISTOGRAM_BINS
COUNT_CELL = HISTOGRAM_BINS + 1
HISTOGRAM_CELLS = HISTOGRAM_BINS + 2
PEAK_WINDOW_S = 5.0


def _like(dataclass: Any, **others: Any) -> np.dtype:
    """A record with the fields of a dataclass, so that one function can work on either."""
    return record(**{field.name: field.type for field in fields(dataclass)} | others)


VALUE = record(value=FLOAT)
RNG = record(state="u8")
DRAW = record(
    table=INT, scale=FLOAT
)  # a distribution: where its quantiles start (NONE if constant), and its mean
ENTRY = record(key=FLOAT, tag=INT)
HEAP = record(entries=rows(ENTRY), size=INT, hollow=BOOL)
FIFO = record(head=INT, tail=INT)

BACKOFF = _like(Backoff)
LOG_ENTRY = _like(LogEntry)
LIMITER = _like(Limiter, log=rows(LOG_ENTRY), spent_at_zero=FLOAT)
LIMITS = record(limiters=rows(LIMITER), shared=INT, per_tenant=INT)
HOST_RULES = _like(HostRules)
LIFE_ROW = _like(Life)
ROSTER = record(lives=rows(LIFE_ROW), launched=INT, host=HOST_RULES)
# `at` is a time of the scenario. `drill` is 0 for the scenario's own events, which also happen in every drill.
CHANGE = _like(Change, host=HOST_RULES, fleet=INT, drill=INT)
READING = _like(Reading)
SCALER = _like(Scaler, history=rows(READING))

# A message. A redelivered job has several; `root` is the first, and keeps the job's own account.
# Its fields are narrow, since millions can be live. `sim.widths` checks that a scenario fits them.
JOB = record(
    enqueued_at=FLOAT,
    at=FLOAT,  # in a queue, when it joined; in a worker, when it stops being hidden
    due_at=FLOAT,  # when its retry may start, or when it was interrupted
    cost="f4",
    lineage_s="f4",  # from the enqueue of its first ancestor to its own
    number=INT,
    next="i4",
    root="i4",
    owner="i4",  # the instance that has it
    parent="i4",
    pending="i4",  # itself until it is settled, and each child until that child's family has ended
    tenant="i4",
    job_class="u2",
    retries="u2",
    resume_calls="u2",
    copies="u2",
    start_bin="i4",  # when it first started; NONE if that is not measured
    resume_step="u1",
    redeliveries="u1",
    woken_by="u1",  # one more than which of its caps has promised it room
    hidden=BOOL,  # fetched and not acknowledged
    running=BOOL,
    orphan=BOOL,  # its instance is gone
    interrupted=BOOL,
    started=BOOL,
    settled=BOOL,
    doomed=BOOL,
    faulted=BOOL,  # an attempt failed for a reason other than BACKGROUND
    has_permit=BOOL,  # it counts against the caps on running jobs
    drains=BOOL,  # it counts toward the drain time
    timed=BOOL,  # its wait is measured
)
JOB_ID = record(job="i4")
STEP = record(
    action=INT,
    time=DRAW,
    count=DRAW,
    rng=RNG,  # its own, so that its nth use draws the same on any fleet
    parallel=INT,
    target=INT,  # a downstream, or the class to enqueue
    tally=INT,  # its row of `call_tallies`
    first_cost=INT,  # its row of `costs`: one for each meter, then a reservation for each
    reserves=BOOL,
    hold=BOOL,
)
JOB_CLASS = record(
    first_step=INT,
    end_step=INT,
    fleet=INT,
    queue=INT,
    gate=INT,
    gate_per_instance=BOOL,
    cap=INT,
    always_fails=FLOAT,
    arrives_from=FLOAT,  # a time of the scenario, in the warm-up
    first_clock=FLOAT,  # the stream's clock then
    group=INT,  # its histograms in `windows`
)
CAP = record(most=INT, running=INT, promised=INT, parked=FIFO)  # `promised` is to jobs that it has woken
GATE_ROW = record(limiter=LIMITER, waiting=FIFO, armed=BOOL)
SLOT = record(
    next=INT,
    instance=INT,
    first_lane=INT,
    job=INT,
    started_at=FLOAT,
    deadline=FLOAT,
    step=INT,  # the next to run
    end_step=INT,
    calls_to_start=INT,
    calls_to_succeed=INT,
    calls_open=INT,
    calls_admitted=INT,  # in this attempt: what a second run would repeat
    calls_sent=INT,
    calls_throttled=INT,
    holds=INT,  # a bit per downstream whose connection it keeps
    outcome=INT,
    retry_after_s=FLOAT,
    tenant=INT,
    cpu_s=FLOAT,
)
LANE = record(
    next=INT,
    slot=INT,
    step=INT,
    place=INT,  # which of the step's calls this is, counting down
    tries=INT,
    status=INT,
    awaits=INT,
    retry_after_s=FLOAT,
    began_at=FLOAT,
    admitted_at=FLOAT,
    pool=INT,
    in_flight=BOOL,
    faulted=BOOL,
)
INSTANCE = record(
    next=INT,
    fleet=INT,
    first_slot=INT,
    phase=INT,
    hungry=BOOL,  # it is in line for a job, or will not join the line until a REFETCH
    held=INT,  # jobs that count against its prefetch
    running=INT,
    idle_slots=FIFO,
    ready=FIFO,
    cores=HEAP,  # taking turns: when each core is next free. Sharing: the work at which each step ends
    work_done_s=FLOAT,  # by each sharer, since it started
    work_clock=FLOAT,
    busy_until=FLOAT,  # sharing: when the steps that have begun would all be done
    share_alarm_at=FLOAT,
    polls_at=FLOAT,
    exits_at=FLOAT,  # when it stops draining by itself
    life_alarm_at=FLOAT,
)
POOL = record(
    size=INT,
    opened=INT,
    idle=INT,
    waiters=FIFO,
    downstream=INT,
    armed=BOOL,
    abandoned=INT,
    abandoned_s=FLOAT,
)
OUTAGE = record(starts_at=FLOAT, ends_at=FLOAT)  # times of the scenario
DOWNSTREAM = record(
    limits=LIMITS,
    outages=rows(OUTAGE),
    retry=BACKOFF,
    meters=INT,
    caps_in_flight=BOOL,
    reject_latency_s=FLOAT,
    sends_retry_after=BOOL,
    timeout_s=FLOAT,
    queue_counts=BOOL,  # the wait for a connection counts toward the timeout
    pool_timeout_s=FLOAT,
    error_rate=FLOAT,
    contention=FLOAT,
    coherency=FLOAT,
    pool=INT,
    pool_per_instance=BOOL,
    max_open=INT,
    in_flight=INT,
    open=INT,
    in_use=INT,
    window_ends_at=FLOAT,
    window_calls=INT,
    peak_open=INT,  # the peaks are within one bin of time
    peak_in_flight=INT,
    peak_window_calls=INT,
    first_limit=INT,  # its row of `limit_peaks`
)

# Fresh jobs are never stored. Each queue replays the one stream of arrivals, and stops only at its own jobs.
STREAM_CURSOR = record(
    rng=RNG,
    clock=FLOAT,  # expected jobs since time zero, or the trace's row
    at=FLOAT,  # a time of the scenario
    job_class=INT,
    tenant=INT,
    cost=FLOAT,
    seen=FLOAT,  # the queue's own jobs before this one
)
QUEUE = record(
    priority=INT,
    weight=FLOAT,
    pooled_with=INT,  # the first of the queues that are one in the broker, and are apart only for their pacing
    gate=INT,  # that must be open before a fetch
    gate_per_instance=BOOL,
    share=FLOAT,  # of the stream and of mixed batches
    fresh_at=FLOAT,  # when its next fresh job arrives
    from_batch=BOOL,
    stream=STREAM_CURSOR,
    batch=INT,
    batch_place=INT,
    batch_class=INT,
    front=FIFO,
    back=FIFO,
    stored=INT,
    counter=STREAM_CURSOR,  # stays at the present, to count the jobs that wait
    counter_batch=INT,
    batch_jobs_waiting=FLOAT,
)
FLEET = record(
    next=INT,
    first_queue=INT,
    end_queue=INT,
    first_instance=INT,
    end_instance=INT,
    hungry=FIFO,
    may_have_work=BOOL,
    listed=BOOL,  # in `world.fetchers`
    refused=INT,  # instances in a row whose own pace kept them from fetching
    arrival_alarm_at=FLOAT,
    due=FIFO,
    # The runtime.
    concurrency=INT,
    lanes_per_slot=INT,
    room=INT,
    prefetches=BOOL,
    refetch_after_s=FLOAT,
    acks_early=BOOL,
    visibility_s=FLOAT,
    renews=BOOL,
    sweep_every_s=FLOAT,
    sweeps_at_start=BOOL,
    sweep_alarm_at=FLOAT,
    max_redeliveries=INT,
    recovery_spends_retry=BOOL,
    caps_outlive_worker=BOOL,
    retry=BACKOFF,
    longest_background_delay_s=FLOAT,
    resumes=BOOL,
    give_up_after_s=FLOAT,
    expires_after_s=FLOAT,
    job_timeout_s=FLOAT,
    retries_wait_in_worker=BOOL,
    poll_every_s=FLOAT,
    poll_jitter=FLOAT,
    poll_full_jitter_from=INT,
    first_poll_after=FLOAT,
    fresh_first=BOOL,
    drains_on_stop=BOOL,
    stop_timeout_s=FLOAT,
    exit_s=FLOAT,
    waits_out_stop=BOOL,
    requeues_on_stop=BOOL,
    abandons_on_stop=BOOL,
    overhead_s=FLOAT,
    pickup_s=FLOAT,
    cpus=FLOAT,
    cpu_cores=FLOAT,
    cpu_speed=FLOAT,
    cpu_contended=BOOL,
    cpu_shared=BOOL,
    cpu_slice_s=FLOAT,
    switch_loss=FLOAT,
    waits_for_core=BOOL,  # even to act on a reply
    # Its instances.
    roster=ROSTER,
    running=INT,
    fetching=INT,
    replicas=INT,
    paid_for=INT,
    peak_replicas=INT,
    autoscales=BOOL,
    scaler=SCALER,
    scaler_counts_running=BOOL,
    cpu_since_reading_s=FLOAT,
    last_scaled=INT,  # 1 for up, -1 for down
    parked=INT,
    # Whether it is keeping up.
    has_emptied=BOOL,
    disrupted=BOOL,
    catching_up=BOOL,
)

# Tallies only ever grow, and lie side by side, so that all of them can be copied at once.
# An account is a class of job, or one of two groups of tenants: the largest, and the rest.
ACCOUNT_TALLY = record(
    started=FLOAT,
    succeeded=FLOAT,
    attempts=FLOAT,
    busy_s=FLOAT,
    calls=FLOAT,
    throttled=FLOAT,
    failed=FLOAT,
    avoidable=FLOAT,
    first_faults=FLOAT,  # first attempts that failed, other than by BACKGROUND
    retries=FLOAT,
    retry_faults=FLOAT,
)
FLEET_TALLY = record(
    busy_s=FLOAT, fetching_s=FLOAT, replica_s=FLOAT, paid_s=FLOAT, cpu_s=FLOAT, reversals=FLOAT
)
# A row for each fleet and downstream, and then one for the largest tenant and each downstream.
CALL_TALLY = record(
    calls=FLOAT,
    throttled=FLOAT,
    admitted=FLOAT,
    in_flight_s=FLOAT,
    spent_0=FLOAT,
    spent_1=FLOAT,
    spent_2=FLOAT,
    spent_3=FLOAT,
    first_faults=FLOAT,
    retries=FLOAT,
    retry_faults=FLOAT,
)
POOL_TALLY = record(in_use_s=FLOAT)
ACCOUNT = record(drain_s=FLOAT, longest_wait_s=FLOAT, longest_finish_s=FLOAT, lost=FLOAT)
COHORT = record(
    jobs=FLOAT, failed=FLOAT, avoidable=FLOAT
)  # of an account's jobs that first started in one bin
PEAKS = record(window_calls=FLOAT, connections=FLOAT)  # of one downstream in one bin
FLEET_GAUGE = record(
    waiting=FLOAT, oldest_s=FLOAT, running=FLOAT, alive=FLOAT, fetching=FLOAT, replicas=FLOAT
)
ATTEMPT_ROW = record(
    number=INT,
    parent=INT,
    job_class=INT,
    tenant=INT,
    instance=INT,
    serial=INT,
    enqueued_at=FLOAT,
    started_at=FLOAT,
    finished_at=FLOAT,
    outcome=INT,
    final=BOOL,
    cpu_s=FLOAT,
)
CALL_ROW = record(
    number=INT, downstream=INT, started_at=FLOAT, sent_at=FLOAT, finished_at=FLOAT, status=INT, cost=FLOAT
)

WORLD = record(
    now=FLOAT,
    offset_s=FLOAT,
    rng=RNG,
    events=HEAP,
    runnable=FIFO,
    fetchers=FIFO,  # fleets that have both room and, perhaps, work
    halted=BOOL,
    seed="u8",
    arrival_seed="u8",
    # Tables.
    jobs=rows(JOB),
    steps=rows(STEP),
    classes=rows(JOB_CLASS),
    slots=rows(SLOT),
    lanes=rows(LANE),
    instances=rows(INSTANCE),
    fleets=rows(FLEET),
    pools=rows(POOL),
    downstreams=rows(DOWNSTREAM),
    gates=rows(GATE_ROW),
    caps=rows(CAP),
    queues=rows(QUEUE),
    quantiles=rows(VALUE),
    costs=rows(DRAW),
    # The work. Its times are the scenario's.
    batches=rows(BATCH),
    class_edges=rows(VALUE),
    tenant_edges=rows(VALUE),
    profile=rows(VALUE),
    class_guide=rows("i4"),  # see `rng.locate`
    tenant_guide=rows("i4"),
    profile_guide=rows("i4"),
    trace=rows(TRACE_ROW),
    period_s=FLOAT,
    gaps=DRAW,
    first_stream_number=INT,
    arrivals_until=FLOAT,
    last_clock=FLOAT,  # the stream's clock by then, so that a very rare class is not looked for without end
    times_backlog=BOOL,
    has_tenants=BOOL,
    largest_tenant=INT,
    first_tenant_cap=INT,
    times_finishes=BOOL,
    changes=rows(CHANGE),
    next_change=INT,
    # The messages.
    jobs_used=INT,
    free_job=INT,
    live=INT,
    created=INT,  # jobs, not counting copies
    children=INT,
    expiring=rows(JOB_ID),  # one fleet's hidden jobs that expire by `expiring_until`
    expiring_count=INT,
    expiring_fleet=INT,
    expiring_until=FLOAT,
    # The horizon. Its times are the scenario's.
    end_s=FLOAT,
    measured_until=FLOAT,
    bins=INT,
    bin_s=FLOAT,
    bins_per_s=FLOAT,
    edges_passed=INT,
    reached_end=BOOL,
    cools_at=FLOAT,
    cut_short=BOOL,
    is_measuring=BOOL,
    ticks_at=FLOAT,
    # Branching off a drill.
    pauses_at=FLOAT,  # a time of the scenario
    is_paused=BOOL,
    drill=INT,
    # Results.
    tallies=rows(VALUE),  # the next four tables, as plain numbers
    account_tallies=rows(ACCOUNT_TALLY),
    fleet_tallies=rows(FLEET_TALLY),
    call_tallies=rows(CALL_TALLY),
    pool_tallies=rows(POOL_TALLY),
    snapshots=rows(VALUE),
    accounts=rows(ACCOUNT),
    cohorts=rows(COHORT),
    histograms=rows(VALUE),
    windows=rows(VALUE),
    groups=INT,
    wait_bins=INT,
    limit_peaks=rows(VALUE),
    peaks=rows(PEAKS),
    fleet_gauges=rows(FLEET_GAUGE),
    connection_gauges=rows(VALUE),
    handled=INT,
    ended_at=FLOAT,  # a time of the scenario
    interrupted=INT,
    run_again=INT,
    calls_repeated=INT,
    reruns=INT,
    rerun_delay_s=FLOAT,
    recovered_at=FLOAT,  # a time of the scenario
    attempt_log=rows(ATTEMPT_ROW),
    attempts_logged=INT,
    call_log=rows(CALL_ROW),
    calls_logged=INT,
)
