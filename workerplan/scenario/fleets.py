"""One fleet as everything after the scenario sees it: its own keys over the shared ones, over the presets."""

import math
from dataclasses import dataclass, replace

from workerplan.scenario.deployment import MAX_INSTANCES, Fleet
from workerplan.scenario.hosts import Host, Size, shape_name
from workerplan.scenario.offers import size_for
from workerplan.scenario.retries import QueueRetry
from workerplan.scenario.runtimes import Runtime
from workerplan.scenario.worker import Worker


@dataclass(frozen=True)
class FleetSpec:
    """Everything about a fleet but its count and its concurrency, which are what a plan chooses."""

    name: str
    table: str | None
    """Its table in the file, such as `fleet.bulk`. None if the scenario has only `[worker]`."""
    jobs: tuple[str, ...]
    """The classes that it runs."""
    worker: Worker
    runtime: Runtime
    host: Host
    retry: QueueRetry
    stated: frozenset[str]
    """The keys that the scenario states, such as `runtime.ack`, and their tables, such as `runtime`."""

    def key(self, shared_key: str) -> str:
        """The key that changes `worker.size`, `runtime.ack` or the like for this fleet alone."""
        if self.table is None:
            return shared_key
        return f"{self.table}.{shared_key.removeprefix('worker.')}"

    def without_scaler(self) -> "FleetSpec":
        """The same fleet at a fixed count."""
        return replace(self, worker=self.worker.but(autoscale=None))

    @property
    def today(self) -> Fleet | None:
        """The count and concurrency that it runs today, if the scenario states them."""
        worker = self.worker
        if worker.concurrency is None:
            return None
        least = worker.autoscale.min if worker.autoscale else 1
        return Fleet.of((worker.instances or max(1, least), worker.concurrency))

    @property
    def time_to_stop_s(self) -> float:
        """How long a running job has after SIGTERM, if the worker waits for it."""
        own_s = self.runtime.stop_timeout
        return self.host.grace if own_s is None else min(self.host.grace, own_s)

    @property
    def size(self) -> Size:
        """The instance size: the one on sale that the worker's keys ask for, or else their own figures."""
        worker = self.worker
        size = size_for(worker, self.host) or Size.model_construct(
            name=shape_name(worker.cpus, worker.memory), cpus=worker.cpus, memory=worker.memory
        )
        if worker.cost_per_month is None:
            return size
        return size.but(cost_per_month=worker.cost_per_month)

    @property
    def size_was_raised(self) -> bool:
        """Whether the host sells no size with the stated `cpus` and `memory`, so that a larger one is planned."""
        stated = self.worker.model_fields_set & {"cpus", "memory"}
        return any(not math.isclose(getattr(self.size, key), getattr(self.worker, key)) for key in stated)

    @property
    def has_instances(self) -> bool:
        """False where the platform starts an invocation for each job, and only a cap can be chosen."""
        return not self.runtime.pushed

    @property
    def cores(self) -> float:
        """The cores that one instance's jobs can use. An invocation brings its own, so they never run out."""
        if not self.has_instances:
            return math.inf
        if self.runtime.one_core:
            return min(self.size.cpus, 1.0)
        return self.size.cpus

    @property
    def max_instances(self) -> int:
        """The host's cap on instances of this size."""
        if not self.has_instances:
            return 1
        host = self.host
        caps = (
            host.max_instances or MAX_INSTANCES,
            (host.max_cpus or math.inf) / self.size.cpus,
            (host.max_memory or math.inf) / max(self.size.memory, 1.0),
        )
        return int(min(caps) + 1e-9)

    def memory_used(self, concurrency: int) -> float:
        """The share of an instance's memory that its processes fill."""
        if not self.has_instances:
            return 0.0
        used = self.runtime.memory_per_instance + self.runtime.memory_per_slot * concurrency
        return used / max(self.size.memory, 1.0)

    def concurrency_that_fits(self, memory_share: float) -> int:
        """The highest concurrency that fills no more than this share of an instance's memory."""
        empty = self.memory_used(0)
        per_slot = self.memory_used(1) - empty
        if empty > memory_share:
            return 0
        return int((memory_share - empty) / max(per_slot, 1e-12) + 1e-9)
