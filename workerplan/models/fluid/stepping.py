"""The compiled loop of the fluid model.

A queue holds one cohort for each step of time, and serves them in order. In each step, the queues of the highest
priority share their fleet until each is empty or has used up a ceiling. Limits that reject are applied afterwards.
"""

import math

from workerplan.models.contention import slowdown
from workerplan.models.scaling import decide, next_decision_at
from workerplan.models.sim.engine import state
from workerplan.models.sim.engine.compiling import compiled_apart
from workerplan.models.sim.engine.memory import Record, record, rows

CEILING = record(
    per_s="f8",  # for each instance, if it has a fleet
    fleet="i8",
    at_once="f8",
    window_s="f8",  # 0 if it refills steadily
    level="f8",
    rejects="?",
    client_retry_s="f8",  # the time that a rejected call keeps its slot, if the client retries it
    contention="f8",
    coherency="f8",
    latency_factor="f8",
    available="f8",
    left="f8",
)
QUEUE = record(
    fleet="i8",
    priority="i8",
    weight="f8",
    first_class="i8",
    end_class="i8",
    head="i8",  # the oldest cohort that still waits
    jobs="f8",  # in that cohort
    speed="f8",
    is_open="?",
    waiting="f8",
)
JOB_CLASS = record(slot_s="f8", rejected_s="f8", admitted="f8")
FLEET = record(
    slots="i8",  # its row of the ceilings
    cpu="i8",
    concurrency="f8",
    cpus="f8",
    prefetched="f8",  # by one instance, beyond the jobs that it runs
    boot_steps="i8",
    retries="i8",
    variability="f8",
    autoscales="?",
    counts_running="?",
    replicas="i8",
    ready="i8",
    scaler=state.SCALER,
)
_MATRICES = (
    "usage", "exposed", "offspring", "queue_usage", "fetching", "cohorts", "fresh", "started", "succeeded", "failed",
    "throttled", "throttled_by", "used", "offered", "began_at", "ended_at", "load_ahead", "waiting", "replicas",
)  # fmt: skip
NETWORK = record(  # `network.Arrays` says what each is
    start_s="f8",
    step_s="f8",
    first_measured="i8",
    has_children="?",
    ceilings=rows(CEILING),
    queues=rows(QUEUE),
    classes=rows(JOB_CLASS),
    fleets=rows(FLEET),
    levels_at_zero=rows("f8"),
    rates=rows("f8"),
    delay_steps=rows("i8", has_columns=True),
    **dict.fromkeys(_MATRICES, rows("f8", has_columns=True)),
)
TINY = 1e-9
NEARLY_FULL = 0.98
"""Nearer to full than this, a queue takes longer to reach its steady length than a scaler takes to act."""


@compiled_apart
def _refill(net: Record, step: int) -> None:
    start_s = net.start_s + step * net.step_s
    for place in range(len(net.fleets)):
        fleet = net.fleets[place]
        net.replicas[step, place] = fleet.ready = fleet.replicas
        for earlier in range(max(0, step - fleet.boot_steps), step):
            fleet.ready = min(fleet.ready, int(net.replicas[earlier, place]))
    for row in range(len(net.ceilings)):
        ceiling = net.ceilings[row]
        offered = ceiling.per_s * net.step_s
        if ceiling.fleet >= 0:
            offered *= net.fleets[ceiling.fleet].ready * net.fetching[step, ceiling.fleet]
        net.offered[step, row] = offered
        if ceiling.window_s == 0:
            ceiling.level += offered
        elif (start_s + TINY * net.step_s) % ceiling.window_s < net.step_s:
            ceiling.level = ceiling.at_once
        if step == net.first_measured:
            ceiling.level = min(ceiling.level, net.levels_at_zero[row] + offered * (ceiling.window_s == 0))
        ceiling.available = ceiling.left = ceiling.level


@compiled_apart
def _set_slot_times(net: Record) -> None:
    """A rejected attempt is short, and a call to a downstream that slows under load is long."""
    for place in range(len(net.queues)):
        queue = net.queues[place]
        for job in range(queue.first_class, queue.end_class):
            job_class = net.classes[job]
            slot_s = job_class.slot_s
            for row in range(len(net.ceilings)):
                slot_s += net.usage[job, row] * (net.ceilings[row].latency_factor - 1)
            slot_s = slot_s * job_class.admitted + job_class.rejected_s * (1 - job_class.admitted)
            net.usage[job, net.fleets[queue.fleet].slots] = max(slot_s, TINY)


@compiled_apart
def _open(net: Record, place: int, step: int) -> None:
    """Move to the queue's oldest cohort that has jobs, and work out what one of them uses."""
    queue = net.queues[place]
    queue.is_open = False
    while queue.head <= step and not queue.is_open:
        queue.jobs = 0.0
        for job in range(queue.first_class, queue.end_class):
            queue.jobs += net.cohorts[queue.head, job]
        queue.is_open = queue.jobs > TINY**2  # retries dwindle until the time to serve them rounds to zero
        queue.head += not queue.is_open
    if not queue.is_open:
        return
    for row in range(len(net.ceilings)):
        used = 0.0
        for job in range(queue.first_class, queue.end_class):
            used += net.usage[job, row] * net.cohorts[queue.head, job]
        net.queue_usage[place, row] = used / queue.jobs


@compiled_apart
def _fullest(net: Record, place: int) -> float:
    """How far through the step a queue is: the most that is used of any ceiling at which its jobs wait."""
    fullest = 0.0
    for row in range(len(net.ceilings)):
        ceiling = net.ceilings[row]
        if net.queue_usage[place, row] > 0 and not ceiling.rejects:
            fullest = max(fullest, 1 - ceiling.left / ceiling.available if ceiling.available > 0 else 1.0)
    return fullest


@compiled_apart
def _set_speeds(net: Record, step: int) -> bool:
    """Share each fleet among its open queues of the highest priority. Returns whether any is open."""
    is_any_open = False
    serving = -1
    priority = 0
    for place in range(len(net.queues)):
        queue = net.queues[place]
        queue.speed = 0.0
        if queue.is_open and _fullest(net, place) > 1 - TINY:
            queue.is_open = False
            net.load_ahead[step, place] = 1.0
        if queue.is_open and (queue.fleet != serving or queue.priority == priority):
            serving = queue.fleet
            priority = queue.priority
            slots = net.fleets[serving].slots
            queue.speed = queue.weight * net.ceilings[slots].available / net.classes[queue.first_class].slot_s
            is_any_open = True
    return is_any_open


@compiled_apart
def _advance(net: Record, step: int) -> None:
    """Serve until one cohort is done or one ceiling is used up."""
    span = math.inf
    for place in range(len(net.queues)):
        queue = net.queues[place]
        if queue.speed > 0:
            span = min(span, queue.jobs / queue.speed)
            began_at = step + _fullest(net, place)
            net.began_at[queue.head, place] = min(net.began_at[queue.head, place], began_at)
    for row in range(len(net.ceilings)):
        rate = 0.0
        for place in range(len(net.queues)):
            rate += net.queues[place].speed * net.queue_usage[place, row]
        net.rates[row] = rate
        if rate > 0 and not net.ceilings[row].rejects:
            span = min(span, net.ceilings[row].left / rate)
    for row in range(len(net.ceilings)):
        net.ceilings[row].left -= span * net.rates[row]
    for place in range(len(net.queues)):
        queue = net.queues[place]
        if queue.speed == 0:
            continue
        share = span * queue.speed / queue.jobs
        share = 1.0 if share > 1 - TINY else share
        for job in range(queue.first_class, queue.end_class):
            net.started[step, job] += share * net.cohorts[queue.head, job]
            net.cohorts[queue.head, job] *= 1 - share
        queue.waiting -= share * queue.jobs
        queue.jobs *= 1 - share
        if share == 1:
            net.load_ahead[step, place] = _fullest(net, place)
            net.ended_at[queue.head, place] = step + net.load_ahead[step, place]
            _open(net, place, step)


@compiled_apart
def _reject(net: Record, step: int) -> None:
    for job in range(len(net.classes)):
        net.classes[job].admitted = 1.0
    for row in range(len(net.ceilings)):
        ceiling = net.ceilings[row]
        asked = ceiling.available - ceiling.left
        used = net.used[step, row] = min(asked, ceiling.available)
        ceiling.level = min(ceiling.available - used, ceiling.at_once)
        if ceiling.contention > 0 or ceiling.coherency > 0:
            in_flight = max(1.0, used / net.step_s * ceiling.latency_factor)
            factor = slowdown(in_flight, ceiling.contention, ceiling.coherency)
            ceiling.latency_factor = math.sqrt(ceiling.latency_factor * factor)
        for job in range(len(net.classes) * (ceiling.rejects and asked > used)):
            rejected = net.exposed[job, row] * (1 - used / asked) * net.classes[job].admitted
            net.classes[job].admitted -= rejected
            net.throttled[step, job] += rejected * net.started[step, job]
            net.throttled_by[step, row] += rejected * net.started[step, job]


@compiled_apart
def _retry_in_clients(net: Record, place: int, step: int) -> None:
    """Jobs that the limit holds back still fill the slots, and spend that time on rejected calls."""
    queue = net.queues[place]
    slots = net.ceilings[net.fleets[queue.fleet].slots]
    for row in range(len(net.ceilings) * (queue.head <= step)):
        ceiling = net.ceilings[row]
        is_used_up = ceiling.left <= TINY * ceiling.available
        if ceiling.client_retry_s > 0 and net.queue_usage[place, row] > 0 and is_used_up:
            calls = min(slots.left, queue.waiting * net.step_s) / ceiling.client_retry_s
            net.throttled[step, queue.first_class] += calls
            net.throttled_by[step, row] += calls


@compiled_apart
def _settle(net: Record, place: int, step: int) -> None:
    """Jobs that were admitted enqueue their children. The others are retried, or fail."""
    queue = net.queues[place]
    retries = net.fleets[queue.fleet].retries
    last = len(net.cohorts) - 1
    for job in range(queue.first_class, queue.end_class):
        rejected = 1 - net.classes[job].admitted
        succeeded = net.succeeded[step, job] = net.started[step, job] * (1 - rejected)
        for child in range(len(net.classes) * net.has_children):
            net.cohorts[min(last, step + 1), child] += succeeded * net.offspring[job, child]
            net.fresh[min(last, step + 1), child] += succeeded * net.offspring[job, child]
        if rejected == 0:
            continue
        # Each try is rejected as often as this one, so a job is on its nth with a weight of that share to the n.
        weights = (1 - rejected ** (retries + 1)) / (1 - rejected) if rejected < 1 else retries + 1.0
        jobs = net.started[step, job] * rejected / weights
        for retry in range(retries):
            net.cohorts[min(last, step + net.delay_steps[queue.fleet, retry]), job] += jobs
            jobs *= rejected
        net.failed[step, job] += jobs


@compiled_apart
def _scale(net: Record, place: int, step: int) -> None:
    fleet = net.fleets[place]
    load = net.used[step, fleet.slots] / max(TINY, net.offered[step, fleet.slots])
    slots = fleet.ready * fleet.concurrency
    steady = min(load, NEARLY_FULL)
    jobs = (
        fleet.variability * steady ** math.sqrt(2 * (slots + 1)) / (1 - steady)
    )  # Sakasegawa's approximation
    for other in range(len(net.queues)):
        jobs += net.queues[other].waiting * (net.queues[other].fleet == place)
    jobs = jobs + load * slots if fleet.counts_running else max(0.0, jobs - fleet.prefetched * fleet.ready)
    metric = float(math.floor(jobs + 0.5))
    if fleet.scaler.watches_cpu:
        metric = net.used[step, fleet.cpu] / (max(1, fleet.ready) * fleet.cpus * net.step_s)
    while next_decision_at(fleet.scaler) <= (step + 1 + TINY) * net.step_s:
        now = next_decision_at(fleet.scaler)
        fleet.replicas = decide(fleet.scaler, now, fleet.replicas, fleet.ready, metric)


def run(net: Record, steps: int) -> int:
    """Fill in the network's results, one step after another."""
    for step in range(steps):
        _refill(net, step)
        _set_slot_times(net)
        for place in range(len(net.queues)):
            queue = net.queues[place]
            for job in range(queue.first_class, queue.end_class):
                queue.waiting += net.cohorts[step, job]
            _open(net, place, step)
        while _set_speeds(net, step):
            _advance(net, step)
        _reject(net, step)
        for place in range(len(net.queues)):
            _retry_in_clients(net, place, step)
            _settle(net, place, step)
            net.waiting[step, place] = net.queues[place].waiting
        for place in range(len(net.fleets)):
            if net.fleets[place].autoscales:
                _scale(net, place, step)
    return steps
