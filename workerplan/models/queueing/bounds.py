"""Laws that need no assumption about distributions, and so bound every other model.

Jobs in progress = throughput × time per job (Little's law). So slots cap throughput at slots / time per job,
and each shared resource caps it at its own capacity. The lowest cap is the bottleneck.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from workerplan.errors import InputError
from workerplan.models.queueing.checks import require_amounts


@dataclass(frozen=True)
class Bounds:
    throughput_per_s: float  # no fleet of this size can do better
    bottleneck: str  # "slots", or the name of a capacity
    knee_slots: float  # beyond this many, a slot adds only waiting; infinite if nothing is shared
    job_s: float  # the least that a job then holds its slot, waiting included


def littles_law(
    *, jobs: float | None = None, rate_per_s: float | None = None, time_s: float | None = None
) -> float:
    """Whichever of jobs = rate_per_s × time_s is left out."""
    match jobs, rate_per_s, time_s:
        case (None, rate, time) if rate is not None and time is not None:
            require_amounts(rate_per_s=rate, time_s=time)
            return rate * time
        case (count, None, other) | (count, other, None) if count is not None and other is not None:
            require_amounts(**{"jobs": count, "time_s" if rate_per_s is None else "rate_per_s": other})
            return count / other if other else math.inf
    raise InputError("Give exactly two of jobs, rate_per_s and time_s.")


def bottleneck_bounds(
    slots: float, job_s: float, capacities_per_s: Mapping[str, float] | None = None
) -> Bounds:
    """`job_s` is a job's time with no waiting. A capacity is the jobs a second that a resource allows."""
    finite = {name: rate for name, rate in (capacities_per_s or {}).items() if rate != math.inf}
    require_amounts(**finite | {"slots": slots, "job_s": job_s})
    caps = [("slots", littles_law(jobs=slots, time_s=job_s)), *finite.items()]
    bottleneck, throughput = min(caps, key=lambda cap: cap[1])
    knee = min(finite.values()) * job_s if finite else math.inf
    return Bounds(throughput, bottleneck, knee, slots / throughput if throughput else math.inf)


def fluid_drain_s(
    backlog: float, throughput_per_s: float, arrivals_per_s: float = 0.0, *, burst_jobs: float = 0.0
) -> float:
    """Time until the queue is empty, with jobs as a fluid; infinite if arrivals keep up with the workers.

    `burst_jobs` pass at once, as on a full token bucket. To time only the jobs that wait now, in a
    first-come queue, leave out the arrivals: they line up behind.
    """
    require_amounts(backlog=backlog, arrivals_per_s=arrivals_per_s, burst_jobs=burst_jobs)
    if throughput_per_s != math.inf:
        require_amounts(throughput_per_s=throughput_per_s)
    left, spare = max(backlog - burst_jobs, 0.0), throughput_per_s - arrivals_per_s
    if spare > 0:
        return left / spare
    return math.inf if left or spare < 0 else 0.0
