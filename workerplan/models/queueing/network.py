"""Mean value analysis: a fixed number of busy slots, each visiting shared resources in turn.

This is a fleet with a backlog. The slots are the population, and CPUs and connection pools are the stations.
The results are exact for exponential or processor-shared service.

The textbook recursion for stations with several servers subtracts nearly equal probabilities and breaks down
within a few dozen servers. The same means come from the product form: stations are independent, given that
their jobs add up to the population. Scaling all demands by one factor changes no result, so the factor is
chosen to make that total typical. The probabilities that matter are then large, and an FFT convolves safely.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workerplan.errors import InputError
from workerplan.models.queueing.checks import require_amounts, require_count
from workerplan.models.queueing.stations import log_occupancy

MAX_POPULATION = 1_000_000


@dataclass(frozen=True)
class Station:
    name: str
    demand_s: float  # service per job, over all its visits
    servers: int | None = 1  # None: a pure delay, where nobody queues


@dataclass(frozen=True)
class StationLoad:
    name: str
    jobs: float  # in service or waiting
    residence_s: float  # per job, over all its visits
    utilisation: float  # 0 for a pure delay


@dataclass(frozen=True)
class Network:
    throughput_per_s: float
    response_s: float  # at the stations, without think time
    bottleneck: str | None  # the busiest station that has a limit
    stations: tuple[StationLoad, ...]


def mva(slots: int, stations: Sequence[Station], think_s: float = 0.0) -> Network:
    """`think_s` is time per job spent at no station, such as a call to an unlimited API."""
    slots = require_count("slots", slots, most=MAX_POPULATION)
    everywhere = [*stations, Station("think_s", think_s, None)]
    for station in everywhere:
        require_amounts(**{station.name: station.demand_s})
        if station.servers is not None:
            require_count(f"the servers of {station.name}", station.servers)
    visited = {i: station for i, station in enumerate(everywhere) if station.demand_s}
    if not visited:
        raise InputError("Jobs take no time. Give a station a demand, or give think_s.")

    counts = np.arange(slots + 1)
    odds = [log_occupancy(s.demand_s, s.servers or math.inf, slots) for s in visited.values()]
    occupancy = dict(zip(visited, _given_total(_centred(odds, counts)), strict=True))
    jobs = {i: float(p @ counts) for i, p in occupancy.items()}
    fullest = max(jobs, key=jobs.__getitem__)
    busy = occupancy[fullest] @ np.minimum(counts, visited[fullest].servers or slots)
    throughput = float(busy) / visited[fullest].demand_s

    loads = tuple(
        StationLoad(
            name=station.name,
            jobs=jobs.get(i, 0.0),
            residence_s=jobs.get(i, 0.0) / throughput,
            utilisation=min(throughput * station.demand_s / (station.servers or math.inf), 1.0),
        )
        for i, station in enumerate(stations)
    )
    busiest = max(
        (load for load in loads if load.utilisation), key=lambda load: load.utilisation, default=None
    )
    return Network(
        throughput, sum(load.residence_s for load in loads), busiest.name if busiest else None, loads
    )


def _centred(log_odds: list[np.ndarray], counts: np.ndarray) -> list[np.ndarray]:
    """Each station's own distribution, with demands rescaled until the mean total is about the population."""
    low, high = -800.0, 800.0  # logarithms of the factor, beyond the range of any float
    for _ in range(48):
        log_factor = (low + high) / 2
        scaled = [odds + log_factor * counts for odds in log_odds]
        weights = [np.exp(odds - odds.max()) for odds in scaled]
        alone = [weight / weight.sum() for weight in weights]
        if sum(p @ counts for p in alone) < counts[-1] - 0.5:
            low = log_factor
        else:
            high = log_factor
    return alone


def _given_total(alone: list[np.ndarray]) -> list[np.ndarray]:
    """Each station's distribution, given that the others hold the rest of the population."""
    size = len(alone[0])
    padded = 1 << (2 * size).bit_length()

    def convolve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.fft.rfft(a, padded) * np.fft.rfft(b, padded), padded)[:size].clip(0)

    nobody = np.eye(1, size)[0]
    before, after = [nobody], [nobody]
    for first, last in zip(alone[:-1], alone[:0:-1], strict=True):
        before.append(convolve(before[-1], first))
        after.append(convolve(after[-1], last))
    joint = [p * convolve(a, b)[::-1] for p, a, b in zip(alone, before, after[::-1], strict=True)]
    return [p / p.sum() for p in joint]
