"""One mocked downstream: its connections, outages, limits, latency and errors, in that order."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass

from loadgen.clock import Clock
from workerplan.models.limiters import Limiter, admit, limiters_of, retry_after_s
from workerplan.scenario import Scenario
from workerplan.scenario.downstream import Outage


@dataclass(slots=True)
class Call:
    """Filled in as the call goes, so that one that is cut off can still be recorded."""

    started_at: float
    latency_s: float
    cost: float
    waited_s: float = 0.0
    status: str | None = None
    retry_after_s: float = 0.0

    @property
    def http_status(self) -> int:
        return {"ok": 200, "throttled": 429}.get(self.status or "", 503)

    @property
    def headers(self) -> dict[str, str]:
        return {"Retry-After": f"{self.retry_after_s:.0f}"} if self.retry_after_s else {}


class Service:
    def __init__(self, scenario: Scenario, name: str, clock: Clock, seed: int) -> None:
        self.name = name
        self.downstream = scenario.downstream[name]
        self._scenario = scenario
        self._clock = clock
        self._rng = random.Random(f"{seed} {name}")
        self._in_flight = 0
        self._pools: dict[str | None, asyncio.Semaphore] = {}
        self._open: Counter[str | None] = Counter()
        self._busy: Counter[str | None] = Counter()
        self._limiters: list[Limiter] = []
        self._outages: tuple[Outage, ...] = ()
        self._error_rate = 0.0

    def start(self, job_cost: float = 1.0) -> None:
        """Put limits and faults as they are at time zero. A trial job, before then, meets none."""
        self._limiters = limiters_of(self._scenario, self.name, job_cost)
        self._outages, self._error_rate = self.downstream.outages, self.downstream.error_rate

    async def connect(self, call: Call, instance: str | None) -> bool:
        """Wait for a connection. False if the server refuses a new one; the call has then failed.

        A caller that is not known to be on any instance has a pool of its own making, so meets only the cap.
        """
        if (pool := self._pool(instance)) is None:
            return True
        if pool.locked():
            asked_at = self._clock.now()
            await pool.acquire()
            call.waited_s += self._clock.now() - asked_at
        else:
            await pool.acquire()
        if instance is None or not self.downstream.pool:
            return True
        if self._busy[instance] >= self._open[instance]:
            if self._open.total() >= (self.downstream.usable_connections or float("inf")):
                try:
                    await self._finish(call, "error", self.downstream.reject_latency)
                finally:
                    pool.release()
                return False
            self._open[instance] += 1
        self._busy[instance] += 1
        return True

    def disconnect(self, instance: str | None) -> None:
        if pool := self._pool(instance):
            self._busy[instance] -= 1
            pool.release()

    def close_pool(self, instance: str) -> None:
        self._open.pop(instance, None)

    async def answer(self, call: Call, timeout_s: float | None = None) -> None:
        """Serve a call that has its connection. At `timeout_s` its client gives up."""
        downstream, now = self.downstream, self._clock.now()
        if any(outage.at <= now < outage.at + outage.lasts for outage in self._outages):
            return await self._finish(call, "error", downstream.reject_latency)
        admitted, wait_s = admit(self._limiters, now, call.cost, self._in_flight)
        if not admitted:
            call.retry_after_s = retry_after_s(wait_s) if downstream.sends_retry_after else 0.0
            return await self._finish(call, "throttled", downstream.reject_latency)
        others = self._in_flight
        slowdown = 1 + downstream.contention * others + downstream.coherency * (others + 1) * others
        takes_s = wait_s + call.latency_s * slowdown
        fails = self._rng.random() < self._error_rate
        abandoned_s = 0.0
        if timeout_s is not None and takes_s > timeout_s:
            takes_s, abandoned_s, fails = timeout_s, takes_s - timeout_s, True
        call.waited_s += min(wait_s, takes_s)
        self._in_flight += 1
        try:
            await self._finish(call, "error" if fails else "ok", takes_s)
        finally:
            if abandoned_s:  # the server works on, though no one waits for its answer
                asyncio.get_running_loop().call_later(abandoned_s, self._land)
            else:
                self._land()

    def _land(self) -> None:
        self._in_flight -= 1

    async def _finish(self, call: Call, status: str, after_s: float) -> None:
        await self._clock.sleep(after_s)
        call.status = status

    def _pool(self, instance: str | None) -> asyncio.Semaphore | None:
        owner = instance if self.downstream.pool else None
        size = self.downstream.usable_connections if owner is None else self.downstream.pool
        if size and owner not in self._pools:
            self._pools[owner] = asyncio.Semaphore(size)
        return self._pools.get(owner)
