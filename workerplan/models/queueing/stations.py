"""One queue before identical slots, fed by arrivals that do not slow down when it is busy.

The *load* is arrivals per second × seconds per job: the number of slots kept busy. A queue with no more slots
than its load is unstable, and its waits are infinite. Probabilities are summed as logarithms, because the
textbook powers and factorials overflow at 171 slots.
"""

import math
from dataclasses import dataclass

import numpy as np

from workerplan.errors import InputError
from workerplan.models.queueing.checks import require_amounts, require_count


@dataclass(frozen=True)
class Queue:
    """A queue with unlimited room, in the long run."""

    arrivals_per_s: float
    job_s: float
    slots: int
    p_wait: float  # that an arriving job finds every slot busy
    wait_mean_s: float

    @property
    def load(self) -> float:
        """The slots that the work would keep busy."""
        return _load(self.arrivals_per_s, self.job_s)

    @property
    def stable(self) -> bool:
        """Whether there are more slots than the load."""
        return self.load < self.slots

    @property
    def min_slots(self) -> int:
        """The fewest slots that are stable."""
        return math.floor(self.load) + 1

    @property
    def utilisation(self) -> float:
        """The share of the slots that are busy."""
        return min(self.load / self.slots, 1.0)

    @property
    def response_s(self) -> float:
        """The mean time from arrival until a job is done."""
        return self.wait_mean_s + self.job_s

    @property
    def jobs_waiting(self) -> float:
        """The mean length of the queue."""
        return self.arrivals_per_s * self.wait_mean_s

    def p_wait_within(self, seconds: float) -> float:
        """A wait, if any, is taken as exponential: exact for M/M/c, approximate for G/G/c."""
        require_amounts(seconds=seconds)
        if not self.wait_mean_s:
            return 1.0
        return 1 - self.p_wait * math.exp(-seconds * self.p_wait / self.wait_mean_s)

    def wait_quantile_s(self, share: float) -> float:
        """The wait that this share of jobs stays within, such as 0.95."""
        if not 0 < share < 1:
            raise InputError(f"share should lie between 0 and 1, such as 0.95, not {share}.")
        if self.p_wait <= 1 - share:
            return 0.0
        return self.wait_mean_s / self.p_wait * math.log(self.p_wait / (1 - share))

    @property
    def summary(self) -> str:
        """The result in a sentence."""
        if not self.stable:
            return (
                f"Unstable: the load is {self.load:,.1f} busy slots, so with {self.slots:,} the queue "
                f"grows without end. It needs at least {self.min_slots:,} slots."
            )
        return (
            f"Stable: slots are {self.utilisation:.0%} busy, {self.p_wait:.0%} of jobs wait, "
            f"and the mean wait is {self.wait_mean_s:,.2f} s."
        )


@dataclass(frozen=True)
class FiniteQueue:
    """A queue that turns jobs away when full, and so is always stable. Times are of the jobs let in."""

    p_empty: float
    p_block: float
    throughput_per_s: float
    utilisation: float
    jobs_in_system: float
    jobs_waiting: float
    wait_mean_s: float
    response_s: float


def log_erlang_b(slots: int, load: float) -> float:
    """The natural logarithm of `erlang_b`, which stays finite where the probability underflows."""
    slots = require_count("slots", slots, least=0)
    require_amounts(load=load)
    if not load:
        return -math.inf if slots else 0.0
    # 1/B sums the odds of each state against the full one, so small terms never swamp the answer.
    return -_log_sum(np.cumsum(np.append(0.0, np.log(np.arange(slots, 0, -1)) - math.log(load))))


def erlang_b(slots: int, load: float) -> float:
    """The share of jobs turned away when there is no room to wait."""
    return math.exp(log_erlang_b(slots, load))


def log_erlang_c(slots: int, load: float) -> float:
    """The natural logarithm of `erlang_c`."""
    log_b = log_erlang_b(slots, load)
    if load >= slots:
        return 0.0
    return min(log_b - math.log((slots - load + load * math.exp(log_b)) / slots), 0.0)


def erlang_c(slots: int, load: float) -> float:
    """The share of jobs that must wait: all of them, if the queue is unstable."""
    return math.exp(log_erlang_c(slots, load))


def mmc(arrivals_per_s: float, job_s: float, slots: int) -> Queue:
    """M/M/c: Poisson arrivals and exponential job times. Exact."""
    return ggc(arrivals_per_s, job_s, slots)


def ggc(
    arrivals_per_s: float, job_s: float, slots: int, arrival_scv: float = 1.0, service_scv: float = 1.0
) -> Queue:
    """G/G/c by Allen and Cunneen: the M/M/c wait, scaled by variability. Exact for M/M/c and M/G/1.

    An `scv` is variance / mean², of the gaps between arrivals or of job times. Gaps are taken as independent,
    so arrivals that come in long bursts wait more than this says.
    """
    slots = require_count("slots", slots)
    require_amounts(arrival_scv=arrival_scv, service_scv=service_scv)
    load = _load(arrivals_per_s, job_s)
    p_wait = erlang_c(slots, load)
    wait_s = p_wait * job_s / (slots - load) * (arrival_scv + service_scv) / 2 if load < slots else math.inf
    return Queue(arrivals_per_s, job_s, slots, p_wait, wait_s)


def mmck(arrivals_per_s: float, job_s: float, slots: int, places: int) -> FiniteQueue:
    """M/M/c/K, where `places` counts the jobs running and those waiting. Exact."""
    slots = require_count("slots", slots)
    jobs = np.arange(require_count("places", places, least=slots) + 1)
    if not (load := _load(arrivals_per_s, job_s)):
        return FiniteQueue(1.0, 0.0, arrivals_per_s, 0.0, 0.0, 0.0, 0.0, job_s)
    log_odds = log_occupancy(load, slots, len(jobs) - 1)
    p = np.exp(log_odds - _log_sum(log_odds))
    busy, waiting = float(p @ np.minimum(jobs, slots)), float(p @ np.maximum(jobs - slots, 0))
    wait_s = waiting / busy * job_s
    return FiniteQueue(
        p_empty=float(p[0]),
        p_block=float(p[-1]),
        throughput_per_s=busy / job_s,
        utilisation=busy / slots,
        jobs_in_system=busy + waiting,
        jobs_waiting=waiting,
        wait_mean_s=wait_s,
        response_s=wait_s + job_s,
    )


def log_occupancy(load: float, servers: float, most: int) -> np.ndarray:
    """Log odds of 0, 1, ... `most` jobs at a station, against none."""
    return np.cumsum(np.append(0.0, math.log(load) - np.log(np.minimum(np.arange(1, most + 1), servers))))


def _load(arrivals_per_s: float, job_s: float) -> float:
    require_amounts(arrivals_per_s=arrivals_per_s, job_s=job_s, load=arrivals_per_s * job_s)
    load = arrivals_per_s * job_s
    # 1/49 a second × 49 s is one whole slot, although floating point makes it slightly less.
    return float(round(load)) if math.isclose(load, round(load), rel_tol=1e-14) else load


def _log_sum(logs: np.ndarray) -> float:
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))
