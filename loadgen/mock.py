"""The mock as any HTTP client sees it: a port for each downstream, answering any method and path."""

import asyncio
import contextlib
import gc
import random
import signal
from pathlib import Path

from aiohttp import web

from loadgen import clock as clocks
from loadgen.children import allow_many_files
from loadgen.clock import Clock
from loadgen.ledger import Ledger
from loadgen.server import listen
from loadgen.service import Call, Service, draws
from workerplan.files import read_text
from workerplan.scenario import Scenario
from workerplan.scenario.app import Mock

MAX_BODY_BYTES = 16 * 2**20


class Endpoint:
    def __init__(self, scenario: Scenario, service: Service, ledger: Ledger, clock: Clock, seed: int) -> None:
        self._service, self._ledger, self._clock = service, ledger, clock
        app = scenario.app
        self._mock = mock = (app and app.mock.get(service.name)) or Mock(variable="URL")
        step = next((step for _, step in scenario.calls(service.name)), None)
        self.latency = mock.latency or (step.latency if step else None)
        chance = random.Random(f"{seed} {service.name} latency")
        self._latencies = draws(self.latency, chance)
        self._costs = draws(mock.cost or (step.cost_of("cost") if step else None), chance, 1.0)
        body_file = app and mock.body_file and Path(app.directory, mock.body_file)
        self._body = (read_text(body_file, MAX_BODY_BYTES) if body_file else mock.body).encode()
        self.calls = 0

    async def handle(self, request: web.BaseRequest) -> web.Response:
        self.calls += 1
        call, service = Call(self._clock.epoch(), next(self._latencies), next(self._costs)), self._service
        try:
            if request.can_read_body:
                if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
                    request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                await request.release()
            await service.connect(call, None)
            try:
                await service.answer(call)
            finally:
                service.disconnect(None)
        finally:
            self._ledger.call(None, service.name, call)
        if call.status != "ok":
            return web.json_response({"error": call.status}, status=call.http_status, headers=call.headers)
        headers = {"Content-Type": self._mock.content_type}
        return web.Response(status=self._mock.status, body=self._body, headers=headers)


def serve_alone(scenario: Scenario, first_port: int = 0) -> None:
    """Print each downstream's name and address, and serve until Ctrl-C or SIGTERM."""
    if not scenario.downstream:
        raise scenario.error("downstream", "there is nothing to mock. Add a table such as [downstream.api]")
    allow_many_files()
    with contextlib.suppress(KeyboardInterrupt):
        clocks.run(_serve(scenario, first_port))


async def _serve(scenario: Scenario, first_port: int) -> None:
    clock, stop = Clock(), asyncio.Event()
    ledger, lines = Ledger(clock), []
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    for index, name in enumerate(scenario.downstream):
        service = Service(scenario, name, clock, seed=0)
        service.start()
        endpoint = Endpoint(scenario, service, ledger, clock, seed=0)
        url = await listen(endpoint.handle, first_port and first_port + index)
        lines.append(
            f"{name} {url}" + ("" if endpoint.latency else " (no latency is stated: it answers at once)")
        )
    gc.freeze()  # a collection over all that was imported would stall the mock
    clock.start()
    print("\n".join(lines), flush=True)
    try:
        await stop.wait()
    finally:
        print(f"{ledger.calls:,} calls, {ledger.throttled:,} throttled", flush=True)
