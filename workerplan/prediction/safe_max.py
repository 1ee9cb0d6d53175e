"""The highest safe maximum of a scaler: the count past which a full queue would break something shared.

A scaler that watches the queue answers a rate limit by adding workers. So the count is worked out with every slot
busy and a rollout under way, whether or not today's load ever gets there.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import HOUR_S
from workerplan.prediction.overlap import connections_opened, peak_alive, peak_fetching, pool_in_use
from workerplan.scenario import Deployment, Fleet
from workerplan.scenario.distributions import Floats

MOST_COUNTED = 500
"""A maximum above this is worked out in proportion, without laying out each instance's life."""
SHORTEST_BURST_S = 60.0
"""Another fleet's burst that is over sooner than this is spread over it."""
SPARE_SLOTS = 2
"""With this many times the slots that a rate keeps busy on average, jobs seldom wait for one."""


@dataclass(frozen=True)
class SafeMax:
    """The most instances that a scaler may be allowed, and what one more would break."""

    instances: int
    kind: Literal["limit", "pace", "pool"]
    """`pace` is a limit that a per-instance pace guards only up to this count."""
    resource: str
    """The downstream."""
    label: str


class FullQueue(NamedTuple):
    """A mix of classes that fills a fleet's queue, and the ceilings that it meets."""

    mix: Floats
    limits: list[Ceiling]
    """Those that reject its calls."""
    slowest: Ceiling
    """The lowest ceiling of one instance."""
    most_per_s: float
    """The rate of jobs that no count of instances passes."""


def calculated_bounds(prepared: PreparedScenario, deployment: Deployment, name: str) -> list[SafeMax]:
    """Each bound on one fleet's count, lowest first: at its concurrency, beside the others at their busiest."""
    bounds = [*_pools(prepared, deployment, name), *_limits(prepared, deployment, name)]
    return sorted(bounds, key=lambda bound: bound.instances)


def used_by_other_fleets(prepared: PreparedScenario, deployment: Deployment, name: str) -> dict[str, float]:
    """The share that they take at their busiest of each limit that a full queue can overrun, by its key."""
    ceilings = prepared.ceilings(deployment)
    others = [_busiest_rates(prepared, ceilings, other) for other in prepared.fleets if other != name]
    return {
        ceiling.key: sum(max(map(ceiling.load, rates)) for rates in others)
        for ceiling in ceilings
        if is_short_limit(ceiling)
    }


def is_short_limit(ceiling: Ceiling) -> bool:
    """A quota of longer than an hour is spent by the amount of work, however many instances do it."""
    return ceiling.limit is not None and ceiling.period_s <= HOUR_S


def _most_at_rest(allowed_at_once: float, at_once: Callable[[int], int]) -> int:
    """The largest count whose overlap in a deploy stays within what is allowed."""
    if allowed_at_once > 2 * MOST_COUNTED:
        return int(allowed_at_once * MOST_COUNTED / at_once(MOST_COUNTED))
    allowed = math.floor(allowed_at_once + 1e-9)
    return bisect_right(range(1, allowed + 1), allowed, key=at_once)


def _pools(prepared: PreparedScenario, deployment: Deployment, name: str) -> Iterator[SafeMax]:
    fleet = prepared.fleets[name]
    for resource, downstream in prepared.scenario.downstream.items():
        each = pool_in_use(prepared, fleet, deployment[name].concurrency, resource)
        usable = downstream.usable_connections
        if not (each and usable):
            continue
        opened = connections_opened(prepared, deployment, resource)
        left = usable - sum(opened.values()) + opened[name]
        most = _most_at_rest(left / each, lambda count: peak_alive(prepared, fleet, count))
        yield SafeMax(most, "pool", resource, f"{resource}'s {usable:,} connections")


def most_at_work(prepared: PreparedScenario, deployment: Deployment, name: str) -> int:
    """The count past which more instances would only wait at a shared pace, cap or pool, which guards a limit.

    It is 0 if a full queue calls no limit that rejects calls, or if nothing holds the fleet back.
    """
    counts = [
        SPARE_SLOTS * queue.most_per_s * queue.slowest.load(queue.mix)
        for queue in _full_queues(prepared, deployment, name)
        if queue.limits
    ]
    return max((math.ceil(count) for count in counts if math.isfinite(count)), default=0)


def _limits(prepared: PreparedScenario, deployment: Deployment, name: str) -> Iterator[SafeMax]:
    fleet = prepared.fleets[name]
    taken = used_by_other_fleets(prepared, deployment, name)
    for mix, limits, slowest, most_per_s in _full_queues(prepared, deployment, name):
        for ceiling in limits:
            load = ceiling.load(mix) * prepared.tenant_factor(ceiling)
            allowed_per_s = max(0.0, 1 - taken[ceiling.key]) / load
            if allowed_per_s < most_per_s * (1 - 1e-6):
                at_once = allowed_per_s * slowest.load(mix)
                overlapping = partial(peak_fetching, prepared.scenario, fleet)
                if ceiling.limit and ceiling.limit.in_flight:  # one that is draining still has its calls open
                    overlapping = partial(peak_alive, prepared, fleet)
                most = _most_at_rest(at_once, overlapping)
                yield SafeMax(
                    most, "pace" if slowest.kind == "pace" else "limit", ceiling.resource, ceiling.label
                )


def _busiest_rates(prepared: PreparedScenario, ceilings: list[Ceiling], name: str) -> list[Floats]:
    """The rates of each class that a fleet's own load brings it to: at its peak, and flat out on each burst."""
    own = prepared.fleet_mask(name)
    bounds = [each for each in ceilings if each.fleet == name or _holds_back(each)]
    rates = [prepared.work.peak_rates(HOUR_S) * own]
    for burst in prepared.work.bursts:
        if flat_out_s := max((each.load(burst.jobs * own) for each in bounds), default=0.0):
            rates.append(burst.jobs * own / max(flat_out_s, SHORTEST_BURST_S))
    return rates


def _holds_back(ceiling: Ceiling) -> bool:
    """Whether jobs wait at it without harm, however many instances there are."""
    if ceiling.limit:
        return ceiling.limit.excess == "hold"
    return ceiling.kind in ("pace", "cap", "connections") and not ceiling.grows_with_instances


def _full_queues(prepared: PreparedScenario, deployment: Deployment, name: str) -> Iterator[FullQueue]:
    """One for each mix of classes that the fleet's queue can be full of."""
    # Without the scaler, the ceilings are those of one instance.
    alone = prepared.without_scalers([name])
    ceilings = alone.ceilings(deployment.but(name, Fleet(1, deployment[name].concurrency)))
    per_instance = [each for each in ceilings if each.fleet == name and each.grows_with_instances]
    fixed = [each for each in ceilings if _holds_back(each) and each not in per_instance]
    own = prepared.fleet_mask(name)
    stream = prepared.work.family(None) * prepared.work.stream_per_s
    for jobs in [stream, *(burst.jobs for burst in prepared.work.bursts)]:
        if not jobs @ own:
            continue
        mix = jobs * own / (jobs @ own)
        slowest = max(per_instance, key=lambda ceiling: ceiling.load(mix), default=None)
        if slowest and slowest.load(mix):
            limits = [each for each in ceilings if each.rejects and is_short_limit(each) and each.load(mix)]
            most_per_s = min((1 / load for each in fixed if (load := each.load(mix))), default=math.inf)
            yield FullQueue(mix, limits, slowest, most_per_s)
