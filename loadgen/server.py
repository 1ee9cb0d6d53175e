"""HTTP servers on loopback: plain ones for the mock, and the desk at which a run's parts call."""

import asyncio
import json
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from aiohttp import web

from workerplan.errors import RunError

LOOPBACK = "127.0.0.1"
Message = dict[str, Any]
_HEAD = re.compile(rb"POST ([!-~]+) .*?\r\nContent-Length: (\d{1,9}).*?\r\n\r\n", re.DOTALL)


class Answer(NamedTuple):
    message: Message
    status: int
    headers: dict[str, str]


Route = Callable[[Message], Awaitable[Message | Answer]]


async def listen(handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], port: int = 0) -> str:
    """Serve any HTTP client. A caller that hangs up cancels its handler."""
    return await _serve(
        web.Server(handle, handler_cancellation=True, access_log=None, keepalive_timeout=86_400), port
    )


async def _serve(protocol: Callable[[], asyncio.Protocol], port: int = 0) -> str:
    """The address of a server that lasts as long as the event loop."""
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
    """JSON in, JSON out, under a secret path that only the run's own children are told.

    Its time is part of every attempt and every call, so it speaks only the HTTP that our own clients do.
    """

    def __init__(self, fail: Callable[[Exception], None]) -> None:
        self.routes: dict[str, Route] = {}
        self.url = ""
        self._fail = fail
        self._secret = secrets.token_hex(8)

    async def open(self) -> None:
        self.url = f"{await _serve(lambda: _Caller(self._answer))}/{self._secret}"

    async def _answer(self, path: str, body: bytes, transport: asyncio.Transport) -> None:
        route = self.routes.get(path.removeprefix(f"/{self._secret}/"))
        try:
            answer = await route(json.loads(body)) if route else Answer({}, 404, {})
        except Exception as error:
            return self._fail(error)
        message, status, headers = answer if isinstance(answer, Answer) else (answer, 200, {})
        text = json.dumps(message)
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        transport.write(f"HTTP/1.1 {status} \r\n{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())


class _Caller(asyncio.Protocol):
    """One connection, with one request at a time."""

    def __init__(self, answer: Callable[[str, bytes, asyncio.Transport], Coroutine[Any, Any, None]]) -> None:
        self._answer = answer
        self._received = b""
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        if not (head := _HEAD.match(self._received)):
            if b"\r\n\r\n" in self._received:  # not one of ours
                self._transport.close()
        elif len(body := self._received[head.end() :]) >= int(head[2]):
            self._received = b""
            self._task = asyncio.create_task(self._answer(head[1].decode(), body, self._transport))

    def connection_lost(self, error: Exception | None) -> None:
        if self._task:
            self._task.cancel()
