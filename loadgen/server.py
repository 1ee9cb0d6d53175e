"""HTTP servers on loopback: plain ones for the mock, and the desk at which a run's parts call."""

import asyncio
import json
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from workerplan.errors import RunError

LOOPBACK = "127.0.0.1"
Message = dict[str, Any]
Route = Callable[[Message], Awaitable[Message | web.Response]]


async def listen(handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], port: int = 0) -> str:
    """Serve for as long as the event loop runs. A caller that hangs up cancels its handler."""
    protocol = web.Server(handle, handler_cancellation=True, access_log=None, keepalive_timeout=86_400)
    try:
        server = await asyncio.get_running_loop().create_server(protocol, LOOPBACK, port, backlog=4096)
    except (OSError, OverflowError):
        raise RunError(f"Cannot listen on port {port}. Choose a free one, from 1024 to 65535.") from None
    return f"http://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"


def free_port(port: int = 0) -> int:
    """A port for a child to listen on: this one, or any."""
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError):
        raise RunError(f"Port {port} is not free. Choose another, from 1024 to 65535.") from None


class Desk:
    """JSON in, JSON out, under a secret path that only the run's own children are told."""

    def __init__(self, fail: Callable[[Exception], None]) -> None:
        self.routes: dict[str, Route] = {}
        self.url = ""
        self._fail = fail
        self._secret = secrets.token_hex(8)

    async def open(self) -> None:
        self.url = f"{await listen(self._handle)}/{self._secret}"

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        route = self.routes.get(request.raw_path.removeprefix(f"/{self._secret}/"))
        if route is None:
            return web.Response(status=404)
        body = await request.read()
        try:
            answer = await route(json.loads(body))
        except Exception as error:
            self._fail(error)
            return web.Response(status=500)
        return answer if isinstance(answer, web.Response) else web.json_response(answer)
