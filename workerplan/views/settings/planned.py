"""One fleet as a writer sees it: its count, its queues, its pacers and its caps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from workerplan.models.pacing import Pacer, pacers
from workerplan.scenario import Autoscale, Fleet, FleetSpec, Host, QueueRetry, Runtime, Scenario
from workerplan.scenario.hosts import host_preset
from workerplan.scenario.runtimes import CELERY_POOLS, retry_policy, runtime_preset
from workerplan.views.settings.syntax import labels


@dataclass(frozen=True)
class Queue:
    """The classes that wait in one line."""

    name: str
    classes: tuple[str, ...]
    priority: int
    weight: float


def library_of(spec: FleetSpec) -> str:
    """The runtime's name, without Celery's pool."""
    if spec.worker.runtime in CELERY_POOLS:
        return "celery"
    return spec.worker.runtime


def _label_of(scenario: Scenario, spec: FleetSpec) -> str:
    return labels(scenario.fleets)[spec.name]


def default_queue(spec: FleetSpec) -> str:
    """The queue that the library uses when a job names none."""
    return {"celery": "celery", "bullmq": "YOUR_QUEUE"}.get(library_of(spec), "default")


def queues_of(scenario: Scenario, spec: FleetSpec) -> list[Queue]:
    """A fleet's queues, highest priority first. Their names sort in the same order.

    Classes of one priority share a queue, unless they have a weight. With one fleet, the last queue is the
    library's default one, so that a job that the scenario does not list still runs.
    """
    groups: dict[tuple[int, bool, str], list[str]] = {}
    for name in spec.jobs:
        job = scenario.job[name]
        own_queue = name if job.weight else ""
        groups.setdefault((-job.priority, not own_queue, own_queue), []).append(name)
    ordered = [tuple(groups[key]) for key in sorted(groups)]
    class_labels = labels(spec.jobs)
    digits = len(str(len(ordered)))
    # Dramatiq's names must begin with a letter, and these sort before "celery".
    names = [f"a{place:0{digits}}-{class_labels[classes[0]]}" for place, classes in enumerate(ordered, 1)]
    if spec.table is None:
        names[-1:] = [default_queue(spec)]
    elif len(names) == 1:
        names = [_label_of(scenario, spec)]
    else:
        names = [f"{_label_of(scenario, spec)}-{name}" for name in names]
    jobs = [scenario.job[classes[0]] for classes in ordered]
    return [
        Queue(name, classes, job.priority, job.weight or 1.0)
        for name, classes, job in zip(names, ordered, jobs, strict=False)
    ]


@dataclass(frozen=True)
class PlannedFleet:
    """A fleet of a scenario, at a count and a concurrency."""

    scenario: Scenario
    spec: FleetSpec
    fleet: Fleet

    @property
    def runtime(self) -> Runtime:
        """How its library behaves in the simulation."""
        return self.spec.runtime

    @property
    def host(self) -> Host:
        """How its host behaves in the simulation."""
        return self.spec.host

    @property
    def retry(self) -> QueueRetry:
        """Its queue's retries."""
        return self.spec.retry

    @property
    def default_retry(self) -> QueueRetry:
        """The library's retries out of the box."""
        return retry_policy(self.spec.worker.runtime, None)

    @property
    def autoscale(self) -> Autoscale | None:
        """Its autoscaler, if it has one."""
        return self.spec.worker.autoscale

    @property
    def most_instances(self) -> int:
        """The count, or the autoscaler's maximum."""
        return (self.autoscale and self.autoscale.max) or self.fleet.instances

    @property
    def label(self) -> str:
        """Its name, as a host takes it."""
        return _label_of(self.scenario, self.spec)

    @property
    def is_alone(self) -> bool:
        """Whether the scenario has only `[worker]`."""
        return self.spec.table is None

    @cached_property
    def queues(self) -> list[Queue]:
        """The queues that it reads, highest priority first."""
        return queues_of(self.scenario, self.spec)

    @property
    def has_priorities(self) -> bool:
        """Whether some of its classes always go before others."""
        return len({queue.priority for queue in self.queues}) > 1

    @property
    def has_weights(self) -> bool:
        """Whether some of its queues have the same priority, and so share the fetches."""
        return len({queue.priority for queue in self.queues}) < len(self.queues)

    def peers(self) -> Iterator[FleetSpec]:
        """Every fleet on the same library, this one included."""
        return (spec for spec in self.scenario.fleets.values() if library_of(spec) == library_of(self.spec))

    @cached_property
    def routes(self) -> dict[str, str]:
        """The queue of each class that is not on the default one. A job may enqueue for another fleet."""
        queues = [queue for spec in self.peers() for queue in queues_of(self.scenario, spec)]
        named = [queue for queue in queues if queue.name != default_queue(self.spec)]
        return {name: queue.name for queue in named for name in queue.classes}

    @cached_property
    def pacers(self) -> list[Pacer]:
        """Its limits on job starts, as they are simulated."""
        return pacers(self.scenario, self.spec)

    def covers_all(self, pacer: Pacer) -> bool:
        """Whether one pacer holds back every class of the fleet."""
        return set(pacer.classes) == set(self.spec.jobs)

    @property
    def class_caps(self) -> dict[str, int]:
        """The most jobs that may run at once, for each class that has a cap."""
        return {name: cap for name in self.spec.jobs if (cap := self.scenario.job[name].max_running)}

    @property
    def tenant_cap(self) -> int | None:
        """The most jobs of one tenant that may run at once."""
        if self.scenario.tenants is None:
            return None
        return self.scenario.tenants.max_running

    def changed(self, key: str) -> bool:
        """Whether a key of `[runtime]` differs from the library's default."""
        return getattr(self.runtime, key) != getattr(runtime_preset(self.spec.worker.runtime), key)

    def host_changed(self, key: str) -> bool:
        """Whether a key of `[host]` differs from the host's row."""
        return getattr(self.host, key) != getattr(host_preset(self.spec.worker.host), key)
