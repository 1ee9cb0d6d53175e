"""The instance sizes that hosts sell.

A stated size is planned as the cheapest one on sale that is as large: `cpus = 3` on Vercel is its 4 vCPU, 8 GiB.
"""

import math
from collections.abc import Iterable
from functools import cache

from workerplan.scenario.hosts import GIB, Host, Size, host_preset, priced_size
from workerplan.scenario.worker import Worker

FARGATE_GIB_BY_CPUS: dict[float, Iterable[float]] = {
    0.25: (0.5, 1, 2),
    0.5: range(1, 5),
    1: range(2, 9),
    2: range(4, 17),
    4: range(8, 31),
    8: range(16, 61, 4),
    16: range(32, 121, 8),
}
RAILWAY_MOST_CPUS = 24  # for one replica, on the Pro plan
RAILWAY_MOST_GIB = 24


def sizes_sold(worker: Worker, host: Host) -> tuple[Size, ...]:
    """The sizes that a stated one may be mapped to. Empty where any size can be had."""
    if host.sizes != host_preset(worker.host).sizes:
        return host.sizes
    if worker.host == "ecs":
        return _fargate_sizes()
    if worker.host == "railway":
        # Railway meters what is used, so it sells every size up to the plan's limit.
        cpus = min(worker.cpus, RAILWAY_MOST_CPUS)
        gib = min(worker.memory / GIB, RAILWAY_MOST_GIB)
        return (priced_size("railway", cpus, gib),)
    return host.sizes


@cache
def _fargate_sizes() -> tuple[Size, ...]:
    return tuple(priced_size("ecs", cpus, gib) for cpus, gibs in FARGATE_GIB_BY_CPUS.items() for gib in gibs)


def size_for(worker: Worker, host: Host) -> Size | None:
    """The size on sale that the worker's keys ask for. None if any size can be had, or none is large enough."""
    if worker.size is not None:
        return next((size for size in host.sizes if size.is_called(worker.size)), None)
    large_enough = [size for size in sizes_sold(worker, host) if shortfall(worker, size) <= 1 + 1e-9]
    return min(large_enough, key=_price_then_shape, default=None)


def _price_then_shape(size: Size) -> tuple[float, float, float]:
    return size.cost_per_month or math.inf, size.cpus, size.memory


def shortfall(worker: Worker, size: Size) -> float:
    """How many times too small a size is. Where only one of `cpus` and `memory` is stated, the other is free."""
    ratios = {"cpus": worker.cpus / size.cpus, "memory": worker.memory / max(size.memory, 1.0)}
    stated = worker.model_fields_set & set(ratios)
    return max(ratios[key] for key in stated or ratios)
