"""The embedded queue. A fetched job is leased: hidden until it is acknowledged or its time runs out."""

import asyncio
import itertools
import math
import random
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from loadgen.clock import Clock
from loadgen.runtimes.backend import pace_of
from workerplan.models.limiters import Limiter, delay, pacer_for, spend
from workerplan.scenario import FleetSpec, Scenario

RENEWALS_PER_TIMEOUT = 2


@dataclass(frozen=True, slots=True)
class Entry:
    job: str
    name: str
    retries: int = 0
    recoveries: int = 0


@dataclass(slots=True, eq=False)
class Lease:
    receipt: int
    entry: Entry
    fetched_at: float
    acknowledged: bool = False  # or already given back


@dataclass
class _Consumer:
    fetching: bool = False
    stopped: bool = False
    idle: deque[asyncio.Future[Lease | None]] = field(default_factory=deque)
    leases: dict[int, Lease] = field(default_factory=dict)
    prefetched: deque[Lease] = field(default_factory=deque)


class LeaseQueue:
    def __init__(
        self, scenario: Scenario, fleet: FleetSpec, concurrency: int, clock: Clock, seed: int
    ) -> None:
        self._classes = scenario.job
        self._runtime = fleet.runtime
        self._clock = clock
        self._paces = {name: pace for name in fleet.jobs if (pace := pace_of(scenario, fleet, name))}
        self._room = self._runtime.prefetch * concurrency
        self._rng = random.Random(f"{seed} queue")
        # A line for each class, and another for its retries if they must yield. Places order them all.
        self._fifos: dict[tuple[str, bool], deque[tuple[int, Entry]]] = defaultdict(deque)
        self._places = itertools.count(1)
        self._hidden: dict[int, str] = {}
        self._consumers: dict[str, _Consumer] = defaultdict(_Consumer)
        self._pacers: dict[tuple[str | None, str | None], Limiter] = {}
        self._pace_timer: asyncio.TimerHandle | None = None
        self._paced_s = math.inf

    def jobs(self) -> set[str]:
        """Every job that it may still deliver."""
        leases = [lease for consumer in self._consumers.values() for lease in consumer.leases.values()]
        waiting = {entry.job for line in self._fifos.values() for _, entry in line}
        return waiting | {lease.entry.job for lease in leases} | set(self._hidden.values())

    def put(self, entry: Entry, front: bool = False) -> None:
        line = self._fifos[entry.name, self._runtime.fresh_first and entry.retries > 0]
        if front:
            line.appendleft((-next(self._places), entry))
        else:
            line.append((next(self._places), entry))
        self._dispatch()

    async def take(self, instance: str) -> Lease | None:
        """The next job for a free slot, or None once the instance is stopping."""
        consumer = self._consumers[instance]
        if consumer.stopped:
            return None
        consumer.idle.append(slot := asyncio.get_running_loop().create_future())
        self._dispatch()
        return await asyncio.shield(slot)

    def finish(self, instance: str, receipt: int, retry_in_s: float | None) -> None:
        lease = self._consumers[instance].leases.pop(receipt, None)
        if lease is None:
            return
        lease.acknowledged = True
        if retry_in_s is not None:
            entry = replace(lease.entry, retries=lease.entry.retries + 1)
            self._hide(
                entry, _next_tick(self._clock.now() + retry_in_s, self._runtime.poll_every), front=False
            )

    def start(self, instance: str) -> None:
        self._consumers[instance].fetching = True
        self._dispatch()

    def stop(self, instance: str) -> None:
        consumer = self._consumers[instance]
        consumer.fetching, consumer.stopped = False, True
        while consumer.idle:
            consumer.idle.pop().set_result(None)

    def gone(self, instance: str, cleanly: bool) -> None:
        """A clean exit gives jobs back at once. After any other, leases have to run out."""
        self.stop(instance)
        runtime, leases = self._runtime, self._consumers[instance].leases
        while leases:
            _, lease = leases.popitem()
            if cleanly and (not lease.acknowledged or runtime.requeues_on_stop):
                self.put(lease.entry, front=True)
            elif not lease.acknowledged:
                held_s = self._clock.now() - lease.fetched_at
                every_s = runtime.visibility_timeout / RENEWALS_PER_TIMEOUT
                renewed_at = lease.fetched_at + (held_s // every_s * every_s if runtime.renews else 0.0)
                self._recover(lease, self._expiry(renewed_at))
            lease.acknowledged = True

    def _dispatch(self) -> None:
        self._paced_s = math.inf
        while any(self._serve(instance) for instance in self._in_turn()):
            pass
        if self._pace_timer:
            self._pace_timer.cancel()
        if self._paced_s < math.inf:
            self._pace_timer = self._at(self._clock.now() + self._paced_s, self._dispatch)

    def _in_turn(self) -> list[str]:
        return [instance for instance, consumer in self._consumers.items() if consumer.fetching]

    def _serve(self, instance: str) -> bool:
        """Fetch one job or start one, if the instance can. It then goes to the back of the turn."""
        consumer = self._consumers[instance]
        if self._room:
            startable = (
                lease for lease in consumer.prefetched if self._may_start(instance, lease.entry.name)
            )
            if lease := next(startable, None) if consumer.idle else None:
                consumer.prefetched.remove(lease)
                self._begin(instance, lease)
            elif sum(not lease.acknowledged for lease in consumer.leases.values()) < self._room and (
                lease := self._fetch(consumer, lambda name: True)
            ):
                consumer.prefetched.append(lease)
        elif (
            lease := self._fetch(consumer, lambda n: self._may_start(instance, n)) if consumer.idle else None
        ):
            self._begin(instance, lease)
        if lease:
            self._consumers[instance] = self._consumers.pop(instance)
        return lease is not None

    def _fetch(self, consumer: _Consumer, wanted: Callable[[str], bool]) -> Lease | None:
        """Highest priority first; among those, a queue by weight; within it, the oldest."""
        ready = [key for key, line in self._fifos.items() if line and wanted(key[0])]
        if not ready:
            return None
        ranks = {key: (self._classes[key[0]].priority, not key[1]) for key in ready}
        best = max(ranks.values())
        queues: dict[str | None, list[tuple[str, bool]]] = defaultdict(list)
        for key in ready:
            if ranks[key] == best:
                queues[key[0] if self._classes[key[0]].weight else None].append(key)
        weights = [1.0 if name is None else self._classes[name].weight or 1.0 for name in queues]
        keys = self._rng.choices(list(queues.values()), weights)[0]
        _, entry = min((self._fifos[key] for key in keys), key=lambda line: line[0][0]).popleft()
        lease = Lease(next(self._places), entry, self._clock.now())
        consumer.leases[lease.receipt] = lease
        if not self._runtime.renews:
            self._at(self._expiry(lease.fetched_at), lambda: self._recover(lease, self._clock.now()))
        return lease

    def _begin(self, instance: str, lease: Lease) -> None:
        if pacer := self._pacer(instance, lease.entry.name):
            spend(pacer, self._clock.now(), 1.0)
        lease.acknowledged = lease.acknowledged or self._runtime.ack == "early"
        self._consumers[instance].idle.popleft().set_result(lease)

    def _may_start(self, instance: str, name: str) -> bool:
        pacer = self._pacer(instance, name)
        if wait_s := delay(pacer, self._clock.now(), 1.0) if pacer else 0.0:
            self._paced_s = min(self._paced_s, wait_s)
        return not wait_s

    def _pacer(self, instance: str, name: str) -> Limiter | None:
        if (pace := self._paces.get(name)) is None:
            return None
        key = (instance if pace.per == "instance" else None, name if self._classes[name].pace else None)
        if key not in self._pacers:
            self._pacers[key] = pacer_for(pace, self._runtime.pace_window)
        return self._pacers[key]

    def _expiry(self, renewed_at: float) -> float:
        return _next_tick(renewed_at + self._runtime.visibility_timeout, self._runtime.sweep_every)

    def _recover(self, lease: Lease, at: float) -> None:
        most = self._runtime.max_redeliveries
        if not lease.acknowledged and (most is None or lease.entry.recoveries < most):
            self._hide(replace(lease.entry, recoveries=lease.entry.recoveries + 1), at, front=True)
        lease.acknowledged = True

    def _hide(self, entry: Entry, until: float, front: bool) -> None:
        def reveal() -> None:
            del self._hidden[place]
            self.put(entry, front)

        place = next(self._places)
        self._hidden[place] = entry.job
        self._at(until, reveal)

    def _at(self, at: float, act: Callable[[], None]) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(at - self._clock.now(), act)


def _next_tick(at: float, every_s: float) -> float:
    return math.ceil(at / every_s) * every_s if every_s else at
