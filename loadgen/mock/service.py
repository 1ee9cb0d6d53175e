"""One mocked downstream: its connections, outages, limits, latency and errors, in that order."""

import asyncio
import math
import random
from collections.abc import Awaitable
from dataclasses import dataclass, replace

from loadgen.clock import Clock
from loadgen.mock.connections import Connections
from loadgen.mock.costs import Charge
from workerplan.models.contention import slowdown
from workerplan.models.limiters import Limits, admit, end_call, limits_of, meters_of, refund, retry_after_s
from workerplan.scenario import Scenario
from workerplan.scenario.downstream import Outage

HTTP_STATUS = {"ok": 200, "throttled": 429, "error": 503}


@dataclass(slots=True)
class Call:
    """Filled in as the call goes, so that one that is cut off can still be recorded."""

    started_at: float
    latency_s: float
    charge: Charge
    tenant: int | None = None
    """None if it is not known. The call then meets only the limits that all share."""
    instance: str | None = None
    """The caller, if it is a worker of ours. The scenario's pool and timeouts then apply."""
    deadline: float = math.inf
    """When its job runs out of time, on the run's clock."""
    connected: bool = False
    holds: bool = False
    """The caller keeps the connection afterwards."""
    waited_s: float = 0.0
    status: str | None = None
    retry_after_s: float = 0.0

    @property
    def http_status(self) -> int:
        """The status of its answer."""
        return HTTP_STATUS[self.status or "error"]

    @property
    def headers(self) -> dict[str, str]:
        """The headers of a refusal."""
        if not self.retry_after_s:
            return {}
        return {"Retry-After": f"{self.retry_after_s:.0f}"}


class Service:
    """Decides what becomes of each call to one downstream, and takes as long as the real thing would."""

    def __init__(self, scenario: Scenario, name: str, clock: Clock, seed: int) -> None:
        self.name = name
        self.downstream = scenario.downstream[name]
        self.meters = meters_of(scenario, name)
        self.connections = Connections(self.downstream)
        self._scenario = scenario
        self._clock = clock
        self._rng = random.Random(f"{seed} {name}")
        self._in_flight = 0
        self._limits = Limits({}, 0, 0)
        self._outages: tuple[Outage, ...] = ()
        self._error_rate = 0.0
        self._abandoned: set[asyncio.Task[None]] = set()
        # Without a pool in the client, a call waits for a connection in the server's own queue.
        self._queue_counts = self.downstream.timeout_includes_queue and not self.downstream.pool

    def start(self, job_cost: float = 1.0) -> None:
        """Put limits and faults as they are at time zero. A trial job, before then, meets none."""
        self._limits = limits_of(self._scenario, self.name, job_cost)
        self._outages = self.downstream.outages
        self._error_rate = self.downstream.error_rate

    async def serve(self, call: Call) -> None:
        """Return when the caller has its answer or has given up, with `call.status` set."""
        try:
            if call.connected or await self._connect(call):
                await self._answer(call)
        finally:
            if call.connected and not call.holds:
                call.connected = False
                self.connections.release(call.instance)

    async def _connect(self, call: Call) -> bool:
        pool = self.connections.pool(call.instance)
        if pool is None:
            return True
        if not pool.locked():
            await pool.acquire()
        elif not await self._wait_for_turn(call, pool):
            call.status = "error"
            return False
        call.connected = self.connections.take(call.instance)
        if not call.connected:
            await self._finish(call, "error", self.downstream.reject_latency)
        return call.connected

    async def _wait_for_turn(self, call: Call, pool: asyncio.Semaphore) -> bool:
        pool_timeout_s = _client_timeout_s(call, self.downstream.pool_timeout)
        wait_limit_s = pool_timeout_s
        if self._queue_counts:
            wait_limit_s = min(wait_limit_s, _client_timeout_s(call, self.downstream.timeout))
        asked_at = self._clock.now()
        turn = asyncio.ensure_future(pool.acquire())
        try:
            await asyncio.wait([turn], timeout=wait_limit_s if wait_limit_s < math.inf else None)
        except asyncio.CancelledError:
            if not turn.cancel():
                pool.release()
            raise
        call.waited_s += self._clock.now() - asked_at
        if turn.done():
            return True
        if wait_limit_s < pool_timeout_s:
            task = asyncio.create_task(self._serve_abandoned(call, turn))
            self._abandoned.add(task)
            task.add_done_callback(self._abandoned.discard)
        else:
            turn.cancel()
        return False

    async def _serve_abandoned(self, call: Call, turn: Awaitable[object]) -> None:
        """Nobody waits for this call any more, but the server does not know that."""
        await turn
        await asyncio.sleep(self._take_on(call))
        self._in_flight -= 1
        self.connections.release(call.instance)

    async def _answer(self, call: Call) -> None:
        downstream = self.downstream
        now = self._clock.now()
        if any(outage.at <= now < outage.at + outage.lasts for outage in self._outages):
            await self._finish(call, "error", downstream.reject_latency)
            return
        limits = self._limits
        if call.tenant is None and limits.per_tenant:
            limits = replace(limits, per_tenant=0)
        admitted, wait_s = admit(limits, call.tenant or 0, now, call.charge.reserved)
        if admitted:
            await self._work(call, limits, wait_s)
            return
        if downstream.sends_retry_after:
            call.retry_after_s = retry_after_s(wait_s)
        await self._finish(call, "throttled", downstream.reject_latency)

    async def _work(self, call: Call, limits: Limits, held_s: float) -> None:
        """Serve an admitted call. If its client gives up, the server works on."""
        now = self._clock.now()
        tenant = call.tenant or 0
        takes_s = held_s + self._take_on(call)
        timeout_s = _client_timeout_s(call, self.downstream.timeout) - call.waited_s * self._queue_counts
        allowed_s = max(0.0, min(timeout_s, call.deadline - now))
        call.waited_s += min(held_s, allowed_s)

        def done(keeps_connection: bool) -> None:
            self._in_flight -= 1
            end_call(limits, tenant)
            if keeps_connection:
                self.connections.release(call.instance)

        if takes_s > allowed_s:
            blocks_queue = self._queue_counts and call.connected and not call.holds
            if blocks_queue:
                call.connected = False
            self._clock.call_at(now + takes_s, lambda: done(blocks_queue))
            await self._finish(call, "error", allowed_s)
            return
        status = "error" if self._rng.random() < self._error_rate else "ok"
        try:
            await self._finish(call, status, takes_s)
        finally:
            done(keeps_connection=False)
            refund(limits, tenant, self._clock.now(), now + held_s, call.charge.reserved, call.charge.costs)

    def _take_on(self, call: Call) -> float:
        """The server begins on a call. Returns how long it will need."""
        self._in_flight += 1
        factor = slowdown(float(self._in_flight), self.downstream.contention, self.downstream.coherency)
        return call.latency_s * factor

    async def _finish(self, call: Call, status: str, after_s: float) -> None:
        await self._clock.sleep(after_s)
        call.status = status


def _client_timeout_s(call: Call, stated_s: float | None) -> float:
    """The user's own code keeps its own time."""
    if call.instance is None or stated_s is None:
        return math.inf
    return stated_s
