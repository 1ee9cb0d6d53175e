"""The mock as any HTTP client sees it: a port for each downstream."""

import contextlib
import random

from aiohttp import web

from loadgen.clock import Clock
from loadgen.mock.costs import draw_charge
from loadgen.mock.routes import MAX_BODY_BYTES, Responder
from loadgen.mock.service import Call, Service
from loadgen.network import listen
from loadgen.recorder import Recorder
from workerplan.scenario import Scenario
from workerplan.scenario.app import Mock, Route

KEEP_ALIVE_S = 86_400
TENANT = "tenant"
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
        self._rng = rng
        self._tenant_header = mock.tenant_header
        self._tenants: dict[str, int] = {}
        self._routed = [Responder(route, mock, step, directory, rng) for route in mock.routes]
        self._fallback = Responder(ANY_CALL, mock, step, directory, rng)

    @property
    def knows_latency(self) -> bool:
        """Whether each route has a latency; or with no routes, the mock itself."""
        return all(responder.latency for responder in self._routed or [self._fallback])

    def unmet_limit(self) -> str | None:
        """What must be added before calls can meet every limit of the downstream. None if nothing."""
        responders = self._routed or [self._fallback]
        downstream = self._service.downstream
        knows_tenants = self._tenant_header or any(TENANT in each.part_names for each in responders)
        if not knows_tenants and any(limit.per == "tenant" for limit in downstream.limits):
            return "a limit per tenant needs tenant_header, or {tenant} in the path of a route"
        for meter in downstream.meters:
            if not any(responder.step.cost_of(meter).average for responder in responders):
                return f"a limit counts {meter}, so say what a call spends, as in cost = {{ {meter} = 500 }}"
        return None

    async def open(self, port: int = 0) -> str:
        """Begin to serve, and return the base URL. As a real server does, it works on after a caller hangs up."""
        server = web.Server(self._handle, access_log=None, keepalive_timeout=KEEP_ALIVE_S)
        return await listen(server, port)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        self.calls += 1
        responder, parts = self._route(request)
        call = Call(
            started_at=self._clock.epoch(),
            latency_s=next(responder.latencies),
            charge=draw_charge(responder.step, self._service.meters, self._rng),
            tenant=self._tenant(request, parts),
        )
        request_body = await _read_body(request, keep=responder.route.pages is not None)
        await self._service.serve(call)
        if call.status == "ok":
            url = request.url if responder.route.pages else request.rel_url
            body, headers = responder.render(url, parts, request_body)
            response = web.Response(status=responder.reply.status, body=body.encode(), headers=headers)
            call.status = _recorded_as(response.status)
        else:
            response = web.json_response(
                {"error": call.status}, status=call.http_status, headers=call.headers
            )
        if request.transport is None:  # the caller has hung up
            call.status = None
        self._recorder.call(None, self._service.name, call)
        return response

    def _route(self, request: web.BaseRequest) -> tuple[Responder, dict[str, str]]:
        for responder in self._routed:
            parts = responder.match(request.method, request.path)
            if parts is not None:
                return responder, parts
        if self._routed:
            self.unrouted = f"{request.method} {request.raw_path.partition('?')[0]}"
        return self._fallback, {}

    def _tenant(self, request: web.BaseRequest, parts: dict[str, str]) -> int | None:
        name = parts.get(TENANT)
        if name is None and self._tenant_header:
            name = request.headers.get(self._tenant_header)
        if name is None:
            return None
        return self._tenants.setdefault(name, len(self._tenants))


async def _read_body(request: web.BaseRequest, keep: bool) -> bytes:
    """Read a request to its end, as a real server would. Returns the body only if it is to be kept."""
    if not request.can_read_body:
        return b""
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    with contextlib.suppress(ConnectionError):
        async for chunk in request.content.iter_any():
            if keep and len(body) < MAX_BODY_BYTES:
                body += chunk
    return bytes(body)


def _recorded_as(http_status: int) -> str:
    if http_status == 429:
        return "throttled"
    return "error" if http_status >= 500 else "ok"
