"""Rate limiters, written once for the mock API and the simulator.

A limiter answers two questions: how long until it could admit a call (`delay`), and what admitting one does
to it (`spend`). Rejecting, holding, pacing and `Retry-After` are all built from those two.

The functions touch only the attributes of `Limiter`, and use nothing that Numba cannot compile: the mock runs
them as Python, and the simulator compiles them over records with the same fields.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workerplan.scenario import Limit, Pace, Scenario

BUCKET, FIXED_WINDOW, SLIDING_WINDOW, ANCHORED_WINDOW, IN_FLIGHT = range(5)
_KINDS = {
    "token-bucket": BUCKET,
    "fixed-window": FIXED_WINDOW,
    "sliding-window": SLIDING_WINDOW,
    "anchored-window": ANCHORED_WINDOW,
}
# Rounding must not turn away a call that arrives exactly on time.
SLACK = 1e-9
ON_TIME_S = 1e-7


@dataclass(slots=True)
class Limiter:
    kind: int
    capacity: float
    per_s: float
    window_s: float
    weighted: bool = False
    counts_rejected: bool = False
    max_hold_s: float = 0.0
    used: float = 0.0  # taken from the bucket, or counted in this window
    used_before: float = 0.0  # counted in the window before
    opened_at: float = 0.0
    clock: float = 0.0  # the latest time it has seen: ahead of now while it holds calls


def limiters_of(scenario: Scenario, downstream: str, job_cost: float = 1.0) -> list[Limiter]:
    """A downstream's limiters at time zero. `job_cost` is the most by which a job multiplies its costs."""
    costs = [step.cost_of("cost").quantile(1 - 1e-9) for _, step in scenario.calls(downstream)]
    call_cost = float(max(costs, default=1.0)) * job_cost
    return [limiter_for(limit, call_cost) for limit in scenario.downstream[downstream].limits]


def limiter_for(limit: Limit, call_cost: float = 1.0) -> Limiter:
    capacity = limit.capacity(call_cost)
    if limit.rate is None:
        return Limiter(IN_FLIGHT, capacity, 0.0, 0.0)
    longest_hold_s = math.inf if limit.max_hold is None else limit.max_hold
    return Limiter(
        kind=_KINDS[limit.algorithm],
        capacity=capacity,
        per_s=limit.per_s,
        window_s=limit.rate.period_s,
        weighted=bool(limit.meters),
        counts_rejected=limit.counts_rejected,
        max_hold_s=longest_hold_s if limit.excess == "hold" else 0.0,
        used=capacity * limit.spent,
    )


def pacer_for(pace: Pace, windowed: bool) -> Limiter:
    """The limiter behind pacing: a window of whole jobs, or a bucket of one that spaces starts evenly."""
    count = max(1, math.floor(pace.rate.count + SLACK)) if windowed else 1
    kind = ANCHORED_WINDOW if windowed else BUCKET
    return Limiter(kind, count, pace.rate.per_s, count / pace.rate.per_s, max_hold_s=math.inf)


def advance(limiter: Limiter, now: float) -> None:
    """Refill the bucket, or turn the window, up to `now`."""
    if now <= limiter.clock:
        return
    if limiter.kind == BUCKET:
        limiter.used = max(0.0, limiter.used - (now - limiter.clock) * limiter.per_s)
    else:
        turns = math.floor((now - limiter.opened_at + ON_TIME_S) / limiter.window_s)
        if turns > 0:
            limiter.used_before = limiter.used if turns == 1 and limiter.kind == SLIDING_WINDOW else 0.0
            limiter.used = 0.0
            limiter.opened_at += turns * limiter.window_s
    limiter.clock = now


def delay(limiter: Limiter, now: float, amount: float) -> float:
    """How long from `now` until there is room for `amount`: 0 if there is, infinite if there never will be."""
    advance(limiter, now)
    room = limiter.capacity * (1 + SLACK) - amount
    if room < 0:
        return math.inf
    ready = limiter.clock
    closes = limiter.opened_at + limiter.window_s
    if limiter.kind == BUCKET:
        if limiter.used > room:
            ready += (limiter.used - room) / limiter.per_s
    elif limiter.used > room:
        ready = closes
        if limiter.kind == SLIDING_WINDOW:
            ready += limiter.window_s * (1 - room / limiter.used)
    elif limiter.used_before > 0:
        ready = max(ready, closes - limiter.window_s * (room - limiter.used) / limiter.used_before)
    return ready - now if ready - now > ON_TIME_S else 0.0


def spend(limiter: Limiter, at: float, amount: float) -> None:
    advance(limiter, at)
    if limiter.kind == ANCHORED_WINDOW and limiter.used == 0:
        limiter.opened_at = limiter.clock
    limiter.used += amount


def admit(limiters: Sequence[Limiter], now: float, cost: float, in_flight: int) -> tuple[bool, float]:
    """Put one call to all of a downstream's limits, with `in_flight` admitted calls not yet answered.

    Returns (True, how long it is held) or (False, how long until it would be admitted).
    """
    admitted, wait_s = True, 0.0
    for index in range(len(limiters)):
        limiter = limiters[index]
        if limiter.kind == IN_FLIGHT:
            admitted = admitted and in_flight + 1 <= limiter.capacity + SLACK
        else:
            own_wait_s = delay(limiter, now, cost if limiter.weighted else 1.0)
            admitted = admitted and own_wait_s <= limiter.max_hold_s and own_wait_s < math.inf
            wait_s = max(wait_s, own_wait_s)
    for index in range(len(limiters)):
        limiter = limiters[index]
        amount = cost if limiter.weighted else 1.0
        if admitted and limiter.kind != IN_FLIGHT:
            spend(limiter, now + wait_s if limiter.max_hold_s > 0 else now, amount)
        elif limiter.counts_rejected:
            spend(limiter, now, amount)
            if limiter.kind == BUCKET:
                limiter.used = min(limiter.used, limiter.capacity)
            wait_s = max(wait_s, delay(limiter, now, amount))
    return admitted, wait_s


def retry_after_s(wait_s: float) -> float:
    """The `Retry-After` header for a wait: whole seconds, at least one. A hopeless call is told a minute."""
    return 60.0 if wait_s == math.inf else max(1.0, float(math.ceil(wait_s - ON_TIME_S)))
