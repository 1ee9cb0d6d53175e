"""Caps on running jobs, per class and per tenant. A blocked job is parked in the broker, and holds no slot."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from workerplan.scenario import FleetSpec, Scenario


def cap_keys(scenario: Scenario, fleet: FleetSpec) -> list[str]:
    """The scenario's keys that cap a fleet's jobs."""
    keys = [f"job.{name}.max_running" for name in fleet.jobs if scenario.job[name].max_running]
    if scenario.tenants and scenario.tenants.max_running:
        keys.append("tenants.max_running")
    return keys


@dataclass(slots=True)
class _Cap:
    most: int
    running: int = 0
    promised: set[str] = field(default_factory=set)
    """The jobs that it has woken, whose room is not there for a newcomer."""
    parked: deque[tuple[str, Callable[[], None]]] = field(default_factory=deque)

    @property
    def is_full(self) -> bool:
        return self.running + len(self.promised) >= self.most


class Caps:
    """The permits of a whole run, since a tenant's cap spans the fleets."""

    def __init__(self, scenario: Scenario) -> None:
        self._of_class = {
            name: _Cap(job.max_running) for name, job in scenario.job.items() if job.max_running
        }
        self._per_tenant = scenario.tenants.max_running if scenario.tenants else None
        self._of_tenant: dict[str | None, _Cap] = {}

    def acquire(self, job: str, name: str, tenant: str | None, wake: Callable[[], None]) -> bool:
        """Count a job against its caps. If one is full, return False, and call `wake` when it may try again."""
        caps = self._caps(name, tenant)
        was_woken = any(job in cap.promised for cap in caps)
        for cap in caps:
            cap.promised.discard(job)
        for cap in caps:
            # A woken job does not yield to others' promises, or two could send each other back for ever.
            if cap.running >= cap.most or (cap.is_full and not was_woken):
                cap.parked.append((job, wake))
                _unpark(caps)  # it may have been woken for room at its other cap
                return False
        for cap in caps:
            cap.running += 1
        return True

    def release(self, name: str, tenant: str | None) -> None:
        """A job no longer counts against its caps."""
        caps = self._caps(name, tenant)
        for cap in caps:
            cap.running -= 1
        _unpark(caps)

    def forget(self, job: str, name: str, tenant: str | None) -> None:
        """A job will never ask again, so any room that it was promised goes to the next."""
        caps = self._caps(name, tenant)
        for cap in caps:
            cap.promised.discard(job)
        _unpark(caps)

    def _caps(self, name: str, tenant: str | None) -> list[_Cap]:
        if self._per_tenant and tenant not in self._of_tenant:
            self._of_tenant[tenant] = _Cap(self._per_tenant)
        return [cap for cap in (self._of_class.get(name), self._of_tenant.get(tenant)) if cap]


def _unpark(caps: list[_Cap]) -> None:
    for cap in caps:
        if cap.parked and not cap.is_full:
            job, wake = cap.parked.popleft()
            cap.promised.add(job)
            wake()
