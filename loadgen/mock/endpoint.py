"""The mock as any HTTP client sees it: a port for each downstream."""

import random

from aiohttp import web

from loadgen.clock import Clock
from loadgen.mock.routes import MAX_BODY_BYTES, Responder
from loadgen.mock.service import Call, Service
from loadgen.network import listen
from loadgen.recorder import Recorder
from workerplan.scenario import Scenario
from workerplan.scenario.app import Mock, Route

KEEP_ALIVE_S = 86_400
ANY_CALL = Route.model_construct(path="/**", _fields_set={"path"})


class Endpoint:
    """One downstream over HTTP."""

    def __init__(
        self, scenario: Scenario, service: Service, recorder: Recorder, clock: Clock, seed: int
    ) -> None:
        self.calls = 0
        self.unrouted: str | None = None
        """Where the mock has routes, the method and path of the latest call that matched none."""
        self._service = service
        self._recorder = recorder
        self._clock = clock
        mock = Mock(variable="URL")
        directory = "."
        if scenario.app and service.name in scenario.app.mock:
            mock = scenario.app.mock[service.name]
            directory = scenario.app.directory
        step = next((step for _, step in scenario.calls(service.name)), None)
        rng = random.Random(f"{seed} {service.name} latency")
        self._routed = [Responder(route, mock, step, directory, rng) for route in mock.routes]
        self._fallback = Responder(ANY_CALL, mock, step, directory, rng)

    @property
    def knows_latency(self) -> bool:
        """Whether each route has a latency; or with no routes, the mock itself."""
        return all(responder.latency for responder in self._routed or [self._fallback])

    async def open(self, port: int = 0) -> str:
        """Begin to serve, and return the base URL. A caller that hangs up cancels its call."""
        server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, keepalive_timeout=KEEP_ALIVE_S
        )
        return await listen(server, port)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        self.calls += 1
        responder, parts = self._route(request)
        call = Call(self._clock.epoch(), next(responder.latencies), next(responder.costs))
        try:
            request_body = await _read_body(request, keep=responder.route.pages is not None)
            await self._serve(call)
            if call.status != "ok":
                refusal = {"error": call.status}
                return web.json_response(refusal, status=call.http_status, headers=call.headers)
            call.status = _recorded_as(responder.reply.status)
        finally:
            self._recorder.call(None, self._service.name, call)
        url = request.url if responder.route.pages else request.rel_url
        body, headers = responder.render(url, parts, request_body)
        return web.Response(status=responder.reply.status, body=body.encode(), headers=headers)

    def _route(self, request: web.BaseRequest) -> tuple[Responder, dict[str, str]]:
        for responder in self._routed:
            parts = responder.match(request.method, request.path)
            if parts is not None:
                return responder, parts
        if self._routed:
            self.unrouted = f"{request.method} {request.raw_path.partition('?')[0]}"
        return self._fallback, {}

    async def _serve(self, call: Call) -> None:
        await self._service.connect(call, None)
        try:
            await self._service.answer(call)
        finally:
            self._service.disconnect(None)


async def _read_body(request: web.BaseRequest, keep: bool) -> bytes:
    """Read a request to its end, as a real server would. Returns the body only if it is to be kept."""
    if not request.can_read_body:
        return b""
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    async for chunk in request.content.iter_any():
        if keep and len(body) < MAX_BODY_BYTES:
            body += chunk
    return bytes(body)


def _recorded_as(http_status: int) -> str:
    if http_status == 429:
        return "throttled"
    return "error" if http_status >= 500 else "ok"
