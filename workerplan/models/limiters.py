"""Rate limiters, written once for the mock API and the simulator.

A limiter answers two questions: how long until it could admit a call (`delay`), and what admitting one does
to it (`spend`). Rejecting, holding, pacing and `Retry-After` are all built from those two.

    limits = limits_of(scenario, "api")
    admitted, wait_s = admit(limits, tenant, now, NO_COSTS)
    ...
    end_call(limits, tenant)
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from workerplan.scenario import Limit, Rate, Scenario
from workerplan.scenario.references import MAX_METERS

BUCKET, FIXED_WINDOW, SLIDING_WINDOW, ANCHORED_WINDOW, ROLLING_WINDOW, IN_FLIGHT = range(6)
_KINDS = {
    "token-bucket": BUCKET,
    "fixed-window": FIXED_WINDOW,
    "sliding-window": SLIDING_WINDOW,
    "anchored-window": ANCHORED_WINDOW,
    "rolling-window": ROLLING_WINDOW,
}
# Rounding must not turn away a call that arrives exactly on time.
SLACK = 1e-9
ON_TIME_S = 1e-7
# A rolling window logs each call. Past these sizes, calls that are close in time share an entry.
LONGEST_LOG = 65_536
ALL_LOGS = 16_000_000

Costs = tuple[float, float, float, float]
"""What a call spends of each of its downstream's meters, in the order of `meters_of`."""
NO_COSTS: Costs = (0.0, 0.0, 0.0, 0.0)


@dataclass(slots=True)
class LogEntry:
    """What a rolling window admitted at one moment."""

    at: float = 0.0
    amount: float = 0.0


@dataclass(slots=True)
class Limiter:
    """One limit, and its state."""

    kind: int
    capacity: float
    per_s: float
    window_s: float
    meters: int = 0  # a bit for each cost that it counts; none if it counts calls
    counts_rejected: bool = False
    max_hold_s: float = 0.0
    used: float = 0.0  # taken from the bucket, counted in this window, or in flight
    used_before: float = 0.0  # counted in the window before
    opened_at: float = 0.0
    clock: float = 0.0  # the latest time it has seen: ahead of now while it holds calls
    peak_asked: float = 0.0  # the most that a call would have brought `used` to
    log: Any = field(default_factory=lambda: defaultdict(LogEntry))  # a ring of `log_length` entries
    log_length: int = 0
    log_oldest: int = 0
    log_next: int = 0


@dataclass(slots=True)
class Limits:
    """All the limiters of one downstream: those that every call shares, then each tenant's own in turn."""

    limiters: Any
    shared: int
    per_tenant: int


class _OnDemand(dict[int, Limiter]):
    """Makes a tenant's limiters when they are first asked for."""

    def __init__(self, templates: list[Limiter], shared: int) -> None:
        super().__init__(enumerate(templates[:shared]))
        self._own = templates[shared:]
        self._shared = shared

    def __missing__(self, index: int) -> Limiter:
        template = self._own[(index - self._shared) % len(self._own)]
        self[index] = replace(template, log=defaultdict(LogEntry))
        return self[index]


def meters_of(scenario: Scenario, downstream: str) -> list[str]:
    """The names of the costs that are tracked for a downstream. Those that a limit counts come first."""
    stated = [meter for _, step in scenario.calls(downstream) for meter in step.costs]
    return list(dict.fromkeys([*scenario.downstream[downstream].meters, *stated]))[:MAX_METERS]


def limiter_order(scenario: Scenario, downstream: str) -> list[int]:
    """The indexes of a downstream's limits in the order of `Limits`: the shared ones first."""
    limits = scenario.downstream[downstream].limits
    return sorted(range(len(limits)), key=lambda index: limits[index].per == "tenant")


def largest_cost(scenario: Scenario, downstream: str, limit: Limit) -> float:
    """The most that one call can ask of a limit."""
    asked = [
        sum(float(step.reserves.get(meter, step.cost_of(meter)).quantile(1 - 1e-9)) for meter in limit.meters)
        for _, step in scenario.calls(downstream)
    ]
    return max(asked, default=1.0)


def limiters_of(scenario: Scenario, downstream: str, job_cost: float = 1.0) -> list[Limiter]:
    """A downstream's shared limiters at time zero, then one tenant's.

    `job_cost` is the most by which a job multiplies its costs.
    """
    meters = meters_of(scenario, downstream)
    limiters = []
    for index in limiter_order(scenario, downstream):
        limit = scenario.downstream[downstream].limits[index]
        limiter = limiter_for(limit, largest_cost(scenario, downstream, limit) * job_cost)
        limiter.meters = sum(1 << meters.index(meter) for meter in limit.meters)
        if limit.per == "tenant" and scenario.tenants:
            limiter.log_length = min(limiter.log_length, ALL_LOGS // len(scenario.tenants.weights()))
        limiters.append(limiter)
    return limiters


def limits_of(scenario: Scenario, downstream: str, job_cost: float = 1.0) -> Limits:
    """A downstream's limits at time zero, for a real run."""
    templates = limiters_of(scenario, downstream, job_cost)
    shared = sum(limit.per == "all" for limit in scenario.downstream[downstream].limits)
    return Limits(_OnDemand(templates, shared), shared, len(templates) - shared)


def limiter_for(limit: Limit, call_cost: float = 1.0) -> Limiter:
    """One limit at time zero. If it counts cost, it counts the first meter."""
    capacity = limit.capacity(call_cost)
    if limit.rate is None:
        return Limiter(IN_FLIGHT, capacity, 0.0, 0.0)
    limiter = Limiter(
        kind=_KINDS[limit.algorithm],
        capacity=capacity,
        per_s=limit.per_s,
        window_s=limit.rate.period_s,
        meters=int(bool(limit.meters)),
        counts_rejected=limit.counts_rejected,
        used=capacity * limit.spent,
    )
    if limit.excess == "hold":
        limiter.max_hold_s = math.inf if limit.max_hold is None else limit.max_hold
    if limiter.kind == ROLLING_WINDOW:
        limiter.log_length = LONGEST_LOG if limit.meters else int(min(LONGEST_LOG, capacity + 2))
    return limiter


def pacer_for(rate: Rate, windowed: bool) -> Limiter:
    """The limiter behind pacing: a window of whole jobs, or a bucket of one that spaces starts evenly."""
    if not windowed:
        return Limiter(BUCKET, 1, rate.per_s, 1 / rate.per_s, max_hold_s=math.inf)
    count = max(1, math.floor(rate.count + SLACK))
    return Limiter(ANCHORED_WINDOW, count, rate.per_s, count / rate.per_s, max_hold_s=math.inf)


def _expire(limiter: Limiter, now: float) -> None:
    """Forget what a rolling window admitted more than its length ago."""
    while limiter.log_oldest < limiter.log_next:
        entry = limiter.log[limiter.log_oldest % limiter.log_length]
        if entry.at + limiter.window_s > now + ON_TIME_S:
            return
        limiter.used -= entry.amount
        limiter.log_oldest += 1
    limiter.used = 0.0


def _log(limiter: Limiter, at: float, amount: float) -> None:
    if limiter.meters or limiter.log_length < limiter.capacity + 1:
        grain_s = limiter.window_s / (limiter.log_length - 2)
        at = math.ceil(at / grain_s) * grain_s
    logged = limiter.log_next - limiter.log_oldest
    newest = limiter.log[(limiter.log_next + limiter.log_length - 1) % limiter.log_length]
    if logged == limiter.log_length or (logged > 0 and newest.at >= at):
        newest.at = max(newest.at, at)
        newest.amount += amount
    else:
        entry = limiter.log[limiter.log_next % limiter.log_length]
        entry.at = at
        entry.amount = amount
        limiter.log_next += 1


def _turn(limiter: Limiter, now: float) -> None:
    if limiter.kind == ROLLING_WINDOW:
        if limiter.log_next == 0 and limiter.used > 0:  # what was `spent` at time zero
            _log(limiter, limiter.clock, limiter.used)
        _expire(limiter, now)
        return
    turns = math.floor((now - limiter.opened_at + ON_TIME_S) / limiter.window_s)
    if turns > 0:
        carries_over = turns == 1 and limiter.kind == SLIDING_WINDOW
        limiter.used_before = limiter.used * carries_over
        limiter.used = 0.0
        limiter.opened_at += turns * limiter.window_s


def advance(limiter: Limiter, now: float) -> None:
    """Refill the bucket, or turn the window, up to `now`."""
    if limiter.kind == BUCKET:
        limiter.used = max(0.0, limiter.used - max(0.0, now - limiter.clock) * limiter.per_s)
    elif now >= limiter.clock:
        _turn(limiter, now)
    limiter.clock = max(limiter.clock, now)


def _window_ready_at(limiter: Limiter, room: float) -> float:
    """When a window will count no more than `room`."""
    ready_at = limiter.clock
    if limiter.kind == ROLLING_WINDOW:
        used = limiter.used
        place = limiter.log_oldest
        while used > room and place < limiter.log_next:
            entry = limiter.log[place % limiter.log_length]
            used -= entry.amount
            ready_at = entry.at + limiter.window_s
            place += 1
        return ready_at
    closes_at = limiter.opened_at + limiter.window_s
    if limiter.used > room and limiter.kind == SLIDING_WINDOW:
        return closes_at + limiter.window_s * (1 - room / limiter.used)
    if limiter.used > room:
        return closes_at
    if limiter.used_before > 0:
        return max(ready_at, closes_at - limiter.window_s * (room - limiter.used) / limiter.used_before)
    return ready_at


def delay(limiter: Limiter, now: float, amount: float) -> float:
    """How long from `now` until there is room for `amount`: 0 if there is, infinite if there never will be."""
    advance(limiter, now)
    room = limiter.capacity * (1 + SLACK) - amount
    if room < 0:
        return math.inf
    ready_at = limiter.clock
    if limiter.kind != BUCKET:
        ready_at = _window_ready_at(limiter, room)
    elif limiter.used > room:
        ready_at += (limiter.used - room) / limiter.per_s
    return ready_at - now if ready_at - now > ON_TIME_S else 0.0


def spend(limiter: Limiter, at: float, amount: float) -> None:
    """Count `amount` against the limit. `delay` must have been asked first."""
    if at > limiter.clock:
        advance(limiter, at)
    if limiter.kind == ANCHORED_WINDOW and limiter.used == 0:
        limiter.opened_at = limiter.clock
    elif limiter.kind == ROLLING_WINDOW:
        _log(limiter, limiter.clock, amount)
    limiter.used += amount


def amount_for(limiter: Limiter, costs: Costs) -> float:
    """What a call with these costs spends of one limit."""
    if limiter.meters == 0:
        return 1.0
    amount = 0.0
    for meter in range(len(costs)):
        amount += costs[meter] * (limiter.meters >> meter & 1)
    return amount


def limiter_at(limits: Limits, tenant: int, place: int) -> Limiter:
    """The limiter at `place` among those that a tenant's calls meet."""
    if place >= limits.shared:
        place += tenant * limits.per_tenant
    limiter: Limiter = limits.limiters[place]
    return limiter


def admit(limits: Limits, tenant: int, now: float, costs: Costs) -> tuple[bool, float]:
    """Put one call to all of a downstream's limits. An admitted call must later be given to `end_call`.

    Returns (True, how long it is held) or (False, how long until it would be admitted).
    """
    admitted = True
    wait_s = 0.0
    for place in range(limits.shared + limits.per_tenant):
        limiter = limiter_at(limits, tenant, place)
        amount = amount_for(limiter, costs)
        if limiter.kind == IN_FLIGHT:
            admitted &= limiter.used + 1 <= limiter.capacity + SLACK
        else:
            own_wait_s = delay(limiter, now, amount)
            admitted &= own_wait_s <= limiter.max_hold_s and own_wait_s < math.inf
            wait_s = max(wait_s, own_wait_s)
        limiter.peak_asked = max(limiter.peak_asked, limiter.used + amount)
    for place in range(limits.shared + limits.per_tenant):
        limiter = limiter_at(limits, tenant, place)
        amount = amount_for(limiter, costs)
        if limiter.kind == IN_FLIGHT:
            limiter.used += admitted
        elif admitted:
            spend(limiter, now + min(wait_s, limiter.max_hold_s), amount)
        elif limiter.counts_rejected:
            wait_s = max(wait_s, _charge_rejected(limiter, now, amount))
    return admitted, wait_s


def _charge_rejected(limiter: Limiter, now: float, amount: float) -> float:
    spend(limiter, now, amount)
    if limiter.kind == BUCKET:
        limiter.used = min(limiter.used, limiter.capacity)
    return delay(limiter, now, amount)


def end_call(limits: Limits, tenant: int) -> None:
    """An admitted call is no longer in flight."""
    for place in range(limits.shared + limits.per_tenant):
        limiter = limiter_at(limits, tenant, place)
        limiter.used -= limiter.kind == IN_FLIGHT


def refund(
    limits: Limits, tenant: int, now: float, admitted_at: float, reserved: Costs, costs: Costs
) -> None:
    """Settle a call that was admitted for `reserved` and came to `costs`. A window that has turned keeps its count."""
    for place in range(limits.shared + limits.per_tenant):
        limiter = limiter_at(limits, tenant, place)
        amount = amount_for(limiter, reserved) - amount_for(limiter, costs)
        if amount == 0:
            continue
        advance(limiter, now)
        if limiter.kind == ROLLING_WINDOW:
            _refund_logged(limiter, admitted_at, amount)
        elif limiter.kind == BUCKET or admitted_at + ON_TIME_S >= limiter.opened_at:
            limiter.used = max(0.0, limiter.used - amount)
        elif limiter.kind == SLIDING_WINDOW and admitted_at >= limiter.opened_at - limiter.window_s:
            limiter.used_before = max(0.0, limiter.used_before - amount)


def _refund_logged(limiter: Limiter, admitted_at: float, amount: float) -> None:
    place = limiter.log_next
    while (
        place > limiter.log_oldest
        and limiter.log[(place - 1) % limiter.log_length].at >= admitted_at - ON_TIME_S
    ):
        place -= 1
    if place < limiter.log_next and admitted_at + limiter.window_s > limiter.clock:
        entry = limiter.log[place % limiter.log_length]
        amount = min(amount, entry.amount)
        entry.amount -= amount
        limiter.used -= amount


def retry_after_s(wait_s: float) -> float:
    """The `Retry-After` header for a wait: whole seconds, at least one. A hopeless call is told a minute."""
    if wait_s == math.inf:
        return 60.0
    return max(1.0, float(math.ceil(wait_s - ON_TIME_S)))


COMPILED_INLINE = (advance, delay, spend, amount_for, limiter_at, admit, retry_after_s)
COMPILED_APART = (_expire, _log, _turn, _window_ready_at, _charge_rejected, end_call, refund, _refund_logged)
